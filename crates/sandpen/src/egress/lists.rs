//! Replaces the last layer's hosts while a sandbox runs.

use std::io;
use std::sync::{Arc, Weak};

use sandpen_policy::hosts::{HostPattern, Intranet};

use super::State;
use crate::backend::Running;
use crate::{Sandbox, lock};

/// The host lists of a sandbox whose request said that they may change.
pub struct HostLists(Weak<Running>);

/// A handle that another thread can keep.
pub fn host_lists(sandbox: &Sandbox) -> HostLists {
    HostLists(Arc::downgrade(&sandbox.warden.first))
}

impl HostLists {
    /// Connections that are open stay so. The caller checks the locks.
    pub fn replace(&self, allow: Vec<HostPattern>, deny: Vec<HostPattern>, intranet: Intranet) -> io::Result<()> {
        let Some(running) = self.0.upgrade() else { return Ok(()) };
        match &*lock(&running.egress.state) {
            State::Serving(gateway, _) => gateway.replace_flags(allow, deny, intranet),
            _ => Ok(()),
        }
    }
}
