//! A git config entry without its token.

use super::config::Entry;
use crate::secrecy::{looks_random, secret_value, shown_value, without_logins};

/// Git's own sections, where a hash or a random name is an object, a branch or a part of an address.
const OWN_SECTIONS: [&str; 13] = [
    "alias",
    "blame",
    "branch",
    "core",
    "extensions",
    "fsck",
    "gpg",
    "include",
    "includeif",
    "remote",
    "submodule",
    "url",
    "user",
];

/// The entry as it may be shown, or `None` if it must be dropped whole. A harmless one comes back unchanged.
pub fn without_token(entry: &Entry) -> Option<Entry> {
    let (section, subsection, key) = entry.parts();
    let mut shown = entry.clone();
    // Other subsections are names that people chose, such as a branch's.
    if let Some(address) = subsection.map(String::from_utf8_lossy).filter(|name| name.contains(':')) {
        let plain = without_logins(&address);
        if secret_value(&plain) {
            return None;
        }
        if plain != address {
            shown.name = [section, plain.as_bytes(), key].join(&b'.');
        }
    }
    let Some(value) = entry.value.as_deref().map(String::from_utf8_lossy) else { return Some(shown) };
    let (section, key) = (String::from_utf8_lossy(section), String::from_utf8_lossy(key));
    let plain = match (&*section, &*key) {
        ("branch", "merge") | ("remote", "fetch" | "push") | ("submodule", "path" | "branch") => return Some(shown),
        ("credential", _) if value.starts_with('!') => return None,
        ("alias", _) => shown_value("", &value)?,
        _ => shown_value(&key, &value)?,
    };
    if !OWN_SECTIONS.contains(&&*section) && !plain.contains("://") && looks_random(&key, &plain) {
        return None;
    }
    if plain != value {
        shown.value = Some(plain.into());
    }
    Some(shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(line: &str) -> Entry {
        let (name, value) = line.split_once(" = ").unwrap();
        Entry { name: name.into(), value: Some(value.into()) }
    }

    #[test]
    fn a_token_takes_its_entry_along() {
        for line in [
            "http.https://a.test/.extraheader = AUTHORIZATION: basic S",
            "credential.helper = !f() { echo S; }; f",
            "credential.helper = vault --password S",
            "github.token = S",
            "remote.origin.url = https://a.test/x?private_token=S",
            "alias.up = !curl -H 'X-Api-Key: S' a.test",
            "tracker.mine = q7Lm2Xv9Rt4Kp8Zw3Nb6Yc",
        ] {
            assert_eq!(without_token(&entry(line)), None, "{line}");
        }
    }

    #[test]
    fn an_address_loses_only_its_login() {
        for line in [
            "remote.origin.url = https://LOGINa.test/x.git",
            "branch.main.remote = https://LOGINa.test/x.git",
            "url.https://LOGINa.test/.insteadof = git@a.test:",
            "http.proxy = LOGINproxy:8080",
        ] {
            for login in ["me:S@", "S@", "me:S/S@"] {
                assert_eq!(
                    without_token(&entry(&line.replace("LOGIN", login))),
                    Some(entry(&line.replace("LOGIN", "")))
                );
            }
        }
    }

    #[test]
    fn harmless_entries_are_unchanged() {
        for line in [
            "branch.token-refresh.merge = refs/heads/token-refresh",
            "branch.sk-1234-fix-the-login-page.merge = refs/heads/sk-1234-fix-the-login-page",
            "user.signingkey = 9F86D081884C7D659A2FEAA0C55AD015A3BF4F1B",
            "remote.origin.url = git@a.test:me/auth-token.git",
            "remote.origin.url = ssh://git@a.test:2222/me/x.git",
            "remote.gist.url = https://a.test/9f86d081884c7d659a2feaa0c55ad015.git",
            "url.git@a.test:.insteadof = https://a.test/",
            "credential.helper = cache --timeout 60",
            "alias.token = log -1",
            "http.extraheader = ",
        ] {
            assert_eq!(without_token(&entry(line)), Some(entry(line)), "{line}");
        }
    }
}
