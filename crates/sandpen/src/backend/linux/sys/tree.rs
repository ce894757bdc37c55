//! Mount attributes, leases and raw file status.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::mount::MountAttrFlags;

use super::check;

pub fn set_mount_flags(mount: impl AsFd, set: MountAttrFlags, recursive: bool) -> Result<(), Errno> {
    let attributes: [u64; 4] = [set.bits().into(), 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let fd = mount.as_fd().as_raw_fd();
    // SAFETY: `attributes` has the layout of `struct mount_attr`, and outlives the call.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &attributes, size_of_val(&attributes))
    })
    .map(drop)
}

/// Whether nobody has this file open for writing: the kernel grants a read lease only then.
pub fn has_no_writers(file: impl AsFd) -> bool {
    let fd = file.as_fd().as_raw_fd();
    // SAFETY: these commands take only integers.
    unsafe {
        libc::fcntl(fd, libc::F_SETLEASE, libc::F_RDLCK) == 0 && libc::fcntl(fd, libc::F_SETLEASE, libc::F_UNLCK) == 0
    }
}

/// A file's `statx`, or without a mask its `stat`, as the bytes that the kernel writes.
pub fn raw_status(file: &OwnedFd, mask: Option<u32>) -> Result<Vec<u8>, Errno> {
    let mut bytes = vec![0_u8; if mask.is_some() { 256 } else { size_of::<libc::stat>() }];
    let (fd, name, into) = (file.as_raw_fd(), c"".as_ptr(), bytes.as_mut_ptr());
    // SAFETY: the buffer has the size of the structure that the call fills in.
    check(unsafe {
        match mask {
            Some(mask) => libc::syscall(libc::SYS_statx, fd, name, libc::AT_EMPTY_PATH, mask, into),
            None => libc::syscall(libc::SYS_newfstatat, fd, name, into, libc::AT_EMPTY_PATH),
        }
    })?;
    Ok(bytes)
}
