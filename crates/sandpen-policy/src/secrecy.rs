//! What looks like a secret, by its name or by its value.

use std::net::Ipv4Addr;

use crate::catalog::{
    DIGEST_WORDS, KEY_PREFIXES, LOGIN_SCHEMES, SECRET_FRAGMENTS, SECRET_WORDS, SETTING_WORDS, TOKEN_PREFIXES,
    WEAK_KEY_PREFIXES,
};

/// The name's letters and digits, in lower case.
pub fn joined(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

pub fn secret_name(name: &str) -> bool {
    let joined = joined(name);
    // In camel case only the last word counts: `keyAlias` and `authType` are settings.
    let last = name.rfind(|c: char| c.is_ascii_uppercase()).filter(|&at| at > 0).map(|at| &name[at..]);
    let last = last.map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit()));
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic()).chain(last);
    SECRET_FRAGMENTS.iter().any(|fragment| joined.contains(fragment))
        || joined.ends_with("pwd")
        || words.any(|word| SECRET_WORDS.iter().any(|secret| word.eq_ignore_ascii_case(secret)))
}

/// Narrower than `secret_name`, for where a mistake does harm: `credential.helper` and `--no-auth` only speak of one.
pub fn names_the_secret_itself(name: &str) -> bool {
    let joined = joined(name);
    let singular = joined.strip_suffix('s').unwrap_or(&joined);
    // The kind of a key may follow, as in `SECRET_KEY_BASE`.
    let fits = |fragment: &&str| {
        joined.ends_with(fragment)
            || singular.ends_with(fragment)
            || fragment.ends_with("key") && joined.contains(fragment)
    };
    let is_among = |words: &[&str], word: &str| words.iter().any(|known| word.eq_ignore_ascii_case(known));
    SECRET_FRAGMENTS.iter().any(fits)
        || name.rsplit_once('_').is_some_and(|(_, last)| is_among(SECRET_WORDS, last))
        || is_among(LOGIN_SCHEMES, name)
}

pub fn secret_value(value: &str) -> bool {
    let assigns = |word: &str| {
        word.split_once('=').is_some_and(|(name, value)| !value.is_empty() && secret_name(last_name(name)))
    };
    value.contains("PRIVATE KEY-----")
        || value.contains("Bearer ")
        || without_logins(value) != value
        || value.split([' ', '\t', '\n', '&', '?', ';', ',']).any(assigns)
        || has_known_token(value)
}

/// The public beginning of a well-known maker's key.
pub fn key_prefix(value: &str) -> Option<&'static str> {
    KEY_PREFIXES.iter().chain(WEAK_KEY_PREFIXES).copied().find(|prefix| value.starts_with(prefix))
}

/// It means something only for a long word.
pub fn starts_like_a_token(word: &str) -> bool {
    let is_long_run = |rest: &str| rest.bytes().take_while(u8::is_ascii_alphanumeric).count() >= 20;
    KEY_PREFIXES.iter().chain(TOKEN_PREFIXES).any(|prefix| word.starts_with(prefix))
        || WEAK_KEY_PREFIXES.iter().any(|prefix| word.strip_prefix(prefix).is_some_and(is_long_run))
}

pub(crate) fn has_known_token(text: &str) -> bool {
    let token = |word: &str| word.len() >= 20 && starts_like_a_token(word);
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').any(token)
}

/// Whether a word is anything but plain prose or a short label. Many that are, are harmless.
pub(crate) fn could_be_token(word: &str) -> bool {
    let has = |test: fn(&u8) -> bool| word.as_bytes().iter().any(test);
    word.len() >= 7 && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic) || word.len() >= 32
}

/// The words of an address or a path before a name mean nothing.
pub fn last_name(name: &str) -> &str {
    name.rsplit(['/', ':']).find(|part| !part.is_empty()).unwrap_or(name)
}

/// What may be shown of a setting's value. `None` if nothing may.
pub fn shown_value(name: &str, value: &str) -> Option<String> {
    let mut plain = without_logins(value);
    // A proxy needs no scheme, and its password no escapes.
    if name.to_ascii_lowercase().ends_with("proxy")
        && !plain.contains("://")
        && let Some((_, host)) = plain.rsplit_once('@')
    {
        plain = host.into();
    }
    (!secret_setting(name, value) && !secret_value(&plain) && !passes_a_secret(&plain)).then_some(plain)
}

