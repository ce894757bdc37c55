//! The copy of an agent's settings file: its tokens taken out, and a profile's overrides put in.

use std::io;
use std::path::Path;

use serde_json::Value;

use crate::formats::Format;
use crate::secrecy::{secret_name, secret_value, without_logins};

pub fn without_tokens(name: &Path, bytes: &[u8], overrides: Option<&Value>) -> io::Result<String> {
    let text = str::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8 text"))?;
    let text = text.trim_start_matches('\u{feff}');
    let is_toml = name.extension().is_some_and(|extension| extension == "toml");
    let mut value: Value = if is_toml {
        toml::from_str(text).map_err(|error| io::Error::other(format!("it is not TOML: {}", error.message())))?
    } else if name.extension().is_some_and(|extension| extension == "json") {
        let value: Option<Value> =
            jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(io::Error::other)?;
        value.unwrap_or_else(|| serde_json::Map::new().into())
    } else {
        let cleaned = Format::of(name).unwrap_or(Format::UNKNOWN).clean(bytes).map_err(io::Error::other)?;
        return Ok(cleaned.content.map_or_else(|| text.into(), |content| String::from_utf8_lossy(&content).into()));
    };
    keep("", &mut value);
    overrides.into_iter().for_each(|overrides| merge(&mut value, overrides));
    if is_toml { toml::to_string(&value).map_err(io::Error::other) } else { Ok(format!("{value:#}\n")) }
}

/// Cleans a value that goes by this name. False if it must go as a whole.
fn keep(name: &str, value: &mut Value) -> bool {
    match value {
        Value::Object(_) | Value::Array(_) if holds_tokens(name) => return false,
        Value::Object(fields) => fields.retain(|name, value| keep(name, value)),
        Value::Array(items) => {
            // In a list of arguments a flag names what follows it, which is emptied so that the rest keep their places.
            let mut flag = String::new();
            items.retain_mut(|item| {
                let own = item.as_str().filter(|text| text.starts_with('-'));
                let next = own.filter(|text| !text.contains('=')).unwrap_or_default().to_owned();
                let named = Some(std::mem::replace(&mut flag, next)).filter(|_| own.is_none()).unwrap_or_default();
                let stays = keep(&named, item);
                if !stays {
                    *item = "".into();
                }
                stays || !named.is_empty()
            });
        }
        Value::String(text) => {
            *text = without_logins(text);
            return names_a_variable(name, text) || !(secret_name(name) || secret_value(text));
        }
        _ => {}
    }
    true
}

/// Narrower than `secret_name`: `auth`, `keys` and a server named `token-tools` hold settings.
fn holds_tokens(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('_', "");
    name.contains("apikey") || name.ends_with("tokens") || name.ends_with("secrets")
}

/// As in `env_key = "MY_KEY"`, `"$MY_KEY"` and `"Bearer ${MY_KEY}"`, which say only where the token is.
fn names_a_variable(name: &str, text: &str) -> bool {
    let is_variable =
        |word: &str| word.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    match text.trim_start_matches("Bearer ").strip_prefix('$') {
        Some(rest) => is_variable(rest.trim_matches(['{', '}'])),
        None => (name == "env_key" || name.ends_with("_env_var")) && is_variable(text),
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
        assert_eq!(serde_json::from_str::<Value>(&copy.unwrap()).unwrap(), expected);
    }
}
