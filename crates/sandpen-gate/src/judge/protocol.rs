//! The requests and replies of the two APIs.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Api;
use crate::Decision;

const INSTRUCTIONS: &str = include_str!("instructions.txt");
/// Leaves room for a model that reasons before it answers.
const MOST_TOKENS: u32 = 2048;

/// The base URL may end with `/v1` or with the whole path, and may have a query.
pub(super) fn endpoint(api: Api, url: &str) -> String {
    let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
    let base = base.trim_end_matches('/');
    let has_path = base.matches('/').count() > 2;
    let path = match api {
        Api::OpenAi if base.ends_with("/chat/completions") => "",
        Api::OpenAi if has_path => "/chat/completions",
        Api::OpenAi => "/v1/chat/completions",
        Api::Anthropic if base.ends_with("/messages") => "",
        Api::Anthropic if base.ends_with("/v1") => "/messages",
        Api::Anthropic => "/v1/messages",
    };
    format!("{base}{path}{query}")
}

pub(super) fn key_header(api: Api, key: &str) -> (&'static str, String) {
    match api {
        Api::OpenAi => ("authorization", format!("Bearer {key}")),
        Api::Anthropic => ("x-api-key", key.into()),
    }
}

/// No temperature is set, as some models refuse any but their own.
pub(super) fn request(api: Api, model: &str, case: &Value, has_schema: bool) -> Value {
    let question = json!({"role": "user", "content": case.to_string()});
    let schema = json!({
        "type": "object",
        "properties": {
            "decision": {"type": "string", "enum": ["allow", "deny", "ask"]},
            "reason": {"type": "string"},
        },
        "required": ["decision", "reason"],
        "additionalProperties": false,
    });
    let (mut request, key, format) = match api {
        Api::OpenAi => (
            json!({
                "model": model,
                "max_completion_tokens": MOST_TOKENS,
                "messages": [{"role": "system", "content": INSTRUCTIONS}, question],
            }),
            "response_format",
            json!({"type": "json_schema", "json_schema": {"name": "verdict", "strict": true, "schema": schema}}),
        ),
        Api::Anthropic => (
            json!({"model": model, "max_tokens": MOST_TOKENS, "system": INSTRUCTIONS, "messages": [question]}),
            "output_config",
            json!({"format": {"type": "json_schema", "schema": schema}}),
        ),
    };
    if has_schema {
        request[key] = format;
    }
    request
}

/// A struct, not a `Value`, so that a second `decision` is an error.
#[derive(Deserialize)]
struct Answer {
    decision: String,
    reason: String,
}

pub(super) fn answer(api: Api, reply: &Value) -> Result<(Decision, String), String> {
    let (text, ending) = match api {
        Api::OpenAi => {
            let choice = &reply["choices"][0];
            (choice["message"]["content"].as_str().unwrap_or_default().to_owned(), &choice["finish_reason"])
        }
        Api::Anthropic => {
            let blocks = reply["content"].as_array().into_iter().flatten().filter(|block| block["type"] == "text");
            (blocks.filter_map(|block| block["text"].as_str()).collect(), &reply["stop_reason"])
        }
    };
    if !(ending.is_null() || ending == "stop" || ending == "end_turn") {
        return Err(format!("the answer ended with {ending}"));
    }
    // Only the whole text counts: an object found inside prose may be one that the model quotes from the command.
    let text = text.trim();
    let fenced = text.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let text = fenced.map_or(text, |inside| inside.trim_start_matches("json").trim());
    let answer = serde_json::from_str::<Answer>(text)
        .ok()
        .filter(|answer| text.starts_with('{') && !answer.reason.trim().is_empty());
    let answer = answer.ok_or("the answer is not a JSON object with a decision and a reason")?;
    let decision = match answer.decision.to_ascii_lowercase().as_str() {
        "allow" => Decision::Allow,
        "deny" => Decision::Deny,
        "ask" => Decision::Ask,
        _ => return Err("the decision is not allow, deny or ask".into()),
    };
    Ok((decision, answer.reason))
}
