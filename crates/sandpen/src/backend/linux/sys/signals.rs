//! Signal masks and handlers.

use std::os::fd::OwnedFd;

use libc::c_int;
use rustix::io::Errno;

use super::{check, new_fd};
use crate::backend::caught::{restore, set_action};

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

/// Stops this process if `still_wanted` says so, unless a SIGCONT comes meanwhile: for that the kernel drops the signal.
pub fn stop_if(signal: c_int, still_wanted: impl FnOnce() -> bool) {
    let caught = while_blocked(signal, || {
        // SAFETY: the call takes only an integer.
        unsafe { libc::raise(signal) };
        set_action(signal, if still_wanted() { libc::SIG_DFL } else { libc::SIG_IGN })
    });
    restore(signal, &caught);
}

/// Sends a signal that this process catches, and takes its default action too.
pub fn send_uncaught(target: i32, signal: c_int) {
    let caught = set_action(signal, libc::SIG_DFL);
    let _ = send(target, signal);
    restore(signal, &caught);
}
