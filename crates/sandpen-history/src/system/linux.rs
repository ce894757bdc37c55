//! A descriptor that only holds an entry takes few calls, so most go through its name in /proc.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, Timestamps, Uid, XattrFlags};
use rustix::io::Result;

pub fn by_fd(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// The entry itself, link or not.
pub fn hold(folder: impl AsFd, name: &OsStr) -> Result<OwnedFd> {
    rustix::fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Follows no link on the way.
pub fn open_folder(from: impl AsFd, path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::openat2(from, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

pub fn set_mode(entry: impl AsFd, mode: Mode) -> Result<()> {
    rustix::fs::chmod(by_fd(&entry), mode)
}

pub fn set_owner(entry: impl AsFd, user: Option<Uid>, group: Option<Gid>) -> Result<()> {
    rustix::fs::chownat(entry, "", user, group, AtFlags::EMPTY_PATH)
}

pub fn set_times(entry: impl AsFd, times: &Timestamps) -> Result<()> {
    rustix::fs::utimensat(CWD, by_fd(&entry), times, AtFlags::empty())
}

/// With no value, removes it.
pub fn set_attribute(entry: impl AsFd, name: &[u8], value: Option<&[u8]>) -> Result<()> {
    match value {
        Some(value) => rustix::fs::setxattr(by_fd(&entry), name, value, XattrFlags::empty()),
        None => rustix::fs::removexattr(by_fd(&entry), name),
    }
}

pub fn make_special(folder: impl AsFd, name: &OsStr, kind: FileType, device: u64) -> Result<()> {
    rustix::fs::mknodat(folder, name, kind, Mode::RUSR | Mode::WUSR, device)
}

/// Has an empty file share the blocks of another.
pub fn share_blocks(to: &File, from: &File) -> Result<()> {
    rustix::fs::ioctl_ficlone(to, from)
}
