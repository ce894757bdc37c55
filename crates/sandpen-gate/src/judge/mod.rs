//! Asks a language model about a flagged command, over HTTP.

mod protocol;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::Value;
use ureq::http::{HeaderValue, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use crate::{Decision, Error};

const LONGEST_REPLY: u64 = 1 << 20;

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
    endpoint: Uri,
    model: String,
    key_header: Option<(&'static str, HeaderValue)>,
    timeout: Duration,
    /// Made on first use, as most commands never reach the judge.
    agent: OnceLock<ureq::Agent>,
}

impl Judge {
    pub fn new(settings: JudgeSettings) -> Result<Self, Error> {
        let JudgeSettings { api, url, model, key, timeout } = settings;
        let endpoint = protocol::endpoint(api, url.trim())
            .parse::<Uri>()
            .ok()
            .filter(|uri| {
                matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some_and(|host| !host.is_empty())
            })
            .ok_or(Error::Judge("its url must start with http:// or https:// and name a host"))?;
        if model.trim().is_empty() {
            return Err(Error::Judge("its model is empty"));
        }
        let key_header = key.map(|key| {
            let (name, value) = protocol::key_header(api, key.trim());
            let value = HeaderValue::from_str(&value).ok().filter(|_| !key.trim().is_empty());
            let mut value = value.ok_or(Error::Judge("its key is empty or holds a control character"))?;
            value.set_sensitive(true);
            Ok((name, value))
        });
        Ok(Self { api, endpoint, model, key_header: key_header.transpose()?, timeout, agent: OnceLock::new() })
    }

    /// The judge's decision and reason, or why there is none. Both texts come from the server, so they are hostile.
    pub fn ask(&self, case: &Value) -> Result<(Decision, String), String> {
        let mut request =
            self.agent.get_or_init(|| self.new_agent()).post(&self.endpoint).content_type("application/json");
        if self.api == Api::Anthropic {
            request = request.header("anthropic-version", "2023-06-01");
        }
        if let Some((name, value)) = &self.key_header {
            request = request.header(*name, value);
        }
        let describe = |error| match error {
            ureq::Error::Timeout(_) => format!("no answer within {:?}", self.timeout),
            ureq::Error::BodyExceedsLimit(_) => "the reply is longer than 1 MiB".into(),
            other => format!("the request failed: {other}"),
        };
        let mut response =
            request.send(protocol::request(self.api, &self.model, case).to_string()).map_err(describe)?;
        let body = response.body_mut().with_config().limit(LONGEST_REPLY).read_to_vec().map_err(describe)?;
        let reply = serde_json::from_slice::<Value>(&body);
        if !response.status().is_success() {
            let message = reply.as_ref().ok().and_then(|reply| reply["error"]["message"].as_str());
            return Err(format!("HTTP status {}: {}", response.status().as_u16(), message.unwrap_or("no message")));
        }
        protocol::answer(self.api, &reply.map_err(|_| "the reply is not JSON")?)
    }

    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider of the whole binary")]
    fn new_agent(&self) -> ureq::Agent {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()));
        let host = self.endpoint.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback =
            host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
        let config = ureq::Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(self.timeout))
            .http_status_as_error(false)
            // A redirect would take the key and the command to a server that the user didn't name.
            .max_redirects(0)
            // A kept connection that the server has closed would deny the next command.
            .max_idle_connections(0)
            .user_agent(concat!("sandpen/", env!("CARGO_PKG_VERSION")));
        if is_loopback { config.proxy(None) } else { config }.build().into()
    }
}
