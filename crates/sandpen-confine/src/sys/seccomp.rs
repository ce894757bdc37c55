//! Installing a seccomp filter, and answering the calls that it traps.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use libc::sock_filter;
use rustix::io::Errno;

use super::{check, new_fd};

const LISTENER: libc::c_ulong = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
const WAIT_KILLABLE: libc::c_ulong = libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
/// Since Linux 7.4: a signal that comes before the broker has received a call restarts it, and never fails it.
const RESTART_BEFORE_RECEIVED: libc::c_ulong = 1 << 6;

fn set_filter(program: *const libc::sock_fprog, flags: libc::c_ulong) -> libc::c_long {
    // Without SPEC_ALLOW, older kernels slow the whole command with speculation barriers.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads `program`, and answers a bad pointer with EFAULT.
    unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, program) }
}

fn program(filter: &[sock_filter]) -> libc::sock_fprog {
    libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() }
}

/// Whether a trapped call can be kept from restarting once it has been received (Linux 5.19).
pub fn can_wait_killable() -> bool {
    check(set_filter(std::ptr::null(), LISTENER | WAIT_KILLABLE)) == Err(Errno::FAULT)
}

/// Whether this process runs under a filter already.
pub fn is_filtered() -> bool {
    // SAFETY: the call takes only integers.
    unsafe { libc::prctl(libc::PR_GET_SECCOMP) != 0 }
}

/// Filters this thread, and whatever it starts.
pub fn install(filter: &[sock_filter]) -> Result<(), Errno> {
    check(set_filter(&program(filter), 0)).map(drop)
}

pub fn install_with_listener(filter: &[sock_filter], killable: bool) -> Result<OwnedFd, Errno> {
    let flags = LISTENER | if killable { WAIT_KILLABLE } else { 0 };
    // SAFETY: with NEW_LISTENER the call returns a new descriptor.
    let install = |flags| unsafe { new_fd(set_filter(&program(filter), flags)) };
    install(flags | RESTART_BEFORE_RECEIVED).or_else(|_| install(flags))
}

pub struct Listener(OwnedFd);

pub struct Trapped {
    pub id: u64,
    pub thread: i32,
    pub architecture: u32,
    pub number: i64,
    pub args: [u64; 6],
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Listener {
    pub fn new(fd: OwnedFd) -> Self {
        const SYNC_WAKE_UP: usize = 1;
        // SAFETY: this request takes an integer. It lets caller and broker take turns on one CPU; before Linux 6.6
        // it fails, which costs only speed.
        unsafe { libc::ioctl(fd.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP) };
        Self(fd)
    }

    /// # Safety
    /// `T` must be the structure that `request` takes.
    unsafe fn request<T>(&self, request: libc::Ioctl, data: &mut T) -> Result<i64, Errno> {
        // SAFETY: the caller's promise.
        check(unsafe { libc::ioctl(self.0.as_raw_fd(), request, std::ptr::from_mut(data)) })
    }

    pub fn receive(&self) -> Result<Trapped, Errno> {
        // SAFETY: the structure is plain integers, and the kernel wants it zeroed.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: RECV takes a `seccomp_notif`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) }?;
        Ok(Trapped {
            id: call.id,
            thread: call.pid as i32,
            architecture: call.data.arch,
            number: call.data.nr.into(),
            args: call.data.args,
        })
    }

    /// Fails only if the caller is gone, so nobody is left to tell.
    fn respond(&self, id: u64, val: i64, error: i32, flags: u32) {
        // SAFETY: SEND takes a `seccomp_notif_resp`.
        let _ = unsafe {
            self.request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut libc::seccomp_notif_resp { id, val, error, flags })
        };
    }

    pub fn answer(&self, id: u64, result: Result<i64, Errno>) {
        self.respond(id, result.unwrap_or(0), result.err().map_or(0, |errno| -errno.raw_os_error()), 0);
    }

    /// Lets the kernel carry the call out, with whatever arguments it has by then.
    pub fn pass(&self, id: u64) {
        self.respond(id, 0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    pub fn is_waiting(&self, mut id: u64) -> bool {
        // SAFETY: ID_VALID takes a `u64`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut id) }.is_ok()
    }

    /// Puts a copy of `file` in the caller's table, at `number` if given. With `finish`, that also answers the call.
    pub fn give(
        &self,
        id: u64,
        file: impl AsFd,
        close_on_exec: bool,
        number: Option<u32>,
        finish: bool,
    ) -> Result<i64, Errno> {
        let placed = if number.is_some() { libc::SECCOMP_ADDFD_FLAG_SETFD } else { 0 };
        let mut request = libc::seccomp_notif_addfd {
            id,
            flags: (placed | if finish { libc::SECCOMP_ADDFD_FLAG_SEND } else { 0 }) as u32,
            srcfd: file.as_fd().as_raw_fd() as u32,
            newfd: number.unwrap_or(0),
            newfd_flags: if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: ADDFD takes a `seccomp_notif_addfd`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut request) }
    }
}
