//! Running this program again, to be an init.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use sandpen_confine::channel::Channel;
use sandpen_confine::sys::join::Joins;
use sandpen_confine::sys::process::SingleThreaded;
use sandpen_confine::{Doing, Step};

use super::entry;

/// This program, started again to be an init. It waits for its setup.
pub struct Restarted {
    pub child: Child,
    pub channel: Channel,
}

impl Restarted {
    pub fn start(mut program: Command, inherited: &[BorrowedFd], joins: &Joins) -> Step<Self> {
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
        joins.apply(&mut program).doing("find the sandbox's namespaces")?;
        let child = program.spawn().doing(format_args!("run {}", program.get_program().display()))?;
        Ok(Self { child, channel })
    }

    pub fn cancel(mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
