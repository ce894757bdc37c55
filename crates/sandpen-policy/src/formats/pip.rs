//! Python's dialect of INI: `=` or `:`, no quotes, and a line that is indented further continues the value.

use super::{Filter, Parsed};

pub struct Setting {
    pub section: String,
    pub name: String,
    /// Its lines, joined by newlines.
    pub value: String,
}

pub fn parse(text: &str) -> Result<Vec<Setting>, String> {
    let (mut settings, mut section, mut open_indent) = (Vec::<Setting>::new(), None, None);
    for (line, number) in text.lines().zip(1..) {
        let (content, indent) = (line.trim(), line.len() - line.trim_start().len());
        if content.is_empty() || content.starts_with(['#', ';']) {
            continue;
        }
        if let Some(open) = settings.last_mut().filter(|_| open_indent.is_some_and(|outer| indent > outer)) {
            open.value.extend(["\n", content]);
        } else if let Some((name, _)) = content.strip_prefix('[').and_then(|rest| rest.rsplit_once(']')) {
            (section, open_indent) = (Some(name), None);
        } else if let Some((section, (name, value))) = section.zip(content.split_once(['=', ':'])) {
            settings.push(Setting { section: section.into(), name: name.trim().into(), value: value.trim().into() });
            open_indent = Some(indent);
        } else {
            return Err(format!("line {number} is not a setting in a [section]"));
        }
    }
    Ok(settings)
}

pub(super) fn rewrite(text: &str, filter: &mut Filter) -> Parsed<String> {
    for line in text.lines().map(str::trim) {
        let after_section = line.rsplit_once(']').filter(|_| line.starts_with('[')).map(|(_, rest)| rest);
        filter.comment(line.strip_prefix(['#', ';']).or(after_section).unwrap_or_default());
    }
    let (mut clean, mut open) = (String::new(), None);
    for Setting { section, name, value } in parse(text)? {
        // One index with a token is no reason to lose the others.
        let lines: Vec<_> = value.split('\n').filter_map(|line| filter.setting(&name, line)).collect();
        if lines.concat().is_empty() && !value.is_empty() || lines.is_empty() || !filter.name(&section) {
            continue;
        }
        if open.as_ref() != Some(&section) {
            clean += &format!("[{section}]\n");
        }
        clean += &format!("{name} = {}\n", lines.join("\n    "));
        open = Some(section);
    }
    Ok(clean)
}
