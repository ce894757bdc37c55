//! Landlock's three calls. Nothing here is best effort: a right that the kernel lacks is an error.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::io::Errno;

use super::{check, new_fd};

pub const WRITE_FILE: u64 = 1 << 1;
pub const READ_FILE: u64 = 1 << 2;
pub const READ_DIR: u64 = 1 << 3;
pub const REMOVE_DIR: u64 = 1 << 4;
pub const REMOVE_FILE: u64 = 1 << 5;
pub const MAKE_CHAR: u64 = 1 << 6;
pub const MAKE_SOCK: u64 = 1 << 9;
pub const MAKE_BLOCK: u64 = 1 << 11;
pub const MAKE_SYM: u64 = 1 << 12;
/// Writing to a file, and making, removing and moving every kind of entry (ABI 2).
pub const CHANGE: u64 = WRITE_FILE | 0x3ff << 4;
/// ABI 3.
pub const TRUNCATE: u64 = 1 << 14;
/// ABI 9.
pub const RESOLVE_UNIX: u64 = 1 << 16;
/// The rights that can be given on a single file.
pub const FILE_RIGHTS: u64 = WRITE_FILE | READ_FILE | TRUNCATE | RESOLVE_UNIX;

/// Binding and connecting (ABI 4).
pub const TCP: u64 = 0b11;
/// Abstract sockets and signals (ABI 6).
pub const SCOPES: u64 = 0b11;

/// The kernel's ABI version, or 0 without Landlock.
pub fn abi() -> u32 {
    const VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    check(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) })
        .map_or(0, |abi| abi as u32)
}

pub struct Ruleset {
    fd: OwnedFd,
    handled: u64,
}

impl Ruleset {
    pub fn new(files: u64, network: u64, scopes: u64) -> Result<Self, Errno> {
        let attributes = [files, network, scopes];
        // SAFETY: the array has the layout of `landlock_ruleset_attr`; the call returns a new descriptor.
        let fd = unsafe {
            new_fd(libc::syscall(libc::SYS_landlock_create_ruleset, &attributes, size_of_val(&attributes), 0))
        }?;
        Ok(Self { fd, handled: files })
    }

    /// Allows those of `rights` that this ruleset restricts, at and below `place`.
    pub fn allow(&self, place: impl AsFd, rights: u64) -> Result<(), Errno> {
        #[repr(C, packed)]
        struct Beneath(u64, i32);
        const PATH_BENEATH: u32 = 1;
        if rights & self.handled == 0 {
            return Ok(());
        }
        let rule = Beneath(rights & self.handled, place.as_fd().as_raw_fd());
        // SAFETY: `rule` has the layout of `landlock_path_beneath_attr`.
        check(unsafe { libc::syscall(libc::SYS_landlock_add_rule, self.fd.as_raw_fd(), PATH_BENEATH, &rule, 0) })
            .map(drop)
    }

    /// Confines this thread, and whatever it starts.
    pub fn enforce(self) -> Result<(), Errno> {
        // SAFETY: the call takes only integers.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, self.fd.as_raw_fd(), 0) }).map(drop)
    }
}
