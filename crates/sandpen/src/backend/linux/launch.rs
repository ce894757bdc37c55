//! Starting the init: in a copy of this process if it has one thread, and otherwise by running this program again.

use std::os::fd::OwnedFd;
use std::process::{Child, Command};

use rustix::process::{Pid, WaitOptions};
use sandpen_confine::protocol::{Handles, Setup};
use sandpen_confine::sys::join::Joins;
use sandpen_confine::sys::process::SingleThreaded;
use sandpen_confine::{Step, init};
use sandpen_policy::Backend;

use super::bubblewrap::Bwrap;
use super::restarted::Restarted;

/// The process to reap when the sandbox has ended.
pub enum Started {
    Forked(Pid),
    Program(Child),
    /// The init is no child of ours, so the commands can't join the launcher's session.
    Apart {
        /// The `/dev/pts` in which to make their terminals.
        terminals: OwnedFd,
        end: Box<dyn FnOnce() -> String + Send>,
    },
}

impl Started {
    /// What it wrote to standard error, if that was kept.
    pub fn reap(self) -> String {
        match self {
            Self::Forked(pid) => {
                let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
                String::new()
            }
            Self::Program(child) => child
                .wait_with_output()
                .map(|end| String::from_utf8_lossy(&end.stderr).trim().into())
                .unwrap_or_default(),
            Self::Apart { end, .. } => end(),
        }
    }
}

/// What is there for the init before it starts.
#[derive(Default)]
pub struct Given {
    pub joins: Joins,
    pub bwrap: Option<Bwrap>,
}

pub fn start(setup: &Setup, handles: Handles, given: Given) -> Step<Started> {
    let joins = &given.joins;
    let init = match (setup.plan.backend, SingleThreaded::check().filter(|_| joins.is_empty())) {
        (Backend::Bubblewrap, _) => super::bubblewrap::start(setup, given.bwrap, joins)?,
        (_, Some(single)) => return init::start::fork(setup, handles, single).map(Started::Forked),
        (_, None) => Restarted::start(Command::new("/proc/self/exe"), &[], joins)?,
    };
    // If this fails the child is gone, and its last words say why.
    let _ = init.channel.send(setup, &handles.borrowed());
    Ok(Started::Program(init.child))
}
