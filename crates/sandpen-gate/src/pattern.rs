//! Matches the catalog's patterns, whose syntax heads `catalog/commands.txt`.

use crate::call::Call;

/// `*` is any text and `?` any one byte. Letter case doesn't count.
pub(crate) fn wildcard(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
    let (mut p, mut t, mut last_star) = (0, 0, None);
    while t < text.len() {
        match pattern.get(p) {
            Some(b'*') => {
                p += 1;
                last_star = Some((p, t));
            }
            Some(byte) if *byte == b'?' || byte.eq_ignore_ascii_case(&text[t]) => (p, t) = (p + 1, t + 1),
            _ => {
                let Some((after_star, start)) = last_star else { return false };
                (p, t) = (after_star, start + 1);
                last_star = Some((p, t));
            }
        }
    }
    pattern[p..].iter().all(|byte| *byte == b'*')
}

/// Whether `word` is `option`, alone, in a cluster such as `-rf`, or with `=value`.
pub(crate) fn has_option(word: &str, option: &str) -> bool {
    match (option.as_bytes(), word.as_bytes()) {
        ([b'-', letter], [b'-', cluster @ ..]) if *letter != b'-' => {
            cluster.iter().take_while(|byte| byte.is_ascii_alphanumeric()).any(|byte| byte == letter)
        }
        _ => word.strip_prefix(option).is_some_and(|rest| rest.is_empty() || rest.starts_with('=')),
    }
}

fn matches_word(alternatives: &str, word: &str) -> bool {
    alternatives.split('|').any(|one| match one {
        _ if one.contains('*') => wildcard(one, word),
        _ if one.starts_with('-') => has_option(word, one),
        _ => one == word,
    })
}

/// Whether the arguments meet every condition.
pub(crate) fn matches_arguments(conditions: &str, call: &Call) -> bool {
    let mut operands = call.operands();
    let from_subcommand = if conditions.starts_with('^') { call.split_options().1 } else { call.args };
    let is_among = |words: &[String], alternatives| words.iter().any(|word| matches_word(alternatives, word));
    conditions.split_ascii_whitespace().all(|condition| match condition.split_at(1) {
        ("^", alternatives) => operands.next().is_some_and(|word| matches_word(alternatives, word)),
        ("$", "") => operands.next().is_none(),
        ("!", alternatives) => !is_among(call.args, alternatives),
        _ => is_among(from_subcommand, condition),
    })
}
