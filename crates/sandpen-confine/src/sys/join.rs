//! Starts a program in the network namespace of a socket.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::thread::move_into_link_name_space;

use super::new_fd;

const SIOCGSKNS: u32 = 0x894c;
const NS_GET_USERNS: u32 = 0xb701;

/// It enters the user namespace that owns that network, too: only there does it have the right to join.
pub fn join_network(command: &mut Command, socket: &OwnedFd) -> Result<(), Errno> {
    // SAFETY: both requests take no argument, and return a new descriptor.
    let related = |fd: &OwnedFd, request: u32| unsafe { new_fd(libc::ioctl(fd.as_raw_fd(), request as _)) };
    let network = related(socket, SIOCGSKNS)?;
    let namespaces = [related(&network, NS_GET_USERNS)?, network];
    let enter = move || namespaces.iter().try_for_each(|space| Ok(move_into_link_name_space(space.as_fd(), None)?));
    // SAFETY: the steps are system calls only.
    unsafe { command.pre_exec(enter) };
    Ok(())
}
