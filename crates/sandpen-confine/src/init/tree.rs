//! Making mounts, and the places for them, by descriptor.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags};

use crate::paths::open_real;
use crate::sys::set_mount_flags;

/// Opens `path` as if `top` were the root, following no link. With `make`, what is missing or in the way becomes a folder.
pub fn folder_in(top: &OwnedFd, path: &Path, make: bool) -> Result<OwnedFd> {
    let open = || {
        open_real(top, &Path::new(".").join(path.strip_prefix("/").unwrap_or(path)), OFlags::PATH | OFlags::DIRECTORY)
    };
    match (open(), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT | Errno::LOOP | Errno::NOTDIR), Some((parent, name))) if make => {
            make_entry(&folder_in(top, parent, true)?, name, true)?;
            open()
        }
        (opened, _) => opened,
    }
}

/// An earlier command may have left something else at this name in a private folder.
pub fn make_entry(folder: &OwnedFd, name: &OsStr, is_folder: bool) -> Result<()> {
    let kind = if is_folder { FileType::Directory } else { FileType::RegularFile };
    let make = || match is_folder {
        true => rustix::fs::mkdirat(folder, name, Mode::from_raw_mode(0o755)),
        false => rustix::fs::mknodat(folder, name, kind, Mode::from_raw_mode(0o644), 0),
    };
    match make() {
        Err(Errno::EXIST) => {
            match FileType::from_raw_mode(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode) {
                found if found == kind => Ok(()),
                FileType::Directory => rustix::fs::unlinkat(folder, name, AtFlags::REMOVEDIR).and_then(|()| make()),
                _ => rustix::fs::unlinkat(folder, name, AtFlags::empty()).and_then(|()| make()),
            }
        }
        made => made,
    }
}

pub fn attach(mount: &OwnedFd, folder: impl AsFd, name: &OsStr) -> Result<()> {
    rustix::mount::move_mount(mount, "", folder, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
}

/// The path was real when the plan was made. If a link has come into it since, this fails.
pub fn copy_of(path: &Path, flags: MountAttrFlags) -> Result<OwnedFd> {
    copy_of_open(open_real(CWD, path, OFlags::PATH)?, flags)
}

pub fn copy_of_open(place: impl AsFd, flags: MountAttrFlags) -> Result<OwnedFd> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH
        | OpenTreeFlags::AT_RECURSIVE;
    let copy = rustix::mount::open_tree(place, "", how)?;
    if !flags.is_empty() {
        set_mount_flags(&copy, flags, true)?;
    }
    Ok(copy)
}

/// An option with an empty value is a flag.
pub fn new_file_system(kind: &str, options: &[(&str, &str)]) -> Result<OwnedFd> {
    let context = rustix::mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
    for (name, value) in options {
        match *value {
            "" => rustix::mount::fsconfig_set_flag(&context, *name)?,
            value => rustix::mount::fsconfig_set_string(&context, *name, value)?,
        }
    }
    rustix::mount::fsconfig_create(&context)?;
    rustix::mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NOSUID)
}
