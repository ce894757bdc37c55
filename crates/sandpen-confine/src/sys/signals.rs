//! Signal masks and handlers.

use std::os::fd::OwnedFd;

use libc::c_int;
use rustix::io::Errno;

use super::{check, new_fd};

/// Gives the signal its default action, or has it ignored.
fn set_action(signal: c_int, is_ignored: bool) -> libc::sigaction {
    // SAFETY: zeroed structures are valid here, and neither action runs any code.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        new.sa_sigaction = if is_ignored { libc::SIG_IGN } else { libc::SIG_DFL };
        libc::sigaction(signal, &new, &mut old);
        old
    }
}

fn restore(signal: c_int, action: &libc::sigaction) {
    // SAFETY: the kernel gave us this action.
    unsafe { libc::sigaction(signal, action, std::ptr::null_mut()) };
}

/// For a command with a new terminal, whose keys must work though the launcher was started with `&` or `nohup`.
pub fn heed_terminal() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
        set_action(signal, false);
    }
}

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
    set_action(libc::SIGPIPE, false);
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
    set_action(libc::SIGCHLD, false);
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
        set_action(signal, !still_wanted())
    });
    restore(signal, &caught);
}

/// Sends a signal that this process catches, and takes its default action too.
pub fn send_uncaught(target: i32, signal: c_int) {
    let caught = set_action(signal, false);
    let _ = send(target, signal);
    restore(signal, &caught);
}

/// Waits for any signal. All must be blocked.
pub fn next() -> c_int {
    let mut signal = 0;
    // SAFETY: the set is valid, and so is the place for the answer.
    unsafe { libc::sigwait(&set_of(None), &mut signal) };
    signal
}

/// Returns only if that signal ends no process.
pub fn die_of(signal: c_int) {
    set_action(signal, false);
    let _ = send(std::process::id() as i32, signal);
    mask(libc::SIG_UNBLOCK, &set_of(Some(&[signal])));
}
