//! Asks a language model about a flagged command, over HTTP.

mod protocol;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sandpen_egress::client::{Client, Endpoint, Failure, Post};
use sandpen_egress::{Trust, Variables};
use serde_json::Value;

use crate::{Decision, Error};

/// The protocol that a judge's server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Api {
    /// Chat completions, as OpenAI, llama.cpp, vLLM and Ollama serve them.
    OpenAi,
    /// Anthropic's Messages.
    Anthropic,
}

/// Where the judge is. It has no `Debug`, as it holds a key.
#[derive(Clone)]
#[non_exhaustive]
pub struct JudgeSettings {
    pub api: Api,
    /// The base URL, such as `http://localhost:8080/v1`.
    pub url: String,
    pub model: String,
    pub key: Option<String>,
    /// For the whole exchange; 20 seconds unless changed.
    pub timeout: Duration,
}

impl JudgeSettings {
    pub fn new(api: Api, url: impl Into<String>, model: impl Into<String>) -> Self {
        Self { api, url: url.into(), model: model.into(), key: None, timeout: Duration::from_secs(20) }
    }
}

pub(crate) struct Judge {
    api: Api,
    endpoint: Endpoint,
    model: String,
    headers: Vec<(String, String)>,
    timeout: Duration,
    /// Made on first use, as most commands never reach the judge.
    client: OnceLock<Client>,
}

impl Judge {
    pub fn new(settings: JudgeSettings) -> Result<Self, Error> {
        let JudgeSettings { api, url, model, key, timeout } = settings;
        let endpoint = Endpoint::parse(&protocol::endpoint(api, url.trim()))
            .ok_or(Error::Judge("its url must start with http:// or https:// and name a host"))?;
        if model.trim().is_empty() {
            return Err(Error::Judge("its model is empty"));
        }
        let key = key.as_deref().map(str::trim);
        if key.is_some_and(|key| key.is_empty() || key.contains(char::is_control)) {
            return Err(Error::Judge("its key is empty or holds a control character"));
        }
        let mut headers = vec![
            ("content-type", "application/json".into()),
            ("user-agent", concat!("sandpen/", env!("CARGO_PKG_VERSION")).into()),
        ];
        headers.extend((api == Api::Anthropic).then(|| ("anthropic-version", "2023-06-01".into())));
        headers.extend(key.map(|key| protocol::key_header(api, key)));
        let headers = headers.into_iter().map(|(name, value)| (name.into(), value)).collect();
        Ok(Self { api, endpoint, model, headers, timeout, client: OnceLock::new() })
    }

    /// The judge's decision and reason, or why there is none. Both texts come from the server, so they are hostile.
    pub fn ask(&self, case: &Value) -> Result<(Decision, String), String> {
        let body = protocol::request(self.api, &self.model, case).to_string().into();
        let post = Post { to: &self.endpoint, headers: self.headers.clone(), body, is_h2: false };
        let response =
            self.client.get_or_init(client).send_within(post, self.timeout).map_err(|failure| match failure {
                Failure::Timeout => format!("no answer within {:?}", self.timeout),
                other => other.to_string(),
            })?;
        let reply = serde_json::from_slice::<Value>(&response.body);
        if !(200..300).contains(&response.status) {
            let message = reply.as_ref().ok().and_then(|reply| reply["error"]["message"].as_str());
            return Err(format!("HTTP status {}: {}", response.status, message.unwrap_or("no message")));
        }
        protocol::answer(self.api, &reply.map_err(|_| "the reply is not JSON")?)
    }
}

/// With this process's proxy and the system's certificates. An authority that only npm or pip is told of doesn't count.
fn client() -> Client {
    let text =
        |(name, value): (std::ffi::OsString, std::ffi::OsString)| name.into_string().ok().zip(value.into_string().ok());
    let variables: Variables = std::env::vars_os().filter_map(text).collect();
    let mut system = variables.clone();
    system.retain(|name, _| name.starts_with("SSL_CERT_"));
    Client::new(&variables, Arc::new(Trust::new(&system)))
}
