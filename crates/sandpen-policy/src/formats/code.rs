//! Start-up code in R or Python. Dropping a line would break the rest, so a string with a token is emptied.

use super::{Filter, Parsed, invalid};
use crate::secrecy::secret_name;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Python,
    R,
}

/// A secret name that was met. The strings of the expression that follows it are its value.
struct Named<'a> {
    name: &'a str,
    depth: usize,
    /// As in `setdefault("API_KEY", "…")`.
    spans_comma: bool,
}

pub(super) fn rewrite(text: &str, language: Language, filter: &mut Filter) -> Parsed<String> {
    let (mut clean, mut rest, mut depth) = (String::new(), text, 0usize);
    let (mut named, mut last_word) = (None::<Named>, "");
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    while let Some(first) = rest.chars().next() {
        let length = if first == '#' {
            let (comment, after) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
            filter.comment(comment);
            rest = after;
            continue;
        } else if matches!(first, '"' | '\'' | '`') {
            let is_raw = language == Language::R && matches!(last_word, "r" | "R") && clean.ends_with(last_word);
            let (open, content, close) =
                string(rest, language, is_raw).ok_or_else(|| invalid("code", text, text.len() - rest.len()))?;
            rest = &rest[open.len() + content.len() + close.len()..];
            let name = named.as_ref().map_or(last_word, |named| named.name);
            let name = if named.is_none() && secret_name(name) { "" } else { name };
            clean.extend([open, &filter.value(name, content).unwrap_or_default(), close]);
            if named.is_none() && secret_name(content) && content.chars().all(|c| is_word(c) || "-.".contains(c)) {
                named = Some(Named { name: content, depth, spans_comma: true });
            }
            continue;
        } else if is_word(first) {
            last_word = &rest[..rest.find(|c| !is_word(c)).unwrap_or(rest.len())];
            if named.is_none() && secret_name(last_word) && last_word != "pass" {
                named = Some(Named { name: last_word, depth, spans_comma: false });
            }
            last_word.len()
        } else {
            match first {
                '(' | '[' | '{' => depth += 1,
                ')' | ']' | '}' => depth = depth.saturating_sub(1),
                _ => {}
            }
            named = named.and_then(|named| named.after(first, depth, &clean));
            first.len_utf8()
        };
        clean += &rest[..length];
        rest = &rest[length..];
    }
    Ok(clean)
}

impl Named<'_> {
    /// `None` if this sign ends the expression.
    fn after(self, sign: char, depth: usize, before: &str) -> Option<Self> {
        let goes_on = || depth > 0 || before.trim_end().ends_with(['=', '-', '+', '\\']);
        match sign {
            _ if depth > self.depth => Some(self),
            ']' => Some(Self { depth, ..self }),
            ',' if self.spans_comma => Some(Self { spans_comma: false, ..self }),
            '=' | ':' => Some(Self { spans_comma: false, ..self }),
            '\n' if !goes_on() => None,
            ',' | ';' => None,
            _ => (depth == self.depth).then_some(self),
        }
    }
}

/// The opening quote, the content and the closing quote of the string that `text` starts with.
fn string(text: &str, language: Language, is_raw: bool) -> Option<(&str, &str, &str)> {
    let quote = &text[..1];
    let (open, close) = if is_raw {
        let dashes = &text[1..text.len() - text[1..].trim_start_matches('-').len()];
        let bracket = ["()", "[]", "{}"].into_iter().find(|pair| text[1 + dashes.len()..].starts_with(&pair[..1]))?;
        (dashes.len() + 2, [&bracket[1..], dashes, quote].concat())
    } else if language == Language::Python && text.starts_with(&quote.repeat(3)) {
        (3, quote.repeat(3))
    } else {
        (1, quote.into())
    };
    let mut inside = text[open..].char_indices().map(|(at, c)| (open + at, c));
    loop {
        let (at, c) = inside.next()?;
        if text[at..].starts_with(&close) {
            return Some((&text[..open], &text[open..at], &text[at..at + close.len()]));
        }
        if c == '\\' && !is_raw {
            inside.next();
        }
    }
}
