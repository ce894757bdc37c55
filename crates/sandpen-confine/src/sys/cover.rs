//! Mounts a file in memory on a file of a running sandbox. Nothing inside may mount, so the launcher does it.

use std::ffi::{CStr, CString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags};
use rustix::thread::move_into_link_name_space;

use super::join::owner_of;
use super::process::in_bare_child;
use crate::protocol::Cover;

/// `mounts` is the sandbox's mount namespace.
pub fn cover(mounts: &OwnedFd, covers: &[Cover]) -> Result<()> {
    let prepared = covers.iter().enumerate().map(|(index, cover)| {
        Some((CString::new(cover.path.as_bytes()).ok()?, CString::new(index.to_string()).ok()?, &cover.content[..]))
    });
    let (prepared, owner) = (prepared.collect::<Option<Vec<_>>>().ok_or(Errno::INVAL)?, owner_of(mounts)?);
    let work = || {
        // The launcher may be in that user namespace already.
        let _ = move_into_link_name_space(owner.as_fd(), None);
        move_into_link_name_space(mounts.as_fd(), None)?;
        let context = rustix::mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        rustix::mount::fsconfig_create(&context)?;
        let memory =
            rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)?;
        // Before Linux 6.15, only what is attached can be bound. Paths still start below this mount.
        rustix::mount::move_mount(&memory, c"", CWD, c"/", MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
        let covered = prepared.iter().try_for_each(|(path, name, content)| cover_one(&memory, name, content, path));
        rustix::process::fchdir(&memory)?;
        covered.and(rustix::mount::unmount(c".", UnmountFlags::DETACH))
    };
    // SAFETY: the work is system calls only, on strings that are ready.
    unsafe { in_bare_child(work) }
}

fn cover_one(memory: &OwnedFd, name: &CStr, mut content: &[u8], path: &CStr) -> Result<()> {
    let target = rustix::fs::openat2(CWD, path, OFlags::PATH, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let file = rustix::fs::openat(memory, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, Mode::RUSR)?;
    while !content.is_empty() {
        content = &content[rustix::io::write(&file, content)?..];
    }
    let copy = rustix::mount::open_tree(memory, name, OpenTreeFlags::OPEN_TREE_CLONE)?;
    let by_descriptors = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    rustix::mount::move_mount(copy, c"", target, c"", by_descriptors)
}
