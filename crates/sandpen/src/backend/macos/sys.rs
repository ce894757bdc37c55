//! The calls to macOS that have no safe form. All of the back end's `unsafe` is here.
//!
//! Nothing on macOS holds a set of processes together: one can leave its group, its session and its parent. It can't
//! leave its profile, so the sandbox's processes are found by asking the kernel what each may do.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_char, c_int};
use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, WaitOptions};

const GLOBAL_NAME: c_int = 2;
const NO_REPORT: c_int = 0x4000_0000;
/// More than macOS has process ids.
const MOST_PROCESSES: usize = 100_000;
/// A process may fork between a listing and its death, so the sweep is repeated until it finds none.
const MOST_SWEEPS: usize = 500;

unsafe extern "C" {
    /// 0 if the process may do it, 1 if not. With no operation, 1 if the process has a profile.
    fn sandbox_check(pid: libc::pid_t, operation: *const c_char, filter: c_int, ...) -> c_int;
}

pub fn is_confined(pid: i32) -> bool {
    // SAFETY: with no operation and no filter, the call reads no further argument.
    unsafe { sandbox_check(pid, std::ptr::null(), 0) == 1 }
}

/// Another sandbox may allow every name, so a second one must be denied.
fn is_marked(pid: i32, mark: &CStr) -> bool {
    // SAFETY: this filter takes one string, and both strings end with a NUL.
    let check =
        |name: &CStr| unsafe { sandbox_check(pid, c"mach-lookup".as_ptr(), GLOBAL_NAME | NO_REPORT, name.as_ptr()) };
    is_confined(pid) && check(mark) == 0 && check(c"sandpen.unmarked") == 1
}

pub fn send(pid: i32, signal: c_int) {
    // SAFETY: the call takes only integers.
    unsafe { libc::kill(pid, signal) };
}

/// It allocates nothing, so that a forked copy of a threaded process may call it.
fn sweep(mark: &CStr, pids: &mut [libc::pid_t]) {
    for _ in 0..MOST_SWEEPS {
        // SAFETY: the buffer has the size that is given.
        let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(pids) as c_int) };
        let marked = pids.iter().take(count.max(0) as usize).filter(|&&pid| pid > 1 && is_marked(pid, mark));
        if marked.map(|&pid| send(pid, libc::SIGKILL)).count() == 0 {
            return;
        }
        // SAFETY: the call takes only an integer.
        unsafe { libc::usleep(2000) };
    }
}

pub fn kill_marked(mark: &str) {
    CString::new(mark).iter().for_each(|mark| sweep(mark, &mut vec![0; MOST_PROCESSES]));
}

/// One more than the highest open descriptor, with room for those that other threads are opening.
fn descriptor_bound() -> RawFd {
    let names = Path::new("/dev/fd").read_dir().into_iter().flatten().flatten();
    names.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()).max().unwrap_or(10_000) + 256
}

/// A process that ends the sandbox's processes when the launcher lets go of it, or dies. Dropping it waits for that.
pub struct Watchdog {
    leash: Option<PipeWriter>,
    pid: Pid,
}

impl Watchdog {
    /// `helper` is a child of the launcher's that must not outlive it either.
    pub fn start(mark: &str, helper: Option<u32>) -> io::Result<Self> {
        let (mark, mut pids) = (CString::new(mark)?, vec![0; MOST_PROCESSES]);
        let ((held, leash), bound) = (io::pipe()?, descriptor_bound());
        // SAFETY: the copy takes no lock and allocates nothing, and ends without returning, so that the descriptors
        // that it closes are never used again.
        let pid = unsafe {
            match libc::fork() {
                0 => {
                    libc::setsid();
                    let mut all = std::mem::zeroed();
                    libc::sigfillset(&mut all);
                    libc::sigprocmask(libc::SIG_SETMASK, &all, std::ptr::null_mut());
                    (0..bound).filter(|&fd| fd != held.as_raw_fd()).for_each(|fd| _ = libc::close(fd));
                    let _ = rustix::io::retry_on_intr(|| rustix::io::read(&held, &mut [0]));
                    sweep(&mark, &mut pids);
                    helper.inspect(|&pid| send(pid as i32, libc::SIGKILL));
                    libc::_exit(0)
                }
                pid => pid,
            }
        };
        Ok(Self { leash: Some(leash), pid: Pid::from_raw(pid.max(0)).ok_or_else(io::Error::last_os_error)? })
    }

    pub fn is_watching(&self) -> bool {
        self.leash.is_some()
    }

    /// A byte is written, since a fork on another thread may hold the pipe open.
    pub fn release(&mut self) {
        let _ = self.leash.take().map(|leash| rustix::io::write(leash, b"."));
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.release();
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

/// How a command stands to a terminal.
#[derive(Clone, Copy, PartialEq)]
pub enum Attachment {
    /// A session of its own, with no terminal.
    Detached,
    /// A session of its own, whose terminal is its standard input.
    OwnTerminal,
    /// Part of the launcher's job. The profile keeps its signals from the other parts.
    Launchers,
}

pub fn prepare_child(command: &mut std::process::Command, attachment: Attachment) {
    let bound = descriptor_bound();
    let steps = move || -> io::Result<()> {
        // Seatbelt judges a file when it is opened, so a descriptor that the launcher inherited would pass.
        // SAFETY: the call takes only integers, and fails for a descriptor that isn't open.
        (3..bound).for_each(|fd| _ = unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) });
        if attachment != Attachment::Launchers {
            rustix::process::setsid()?;
        }
        if attachment == Attachment::OwnTerminal {
            rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?;
            crate::backend::caught::heed_terminal();
        }
        Ok(())
    };
    // SAFETY: the steps are system calls only.
    unsafe { command.pre_exec(steps) };
}

/// One of the folders that the system keeps for each user.
pub fn user_folder(which: c_int) -> io::Result<PathBuf> {
    let mut path = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the buffer has the size that is given.
    let length = unsafe { libc::confstr(which, path.as_mut_ptr().cast(), path.len()) };
    // The length counts the NUL, and is 0 for a failure.
    let path = length.checked_sub(1).and_then(|length| path.get(..length)).ok_or_else(io::Error::last_os_error)?;
    Ok(OsStr::from_bytes(path).into())
}

/// Copies a folder and all in it, sharing its blocks. It fails across volumes.
pub fn clone_tree(source: &Path, new: &Path) -> io::Result<()> {
    Ok(rustix::fs::fclonefileat(std::fs::File::open(source)?, rustix::fs::CWD, new, rustix::fs::CloneFlags::NOFOLLOW)?)
}

/// The same for one file, to a new name in a folder.
pub fn clone_file(source: &std::fs::File, folder: &std::fs::File, name: &str) -> io::Result<()> {
    Ok(rustix::fs::fclonefileat(source, folder, name, rustix::fs::CloneFlags::NOOWNERCOPY)?)
}