/// Whether a setting is secret by its name. `always-auth = true`, `auth-type` and `max-tokens = 4096` are not.
pub(crate) fn secret_setting(name: &str, value: &str) -> bool {
    let switches = ["", "true", "false", "yes", "no", "on", "off", "0", "1"];
    let is_switch = switches.iter().any(|word| value.eq_ignore_ascii_case(word));
    secret_name(name) && !(is_switch || ends_in(name, SETTING_WORDS) || is_count(name, value))
}

pub(crate) fn is_count(name: &str, value: &str) -> bool {
    ends_in(name, &["tokens", "limit"]) && value.parse::<u32>().is_ok()
}

fn ends_in(name: &str, words: &[&str]) -> bool {
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let (lower, capital) = (name.to_ascii_lowercase(), name.rfind(|c: char| c.is_ascii_uppercase()).unwrap_or(0));
    [lower.rsplit(['.', '_', '-']).next().unwrap_or_default(), &lower[capital..]]
        .iter()
        .any(|last| words.contains(last))
}

/// As `--password WORD` and `X-Api-Key: WORD` do in a command line.
pub(crate) fn passes_a_secret(text: &str) -> bool {
    let words = || text.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    words().zip(words().skip(1)).any(|(name, value)| {
        let is_login = matches!(name, "-u" | "--user") && value.contains(':') && !value.contains('$');
        let is_named = (name.starts_with("--") && !name.contains('=') || name.ends_with(':')) && secret_name(name);
        is_login || is_named && !value.starts_with(['-', '$'])
    })
}

/// Whether a value has a word that no person made up, and the setting's name doesn't explain it.
pub fn looks_random(name: &str, value: &str) -> bool {
    let is_random = |word: &str| {
        let word = word.trim_matches(['"', '\'']);
        let word = word.split_once('=').map(|(_, rest)| rest).filter(|rest| rest.len() > 2).unwrap_or(word);
        let mut runs = word.split(|c: char| !c.is_ascii_alphanumeric());
        let is_base64 = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte));
        // Stores name their folders by hashes.
        let is_path = word.starts_with(['/', '~', '.', '$']) || word.starts_with('-') && word.contains('/');
        let is_uuid = word.split('-').map(str::len).eq([8, 4, 4, 4, 12]);
        !is_path && (is_uuid || runs.any(|run| is_jumble(run, false)) || is_base64 && is_jumble(word, true))
    };
    let is_public = || value.starts_with("-----BEGIN CERTIFICATE-----") || value.starts_with("ssh-");
    value.split(|c: char| c.is_whitespace() || c == ',').any(is_random) && !ends_in(name, DIGEST_WORDS) && !is_public()
}

/// Words and version numbers keep to one kind of character for longer than chance does.
fn is_jumble(text: &str, needs_both_cases: bool) -> bool {
    let kinds = || text.bytes().filter(u8::is_ascii_alphanumeric).map(|c| (c.is_ascii_digit(), c.is_ascii_uppercase()));
    let [digit, upper, lower] = [(true, false), (false, true), (false, false)];
    let length = kinds().count();
    if length < 20 || needs_both_cases && ![upper, lower].iter().all(|kind| kinds().any(|other| other == *kind)) {
        return false;
    }
    let changes = kinds().zip(kinds().skip(1)).filter(|(a, b)| a != b && (*a, *b) != (upper, lower)).count();
    let is_hex = length >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_hex || changes * if kinds().any(|kind| kind == digit) && !needs_both_cases { 4 } else { 3 } >= length
}

/// The text with `user:password@` taken out of each address. A bare user stays for ssh, where it is never a token.
pub fn without_logins(text: &str) -> String {
    if !text.contains('@') {
        return text.into();
    }
    let mut pieces = text.split("://");
    let mut clean = without_bare_logins(pieces.next().unwrap_or_default());
    for piece in pieces {
        let (login, rest) = piece.split_at(login_length(piece));
        let is_kept = (clean.ends_with("ssh") || clean.ends_with("ssh+git")) && !login.contains(':');
        let (address, more) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
        clean.extend(["://", if is_kept { login } else { "" }, address, &without_bare_logins(more)]);
    }
    clean
}

/// If what follows a login looks like one too, the password only seemed to end there, and all up to the last `@` goes.
pub(crate) fn login_length(url: &str) -> usize {
    let length = likely_login_length(url);
    url.rfind('@').filter(|_| likely_login_length(&url[length..]) > 0).map_or(length, |at| at + 1)
}

/// Where git servers, registries and dev servers listen.
const WEB_PORTS: [&str; 11] = ["80", "443", "3000", "3141", "4873", "5000", "7990", "8000", "8080", "8081", "8443"];

