//! Asks a language model about a flagged command, over HTTP.

mod protocol;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use sandpen_egress::client::{Client, Endpoint, Failure, Post, Response};
use sandpen_egress::{Trust, Variables};
use serde_json::Value;

use crate::{Decision, Error};

const TOO_MANY_REQUESTS: u16 = 429;
/// Anthropic's own status.
const OVERLOADED: u16 = 529;
/// Before a busy server is tried again. Each further pause is twice as long.
const FIRST_PAUSE: Duration = Duration::from_millis(250);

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
    /// For all tries together; 20 seconds unless changed.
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
        let (began, mut pause, mut has_schema) = (Instant::now(), FIRST_PAUSE, true);
        let left = || self.timeout.saturating_sub(began.elapsed());
        loop {
            let response = self.send(protocol::request(self.api, &self.model, case, has_schema), left())?;
            let reply = serde_json::from_slice::<Value>(&response.body);
            let message = reply.as_ref().ok().and_then(|reply| reply["error"]["message"].as_str());
            let failure = format!("HTTP status {}: {}", response.status, message.unwrap_or("no message"));
            match response.status {
                200..300 => return protocol::answer(self.api, &reply.map_err(|_| "the reply is not JSON")?),
                // Older models take no schema. The answer is checked all the same.
                400 if self.api == Api::Anthropic && has_schema => has_schema = false,
                TOO_MANY_REQUESTS | OVERLOADED => {
                    let wait = response.retry_after.as_deref().and_then(time_until).unwrap_or_default().max(pause);
                    if wait >= left() {
                        return Err(format!("{failure}; the next try would be past the limit of {:?}", self.timeout));
                    }
                    std::thread::sleep(wait);
                    pause *= 2;
                }
                _ => return Err(failure),
            }
        }
    }

    fn send(&self, request: Value, time: Duration) -> Result<Response, String> {
        let post =
            Post { to: &self.endpoint, headers: self.headers.clone(), body: request.to_string().into(), is_h2: false };
        self.client.get_or_init(client).send_within(post, time).map_err(|failure| match failure {
            Failure::Timeout => format!("no answer within {:?}", self.timeout),
            other => other.to_string(),
        })
    }
}

/// `Retry-After` holds seconds or a date.
fn time_until(retry_after: &str) -> Option<Duration> {
    match retry_after.parse::<f64>() {
        Ok(seconds) => Some(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)),
        Err(_) => httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok(),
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
