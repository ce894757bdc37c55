//! macOS opens an entry only with the right to read it. Snapshots hold no attributes, and no special files.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Gid, Mode, OFlags, Timestamps, Uid};
use rustix::io::{Errno, Result};

/// The entry itself, link or not.
pub fn hold(folder: impl AsFd, name: &OsStr) -> Result<OwnedFd> {
    let flags = OFlags::from_bits_retain(libc::O_SYMLINK as u32) | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::openat(folder, name, flags, Mode::empty())
}

/// Follows no link on the way.
pub fn open_folder(from: impl AsFd, path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as u32) | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::openat(from, path, flags, Mode::empty())
}

pub fn set_mode(entry: impl AsFd, mode: Mode) -> Result<()> {
    rustix::fs::fchmod(entry, mode)
}

pub fn set_owner(entry: impl AsFd, user: Option<Uid>, group: Option<Gid>) -> Result<()> {
    rustix::fs::fchown(entry, user, group)
}

pub fn set_times(entry: impl AsFd, times: &Timestamps) -> Result<()> {
    rustix::fs::futimens(entry, times)
}

pub fn set_attribute(_: impl AsFd, _: &[u8], _: Option<&[u8]>) -> Result<()> {
    Err(Errno::NOTSUP)
}

pub fn make_special(_: impl AsFd, _: &OsStr, _: FileType, _: u64) -> Result<()> {
    Err(Errno::NOTSUP)
}

/// APFS clones only into a new file.
pub fn share_blocks(_: &File, _: &File) -> Result<()> {
    Err(Errno::NOTSUP)
}
