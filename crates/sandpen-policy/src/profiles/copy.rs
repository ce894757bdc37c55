//! The copy of an agent's settings file: its tokens taken out, and a profile's overrides put in.

use std::io;
use std::path::Path;

use serde_json::Value;

use super::named::holds_commands;
use crate::catalog::DUMMY_KEYS;
use crate::formats::Format;
use crate::secrecy::{could_be_token, looks_random, passes_a_secret, secret_setting, secret_value, without_logins};

/// Ends the path by which `sandpen setup` wires an agent.
const LAUNCHER: &str = "/sandpen-shell";
/// Among the overrides: what else it adds, which the copy goes without.
const ADDED_BY_SETUP: &str = "added by setup";
/// Among the overrides: items for the user's lists.
const APPENDED: &str = "appended";

#[derive(Default)]
pub struct Copy {
    pub content: Vec<u8>,
    /// What is left of a JSON or TOML file.
    pub settings: Value,
    /// The keys of commands, rules and other settings that the agent will miss.
    pub left_out: Vec<String>,
}

pub fn without_tokens(name: &Path, bytes: &[u8], overrides: Option<&Value>) -> io::Result<Copy> {
    let Some(mut settings) = parse(name, bytes)? else {
        let cleaned = Format::of(name).unwrap_or(Format::UNKNOWN).clean(bytes).map_err(io::Error::other)?;
        let (content, mut left_out) = (cleaned.content.unwrap_or_else(|| bytes.into()), cleaned.doubted);
        left_out.extend((left_out.is_empty() && content != bytes).then(|| "some lines".into()));
        return Ok(Copy { content, left_out, ..Copy::default() });
    };
    let mut left_out = Vec::new();
    let mut overrides = overrides.cloned();
    let [added, appended] = [ADDED_BY_SETUP, APPENDED].map(|key| overrides.as_mut()?.as_object_mut()?.remove(key));
    if let Some(added) = added.filter(|_| settings.to_string().contains(LAUNCHER)) {
        subtract(&mut settings, &added);
    }
    keep(&[""], &mut settings, &mut left_out);
    // In a hidden file an agent keeps its own books, of which the user would miss little.
    let is_books = name.as_os_str().as_encoded_bytes().starts_with(b".");
    let left_out = left_out.into_iter().filter(|(_, is_users)| *is_users || !is_books);
    let mut left_out: Vec<_> = left_out.map(|(keys, _)| keys).collect();
    left_out.dedup();
    for (key, items) in appended.iter().filter_map(Value::as_object).flatten() {
        let all = [&settings[key], items].into_iter().filter_map(Value::as_array).flatten().cloned().collect::<Value>();
        merge(&mut settings, &serde_json::json!({key: all}));
    }
    overrides.iter().for_each(|overrides| merge(&mut settings, overrides));
    let text =
        if is_toml(name) { toml::to_string(&settings).map_err(io::Error::other)? } else { format!("{settings:#}\n") };
    Ok(Copy { content: text.into(), settings, left_out })
}

/// `None` for a file that is neither JSON nor TOML.
pub fn parse(name: &Path, bytes: &[u8]) -> io::Result<Option<Value>> {
    let text = || str::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"));
    let text = || text().map(|text| text.trim_start_matches('\u{feff}'));
    if is_toml(name) {
        toml::from_str(text()?)
            .map(Some)
            .map_err(|error| io::Error::other(format!("it is not TOML: {}", error.message())))
    } else if name.extension().is_some_and(|extension| extension == "json" || extension == "jsonc") {
        let value: Option<Value> =
            jsonc_parser::parse_to_serde_value(text()?, &Default::default()).map_err(io::Error::other)?;
        Ok(Some(value.unwrap_or_else(|| serde_json::Map::new().into())))
    } else {
        Ok(None)
    }
}

fn is_toml(name: &Path) -> bool {
    name.extension().is_some_and(|extension| extension == "toml")
}

