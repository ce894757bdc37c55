//! What the layers' `[gate]` tables add up to.

use serde::{Deserialize, Serialize};

use crate::settings::{Approval, Gate, Judge};
use crate::{Mode, Policy};

/// What a sandbox may know of its gate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GateRules {
    pub approval: Approval,
    pub deny: Vec<String>,
    pub ask: Vec<String>,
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
