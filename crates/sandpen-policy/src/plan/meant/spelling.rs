//! The other ways to read a rule's text: as a list, as quoted, or in another tool's notation.

use crate::text::is_invisible;

/// The most paths that one rule may stand for.
const MOST: usize = 256;
const QUOTES: [char; 9] = ['"', '\'', '`', '“', '”', '‘', '’', '«', '»'];
const SEPARATORS: [char; 9] = [',', ';', '|', '\n', '\r', '\t', '，', '；', '、'];
/// What TOML makes of a backslash and a letter between double quotes.
const ESCAPES: [(char, &str); 5] = [('\t', "/t"), ('\n', "/n"), ('\r', "/r"), ('\u{8}', "/b"), ('\u{c}', "/f")];

type Exists<'a> = &'a dyn Fn(&str) -> bool;

/// The rule is `right`, which exists, and then `rest`.
pub(super) fn readings(right: &str, rest: &str, exists: Exists) -> Result<Vec<String>, String> {
    let rule = format!("{right}{rest}");
    let unescaped = ESCAPES.iter().fold(rule.clone(), |text, (escape, meant)| text.replace(*escape, meant));
    if unescaped != rule && exists(&unescaped) {
        return Ok(vec![unescaped]);
    }
    let starts_well = |path: &str| {
        let plain = path.find('*').map_or(path, |star| &path[..path[..star].rfind('/').unwrap_or(0)]);
        names_something(plain) && exists(plain)
    };
    let mut found = Vec::new();
    for choice in alternatives(unlisted(rest)).ok_or_else(|| format!("{rule:?} stands for more than {MOST} paths"))? {
        for (index, item) in items(right, &choice, exists).into_iter().enumerate() {
            let start = if index == 0 { right } else { "" };
            for form in without_backslashes(item) {
                let path = format!("{start}{}", tidy(&form));
                refuse_variables(&path, exists)?;
                found.extend(guesses(&path).into_iter().filter(|guess| !starts_well(&path) && starts_well(guess)));
                found.push(path);
            }
        }
    }
    found.retain(|path| *path != rule && (names_something(path) || !path.is_empty() && path == trimmed(&rule)));
    found.sort_unstable();
    found.dedup();
    Ok(found)
}

/// No slip may turn a rule into one for a whole folder around it.
fn names_something(path: &str) -> bool {
    path.contains(|c| !"*./~ ".contains(c))
}

/// A policy's list, given to a flag.
fn unlisted(text: &str) -> &str {
    let inner = text.trim().strip_prefix('[').and_then(|text| text.strip_suffix(']'));
    inner.filter(|inner| inner.contains(QUOTES) || inner.contains([',', '.', '/'])).unwrap_or(text)
}

/// Writes out a shell's `{a,b}` and `[a-c]`. There is no pattern for one character, so `?` becomes `*`.
fn alternatives(text: &str) -> Option<Vec<String>> {
    let (mut pending, mut done) = (vec![text.replace('?', "\0")], Vec::new());
    for _ in 0..4 * MOST {
        let Some(text) = pending.pop() else { return Some(done) };
        let group = |open, close| {
            let pairs = text.match_indices(close).filter_map(|(end, _)| Some((text[..end].rfind(open)?, end)));
            pairs.into_iter().find(|(start, end)| open == '[' || text[*start..*end].contains(','))
        };
        let (start, end, choices) = match (group('{', '}'), group('[', ']')) {
            (Some((start, end)), _) => {
                (start, end, text[start + 1..end].split(',').map(|it| it.trim().into()).collect())
            }
            (_, Some((start, end))) => (start, end, class(&text[start + 1..end])),
            _ => {
                done.push(text.split('\0').fold(None, join_by_star).unwrap_or_default());
                continue;
            }
        };
        pending.extend(choices.iter().map(|choice| format!("{}{choice}{}", &text[..start], &text[end + 1..])));
        if pending.len() + done.len() > MOST {
            break;
        }
    }
    None
}

/// Two stars would reach into other folders.
fn join_by_star(before: Option<String>, after: &str) -> Option<String> {
    Some(before.map_or(after.into(), |it| format!("{}*{}", it.trim_end_matches('*'), after.trim_start_matches('*'))))
}

fn class(members: &str) -> Vec<String> {
    let members: Vec<char> = members.chars().collect();
    let (mut rest, mut all) = (&members[..], Vec::new());
    while let [first, more @ ..] = rest {
        let (last, more) = if let ['-', last, more @ ..] = more { (last, more) } else { (first, more) };
        all.extend((*first..=*last).take(MOST).map(String::from));
        rest = more;
    }
    if all.len() > 16 || matches!(members[..], ['!' | '^', ..]) { vec!["\0".into()] } else { all }
}