/// Cleans the value that these keys lead to. False if it must go as a whole. What goes is noted, and whether it is of a
/// kind that users write.
fn keep(keys: &[&str], value: &mut Value, left_out: &mut Vec<(String, bool)>) -> bool {
    let name = keys.last().copied().unwrap_or_default();
    let place = || keys.iter().copied().filter(|key| !key.is_empty()).collect::<Vec<_>>().join(".");
    match value {
        Value::Object(_) | Value::Array(_) if holds_tokens(name) && !keys.iter().any(|key| key.ends_with("ervers")) => {
            left_out.push((place(), false));
            return false;
        }
        Value::Object(fields) => {
            let had_command = fields.contains_key("command");
            fields.retain(|name, value| keep(&[keys, &[name]].concat(), value, left_out));
            // An agent may refuse all its settings over one hook or server without a command.
            return fields.contains_key("command") || !had_command;
        }
        Value::Array(items) => {
            // In a list of arguments a flag names what follows it, which is emptied so that the rest keep their places.
            let mut flag = String::new();
            items.retain_mut(|item| {
                let own = item.as_str().filter(|text| text.starts_with('-'));
                let next = own.filter(|text| !text.contains('=')).unwrap_or_default().to_owned();
                let named = Some(std::mem::replace(&mut flag, next)).filter(|_| own.is_none()).unwrap_or_default();
                let stays = keep(&[keys, &[&named]].concat(), item, left_out);
                if !stays {
                    *item = "".into();
                }
                stays || !named.is_empty()
            });
        }
        // What `sandpen setup` added would start a sandbox inside this one.
        Value::String(text) if text.contains(LAUNCHER) => return false,
        Value::String(text) => {
            let plain = without_logins(text);
            left_out.extend((plain != *text).then(|| (format!("the login in {}", place()), false)));
            *text = plain;
            if names_a_variable(name, text) {
                return true;
            }
            // Elsewhere agents keep hashes and identifiers of their own.
            let is_users = |key: &&str| {
                holds_commands(key) || ["env", "environment", "url"].contains(key) || key.ends_with("headers")
            };
            let has_token =
                text.split_whitespace().any(could_be_token) && passes_a_secret(text) || looks_random(name, text);
            // A rule such as `"cat *token*": "deny"` has its pattern for a key.
            let is_named = secret_setting(name, text) && !["allow", "ask", "deny"].contains(&text.as_str());
            let stays = !(is_named
                || secret_value(text) && !only_mentions(keys, text)
                || keys.iter().any(is_users) && has_token);
            let is_missed = keys.iter().any(is_users) || keys.contains(&"permissions");
            left_out
                .extend((!stays).then(|| (place(), is_missed || is_named && keys.len() == 2 && holds_tokens(name))));
            return stays;
        }
        _ => {}
    }
    true
}

/// A hook or a rule that guards against tokens speaks of them, as in `grep password=`, and must not be lost for it.
fn only_mentions(keys: &[&str], text: &str) -> bool {
    let mut words = text.split(|c: char| c.is_whitespace() || "=&?;,'\"".contains(c));
    let is_literal = |value: &str| value.len() > 3 && value.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let mut assigned = text.split_whitespace().filter_map(|word| word.split_once('='));
    keys.iter().any(|key| ["hooks", "deny", "ask"].contains(key))
        && !assigned.any(|(name, value)| is_literal(value.trim_matches(['"', '\''])) && secret_setting(name, value))
        && !words.any(|word| !word.starts_with(['/', '~', '$']) && could_be_token(word))
}

/// Narrower than `secret_name`: `auth`, `keys` and a server named `token-tools` hold settings.
fn holds_tokens(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('_', "");
    name.contains("apikey") || name.ends_with("tokens") || name.ends_with("secrets")
}

/// As in `env_key = "MY_KEY"`, `"{env:MY_KEY}"` and `"Bearer ${MY_KEY}"`, which say only where the token is.
fn names_a_variable(name: &str, text: &str) -> bool {
    let is_variable =
        |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    let text = text.trim_start_matches("Bearer ");
    match text.strip_prefix('$').or(text.strip_prefix("{env:")) {
        Some(rest) => is_variable(rest.trim_matches(['{', '}'])),
        None if name == "apiKey" => is_variable(text) && text.ends_with("_KEY") || DUMMY_KEYS.contains(&text),
        None => (name == "env_key" || name.ends_with("_env_var")) && is_variable(text),
    }
}

fn subtract(value: &mut Value, added: &Value) {
    match (value, added) {
        (Value::Object(fields), _) => fields.retain(|name, value| {
            added.get(name).is_none_or(|added| {
                subtract(value, added);
                value != added
            })
        }),
        (Value::Array(items), Value::Array(added)) => items.retain(|item| !added.contains(item)),
        _ => {}
    }
}

fn merge(value: &mut Value, overrides: &Value) {
    match (value, overrides) {
        (Value::Object(fields), Value::Object(new)) => {
            new.iter().for_each(|(name, new)| merge(fields.entry(name).or_insert(Value::Null), new));
        }
        (value, new) => *value = new.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tokens_go_while_settings_and_references_to_tokens_stay() {
        let text = r#"{ // as people write it
            "primaryApiKey": "S", "security": {"auth": {"selectedType": "key"}}, "sandbox": {"enabled": true, "x": 1},
            "server": {"args": ["--token", "S", "--key=S", "run"], "env": {"A_TOKEN": "S", "B_TOKEN": "${B}"},
                       "url": "https://me:S@a.test/${C}?token=S", "headers": {"Authorization": "Bearer ${D}"}},
            "env_key": "MY_KEY", "tokens": ["S"], "customApiKeyResponses": {"approved": ["S"]},
        }"#;
        let copy = without_tokens("s.json".as_ref(), text.as_bytes(), Some(&json!({"sandbox": {"enabled": false}})));
        let expected = json!({
            "security": {"auth": {"selectedType": "key"}}, "sandbox": {"enabled": false, "x": 1},
            "server": {"args": ["--token", "", "run"], "env": {"B_TOKEN": "${B}"},
                       "headers": {"Authorization": "Bearer ${D}"}},
            "env_key": "MY_KEY",
        });
        assert_eq!(serde_json::from_slice::<Value>(&copy.unwrap().content).unwrap(), expected);
    }
}
