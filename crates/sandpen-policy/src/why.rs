//! The answer to "may the command do this, and why".

use std::path::Path;

use serde::Serialize;

use crate::{Access, Effect, Judge, Plan};

#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    version: u32,
    pub allowed: bool,
    pub rule: String,
    pub layer: String,
    pub fix: Option<Vec<String>>,
}

impl Answer {
    pub fn new(allowed: bool, rule: impl Into<String>, layer: impl Into<String>, fix: Option<Vec<String>>) -> Self {
        Self { version: 1, allowed, rule: rule.into(), layer: layer.into(), fix }
    }
}

impl Plan {
    /// `path` is absolute.
    pub fn why(&self, access: Access, path: &Path) -> Answer {
        // Where the sandbox has its own folder, the host's links there mean nothing.
        let own = |rule: &crate::Rule| matches!(rule.effect, Effect::Temp) || path.starts_with("/proc");
        let plain = !path.components().any(|part| part == std::path::Component::ParentDir);
        let path = match self.rules.settle(Access::Read, path).0 {
            Some(rule) if plain && own(rule) => path.components().collect(),
            _ => crate::resolve(path).path,
        };
        let verdict = Judge::new(self).decide(access, &path);
        let cause = verdict.cause(access);
        let fix = cause.grantable.then(|| self.fix(access, &path, false)).flatten();
        Answer::new(verdict.allowed, cause.rule, cause.layer, fix)
    }
}
