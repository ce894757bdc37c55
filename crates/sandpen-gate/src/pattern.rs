//! Matches the catalog's patterns, whose syntax heads `catalog/commands.txt`.

use sandpen_policy::pattern::wildcard_by;

use crate::call::{Call, has_option};

/// `*` is any text and `?` any one byte. Letter case doesn't count.
pub(crate) fn wildcard(pattern: &str, text: &str) -> bool {
    let fits = |(wanted, byte): (&u8, &u8)| *wanted == b'?' || wanted.eq_ignore_ascii_case(byte);
    wildcard_by(pattern.as_bytes(), text.as_bytes(), |piece, part| piece.iter().zip(part).all(fits))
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
