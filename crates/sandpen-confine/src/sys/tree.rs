//! Mount attributes, leases, locks and raw file status.

use std::fs::File;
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

/// Whether a lease of this kind is to be had. It lasts until the file is closed, and a program that waits for it
/// meanwhile causes a signal that does nothing, so any process may ask.
fn try_lease(file: &File, kind: i32) -> Result<i64, Errno> {
    const F_SETSIG: i32 = 10;
    let fd = file.as_raw_fd();
    // SAFETY: these commands take only integers.
    unsafe {
        check(libc::fcntl(fd, F_SETSIG, libc::SIGURG)).and_then(|_| check(libc::fcntl(fd, libc::F_SETLEASE, kind)))
    }
}

/// Whether no other descriptor or mapping holds this file, but for one that was opened with `O_PATH`.
pub fn is_alone(file: &File) -> bool {
    try_lease(file, libc::F_WRLCK).is_ok()
}

/// False where that can't be told.
pub fn has_writers(file: &File) -> bool {
    try_lease(file, libc::F_RDLCK) == Err(Errno::AGAIN)
}

/// Makes every other open of this file wait, until it is closed. False if another has it open, or it can't be done here.
pub fn take_lease(file: impl AsFd) -> bool {
    // SAFETY: the command takes only an integer.
    unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) == 0 }
}

/// False once someone waits for it.
pub fn has_lease(file: impl AsFd) -> bool {
    // SAFETY: the command takes no argument.
    unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_GETLEASE) == libc::F_WRLCK }
}

#[derive(Clone, Copy)]
pub enum Lock {
    None,
    Shared,
    Exclusive,
}

/// Never waits. The lock belongs to this open file, and a length of 0 reaches to its end.
pub fn lock_bytes(file: impl AsFd, lock: Lock, start: i64, length: i64) -> Result<(), Errno> {
    let kind = match lock {
        Lock::None => libc::F_UNLCK,
        Lock::Shared => libc::F_RDLCK,
        Lock::Exclusive => libc::F_WRLCK,
    };
    let range = libc::flock { l_type: kind as _, l_whence: 0, l_start: start, l_len: length, l_pid: 0 };
    // SAFETY: this command takes a `flock`.
    check(unsafe { libc::fcntl(file.as_fd().as_raw_fd(), libc::F_OFD_SETLK, &range) }).map(drop)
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
