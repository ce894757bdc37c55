//! What looks like a secret, by its name or by its value.

use crate::catalog::{SECRET_FRAGMENTS, SECRET_PREFIXES, SECRET_WORDS};

pub fn secret_name(name: &str) -> bool {
    let joined: String = name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    SECRET_FRAGMENTS.iter().any(|fragment| joined.contains(fragment))
        || name.ends_with("Key")
        || name
            .split(|c: char| !c.is_ascii_alphabetic())
            .any(|word| SECRET_WORDS.iter().any(|secret| word.eq_ignore_ascii_case(secret)))
}

pub fn secret_value(value: &str) -> bool {
    let token = |word: &str| word.len() >= 20 && SECRET_PREFIXES.iter().any(|prefix| word.starts_with(prefix));
    let assigns = |word: &str| word.split_once('=').is_some_and(|(name, value)| !value.is_empty() && secret_name(name));
    value.contains("PRIVATE KEY-----")
        || value.contains("Bearer ")
        || without_logins(value) != value
        || value.split([' ', '\t', '\n', '&', '?', ';', ',']).any(assigns)
        || value.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_').any(token)
}

/// The text with `user:password@` taken out of each URL. A bare user stays for ssh, where it is never a token.
pub fn without_logins(text: &str) -> String {
    let mut pieces = text.split("://");
    let mut clean = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let word = piece.split(|c: char| c.is_whitespace() || c == '"' || c == '<').next().unwrap_or_default();
        let login = &word[..word.len() - after_login(word).len()];
        let is_kept = clean.ends_with("ssh") && !login.contains(':');
        clean.push_str("://");
        clean.push_str(if is_kept { piece } else { &piece[login.len()..] });
    }
    clean
}

fn after_login(mut url: &str) -> &str {
    loop {
        let authority = url.split('/').next().unwrap_or_default();
        let host = authority.rsplit('@').next().unwrap_or_default();
        url = &url[authority.len() - host.len()..];
        // What can't be a port is the start of a password with a slash in it.
        let port = host.split_once(':').filter(|_| !host.contains(['[', '$'])).map(|(_, port)| port);
        match url.split_once('@').filter(|_| port.is_some_and(|port| !port.bytes().all(|byte| byte.is_ascii_digit()))) {
            Some((_, rest)) => url = rest,
            None => return url,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_their_words() {
        for name in ["APP_TOKEN", "MODEL_API_KEY", "//r.test/:_auth", "GITHUB_PAT", "npmAuthIdent", "signingKey"] {
            assert!(secret_name(name), "{name}");
        }
        for name in ["GIT_AUTHOR_NAME", "PATH", "GOPRIVATE", "KEYBOARD", "signingkey", "registry"] {
            assert!(!secret_name(name), "{name}");
        }
    }

    #[test]
    fn a_password_goes_whole_whatever_it_holds() {
        for login in ["me:pw", "me:p/w", "me:p@w", "me:p@w:x/y"] {
            assert_eq!(without_logins(&format!("https://{login}@a.test:8/@scope")), "https://a.test:8/@scope");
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
}
