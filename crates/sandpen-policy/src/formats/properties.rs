//! Java's properties, as `Properties.load` reads them. The crate for it would bring regex and encoding tables along.

use super::{Filter, Parsed};

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

pub(super) fn rewrite(text: &str, filter: &mut Filter) -> Parsed<String> {
    let mut clean = String::new();
    let mut lines = text.lines().map(|line| line.trim_start_matches(BLANKS)).zip(1..);
    while let Some((first, number)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            filter.comment(first);
            continue;
        }
        let mut line = first.to_owned();
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            line.pop();
            line += lines.next().map_or("", |(next, _)| next);
        }
        let (raw_name, raw_value) = split(&line);
        let (name, value) = unescaped(raw_name)
            .zip(unescaped(raw_value))
            .ok_or_else(|| format!("line {number} has a malformed \\u escape"))?;
        if raw_name == line {
            filter.comment(&line);
            if super::is_suspect_comment(&line) {
                continue;
            }
        }
        // What is unchanged keeps its escapes: Java reads `é` and `\u00e9` differently.
        match filter.setting(&name, &value) {
            Some(shown) if shown == value => clean += &format!("{raw_name}={raw_value}\n"),
            Some(shown) => clean += &format!("{raw_name}={}\n", escaped(&shown)),
            None => {}
        }
    }
    Ok(clean)
}

/// A name ends at the first `=`, `:` or blank that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut is_escaped = false;
    let ends_name = |c: char| {
        let ends = !is_escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        is_escaped = !is_escaped && c == '\\';
        ends
    };
    let (name, rest) = line.split_at(line.find(ends_name).unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (name, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(BLANKS))
}

fn unescaped(text: &str) -> Option<String> {
    let (mut units, mut rest) = (Vec::new(), text.chars());
    while let Some(c) = rest.next() {
        let c = match (c == '\\').then(|| rest.next()).flatten() {
            Some('u') => {
                units.push(u16::from_str_radix(rest.as_str().get(..4)?, 16).ok()?);
                rest.nth(3);
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            other => other.unwrap_or(c),
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

fn escaped(text: &str) -> String {
    let one = |unit: u16| match u8::try_from(unit) {
        Ok(b'\\') => "\\\\".into(),
        Ok(byte @ b' '..=b'~') => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(one).collect()
}