/// People don't escape their passwords, so a login can hold `/`, `@` and spaces. A path can hold `@`, too.
fn likely_login_length(url: &str) -> usize {
    let word = url.split(|c: char| c.is_whitespace() || c == '"' || c == '<').next().unwrap_or_default();
    let authority = word.split('/').next().unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    let port = host.split_once(':').filter(|_| !host.contains(['[', '$'])).map(|(_, port)| port);
    let port = port.map(|port| port.split(['?', ',', ';', '|', '\'', ')']).next().unwrap_or_default());
    let is_broken = port.is_some_and(|port| port.is_empty() || !port.bytes().all(|byte| byte.is_ascii_digit()));
    let in_authority = authority.len() - host.len();
    let name = host.split(':').next().unwrap_or_default();
    let is_named = starts_with_host(name);
    // A password starts with a digit or two by chance.
    let has_port = port.is_some_and(|port| port.parse::<u16>().is_ok_and(|port| port >= 80));
    // Otherwise the name could be a user's, as in `jo.doe:2024/word@db.test`.
    let is_webs = port.is_some_and(|port| WEB_PORTS.contains(&port));
    if has_port && (is_webs || name == "localhost" || name.parse::<Ipv4Addr>().is_ok()) {
        return in_authority;
    }
    let may_go_on = !authority.is_empty() && (authority.contains(':') || !authority.contains('.'));
    // Then the real host may be one word too, unless the `@` starts npm's scope or git's branch.
    let is_doubtful = authority.contains(':') && !is_named && !has_port && !host.contains(['[', '$']);
    let is_word = |end: usize| {
        word[end..].starts_with(|c: char| c.is_ascii_alphabetic() || c == '$')
            && !["/@", ".git@"].iter().any(|mark| word[..end].ends_with(mark))
    };
    let query = word[in_authority..].find('?').map_or(word.len(), |at| in_authority + at);
    let mut ends = word[..query].match_indices('@').map(|(at, _)| at + 1);
    let before_host = ends.rfind(|&end| may_go_on && starts_with_host(&word[end..]) || is_doubtful && is_word(end));
    let after_broken = || url[in_authority..].find('@').filter(|_| is_broken).map(|at| in_authority + at + 1);
    before_host.filter(|&end| end > in_authority).or_else(after_broken).unwrap_or(in_authority)
}

/// For `user:password@host`, which must be told from `npm:name@1.2.3` and `image:tag@sha256:…`.
fn without_bare_logins(text: &str) -> String {
    let clean = |word: &str| {
        let (login, host) = word.rsplit_once('@').filter(|(_, host)| starts_with_host(host))?;
        let colon = login.find(':').filter(|&colon| colon + 1 < login.len())?;
        let user = login[..colon].rfind(['=', '"', '\'', '(']).map_or(0, |at| at + 1);
        let is_login = &login[user..colon] != "mailto" && !login[colon..].starts_with(":refs/");
        is_login.then(|| [&login[..user], host].concat())
    };
    text.split_inclusive(char::is_whitespace).map(|word| clean(word).unwrap_or_else(|| word.into())).collect()
}