/// Spaces and colons are common in names, so they part a list only where the parts bear that out.
fn items<'a>(right: &str, text: &'a str, exists: Exists) -> Vec<&'a str> {
    let parts =
        |text: &'a str, at: &[char]| -> Vec<_> { text.split(at).filter(|part| !trimmed(part).is_empty()).collect() };
    let is_there = |part: &str| exists(trimmed(part)) || exists(&format!("{right}{}", trimmed(part)));
    let is_rule = |part: &&str| is_there(part) || trimmed(part).starts_with(['.', '~', '/', '*']);
    let is_list = |parts: &[&str]| parts.iter().all(|part| names_something(part));
    let mut listed = parts(text, &SEPARATORS);
    // As in "Smith, Jo.pdf".
    let is_prose = listed.len() == 2 && text.contains(", ") && !text.contains(QUOTES) && !listed.iter().any(is_rule);
    if is_prose || !is_list(&listed) {
        listed = vec![text];
    }
    let words = |item: &'a str| {
        let words = parts(item, if cfg!(windows) { &[' '] } else { &[' ', ':'] });
        let is_telling = |word: &&str| trimmed(word).contains('.') && is_there(word);
        let are_rules = || !is_there(item) && (words.iter().all(is_rule) || words.iter().any(is_telling));
        if words.len() > 1 && is_list(&words) && are_rules() { words } else { vec![item] }
    };
    listed.into_iter().flat_map(words).collect()
}

/// A backslash may be Windows's separator, or escape what follows.
fn without_backslashes(text: &str) -> Vec<String> {
    if cfg!(windows) || !text.contains('\\') {
        return vec![text.into()];
    }
    let text = text.replace("\\\\", "\\").replace("**\\", "**/");
    let unescaped =
        ['.', ' ', '(', ')'].iter().fold(text.clone(), |text, c| text.replace(&format!("\\{c}"), &c.to_string()));
    [text, unescaped].map(|form| form.trim_start_matches('\\').replace('\\', "/")).into()
}

fn trimmed(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || is_invisible(c) || QUOTES.contains(&c))
}

fn tidy(text: &str) -> String {
    let plain = |c| match c {
        '\u{ff01}'..='\u{ff5e}' if "．／＊～".contains(c) => char::from_u32(u32::from(c) - 0xfee0),
        _ if c.is_whitespace() => Some(' '),
        _ => (!is_invisible(c)).then_some(c),
    };
    let text: String = text.chars().filter_map(plain).collect();
    text.split('/').map(trimmed).collect::<Vec<_>>().join("/")
}

/// Readings that count only if there is such a file.
fn guesses(path: &str) -> Vec<String> {
    let mut guesses = vec![
        path.trim_start_matches(['^', '=', '-', ' ']).trim_end_matches(['.', '$', ':']).to_owned(),
        path.replace(['‐', '‑', '–', '—'], "-"),
    ];
    guesses.extend(path.strip_prefix('/').or(path.strip_prefix("file://")).map(String::from));
    guesses.extend(path.strip_prefix('~').map(|rest| format!("~/{rest}")));
    guesses.retain(|guess| guess != path && !guess.is_empty());
    guesses
}

fn refuse_variables(path: &str, exists: Exists) -> Result<(), String> {
    let is_capitals = |name: &str| name.len() > 1 && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_');
    let mut end = 0;
    for name in path.split('/') {
        let is_variable = name.contains("${")
            || name.starts_with("$(")
            || name
                .strip_prefix('$')
                .or(name.strip_prefix('%').and_then(|it| it.strip_suffix('%')))
                .is_some_and(is_capitals);
        let is_users = end == 0
            && name.len() < path.len()
            && name.strip_prefix('~').is_some_and(|user| user.starts_with(char::is_alphabetic));
        end += name.len() + 1;
        if (is_variable || is_users) && !exists(&path[..end - 1]) {
            return Err(format!(
                "{path:?} has `{name}`, which is not filled in; write the path out, or write ~ for the home"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    fn read(rule: &str) -> String {
        readings("", rule, &|path| [".env", "keys", "conf/token"].contains(&path)).unwrap().join(" + ")
    }

    #[test]
    fn a_slip_is_read_as_what_was_meant() {
        for (rule, meant) in [
            ("\u{feff}.e\u{200b}nv\u{a0}", ".env"),
            ("[\"a\", 'b']", "a + b"),
            ("a;b|c,", "a + b + c"),
            (".env keys", ".env + keys"),
            (".env:later", ".env + later"),
            (r"**\.env", "**/.env"),
            (r"my\ file", "my file + my/file"),
            ("conf\token", "conf/token"),
            ("*.{pem,k{ey,db}}", "*.kdb + *.key + *.pem"),
            ("k[1-2]?*.pem", "k1*.pem + k2*.pem"),
            ("/.env", ".env"),
        ] {
            assert_eq!(read(rule), meant, "{rule}");
        }
    }

    #[test]
    fn an_unusual_name_is_no_slip() {
        for rule in
            ["my notes.txt", "keys backup", "Smith, Jo.pdf", "*,v", "Shot *.png", "it's", "$id.tsx", "{x}", "~$*"]
        {
            assert_eq!(read(rule), "", "{rule}");
        }
    }

    #[test]
    fn a_hostile_rule_does_not_explode() {
        readings("", &"{a,b}".repeat(800), &|_| false).unwrap_err();
    }
}
