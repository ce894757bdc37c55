//! Small formats with one setting a line.

use super::{Filter, is_suspect_comment};
use crate::secrecy::{last_name, secret_name, secret_value, without_logins};

/// `NAME=value`, as in `.Renviron` and Go's `env`.
pub(super) fn variables(text: &str, filter: &mut Filter) -> String {
    let mut clean = String::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let Some((name, value)) = line.split_once('=').filter(|_| !line.trim_start().starts_with('#')) else {
            filter.comment(line);
            continue;
        };
        let mut value = value.to_owned();
        // People paste keys of several lines in quotes.
        let is_open = |value: &str| {
            let quote = value.trim_start().chars().next().filter(|first| matches!(first, '"' | '\''));
            value.ends_with('\\') || quote.is_some_and(|quote| value.matches(quote).count() == 1)
        };
        while is_open(&value)
            && let Some(next) = lines.next()
        {
            value.extend(["\n", next]);
        }
        clean.extend(filter.setting(name.trim(), value.trim()).map(|shown| format!("{name}={shown}\n")));
    }
    clean
}

/// A makefile, such as R's `Makevars`. Conditions and rules stay as they are.
pub(super) fn make(text: &str, filter: &mut Filter) -> String {
    let (mut clean, mut defined) = (String::new(), None);
    for line in text.replace("\\\n", " ").lines() {
        let comment = line.match_indices('#').map(|(at, _)| at).find(|&at| !line[..at].ends_with('\\'));
        let (line, comment) = line.split_at(comment.unwrap_or(line.len()));
        filter.comment(comment);
        let words: Vec<_> = line.split_whitespace().collect();
        let shown = match (&words[..], &defined, line.split_once('=')) {
            ([], ..) => None,
            (["define", name, ..] | [_, "define", name, ..], ..) => {
                defined = Some(name.to_string());
                Some(line.into())
            }
            (["endef"], ..) => defined.take().map(|_| line.into()),
            (_, Some(name), _) => filter.value(name, line),
            (_, None, Some((head, value))) if !line.starts_with('\t') && filter.name(head) => {
                let name = head.trim_end_matches([':', '+', '?', '!']).split_whitespace().next_back();
                filter.value(name.unwrap_or_default(), value.trim()).map(|shown| format!("{head}= {shown}"))
            }
            _ => filter.value("", line),
        };
        clean.extend(shown.map(|line| line + "\n"));
    }
    clean
}

/// Yarn 1's `name value`, where either may be in quotes, and an indent makes a table.
pub(super) fn yarn(text: &str, filter: &mut Filter) -> String {
    let (mut clean, mut secret_table) = (String::new(), None);
    for line in text.lines() {
        let indent = &line[..line.len() - line.trim_start().len()];
        let (name, rest) = yarn_word(line.trim_start(), true);
        let (value, rest) = yarn_word(rest.trim_start_matches([':', ' ', '\t']), false);
        filter.comment(rest);
        secret_table = secret_table.filter(|&outer| name.is_empty() || indent.len() > outer);
        let unquoted = |word: &str| serde_json::from_str(word).unwrap_or_else(|_| word.to_owned());
        let (plain_name, plain) = (unquoted(name), unquoted(value));
        if name.is_empty() || !filter.name(&plain_name) {
            continue;
        }
        if secret_table.is_some()
            || value.is_empty() && (secret_name(last_name(&plain_name)) || is_suspect_comment(name))
        {
            filter.changed = true;
            secret_table = secret_table.or(Some(indent.len()));
        } else if value.is_empty() {
            clean += &format!("{indent}{name}:\n");
        } else if let Some(shown) = filter.value(last_name(&plain_name), &plain) {
            let shown = if shown == plain { value.into() } else { serde_json::Value::from(shown).to_string() };
            clean += &format!("{indent}{name} {shown}\n");
        }
    }
    clean
}

/// The first word, with its quotes, and the rest.
fn yarn_word(text: &str, is_name: bool) -> (&str, &str) {
    let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let end = match text.chars().next() {
        Some('#') => 0,
        Some('"') if strings.next().is_some_and(|string| string.is_ok()) => strings.byte_offset(),
        _ if is_name => text.find([' ', '\t']).map_or(text, |end| &text[..end]).trim_end_matches(':').len(),
        _ => text.find(" #").unwrap_or(text.len()),
    };
    (text[..end].trim_end(), &text[end..])
}

/// Patterns, versions and key bindings. No name there announces a token, and a pattern such as `*.key` must stay.
pub(super) fn words(text: &str, filter: &mut Filter) -> String {
    let mut clean = String::new();
    for line in text.lines() {
        if line.starts_with(['#', ';']) {
            filter.comment(line);
            continue;
        }
        let remark = line.split_once(" #").filter(|(_, remark)| is_suspect_comment(remark));
        let shown = without_logins(remark.map_or(line, |(before, _)| before));
        let stays = !secret_value(&shown);
        filter.changed |= !stays || shown != line;
        clean.extend(stays.then(|| shown + "\n"));
    }
    clean
}
