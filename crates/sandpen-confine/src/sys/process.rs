//! Making processes, and reaching into them.

use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;

use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;

use super::check;

/// Proof that this process has one thread, so that a copy of it can go on running ordinary code.
#[derive(Clone, Copy)]
pub struct SingleThreaded(());

impl SingleThreaded {
    pub fn check() -> Option<Self> {
        // The folder has one link for each thread, and two more.
        rustix::fs::stat("/proc/self/task").is_ok_and(|tasks| tasks.st_nlink == 3).then_some(Self(()))
    }

    /// For the constructor of a machine's first process, which has no /proc to look in and has started no thread.
    pub fn as_first_process() -> Option<Self> {
        (rustix::process::getpid().is_init() && !std::path::Path::new("/proc/self").exists()).then_some(Self(()))
    }

    /// Runs `child` in a copy of this process, in new namespaces. The copy never returns to the caller's code.
    pub fn fork(self, namespaces: libc::c_int, child: impl FnOnce()) -> Result<Pid, Errno> {
        // SAFETY: with one thread, no lock is held by a thread that the copy lacks.
        let pid = check(unsafe {
            match namespaces {
                0 => libc::fork().into(),
                _ => libc::syscall(libc::SYS_clone, namespaces | libc::SIGCHLD, 0usize, 0usize, 0usize, 0usize),
            }
        })?;
        Pid::from_raw(pid as i32).ok_or_else(|| exit(i32::from(catch_unwind(AssertUnwindSafe(child)).is_err())))
    }
}

/// Ends the process without running the host program's exit handlers.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Runs `work` in a copy of this process, and waits for it.
///
/// # Safety
/// `work` must make only system calls: the copy lacks the threads that may hold a lock.
pub(super) unsafe fn in_bare_child(work: impl FnOnce() -> Result<(), Errno>) -> Result<(), Errno> {
    // A child with no exit signal can be waited for even where SIGCHLD is ignored.
    let any_kind = rustix::process::WaitOptions::from_bits_retain(libc::__WALL as u32);
    // SAFETY: the child runs only `work`, and ends.
    let pid = check(unsafe { libc::syscall(libc::SYS_clone, 0usize, 0usize, 0usize, 0usize, 0usize) })?;
    let Some(child) = Pid::from_raw(pid as i32) else { exit(work().map_or_else(Errno::raw_os_error, |()| 0)) };
    let ended = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(child), any_kind))?;
    match ended.and_then(|(_, status)| status.exit_status()) {
        Some(0) => Ok(()),
        status => Err(status.map_or(Errno::INTR, Errno::from_raw_os_error)),
    }
}

/// Whether a filter with a listener can be installed. An outer sandbox's listener forbids another.
pub fn can_listen(allow_all: &[libc::sock_filter]) -> bool {
    let listen = || {
        rustix::thread::set_no_new_privs(true)?;
        super::seccomp::install_with_listener(allow_all, false).map(drop)
    };
    // SAFETY: both are system calls.
    unsafe { in_bare_child(listen) }.is_ok()
}

/// Whether a seccomp filter forbids user namespaces, as a container's does. The kernel itself would refuse this
/// request for its unknown flag, so nothing is made.
pub fn filter_forbids_namespaces() -> bool {
    const UNKNOWN: libc::c_int = 1;
    // SAFETY: the call takes only an integer, and fails either way.
    check(unsafe { libc::unshare(libc::CLONE_NEWUSER | UNKNOWN) }) == Err(Errno::PERM)
}

/// Gives this thread new namespaces.
pub fn unshare(namespaces: UnshareFlags) -> Result<(), Errno> {
    // SAFETY: only unsharing the descriptor table could invalidate anything that Rust owns.
    unsafe { rustix::thread::unshare_unsafe(namespaces.difference(UnshareFlags::FILES)) }
}

/// Closes every descriptor but these. Only for a new process, whose other descriptors' owners are never dropped.
pub fn close_all_but(keep: &[BorrowedFd]) -> Result<(), Errno> {
    let mut keep: Vec<_> = keep.iter().map(|fd| fd.as_raw_fd() as u32).chain([u32::MAX]).collect();
    keep.sort_unstable();
    let mut first = 3;
    for next in keep {
        if first < next {
            // SAFETY: see above.
            check(unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) })?;
        }
        first = first.max(next.saturating_add(1));
    }
    Ok(())
}

/// Closes a descriptor that another thread may still name, by putting `with` in its place.
pub fn replace_fd(fd: BorrowedFd, with: BorrowedFd) {
    // SAFETY: the number stays open, so its owner's later use is harmless.
    unsafe { libc::dup2(with.as_raw_fd(), fd.as_raw_fd()) };
}

/// Overwrites the environment that this process was started with.
pub fn wipe_environment(_: SingleThreaded) {
    unsafe extern "C" {
        static environ: *const *mut libc::c_char;
    }
    // SAFETY: `environ` is null or a null-ended list of writable strings, and no other thread reads it.
    unsafe {
        let mut entry = environ;
        while !entry.is_null() && !(*entry).is_null() {
            (*entry).write_bytes(0, libc::strlen(*entry));
            entry = entry.add(1);
        }
        libc::clearenv();
    }
}

pub fn read_memory(thread: i32, address: u64, into: &mut [u8]) -> Result<usize, Errno> {
    let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: into.len() };
    // SAFETY: `local` is a buffer that we may write; `remote` is only an address in another process.
    check(unsafe { libc::process_vm_readv(thread, &local, 1, &remote, 1, 0) } as i64).map(|count| count as usize)
}

pub fn write_memory(thread: i32, address: u64, bytes: &[u8]) -> Result<(), Errno> {
    let local = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    // SAFETY: `local` is only read; `remote` is only an address in another process.
    check(unsafe { libc::process_vm_writev(thread, &local, 1, &remote, 1, 0) } as i64).map(drop)
}

/// Keeps each new thread from mapping a heap of its own, which costs start-up more than sharing one does.
pub fn use_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes only integers.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Lets a program inherit these descriptors.
pub fn inherit(command: &mut Command, fds: &[BorrowedFd]) {
    let fds: Vec<RawFd> = fds.iter().map(AsRawFd::as_raw_fd).collect();
    // SAFETY: `fcntl` is safe between `fork` and `exec`, and takes only integers here.
    unsafe {
        command.pre_exec(move || fds.iter().try_for_each(|&fd| Ok(check(libc::fcntl(fd, libc::F_SETFD, 0)).map(drop)?)))
    };
}
