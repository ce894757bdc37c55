//! What a self-test finds.

use std::collections::BTreeMap;

use sandpen_policy::{Backend, Guarantee};
use serde::Serialize;

/// How much is tried. Each takes in those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// Every guarantee but `limits`.
    Confinement,
    /// Every guarantee.
    Guarantees,
    /// The everyday jobs too.
    Jobs,
}

/// Its texts name no path of the user's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "result", content = "detail")]
pub enum Verdict {
    /// The attempt was stopped and its control was not, or the job was done.
    Passed,
    /// The same, but the back end has a narrow gap there.
    Partly(String),
    /// What got through, or what the job said.
    Failed(String),
    /// The back end doesn't promise it here. With the remedy.
    Lacking(String),
    /// The control failed too, or the job's tool is missing.
    NotTried(String),
}

/// One back end's results.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Never [`Backend::Auto`].
    pub backend: Backend,
    /// Those that were asked for.
    pub guarantees: BTreeMap<Guarantee, Verdict>,
    /// By name.
    pub jobs: BTreeMap<&'static str, Verdict>,
}

impl Report {
    /// Whether all that the back end promises was shown to hold, and no job failed.
    pub fn is_good(&self) -> bool {
        !self.guarantees.values().any(|verdict| matches!(verdict, Verdict::Failed(_) | Verdict::NotTried(_)))
            && !self.jobs.values().any(|verdict| matches!(verdict, Verdict::Failed(_)))
    }
}
