//! The `[gate]` table of a layer, and what the layers add up to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::settings::{Approval, JudgeApi};
use crate::{Mode, Plan, Policy, Settings};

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

/// What a sandbox may know of its gate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GateRules {
    pub approval: Approval,
    pub deny: Vec<String>,
    pub ask: Vec<String>,
}

pub(crate) const KEYS: &[&str] = &["gate.approval", "gate.deny", "gate.ask", "gate.judge"];

impl Gate {
    /// What applies before a project is trusted.
    pub(crate) fn restrictions(self) -> Self {
        Self { deny: self.deny, ask: self.ask, ..Self::default() }
    }
}

/// Which of `KEYS` the next layer would widen. `ask` and `never` each let through something that the other stops.
pub(crate) fn widened(below: &Policy, next: &Settings) -> impl Iterator<Item = &'static str> + use<> {
    let approval = next.gate.approval.is_some_and(|next| match below.gate_rules().approval {
        Approval::Bypass => false,
        Approval::Auto => next == Approval::Bypass,
        now => next != now,
    });
    let changes = [("gate.approval", approval), ("gate.judge", next.gate.judge.is_some())];
    changes.into_iter().filter_map(|(key, widens)| widens.then_some(key))
}

impl Policy {
    pub fn sets_gate(&self) -> bool {
        self.layers.iter().any(|layer| layer.settings.gate != Gate::default())
    }

    pub fn has_gate(&self) -> bool {
        self.sets_gate() || self.mode() == Mode::Assistant
    }

    pub fn gate_rules(&self) -> GateRules {
        let gates = || self.layers.iter().map(|layer| &layer.settings.gate);
        GateRules {
            approval: self.value(|settings| settings.gate.approval).unwrap_or(Approval::Auto),
            deny: gates().flat_map(|gate| gate.deny.clone()).collect(),
            ask: gates().flat_map(|gate| gate.ask.clone()).collect(),
        }
    }

    pub fn judge(&self) -> Option<Judge> {
        self.value(|settings| settings.gate.judge.clone())
    }
}

impl Plan {
    /// Takes out the judge's variable, and every other that holds its key.
    pub(crate) fn withhold_judge_key(&mut self, policy: &Policy, machine: &crate::Machine) {
        // Servers on loopback often take a dummy key, which may be part of any other value.
        const SHORTEST_KEY: usize = 8;
        let judges = policy.layers.iter().filter_map(|layer| layer.settings.gate.judge.as_ref());
        for variable in judges.filter_map(|judge| judge.key_env.as_deref()) {
            let key = machine.var(variable).map(|key| key.to_string_lossy().trim().to_owned());
            let key = key.filter(|key| key.len() >= SHORTEST_KEY);
            self.env.retain(|name, value| {
                let holds = name == variable || key.as_ref().is_some_and(|key| value.to_string_lossy().contains(key));
                self.notices
                    .extend(holds.then(|| format!("{} holds the judge's key, so it stays out", name.display())));
                !holds
            });
        }
    }
}
