//! Room for the host's granted pseudo-terminals among the sandbox's own.

use std::os::fd::{AsFd, IntoRawFd};

use rustix::fs::{Mode, OFlags};
use rustix::io::Result;
use rustix::process::{Resource, Rlimit};
use sandpen_policy::Rules;

use crate::compile::mediation::granted_terminals;

/// Takes their numbers in `folder` for good, so that each has an entry there, and no terminal inside gets its name.
pub fn reserve(folder: impl AsFd, rules: &Rules) -> Result<()> {
    let wanted: Vec<u32> = granted_terminals(rules).collect();
    let Some(&last) = wanted.iter().max() else { return Ok(()) };
    let limit = rustix::process::getrlimit(Resource::Nofile);
    rustix::process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    // The kernel always gives the lowest free number.
    let open = |_| rustix::fs::openat(&folder, "ptmx", OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty());
    for (number, leader) in (0..).zip((0..=last).map(open).collect::<Result<Vec<_>>>()?) {
        if wanted.contains(&number) {
            let _ = leader.into_raw_fd();
        }
    }
    rustix::process::setrlimit(Resource::Nofile, limit)
}
