//! What a sandbox was built with. Back ends get only a `Context` of it.

use sandpen_policy::{Machine, Policy, Request};

use crate::approval::Hooks;

pub struct Terms {
    pub machine: Machine,
    pub request: Request,
    pub policy: Policy,
    pub hooks: Hooks,
    /// The commands use the launcher's own streams, and may open them again by name.
    pub shares_streams: bool,
    /// Nothing will be run, so a guarantee that is missing is listed and not refused.
    pub only_looking: bool,
}
