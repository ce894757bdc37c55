//! Changes a file's text, and keeps the way in which its lines end.

use std::borrow::Cow;

use memchr::{memchr, memchr_iter, memmem};

use super::MOST_BYTES;
use crate::ErrorKind;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Whether it is text with line ends, and each is a CRLF.
fn has_only_crlf(content: &[u8]) -> bool {
    let mut ends = memchr_iter(b'\n', content).peekable();
    ends.peek().is_some() && ends.all(|end| content[..end].ends_with(b"\r")) && memchr(0, content).is_none()
}

fn with_crlf(text: &[u8]) -> Vec<u8> {
    let mut changed = Vec::with_capacity(text.len());
    for &byte in text {
        if byte == b'\n' && !changed.ends_with(b"\r") {
            changed.push(b'\r');
        }
        changed.push(byte);
    }
    changed
}

fn with_plain_ends(text: &[u8]) -> Vec<u8> {
    let (mut changed, mut done) = (Vec::with_capacity(text.len()), 0);
    for end in memmem::find_iter(text, b"\r\n") {
        changed.extend_from_slice(&text[done..end]);
        done = end + 1;
    }
    changed.extend_from_slice(&text[done..]);
    changed
}

pub fn in_the_manner_of(old: &[u8], text: &[u8]) -> Vec<u8> {
    let lacks_mark = old.starts_with(BYTE_ORDER_MARK) && !text.starts_with(BYTE_ORDER_MARK);
    let text = if has_only_crlf(old) { with_crlf(text).into() } else { Cow::from(text) };
    [if lacks_mark { BYTE_ORDER_MARK } else { b"" }, &text].concat()
}

/// The new content, and the number of replacements.
pub fn replace(real: &[u8], old: &[u8], new: &[u8], all: bool) -> Result<(Vec<u8>, usize), (ErrorKind, String)> {
    if old.is_empty() {
        return Err((ErrorKind::NoMatch, "the text to replace is empty".into()));
    }
    // A caller that gives a CR knows the file's line ends, and may mean to change them.
    let converts = memchr(b'\r', old).is_none() && memchr(0, real).is_none() && memmem::find(real, b"\r\n").is_some();
    let content = if converts { with_plain_ends(real).into() } else { Cow::from(real) };
    let Some(first) = memmem::find(&content, old) else {
        return Err((
            ErrorKind::NoMatch,
            "the text to replace is not in it; it must match exactly, with its spaces".into(),
        ));
    };
    let count = memmem::find_iter(&content, old).count();
    // Two places may overlap.
    if let Some(further) = memmem::find(&content[first + 1..], old).filter(|_| !all) {
        let [one, two] = [first, first + 1 + further].map(|place| memchr_iter(b'\n', &content[..place]).count() + 1);
        let cause = format!(
            "the text to replace is in it {} times, first at lines {one} and {two}; give more of what is around it, or replace all",
            count.max(2)
        );
        return Err((ErrorKind::SeveralMatches, cause));
    }
    // From a place in `content` to the same in `real`. It only goes forward.
    let (mut seen, mut at) = (0, 0);
    let mut in_real = |place: usize| {
        (seen..place).for_each(|_| at += 1 + usize::from(converts && real[at..].starts_with(b"\r\n")));
        seen = place;
        at
    };
    let (new_with_crlf, mut line_ends) = (with_crlf(new), memchr_iter(b'\n', real).fuse());
    let (mut changed, mut done, mut line_end) = (Vec::with_capacity(real.len()), 0, 0);
    for place in memmem::find_iter(&content, old) {
        let start = in_real(place);
        // New lines end like the one in which they begin.
        while (line_end < start || real[line_end] != b'\n')
            && let Some(next) = line_ends.next()
        {
            line_end = next;
        }
        changed.extend_from_slice(&real[done..start]);
        changed.extend_from_slice(if converts && real[..line_end].ends_with(b"\r") { &new_with_crlf } else { new });
        done = in_real(place + old.len());
        if changed.len() > MOST_BYTES {
            return Err((ErrorKind::TooLarge, format!("it would grow past the limit of {} MiB", MOST_BYTES >> 20)));
        }
    }
    changed.extend_from_slice(&real[done..]);
    Ok((changed, count))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(content: &str, old: &str, new: &str, all: bool) -> Result<String, ErrorKind> {
        let changed = replace(content.as_bytes(), old.as_bytes(), new.as_bytes(), all);
        changed.map(|(bytes, _)| String::from_utf8(bytes).unwrap()).map_err(|(kind, _)| kind)
    }

    #[test]
    fn an_edit_needs_exactly_one_place_unless_it_is_for_all() {
        assert_eq!(edited("a b a", "b", "", false).unwrap(), "a  a");
        assert_eq!(edited("a b a", "a", "aa", true).unwrap(), "aa b aa");
        assert_eq!(edited("a b a", "a", "c", false), Err(ErrorKind::SeveralMatches));
        assert_eq!(edited("aaa", "aa", "c", false), Err(ErrorKind::SeveralMatches));
        assert_eq!(edited("a", "b", "c", true), Err(ErrorKind::NoMatch));
        assert_eq!(edited("a", "", "c", true), Err(ErrorKind::NoMatch));
        assert_eq!(edited(&"a".repeat(1 << 14), "a", &"b".repeat(1 << 13), true), Err(ErrorKind::TooLarge));
    }

    #[test]
    fn plain_line_ends_stand_for_those_of_the_file() {
        assert_eq!(edited("a\r\nb\r\n", "a\nb", "x\ny\nz", false).unwrap(), "x\r\ny\r\nz\r\n");
        assert_eq!(edited("a\r\nb\r\n", "b", "x\ny", false).unwrap(), "a\r\nx\r\ny\r\n");
        assert_eq!(edited("a\r\nb\r\n", "\nb", "", false).unwrap(), "a\r\n");
        assert_eq!(edited("a\r\nb\nc\n", "a\nb", "x\ny", false).unwrap(), "x\r\ny\nc\n");
        assert_eq!(edited("a\r\nb\nc\n", "b\nc", "x\ny", false).unwrap(), "a\r\nx\ny\n");
        assert_eq!(edited("a\r\nb\r\n", "\r\n", "\n", true).unwrap(), "a\nb\n");
        assert_eq!(in_the_manner_of("\u{feff}a\r\n".as_bytes(), b"x\ny\r\n"), "\u{feff}x\r\ny\r\n".as_bytes());
        assert_eq!(in_the_manner_of(b"a\r\nb\n", b"x\n"), b"x\n");
    }

    #[test]
    fn every_place_counts_in_a_file_with_mixed_line_ends() {
        let mixed = "k\nv\n-\r\nk\r\nv\r\nk\nv";
        assert_eq!(edited(mixed, "k\nv", "x\ny", true).unwrap(), "x\ny\n-\r\nx\r\ny\r\nx\ny");
        assert_eq!(edited("k\nv\nk\r\nv", "k\nv", "x", false), Err(ErrorKind::SeveralMatches));
        assert_eq!(edited(mixed, "v\n-\nk", "x", false).unwrap(), "k\nx\r\nv\r\nk\nv");
        assert_eq!(edited("a\r\nb", "b", "x\ny", false).unwrap(), "a\r\nx\r\ny");
    }
}
