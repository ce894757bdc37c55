//! What a sandbox was built with. Back ends get only a `Context` of it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use sandpen_policy::layers::Layer;
use sandpen_policy::{Backend, Guarantee, Machine, Policy, Request};

use crate::approval::Hooks;
use crate::{Error, Outcome};

#[derive(Clone)]
pub struct Terms {
    pub machine: Machine,
    pub request: Request,
    pub policy: Policy,
    pub hooks: Hooks,
    /// The commands use the launcher's own streams, and may open them again by name.
    pub shares_streams: bool,
    /// Nothing will be run, so a guarantee that is missing is listed and not refused.
    pub only_looking: bool,
    pub run_apart: RunApart,
    /// The guarantees that did not pass the self-test on this machine, each with what happened.
    pub disproved: BTreeMap<Guarantee, String>,
}

impl Terms {
    pub fn new(machine: Machine, request: Request, policy: Policy, run_apart: RunApart) -> Self {
        let (hooks, disproved) = Default::default();
        Self { machine, request, policy, hooks, shares_streams: false, only_looking: false, run_apart, disproved }
    }

    pub fn accepts(&self, guarantee: Guarantee) -> bool {
        self.policy.layers.iter().any(|layer| layer.settings.accept_unenforced.contains(&guarantee))
    }
}

type RunApart = fn(&Apart, Machine, Backend, &str) -> Result<Outcome, Error>;

/// What it takes to start a second sandbox, apart from the project, while this one starts or runs.
pub struct Apart {
    pub machine: Machine,
    pub layers: Vec<Layer>,
    pub binary: Option<PathBuf>,
    pub run: RunApart,
}
