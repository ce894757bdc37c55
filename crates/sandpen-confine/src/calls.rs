//! The system calls that take a file, each in one form whatever its variant and architecture.

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, W_OK};

/// The same number on every architecture, but libc doesn't have it for all.
pub const SYS_FCHMODAT2: i64 = 452;

/// A path in the caller's memory, and the descriptor that it starts from. Address 0 means that descriptor itself.
#[derive(Clone, Copy, Debug)]
pub struct At {
    pub folder: i32,
    pub path: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Open { at: At, flags: i32, mode: u32 },
    MakeFolder { at: At, mode: u32 },
    MakeNode { at: At, mode: u32, device: u64 },
    Symlink { target: u64, at: At },
    Link { from: At, to: At, flags: i32 },
    Remove { at: At, flags: i32 },
    Rename { from: At, to: At, flags: u32 },
    Change { at: At, flags: i32, change: Change },
    Look { at: At, runs: bool },
    MayWrite { at: At, flags: i32 },
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Mode(u32),
    Owner(u32, u32),
    Length(i64),
    /// The address of two times, and how many nanoseconds their second field counts; 0 if they have none.
    Times(u64, i64),
    SetAttribute {
        name: u64,
        value: u64,
        size: u64,
        flags: u32,
    },
    RemoveAttribute {
        name: u64,
    },
}

pub fn decode(number: i64, args: [u64; 6]) -> Option<Call> {
    let [a, b, c, d, e, _] = args;
    let at = |folder: u64, path| At { folder: folder as i32, path };
    // A null path must not come to mean the current directory.
    let cwd = |path: u64| At { folder: AT_FDCWD, path: path.max(1) };
    let named = |folder, path: u64| at(folder, path.max(1));
    let change = |at, flags, change| Call::Change { at, flags, change };
    let own = |how| change(at(a, 0), AT_EMPTY_PATH, how);
    let set = Change::SetAttribute { name: b, value: c, size: d, flags: e as u32 };
    let unset = Change::RemoveAttribute { name: b };
    Some(match number {
        libc::SYS_openat => Call::Open { at: named(a, b), flags: c as i32, mode: d as u32 },
        libc::SYS_mkdirat => Call::MakeFolder { at: named(a, b), mode: c as u32 },
        libc::SYS_mknodat => Call::MakeNode { at: named(a, b), mode: c as u32, device: d },
        libc::SYS_symlinkat => Call::Symlink { target: a, at: named(b, c) },
        libc::SYS_linkat => Call::Link { from: named(a, b), to: named(c, d), flags: e as i32 },
        libc::SYS_unlinkat => Call::Remove { at: named(a, b), flags: c as i32 },
        libc::SYS_renameat => Call::Rename { from: named(a, b), to: named(c, d), flags: 0 },
        libc::SYS_renameat2 => Call::Rename { from: named(a, b), to: named(c, d), flags: e as u32 },
        libc::SYS_truncate => change(cwd(a), 0, Change::Length(b as i64)),
        libc::SYS_fchmod => own(Change::Mode(b as u32)),
        libc::SYS_fchmodat => change(named(a, b), 0, Change::Mode(c as u32)),
        SYS_FCHMODAT2 => change(named(a, b), d as i32, Change::Mode(c as u32)),
        libc::SYS_fchown => own(Change::Owner(b as u32, c as u32)),
        libc::SYS_fchownat => change(named(a, b), e as i32, Change::Owner(c as u32, d as u32)),
        libc::SYS_utimensat if b == 0 => own(Change::Times(c, 1)),
        libc::SYS_utimensat => change(at(a, b), d as i32, Change::Times(c, 1)),
        libc::SYS_setxattr => change(cwd(a), 0, set),
        libc::SYS_lsetxattr => change(cwd(a), AT_SYMLINK_NOFOLLOW, set),
        libc::SYS_fsetxattr => own(set),
        libc::SYS_removexattr => change(cwd(a), 0, unset),
        libc::SYS_lremovexattr => change(cwd(a), AT_SYMLINK_NOFOLLOW, unset),
        libc::SYS_fremovexattr => own(unset),
        libc::SYS_faccessat if c as i32 & W_OK != 0 => Call::MayWrite { at: named(a, b), flags: 0 },
        libc::SYS_faccessat2 if c as i32 & W_OK != 0 => Call::MayWrite { at: named(a, b), flags: d as i32 },
        libc::SYS_execve => Call::Look { at: cwd(a), runs: true },
        libc::SYS_execveat => Call::Look { at: named(a, b), runs: true },
        libc::SYS_newfstatat | libc::SYS_statx | libc::SYS_faccessat | libc::SYS_faccessat2 => {
            Call::Look { at: named(a, b), runs: false }
        }
        #[cfg(target_arch = "x86_64")]
        older => match older {
            libc::SYS_access if b as i32 & W_OK != 0 => Call::MayWrite { at: cwd(a), flags: 0 },
            libc::SYS_stat | libc::SYS_lstat | libc::SYS_access => Call::Look { at: cwd(a), runs: false },
            libc::SYS_open => Call::Open { at: cwd(a), flags: b as i32, mode: c as u32 },
            libc::SYS_creat => {
                Call::Open { at: cwd(a), flags: libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, mode: b as u32 }
            }
            libc::SYS_mkdir => Call::MakeFolder { at: cwd(a), mode: b as u32 },
            libc::SYS_mknod => Call::MakeNode { at: cwd(a), mode: b as u32, device: c },
            libc::SYS_symlink => Call::Symlink { target: a, at: cwd(b) },
            libc::SYS_link => Call::Link { from: cwd(a), to: cwd(b), flags: 0 },
            libc::SYS_unlink => Call::Remove { at: cwd(a), flags: 0 },
            libc::SYS_rmdir => Call::Remove { at: cwd(a), flags: libc::AT_REMOVEDIR },
            libc::SYS_rename => Call::Rename { from: cwd(a), to: cwd(b), flags: 0 },
            libc::SYS_chmod => change(cwd(a), 0, Change::Mode(b as u32)),
            libc::SYS_chown => change(cwd(a), 0, Change::Owner(b as u32, c as u32)),
            libc::SYS_lchown => change(cwd(a), AT_SYMLINK_NOFOLLOW, Change::Owner(b as u32, c as u32)),
            libc::SYS_utime => change(cwd(a), 0, Change::Times(b, 0)),
            libc::SYS_utimes => change(cwd(a), 0, Change::Times(b, 1000)),
            libc::SYS_futimesat if b == 0 => own(Change::Times(c, 1000)),
            libc::SYS_futimesat => change(at(a, b), 0, Change::Times(c, 1000)),
            _ => return None,
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => return None,
    })
}

/// What a call that only looks at a path wants to know.
pub enum Asked {
    /// With a mask it is a `statx`, and otherwise a `stat`.
    Status {
        into: u64,
        mask: Option<u32>,
        follows: bool,
    },
    Access(u32),
}

pub fn asked_of(number: i64, args: [u64; 6]) -> Option<Asked> {
    let (flags, into, mask) = match number {
        libc::SYS_newfstatat => (args[3] as i32, args[2], None),
        libc::SYS_statx => (args[2] as i32, args[4], Some(args[3] as u32)),
        libc::SYS_faccessat | libc::SYS_faccessat2 => return Some(Asked::Access(args[2] as u32)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_access => return Some(Asked::Access(args[1] as u32)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_stat => (0, args[1], None),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lstat => (AT_SYMLINK_NOFOLLOW, args[1], None),
        _ => return None,
    };
    Some(Asked::Status { into, mask, follows: flags & AT_SYMLINK_NOFOLLOW == 0 })
}
