//! The system calls that rustix has no safe form of. All of this crate's `unsafe` is in this folder.

#![allow(unsafe_code)]

pub mod cover;
pub mod exec;
pub mod join;
pub mod landlock;
pub mod net;
pub mod process;
pub mod seccomp;
pub mod signals;
mod tree;

use std::os::fd::{FromRawFd, OwnedFd};

use rustix::io::Errno;
pub use tree::{
    Lock, has_lease, has_no_writers, has_writers, is_alone, lock_bytes, raw_status, set_mount_flags, take_lease,
};

fn check(result: impl Into<i64>) -> Result<i64, Errno> {
    match result.into() {
        -1 => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        value => Ok(value),
    }
}

/// # Safety
/// `result` must come from a call that returns a new descriptor.
unsafe fn new_fd(result: impl Into<i64>) -> Result<OwnedFd, Errno> {
    // SAFETY: the descriptor is new, so nothing else owns it.
    check(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as i32) })
}
