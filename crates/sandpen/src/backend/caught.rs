//! Catching the launcher's signals while it stands for a command.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicI32, Ordering};

#[cfg(target_os = "linux")]
use libc::__errno_location as errno_location;
#[cfg(target_os = "macos")]
use libc::__error as errno_location;
use libc::c_int;

pub fn set_action(signal: c_int, handler: libc::sighandler_t) -> libc::sigaction {
    // SAFETY: zeroed structures are valid here, and the only handler that is ever passed is `note`.
    unsafe {
        let (mut new, mut old): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        (new.sa_sigaction, new.sa_flags) = (handler, libc::SA_RESTART);
        libc::sigaction(signal, &new, &mut old);
        old
    }
}

pub fn restore(signal: c_int, action: &libc::sigaction) {
    // SAFETY: the kernel gave us this action.
    unsafe { libc::sigaction(signal, action, std::ptr::null_mut()) };
}

/// For a command with a new terminal, whose keys must work though the launcher was started with `&` or `nohup`.
#[cfg(target_os = "macos")]
pub fn heed_terminal() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
        set_action(signal, libc::SIG_DFL);
    }
}

static PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note(signal: c_int) {
    // SAFETY: `write` is safe in a handler; errno is put back for the code that was interrupted.
    unsafe {
        let errno = *errno_location();
        libc::write(PIPE.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1);
        *errno_location() = errno;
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
