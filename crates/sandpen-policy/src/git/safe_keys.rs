//! Which changes to a git config can't make git run anything.

use super::config::{Entry, parse};
use crate::catalog::{SAFE_GIT_ALIASES, SAFE_GIT_KEYS, SAFE_GIT_VALUES};

/// What is wrong with going from `old` to `new`, if anything. `worktree` judges a value of `core.worktree`.
pub fn unsafe_change(old: &[u8], new: &[u8], worktree: &dyn Fn(&Entry) -> bool) -> Option<String> {
    let (Some(old), Some(new)) = (parse(old), parse(new)) else { return Some("text that is not a git config".into()) };
    let risky = |entries: Vec<Entry>| -> Vec<Entry> {
        entries
            .into_iter()
            .filter(|entry| !(is_safe(entry) || entry.name == b"core.worktree" && worktree(entry)))
            .collect()
    };
    // Order counts: of two values, git takes the last.
    let (old, new) = (risky(old), risky(new));
    let same = old.iter().zip(&new).take_while(|(old, new)| old == new).count();
    let changed = if new.len() < old.len() { old.get(same) } else { new.get(same) };
    changed.map(|entry| format!("the key {}", String::from_utf8_lossy(&entry.name)))
}

fn is_safe(entry: &Entry) -> bool {
    let value = entry.value.as_deref().unwrap_or_default();
    let is_it = |(name, safe): (&str, &str)| entry.name == name.as_bytes() && value == safe.as_bytes();
    match entry.parts() {
        (b"alias", None, _) => is_plain_alias(value),
        (b"submodule", Some(_), b"update") => matches!(value, b"checkout" | b"rebase" | b"merge" | b"none"),
        _ if SAFE_GIT_VALUES.iter().filter_map(|safe| safe.split_once(' ')).any(is_it) => true,
        _ => entry.is_among(SAFE_GIT_KEYS) || entry.is_address() && is_plain_url(value),
    }
}

/// `helper::address` and `helper://address` run `git-remote-helper`.
fn is_plain_url(url: &[u8]) -> bool {
    let url = String::from_utf8_lossy(url);
    let known = |scheme: &str| ["https", "http", "ssh", "git", "file", "git+ssh"].contains(&scheme);
    !url.starts_with('-')
        && !url.contains(char::is_control)
        && url
            .split_once(':')
            .is_none_or(|(scheme, rest)| !rest.starts_with(':') && (!rest.starts_with("//") || known(scheme)))
}

fn is_plain_alias(value: &[u8]) -> bool {
    let command = value.split(|&byte| byte == b' ').next().unwrap_or_default();
    SAFE_GIT_ALIASES.iter().any(|safe| safe.as_bytes() == command)
        && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b" -".contains(byte))
        && !value.windows(5).any(|word| word == b"--out")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(old: &str, new: &str) -> Option<String> {
        unsafe_change(old.as_bytes(), new.as_bytes(), &|_| false)
    }

    #[test]
    fn harmless_keys_may_change_beside_the_users_own_risky_ones() {
        let old = "[alias]\nhi = !echo\n[user]\nname = A\n";
        let new = "[alias]\nhi = !echo\nst = status -s\n[remote \"o\"]\nurl = git@a.test:x\n[USER]\nName = B\n";
        assert_eq!(problem(old, new), None);
    }

    #[test]
    fn a_key_that_runs_or_redirects_is_named() {
        for (text, key) in [
            ("[core] fsmonitor = x", "core.fsmonitor"),
            ("[user]\nname = a\n[CORE]\r\n\tHooksPath = x", "core.hookspath"),
            ("[includeIf \"gitdir:/\"]\npath = x", "includeif.gitdir:/.path"),
            ("[remote \"o\"]\nurl = ext::sh", "remote.o.url"),
            ("[remote.o]\nuploadpack = x", "remote.o.uploadpack"),
            ("[submodule \"s\"]\nupdate = !x", "submodule.s.update"),
            ("[alias]\nx = rebase -x evil", "alias.x"),
            ("[core]\nworktree = /", "core.worktree"),
        ] {
            assert_eq!(problem("", text), Some(format!("the key {key}")));
        }
    }

    #[test]
    fn risky_keys_can_be_neither_removed_nor_reordered() {
        assert!(problem("[core]\npager = a\npager = b", "[core]\npager = b\npager = a").is_some());
        assert!(problem("[core]\nhookspath = /dev/null", "").is_some());
    }
}
