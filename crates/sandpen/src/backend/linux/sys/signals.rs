//! Signal masks and handlers.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use libc::c_int;
use rustix::io::Errno;

use super::{check, new_fd};

fn set_of(signals: Option<&[c_int]>) -> libc::sigset_t {
    // SAFETY: a zeroed set is the empty one, and these calls only write to it.
    unsafe {
        let mut set = std::mem::zeroed();
        match signals {
            Some(signals) => signals.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal)),
            None => _ = libc::sigfillset(&mut set),
        }
        set
    }
}

fn mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut old = set_of(Some(&[]));
    // SAFETY: both sets are valid.
    unsafe { libc::pthread_sigmask(how, set, &mut old) };
    old
}

pub fn block_all() {
    mask(libc::SIG_SETMASK, &set_of(None));
}

/// Blocks nothing, and stops ignoring SIGPIPE, which Rust programs do.
pub fn as_for_a_new_program() {
    set_action(libc::SIGPIPE, libc::SIG_DFL);
    mask(libc::SIG_SETMASK, &set_of(Some(&[])));
}

pub fn while_blocked<T>(signal: c_int, work: impl FnOnce() -> T) -> T {
    let old = mask(libc::SIG_BLOCK, &set_of(Some(&[signal])));
    let result = work();
    mask(libc::SIG_SETMASK, &old);
    result
}

/// A descriptor that is readable when a child has changed state. SIGCHLD must be blocked.
pub fn child_events() -> Result<OwnedFd, Errno> {
    // Children of a process that ignores SIGCHLD leave no status.
    set_action(libc::SIGCHLD, libc::SIG_DFL);
    // SAFETY: the set is valid, and the call returns a new descriptor.
    unsafe { new_fd(libc::signalfd(-1, &set_of(Some(&[libc::SIGCHLD])), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK)) }
}

/// `kill`, with its own meanings of zero and negative ids.
pub fn send(target: i32, signal: c_int) -> Result<(), Errno> {
    // SAFETY: the call takes only integers.
    check(unsafe { libc::kill(target, signal) }).map(drop)
}

fn set_action(signal: c_int, handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: zeroed structures are valid here, and the only handler that is ever passed is `note`.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        (new.sa_sigaction, new.sa_flags) = (handler, libc::SA_RESTART);
        libc::sigaction(signal, &new, &mut old);
        old
    }
}

fn restore(signal: c_int, action: &libc::sigaction) {
    // SAFETY: the kernel gave us this action.
    unsafe { libc::sigaction(signal, action, std::ptr::null_mut()) };
}

/// Sends a signal that this process catches, and takes its default action too.
pub fn send_uncaught(target: i32, signal: c_int) {
    let caught = set_action(signal, libc::SIG_DFL);
    let _ = send(target, signal);
    restore(signal, &caught);
}

static PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note(signal: c_int) {
    // SAFETY: `write` is safe in a handler; errno is put back for the code that was interrupted.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(PIPE.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1);
        *libc::__errno_location() = errno;
    }
}

/// While it lives, signals arrive as bytes in a pipe. Those that were ignored stay so.
pub struct Caught(Vec<(c_int, libc::sigaction)>);

impl Caught {
    pub fn new(signals: &[c_int], pipe: BorrowedFd) -> Self {
        PIPE.store(pipe.as_raw_fd(), Ordering::Relaxed);
        let before: Vec<_> =
            signals.iter().map(|&signal| (signal, set_action(signal, note as *const () as usize))).collect();
        before
            .iter()
            .filter(|(_, old)| old.sa_sigaction == libc::SIG_IGN)
            .for_each(|(signal, old)| restore(*signal, old));
        Self(before)
    }
}

impl Drop for Caught {
    fn drop(&mut self) {
        self.0.iter().for_each(|(signal, old)| restore(*signal, old));
        PIPE.store(-1, Ordering::Relaxed);
    }
}
