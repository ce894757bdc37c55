//! Judges a settings file in JSON or TOML by its keys: a new version passes if all that differs is listed as safe.
//!
//! That is sound only if the tool sees the same keys as we do, so whatever readers disagree on is refused. Paths
//! here start at the project: in a folder of hooks, a file of the same name would be a script.

use std::collections::HashSet;
use std::path::Path;

use jsonc_parser::ast::Value;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, parse_to_ast};

use super::settings::{Settings, ends, has_unsafe_character, runs_nothing};
use crate::catalog::{SAFE_SETTINGS, SETTINGS_WITH_COMMENTS};
use crate::pattern::wildcard;

const DEEPEST: usize = 40;
const BOM: char = '\u{feff}';

/// A value that may run something, with the keys and the places in lists that lead to it.
#[derive(PartialEq)]
struct Risk {
    way: Vec<Step>,
    value: String,
}

#[derive(Clone, PartialEq)]
enum Step {
    Key(String),
    Item(usize),
}

impl Step {
    fn name(&self) -> &str {
        if let Self::Key(key) = self { key } else { "#" }
    }
}

impl Settings {
    fn name<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.project).unwrap_or(path)
    }

    pub fn are_judged_by_keys(&self, path: &Path) -> bool {
        are_judged(self.name(path))
    }

    /// For a file that is judged by its keys: what is wrong with this change, if anything.
    pub(super) fn unsafe_change(&self, path: &Path, old: &[u8], new: &[u8]) -> Option<String> {
        unsafe_change(self.name(path), old, new)
    }

    /// Whether a file with this content neither runs nor restricts anything, so that it may go.
    pub fn holds_nothing(&self, path: &Path, content: &[u8]) -> bool {
        self.are_judged_by_keys(path) && self.unsafe_change(path, content, b"").is_none()
            || !self.are_a_repositorys() && runs_nothing(path, content)
    }
}

fn list_for(path: &Path) -> Option<&'static [&'static str]> {
    let is_it = |file: &str| ends(path, file) && file.split('/').count() == path.iter().count();
    SAFE_SETTINGS.iter().find(|(files, _)| files.split(' ').any(is_it)).map(|(_, list)| *list)
}

fn are_judged(path: &Path) -> bool {
    list_for(path).is_some()
}

/// What is wrong with going from `old` to `new`, if anything. No file counts as an empty one.
fn unsafe_change(path: &Path, old: &[u8], new: &[u8]) -> Option<String> {
    let (Some(before), Some(after)) = (risks(path, old), risks(path, new)) else {
        return Some("text that can't be checked".into());
    };
    let same = before.iter().zip(&after).take_while(|(old, new)| old == new).count();
    if let Some(risk) = if after.len() < before.len() { before.get(same) } else { after.get(same) } {
        return Some(format!("the key {}", risk.way.iter().map(Step::name).collect::<Vec<_>>().join(".")));
    }
    // A tool that can't read a file does without it, and so without the user's restrictions.
    let is_plain = |text: &[u8]| serde_json::from_slice::<serde_json::Value>(text).is_ok();
    let is_plain_but_for_bom = |text: &[u8]| is_plain(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text));
    let is_spoilt = is_plain(old) && !is_plain(new) || is_plain_but_for_bom(old) && !is_plain_but_for_bom(new);
    (is_spoilt && !after.is_empty() && !SETTINGS_WITH_COMMENTS.iter().any(|file| ends(path, file)))
        .then(|| "text that is not plain JSON".into())
}

fn risks(path: &Path, content: &[u8]) -> Option<Vec<Risk>> {
    let text = str::from_utf8(content).ok()?;
    let mut text = text.strip_prefix(BOM).unwrap_or(text).replace("\r\n", "\n");
    // Some readers end a comment at these.
    if text.contains(|it: char| it.is_control() && !matches!(it, '\n' | '\t') || matches!(it, '\u{2028}' | '\u{2029}'))
    {
        return None;
    }
    if ends(path, "*.toml") {
        text = serde_json::to_string(&text.parse::<toml::Table>().ok()?).ok()?;
    }
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
    };
    let mut walk = Walk { path, list: list_for(path)?, text: &text, way: Vec::new(), risks: Vec::new() };
    match parse_to_ast(&text, &CollectOptions::default(), &options).ok()?.value {
        Some(top @ Value::Object(_)) => walk.visit(&top)?,
        Some(_) => return None,
        None => {}
    }
    Some(walk.risks)
}

struct Walk<'a> {
    path: &'a Path,
    list: &'static [&'static str],
    text: &'a str,
    way: Vec<Step>,
    risks: Vec<Risk>,
}

