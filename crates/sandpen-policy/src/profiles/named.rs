//! The paths that an agent's settings name for it to run: hooks, a status line, MCP servers.

use std::path::Path;

use serde_json::Value;

use crate::catalog::AGENT_COMMAND_KEYS;
use crate::pattern::wildcard;
use crate::secrecy::{could_be_token, has_known_token, secret_setting};

pub(crate) fn holds_commands(name: &str) -> bool {
    AGENT_COMMAND_KEYS.iter().any(|key| wildcard(key.as_bytes(), name.as_bytes(), false))
}

/// The command lines and arguments in settings, but for those of other projects than `workspace`.
pub(crate) fn commands(settings: &Value, workspace: &Path) -> Vec<String> {
    let (mut pending, mut found) = (vec![("", settings)], Vec::new());
    while let Some((name, value)) = pending.pop() {
        match value {
            Value::Object(fields) => {
                let applies = |key: &str| name != "projects" || Path::new(key).starts_with(workspace);
                pending.extend(fields.iter().filter(|(key, _)| applies(key)).map(|(key, value)| (&**key, value)));
            }
            Value::Array(items) => pending.extend(items.iter().map(|item| (name, item))),
            Value::String(text) if holds_commands(name) => found.push(text.clone()),
            _ => {}
        }
    }
    found
}

/// Each way to read a line as words: whole, as a shell would, and with quotes ignored, as for `sh -c '…'`.
pub(crate) fn words(line: &str) -> Vec<String> {
    let parts = |c: char| c.is_whitespace() || ";|&<>()=,`!".contains(c);
    let (mut words, mut word, mut quote) = (vec![line.to_owned()], String::new(), None);
    let mut rest = line.chars();
    while let Some(c) = rest.next() {
        match c {
            '"' | '\'' if quote.is_none_or(|open| open == c) => quote = quote.xor(Some(c)),
            '\\' if rest.as_str().starts_with(' ') => word.extend(rest.next()),
            _ if quote.is_none() && parts(c) => words.push(std::mem::take(&mut word)),
            _ => word.push(c),
        }
    }
    words.push(word);
    words.extend(line.replace(['"', '\''], "").split(parts).map(Into::into));
    words
}

/// Whether a script has a token written into it. One that looks for tokens names them too, so names alone don't count.
pub(crate) fn has_token(script: &str) -> bool {
    let assigns = |word: &str| {
        word.split_once('=').is_some_and(|(name, value)| {
            let value = value.trim_matches(['"', '\'', ';', ',']);
            let is_literal = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(&byte));
            is_literal && could_be_token(value) && secret_setting(name, value)
        })
    };
    has_known_token(script) || script.replace(" = ", "=").split_whitespace().any(assigns)
}
