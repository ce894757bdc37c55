//! Finds the assignments in a `.env` file. Where dotenv libraries disagree on where a value ends, the longer one counts.

use std::ops::Range;

pub const LINE_ENDS: [char; 3] = ['\n', '\r', '\0'];
const SPACES: [char; 2] = [' ', '\t'];
const QUOTES: [char; 3] = ['"', '\'', '`'];

pub struct Assignment {
    pub name: Range<usize>,
    /// Without its quotes.
    pub value: Range<usize>,
    pub is_comment: bool,
}

/// The text with one character for each byte, so that any encoding has the same offsets.
pub fn ascii(bytes: &[u8]) -> String {
    let mark = if bytes.starts_with("\u{feff}".as_bytes()) { 3 } else { 0 };
    let rest = bytes[mark..].iter().map(|&byte| char::from(byte.min(0x7f)));
    std::iter::repeat_n(' ', mark).chain(rest).collect()
}

/// Those that are commented out too.
pub fn assignments(text: &str) -> Vec<Assignment> {
    let (mut found, mut at, mut line_end) = (Vec::new(), 0, 0);
    let end_of_line = |at: usize| text[at..].find(LINE_ENDS).map_or(text.len(), |length| at + length);
    while at < text.len() {
        if line_end <= at {
            line_end = end_of_line(at);
        }
        at = match assignment(text, at..line_end) {
            Some((assignment, end)) => {
                found.push(assignment);
                end
            }
            None => line_end + 1,
        };
    }
    found
}

/// With where it ends.
fn assignment(text: &str, line: Range<usize>) -> Option<(Assignment, usize)> {
    let offset = |rest: &str| line.end - rest.len();
    let start = text[line.clone()].trim_start_matches(SPACES);
    let is_comment = start.starts_with('#');
    let start = start.trim_start_matches(['#', ' ', '\t']);
    let exported = start.strip_prefix("export").filter(|rest| rest.starts_with(SPACES));
    let start = exported.map_or(start, |rest| rest.trim_start_matches(SPACES)).trim_start_matches('\'');
    let length = start.find(['=', '#', ' ', '\t', '\'']).unwrap_or(start.len());
    let (name, rest) = start.split_at(length);
    let (name, rest) = match rest.trim_start_matches(['\'', ' ', '\t']).strip_prefix('=') {
        Some(rest) => (name, rest),
        None => (name.strip_suffix(':')?, rest),
    };
    let name = Some(offset(start)..offset(start) + name.len()).filter(|name| !name.is_empty())?;
    // A comment is one line, so it can't take the next ones along.
    let within = if is_comment { &text[..line.end] } else { text };
    if let Some(value) = quoted(within, offset(rest)) {
        let end = value.end + 1;
        return Some((Assignment { name, value, is_comment }, end));
    }
    let starts_comment = |&at: &usize| rest[..at].ends_with(SPACES);
    let value = &rest[..rest.match_indices('#').map(|(at, _)| at).find(starts_comment).unwrap_or(rest.len())];
    let (end, value) = (offset(rest) + value.len(), value.trim_start_matches(SPACES));
    let start = end - value.len();
    Some((Assignment { name, value: start..start + value.trim_end_matches(SPACES).len(), is_comment }, end))
}

/// What is between the quotes that follow, if nothing but a comment comes after them.
fn quoted(text: &str, from: usize) -> Option<Range<usize>> {
    let rest = text[from..].trim_start();
    let quote = rest.chars().next().filter(|first| QUOTES.contains(first))?;
    let start = text.len() - rest.len() + 1;
    let is_last = |end: &usize| {
        text[end + 1..].trim_start_matches(SPACES).chars().next().is_none_or(|c| c == '#' || LINE_ENDS.contains(&c))
    };
    let mut last = None;
    for end in text[start..].match_indices(quote).map(|(at, _)| start + at) {
        let escapes = text[start..end].bytes().rev().take_while(|&byte| byte == b'\\').count();
        last = Some(end).filter(is_last).or(last);
        // After two backslashes it is the end for some libraries, and for the others only if no later one is.
        if escapes == 0 || escapes % 2 == 0 && last == Some(end) {
            break;
        }
    }
    last.map(|end| start..end)
}
