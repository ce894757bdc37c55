//! Takes over a descriptor that this process was started with.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;

/// A copy for reading. It must come before the process opens anything, which might get that number.
#[cfg(unix)]
pub fn open(number: i32) -> io::Result<File> {
    use std::os::fd::FromRawFd;

    // SAFETY: fcntl takes any number, and fails if nothing is open there.
    let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) };
    if copy < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the copy is new, so nothing else owns it.
    let file = unsafe { File::from_raw_fd(copy) };
    let flags = rustix::fs::fcntl_getfl(&file)?;
    if flags.contains(rustix::fs::OFlags::WRONLY) || file.metadata()?.is_dir() {
        return Err(io::Error::other("it is open for writing only, or is a folder"));
    }
    rustix::fs::fcntl_setfl(&file, flags - rustix::fs::OFlags::NONBLOCK)?;
    Ok(file)
}

/// Only Unix hands descriptors down by number.
#[cfg(not(unix))]
pub fn open(_: i32) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}
