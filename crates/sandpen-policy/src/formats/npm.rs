//! npm's dialect of INI, which pnpm and Yarn 1 read too. INI crates differ from it on `:`, quotes and comments.

use super::Filter;
use crate::secrecy::last_name;

enum Line {
    Section(String),
    Setting(String, String),
}

/// The settings that npm heeds, in their order: those before any section.
pub fn parse(text: &str) -> Vec<(String, String)> {
    let setting = |line| if let Line::Setting(name, value) = line { Some((name, value)) } else { None };
    lines(text, &mut Filter::default()).into_iter().map_while(setting).collect()
}

/// One setting as a line.
pub fn line(name: &str, value: &str) -> String {
    format!("{}={}\n", quoted(name), quoted(value))
}

pub(super) fn rewrite(text: &str, filter: &mut Filter) -> String {
    let shown = |parsed| match parsed {
        Line::Section(name) => Some(format!("[{}]\n", filter.value("", &name).unwrap_or_default())),
        Line::Setting(name, value) => {
            let shown = filter.name(&name).then(|| filter.value(last_name(&name), &value))??;
            Some(line(&name, &shown))
        }
    };
    let mut comments = Filter::default();
    let clean = lines(text, &mut comments).into_iter().filter_map(shown).collect();
    filter.changed |= comments.changed;
    clean
}

fn lines(text: &str, filter: &mut Filter) -> Vec<Line> {
    let mut lines = Vec::new();
    for line in text.trim_start_matches('\u{feff}').split(['\r', '\n']).filter(|line| !line.trim().is_empty()) {
        if line.trim_start().starts_with([';', '#', '=']) {
            filter.comment(line);
        } else if let Some(name) = line.trim_end().strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            lines.push(Line::Section(name.into()));
        } else if let Some((name, value)) = line.split_once('=') {
            lines.push(Line::Setting(unquoted(name, filter), unquoted(value, filter)));
        } else if super::is_suspect_comment(line) {
            // To npm it is a switch. More likely it is a setting with the wrong sign, or the rest of a pasted token.
            filter.changed = true;
        } else {
            lines.push(Line::Setting(unquoted(line, filter), "true".into()));
        }
    }
    lines
}

fn unquoted(text: &str, filter: &mut Filter) -> String {
    let text = text.trim();
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    if let Some(json) = inside('\'').or(inside('"').map(|_| text)) {
        return serde_json::from_str(json).unwrap_or_else(|_| json.into());
    }
    let (mut plain, mut rest) = (String::new(), text.chars());
    while let Some(c) = rest.next() {
        match c {
            ';' | '#' => {
                filter.comment(rest.as_str());
                // An unescaped `#` in a password cuts the address short, and leaves the password's start in it.
                if plain.contains("://") && !plain.ends_with([' ', '\t']) && rest.as_str().contains('@') {
                    filter.changed = true;
                    return text.into();
                }
                break;
            }
            '\\' if rest.as_str().starts_with(['\\', ';', '#']) => plain.extend(rest.next()),
            _ => plain.push(c),
        }
    }
    plain.trim().into()
}

fn quoted(text: &str) -> String {
    let is_plain =
        !text.contains([';', '#', '\\', '\n', '\r']) && !text.starts_with(['"', '\'']) && text == text.trim();
    if is_plain { text.into() } else { serde_json::Value::from(text).to_string() }
}
