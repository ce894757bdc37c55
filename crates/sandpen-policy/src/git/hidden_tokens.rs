//! A checkout's config as a command sees it, without tokens, and how a change to that is carried over to the real one.

use std::collections::BTreeMap;

use super::config::{self, Entry};
use super::without_token;
use crate::secrecy::secret_value;

/// The text without its tokens, or `None` if it has none. Comments are left out, since one may hold an old token.
pub fn shown(real: &[u8]) -> Option<Vec<u8>> {
    let text = String::from_utf8_lossy(real);
    let Some(entries) = config::parse(real) else { return secret_value(&text).then(Vec::new) };
    let kept: Vec<_> = entries.iter().filter_map(without_token).collect();
    let mut comments = text.lines().filter_map(|line| line.trim_start().strip_prefix(['#', ';']));
    let is_token = |comment: &str| secret_value(&comment.replace(" = ", "="));
    (kept != entries || comments.any(is_token)).then(|| config::write(&kept))
}

/// The real text with the changes that lead from what is shown of it to `new`. The error says what stands in the way.
pub fn carried_over(real: &[u8], new: &[u8]) -> Result<Vec<u8>, String> {
    let not_a_config = || "text that is not a git config".to_owned();
    let old = config::parse_with_places(real).ok_or_else(not_a_config)?;
    let new = config::parse(new).ok_or_else(not_a_config)?;
    // Only among the values of one key does the order count, so the n-th of each is compared with the n-th.
    let mut by_name: BTreeMap<&[u8], std::collections::VecDeque<usize>> = BTreeMap::new();
    new.iter().enumerate().for_each(|(index, entry)| by_name.entry(&entry.name).or_default().push_back(index));
    let (mut text, mut copied, mut taken, mut moved) = (Vec::new(), 0, vec![false; new.len()], Vec::new());
    for (entry, place) in &old {
        let Some(seen) = without_token(entry) else { continue };
        let index = by_name.get_mut(&seen.name[..]).and_then(|indexes| indexes.pop_front());
        index.inspect(|&index| taken[index] = true);
        let now = index.map(|index| &new[index]);
        if now == Some(&seen) {
            continue;
        }
        text.extend(real[copied..place.start].trim_ascii_end());
        text.push(b'\n');
        text.extend(now.map(config::write_line).unwrap_or_default());
        copied = place.end;
        moved.extend((seen != *entry).then_some((seen, entry)));
    }
    text.extend(&real[copied..]);
    let mut added: Vec<_> = new.into_iter().zip(taken).filter(|(_, taken)| !taken).map(|(entry, _)| entry).collect();
    for (seen, real) in moved {
        // As when a remote is renamed.
        let is_it = |entry: &&mut Entry| entry.value == seen.value && entry.parts().2 == seen.parts().2;
        let renamed = added.iter_mut().find(is_it).filter(|entry| entry.parts().0 == seen.parts().0);
        let lost = || format!("the key {}, which has a token that would be lost", String::from_utf8_lossy(&seen.name));
        renamed.filter(|_| seen.name == real.name).ok_or_else(lost)?.value = real.value.clone();
    }
    if !added.is_empty() {
        // A blank line ends a value that goes on past the last one.
        text.extend(if text.ends_with(b"\n") && !text.trim_ascii_end().ends_with(b"\\") { &b""[..] } else { b"\n\n" });
        text.extend(config::write(&added));
    }
    Ok(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REAL: &str = "# mine\n[remote \"origin\"]\n\turl = https://me:TOKEN@a.test/x\n\tprune = true\n\
                        [http]\n\textraHeader = Authorization: Bearer TOKEN\n[user]\n\tname = A ; me\n";

    fn changed(from: &str, to: &str) -> Result<String, String> {
        let seen = String::from_utf8(shown(REAL.as_bytes()).unwrap()).unwrap();
        assert!(!seen.contains("TOKEN") && seen.contains(from), "{seen}");
        carried_over(REAL.as_bytes(), seen.replace(from, to).as_bytes()).map(|text| String::from_utf8(text).unwrap())
    }

    #[test]
    fn all_but_the_changed_line_stays_as_it_is() {
        assert_eq!(changed("[user]", "[user]").unwrap(), REAL);
        assert_eq!(changed("\"A\"", "B").unwrap(), REAL.replace("A ; me", "\"B\""));
        assert_eq!(changed("\tprune = \"true\"\n", "").unwrap(), REAL.replace("\tprune = true\n", ""));
        assert_eq!(changed("[user]", "[pull]\nff\n[user]").unwrap(), format!("{REAL}[pull]\n\tff\n"));
    }

    #[test]
    fn a_token_follows_its_remote_and_is_neither_lost_nor_led_elsewhere() {
        assert!(changed("origin", "hub").unwrap().contains("[remote \"hub\"]\n\turl = \"https://me:TOKEN@a.test/x\""));
        assert!(changed("a.test", "b.test").unwrap_err().contains("remote.origin.url"));
    }
}
