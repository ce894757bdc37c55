//! The `[gate]` table of a layer.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Approval, JudgeApi};

/// A rule is a program, and words that appear in that order among its arguments.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Gate {
    pub approval: Option<Approval>,
    /// Commands that never run: no approval mode and no judge lifts these.
    pub deny: Vec<String>,
    /// Commands to flag.
    pub ask: Vec<String>,
    pub judge: Option<Judge>,
}

/// A language model that decides about flagged commands.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Judge {
    pub api: JudgeApi,
    /// The base URL, such as "http://localhost:8080/v1".
    pub url: String,
    pub model: String,
    /// The variable that holds its key. It never enters the sandbox.
    pub key_env: Option<String>,
}

impl Gate {
    /// What applies before a project is trusted.
    pub(crate) fn restrictions(self) -> Self {
        Self { deny: self.deny, ask: self.ask, ..Self::default() }
    }
}
