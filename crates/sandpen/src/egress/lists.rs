//! Replaces the last layer's hosts while a sandbox runs.

use std::fmt;
use std::sync::{Arc, Weak};

use sandpen_policy::hosts::{HostPattern, Intranet};
use sandpen_policy::{Machine, Policy, Request};

use super::State;
use crate::backend::Running;
use crate::terms::Terms;
use crate::{Error, Sandbox, lock};

/// Changes the hosts that a sandbox's builder allowed and denied. It does not keep the sandbox alive.
pub struct HostLists {
    running: Weak<Running>,
    machine: Machine,
    request: Request,
}

impl Sandbox {
    /// `None` unless it was built with [`Request::hosts_may_change`], and its network is not open.
    pub fn host_lists(&self) -> Option<HostLists> {
        let Terms { machine, request, .. } = &self.warden.terms;
        (request.hosts_may_change && !self.plan().open_network).then(|| HostLists {
            running: Arc::downgrade(&self.warden.first),
            machine: machine.clone(),
            request: request.clone(),
        })
    }
}

impl HostLists {
    /// The policy's locks and limits hold for these lists as they did for the first. Connections that are open stay so.
    /// After the sandbox's end there is nothing to change.
    pub fn replace(&self, allow: Vec<HostPattern>, deny: Vec<HostPattern>, intranet: Intranet) -> Result<(), Error> {
        let mut request = self.request.clone();
        (request.flags.network.allow, request.flags.network.deny) =
            (allow.iter().cloned().map(Into::into).collect(), deny.clone());
        Policy::load(&self.machine, &request)?;
        let Some(running) = self.running.upgrade() else { return Ok(()) };
        match &*lock(&running.egress.state) {
            State::Serving(gateway, _) => {
                gateway.replace_flags(allow, deny, intranet).map_err(Error::io("record a grant"))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for HostLists {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.debug_struct("HostLists").finish_non_exhaustive()
    }
}