fn starts_with_host(text: &str) -> bool {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"-.:".contains(c)).unwrap_or(text.len());
    let (host, port) = text[..end].split_once(':').unwrap_or((&text[..end], ""));
    // Paths have names such as `logo@2x.png`.
    let is_files = |top: &str| ["git", "png", "jpg", "jpeg", "gif", "webp", "avif", "svg"].contains(&top);
    let is_name = host
        .rsplit_once('.')
        .is_some_and(|(_, top)| top.len() > 1 && !is_files(top) && top.bytes().all(|byte| byte.is_ascii_alphabetic()));
    is_name || host == "localhost" || host.parse::<Ipv4Addr>().is_ok() || port.parse::<u16>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_their_words() {
        for name in
            ["APP_TOKEN", "MODEL_API_KEY", "//r.test/:_auth", "GITHUB_PAT", "npmAuthIdent", "signingKey", "nexusPwd"]
        {
            assert!(secret_name(name), "{name}");
        }
        for name in ["GIT_AUTHOR_NAME", "PATH", "GOPRIVATE", "KEYBOARD", "signingkey", "registry"] {
            assert!(!secret_name(name), "{name}");
        }
    }

    #[test]
    fn a_name_that_only_speaks_of_a_secret_is_not_the_secret_itself() {
        let itself =
            "--token SECRET_KEY_BASE AWS_ACCESS_KEY_ID --api-key PGPASSWORD DB_PASS my_credentials Bearer Cookie";
        for name in itself.split(' ') {
            assert!(names_the_secret_itself(name), "{name}");
        }
        for name in ["credential.helper", "--no-auth", "SSH_AUTH_SOCK", "OLDPWD", "TOKEN_DIR", "--key"] {
            assert!(secret_name(name) && !names_the_secret_itself(name), "{name}");
        }
    }

    #[test]
    fn a_prefix_that_names_have_too_needs_a_long_run_after_it() {
        assert!(secret_value(&format!("npm_{}", "a1".repeat(18))));
        assert!(!secret_value("npm_config_update_notifier pypi-mirror-of-the-company"));
    }

    #[test]
    fn a_password_goes_whole_whatever_it_holds() {
        for login in ["me:pw", "me:p/w", "me:p@w", "me:p@w:x/y", "me:12/w", "to/ken", "me:p w", "me:/p/", "me:p?w#"] {
            assert_eq!(without_logins(&format!("https://{login}@a.test:8/@scope")), "https://a.test:8/@scope");
        }
        for login in ["me:x@a:b/c@d.ef", "me:p@ss/word", "me:12/word", "me:p/w"] {
            for rest in ["db/app", "${DB_HOST}/app", "db:5432/app; mail me@a.test"] {
                assert_eq!(without_logins(&format!("pg://{login}@{rest}")), format!("pg://{rest}"));
            }
        }
        assert_eq!(without_logins("https://me:1234/word@a.test"), "https://a.test");
        for login in ["me:1234/word", "jo.doe:2024/word", "me:2024/a/b", "me:99;a/b/c", "jo@corp.test:2024/word"] {
            assert_eq!(without_logins(&format!("pg://{login}@db.test/app")), "pg://db.test/app");
        }
    }

    #[test]
    fn an_at_sign_in_a_path_is_no_login() {
        for rest in [
            "localhost:3000/logo@2x.png",
            "a.test:8080/me@b.test",
            "nexus:8081/repository/me@b.test/",
            "cdn.test:9123/images/logo@2x.png",
            "git.a.test:8443/scm/~jo@b.test/app.git",
            "127.0.0.1:8080/me@b.test",
            "nexus:8081/repository/tool@latest",
            "nexus/@scope/name",
            "gitea/me/tool.git@main",
            "a.test/x HEAD:refs/for/main%r=me@b.test",
        ] {
            for login in ["", "me:pw@"] {
                assert_eq!(without_logins(&format!("http://{login}{rest}")), format!("http://{rest}"));
            }
        }
    }

    #[test]
    fn values_are_judged_by_their_shape() {
        for value in
            ["postgres://me:pw@db.test/x", "https://abc@a.test", "-Xmx1g -Ddb.password=x", "https://a.test/?token=1"]
        {
            assert!(secret_value(value), "{value}");
        }
        for value in ["https://a.test/@scope/name", "ssh://git@a.test/x", "-C opt-level=3", "me@a.test"] {
            assert!(!secret_value(value), "{value}");
        }
    }

    #[test]
    fn a_login_needs_no_scheme() {
        assert_eq!(without_logins("-x me:pw@proxy:8080 a=me:p/w@a.test"), "-x proxy:8080 a=a.test");
        assert_eq!(shown_value("https_proxy", "me:p w@proxy").as_deref(), Some("proxy"));
        for text in ["npm:a@1.2.3", "git@a.test:me/x.git", "image:1@sha256:ab", "mailto:me@a.test", "file:///a@b.test"]
        {
            assert_eq!(without_logins(text), text);
        }
    }

    #[test]
    fn chance_is_told_from_words_paths_and_digests() {
        let hex = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b";
        for value in
            [hex, "q7Lm2Xv9Rt4Kp8Zw3Nb6Yc", "dG9r/ZW4x+MjM0NTY3/ODkwYWJj==", "https://a.test/q7Lm2Xv9Rt4Kp8Zw3Nb6Yc/"]
        {
            assert!(looks_random("deploy", value), "{value}");
        }
        for value in [
            "x86_64-unknown-linux-gnu-gcc-12",
            "-XX:+HeapDumpOnOutOfMemoryError -XX:MaxMetaspaceSize=512m",
            "org.gradle.api.internal.Log4j2ConfigurationFactory",
            "/nix/store/9f86d081884c7d659a2feaa0c55ad015-gcc/bin/cc",
            "claude-sonnet-4-5-20250929",
        ] {
            assert!(!looks_random("deploy", value), "{value}");
        }
        assert!(
            ["rev", "distributionSha256Sum", "sha256", "signing.keyId"].iter().all(|name| !looks_random(name, hex))
        );
    }
}