impl Walk<'_> {
    fn visit(&mut self, value: &Value) -> Option<()> {
        match value {
            _ if self.way.len() > DEEPEST => return None,
            Value::Object(object) if !object.properties.is_empty() => {
                let mut seen = HashSet::new();
                for property in &object.properties {
                    let key = property.name.as_str();
                    if property.name.text(self.text).contains('\n') || key.contains("__proto__") {
                        return None;
                    }
                    self.way.push(Step::Key(key.into()));
                    // A repeat hides all that is in the first.
                    if !seen.insert(key) {
                        self.note("again");
                    }
                    self.visit(&property.value)?;
                    self.way.pop();
                }
            }
            Value::Array(array) if !array.elements.is_empty() => {
                for (place, item) in array.elements.iter().enumerate() {
                    self.way.push(Step::Item(place));
                    self.visit(item)?;
                    self.way.pop();
                }
            }
            Value::Object(_) if self.way.is_empty() => {}
            Value::Object(_) => self.note("{}"),
            Value::Array(_) => self.note("[]"),
            // Some readers end a string with its line.
            _ => self.note(Some(value.text(self.text)).filter(|text| !text.contains('\n'))?),
        }
        Some(())
    }

    fn note(&mut self, value: &str) {
        let names: Vec<_> = self.way.iter().map(Step::name).collect();
        let is_odd = names.iter().chain([&value]).any(|text| has_unsafe_character(self.path, text.as_bytes()));
        if is_odd || !is_listed(self.list, &names, value) {
            self.risks.push(Risk { way: self.way.clone(), value: value.into() });
        }
    }
}

fn is_listed(list: &[&str], names: &[&str], value: &str) -> bool {
    let fits = |pattern: &str, text: &str| wildcard(pattern.as_bytes(), text.as_bytes(), false);
    list.iter().any(|entry| {
        let (keys, wanted) = entry.split_once(' ').unwrap_or((entry, ""));
        let mut rest = names;
        keys.split('/').all(|key| rest.split_off_first().is_some_and(|name| fits(key, name)))
            && match (wanted, wanted.strip_prefix('@')) {
                ("", _) => true,
                (_, Some(file)) if rest.is_empty() => value == "{}" && are_judged(file.as_ref()),
                (_, Some(file)) => list_for(file.as_ref()).is_some_and(|list| is_listed(list, rest, value)),
                ("switch", _) => rest.is_empty() && matches!(value, "true" | "false"),
                _ => rest.is_empty() && fits(wanted, value),
            }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: &str = ".vscode/settings.json";
    const CLAUDE: &str = ".claude/settings.json";

    fn problem(path: &str, old: &str, new: &str) -> Option<String> {
        unsafe_change(path.as_ref(), old.as_bytes(), new.as_bytes())
    }

    #[test]
    fn harmless_keys_may_change_beside_the_users_risky_ones() {
        let saved = "\u{feff}{\r\n// a\r\n\"git.path\": \"x\", /* b */ \"[go]\": {\"editor.rulers\": [80,],},\r\n}";
        for (path, old, new) in [
            (CODE, r#"{"editor.tabSize": 2, "git.path": "x"}"#, saved),
            (CODE, "", r#"{"files.exclude": {"**/out": true}, "editor.tabSize": 2, "editor.tabSize": 4}"#),
            (CLAUDE, r#"{"permissions": {"deny": ["a"]}}"#, r#"{"model": "m", "permissions": {"deny": ["a"]}}"#),
            ("a.code-workspace", "{}", r#"{"settings": {"[c]": {"editor.tabSize": 8}}}"#),
            ("mise.toml", "[tools]\nnode = '20'\n[env]\nA = 'b'", "[tools]\r\nnode = '22'\r\n[env]\r\nA = 'b'"),
            (".mcp.json", "", r#"{"mcpServers": {}}"#),
        ] {
            assert_eq!(problem(path, old, new), None, "{new}");
        }
    }

    #[test]
    fn a_key_that_is_not_listed_is_named() {
        for (path, new, key) in [
            (CODE, r#"{"editor.tabSize": 2, "git\u002epath": "x"}"#, "git.path"),
            (CODE, r#"{"[python]": {"python.defaultInterpreterPath": "x"}}"#, "[python].python.defaultInterpreterPath"),
            (CODE, r#"{"chat.tools.autoApprove": true}"#, "chat.tools.autoApprove"),
            (CLAUDE, r#"{"model": 5}"#, "model"),
            (".mcp.json", r#"{"mcpServers": {"x": {"command": "y"}}}"#, "mcpServers.x.command"),
            ("mise.toml", "[tools]\nnode = {postinstall = 'x'}", "tools.node.postinstall"),
            ("mise.toml", "[tools]\n'asdf:a/b' = '1'", "tools.asdf:a/b"),
            ("mise.toml", "[tools]\n'node[postinstall=id]' = '1'", "tools.node[postinstall=id]"),
            ("mise.toml", "[tools]\nnode = '{{exec(command=1)}}'", "tools.node"),
        ] {
            assert_eq!(problem(path, "", new), Some(format!("the key {key}")));
        }
    }

    #[test]
    fn what_another_reader_could_take_otherwise_is_refused() {
        for new in [
            "{// a\r\"git.path\": \"x\"\n}",
            "{// a\u{2028}\"git.path\": \"x\"\n}",
            "{\"editor.fontFamily\": \"a\n\"}",
            "{\"editor.tabSize\": 2} {\"git.path\": \"x\"}",
            "[]",
        ] {
            assert!(problem(CODE, "{}", new).is_some(), "{new}");
        }
    }

    #[test]
    fn restrictions_can_be_neither_dropped_nor_hidden_nor_made_unreadable() {
        let rules = r#""permissions": {"deny": ["a"]}"#;
        let old = format!("{{{rules}}}");
        for new in [String::new(), format!("{{{rules}, \"permissions\": {{}}}}"), format!("{{{rules},}}")] {
            assert!(problem(CLAUDE, &old, &new).is_some(), "{new}");
        }
    }
}
