//! Starts a later generation's init in the namespaces that it shares with the first.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::mount::MountFlags;
use rustix::process::{Pid, WaitOptions};
use rustix::thread::{UnshareFlags, move_into_link_name_space};

use super::{check, new_fd, process};

const SIOCGSKNS: u32 = 0x894c;
const NS_GET_USERNS: u32 = 0xb701;

#[derive(Default)]
pub struct Joins {
    /// A socket in the network.
    pub network: Option<OwnedFd>,
    /// The PID namespace.
    pub processes: Option<OwnedFd>,
}

impl Joins {
    pub fn is_empty(&self) -> bool {
        self.network.is_none() && self.processes.is_none()
    }

    /// It enters the user namespace that owns those, too: only there does it have the right to join.
    pub fn apply(&self, command: &mut Command) -> io::Result<()> {
        let network = self.network.as_ref().map(|socket| related(socket, SIOCGSKNS)).transpose()?;
        let processes = self.processes.as_ref().map(OwnedFd::try_clone).transpose()?;
        let Some(either) = network.as_ref().or(processes.as_ref()) else { return Ok(()) };
        let owner = owner_of(either)?;
        let enter = move || {
            let mut spaces = [&owner].into_iter().chain(&network).chain(&processes);
            spaces.try_for_each(|space| move_into_link_name_space(space.as_fd(), None))?;
            Ok(processes.as_ref().map_or(Ok(()), |_| go_on_among_processes())?)
        };
        // SAFETY: the steps are system calls only.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }
}

fn related(fd: &OwnedFd, request: u32) -> Result<OwnedFd, Errno> {
    // SAFETY: both requests take no argument, and return a new descriptor.
    unsafe { new_fd(libc::ioctl(fd.as_raw_fd(), request as _)) }
}

/// The user namespace that owns another namespace.
pub(super) fn owner_of(namespace: &OwnedFd) -> Result<OwnedFd, Errno> {
    related(namespace, NS_GET_USERNS)
}

/// Only a child is in a PID namespace that was joined. So this returns in one, and the caller just waits for it.
///
/// The child mounts that namespace's /proc, for which the init, in a user namespace of its own, will lack the right.
fn go_on_among_processes() -> Result<(), Errno> {
    // SAFETY: this process has one thread, and both copies make only system calls.
    let child = check(unsafe { libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize) })?;
    if let Some(child) = Pid::from_raw(child as i32) {
        // Whoever waits for the other end of one of these must not wait for us.
        // SAFETY: no descriptor is used or dropped from here on.
        unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) };
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), WaitOptions::empty()));
        process::exit(0)
    }
    // The copy belongs to another user namespace than the host's mounts, so nothing spreads back to them.
    process::unshare(UnshareFlags::NEWNS)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    rustix::mount::mount(c"proc", c"/proc", c"proc", flags, None::<&std::ffi::CStr>)
}
