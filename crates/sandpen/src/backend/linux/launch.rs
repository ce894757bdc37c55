//! Starting the init: in a copy of this process if it has one thread, and otherwise by running this program again.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, WaitOptions};
use sandpen_confine::channel::Channel;
use sandpen_confine::protocol::{Handles, Setup};
use sandpen_confine::sys::process::SingleThreaded;
use sandpen_confine::{Doing, Step, init};
use sandpen_policy::Backend;

use super::bubblewrap::Bwrap;
use super::entry;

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
    /// A socket in the network that it is to join.
    pub network: Option<OwnedFd>,
    pub bwrap: Option<Bwrap>,
}

pub fn start(setup: &Setup, handles: Handles, given: Given) -> Step<Started> {
    let network = given.network.as_ref();
    let init = match (setup.plan.backend, SingleThreaded::check().filter(|_| network.is_none())) {
        (Backend::Bubblewrap, _) => super::bubblewrap::start(setup, given.bwrap, network)?,
        (_, Some(single)) => return init::start::fork(setup, handles, single).map(Started::Forked),
        (_, None) => Restarted::start(Command::new("/proc/self/exe"), &[], network)?,
    };
    // If this fails the child is gone, and its last words say why.
    let _ = init.channel.send(setup, &handles.borrowed());
    Ok(Started::Program(init.child))
}

/// This program, started again to be an init. It waits for its setup.
pub struct Restarted {
    child: Child,
    channel: Channel,
}

impl Restarted {
    pub fn start(mut program: Command, inherited: &[BorrowedFd], network: Option<&OwnedFd>) -> Step<Self> {
        if !entry::is_in_program() {
            let cause = "sandpen is in a loaded library, not in the program; run the sandpen binary instead";
            return Err(std::io::Error::other(cause)).doing("start this program again");
        }
        let (channel, theirs) = Channel::pair().doing("make a channel")?;
        program
            .env_clear()
            .env(entry::VARIABLE, "1")
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        program.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
        if SingleThreaded::check().is_some() {
            // No other thread can start a program meanwhile, and without a hook the start copies no memory.
            let keep_open = |fd| rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::empty());
            inherited.iter().try_for_each(keep_open).doing("pass descriptors on")?;
        } else if !inherited.is_empty() {
            sandpen_confine::sys::process::inherit(&mut program, inherited);
        }
        if let Some(socket) = network {
            sandpen_confine::sys::join::join_network(&mut program, socket).doing("find the sandbox's network")?;
        }
        let child = program.spawn().doing(format_args!("run {}", program.get_program().display()))?;
        Ok(Self { child, channel })
    }

    pub fn cancel(mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
