//! Secrets whose values the client gives on the first line, so that they are in no process's arguments or environment.

use std::collections::BTreeMap;

use sandpen::{Builder, Sandbox};
use sandpen_policy::Request;
use sandpen_policy::hosts::requests::Site;
use serde::Deserialize;

use super::protocol::{Failure, without_bom};

#[derive(Default, Deserialize)]
pub struct Secrets(BTreeMap<String, Secret>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Secret {
    value: String,
    hosts: Vec<String>,
}

impl Secrets {
    pub fn parse(line: &[u8]) -> Result<Self, Failure> {
        // The parser's own message could quote a value.
        let shape = r#"the secrets must be one line such as {"NAME": {"value": "…", "hosts": ["api.example.com"]}}"#;
        serde_json::from_slice(without_bom(line)).map_err(|_| Failure::protocol(shape))
    }

    /// Starts the sandbox as if each had been given with `--secret`, and its variable set.
    pub fn start(self, mut request: Request, finish: impl FnOnce(Builder) -> Builder) -> Result<Sandbox, Failure> {
        let wrong = |name: &str, problem: &str| Failure::policy(format!("secret {}: {problem}", name.escape_debug()));
        for (name, Secret { value, hosts }) in &self.0 {
            if value.is_empty() {
                return Err(wrong(name, "its value is empty"));
            }
            let hosts: Result<Vec<Site>, _> = hosts.iter().map(|host| host.parse()).collect();
            let hosts = hosts.map_err(|error| wrong(name, &error.to_string()))?;
            request.flags.secrets.entry(name.clone()).or_default().hosts.extend(hosts);
            request.launcher_env.insert(name.clone(), Some(value.clone()));
        }
        let sandbox = finish(request.into()).build()?;
        let has_source = |name: &&String| {
            sandbox.plan().egress.secrets.get(*name).is_some_and(|it| it.file.is_some() || it.command.is_some())
        };
        match self.0.keys().find(has_source) {
            Some(name) => {
                Err(wrong(name, "the policy gives it a `file` or a `command`; remove that, or give no value"))
            }
            None => Ok(sandbox),
        }
    }
}
