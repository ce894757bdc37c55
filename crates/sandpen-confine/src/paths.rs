//! Opening by a path that must have no link in it, and by descriptor.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Result;

/// Fails with ELOOP if any name on the way is a link, so that the path that was judged is the one that is opened.
pub fn open_real(from: impl AsFd, path: &Path, flags: OFlags) -> Result<OwnedFd> {
    rustix::fs::openat2(from, path, flags | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A name for exactly what this descriptor holds.
pub fn by_fd(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}
