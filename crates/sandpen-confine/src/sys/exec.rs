//! Starting a command. What runs between `clone` and `exec` allocates nothing, and follows steps computed beforehand.

use std::ffi::{CString, OsString, c_char, c_int, c_void};
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;

use rustix::io::{Errno, Result};
use rustix::process::{Resource, Rlimit, Signal};

use super::{check, signals};
use crate::inherited::Inherited;

const STACK_SIZE: usize = 64 << 10;

/// How a command stands to the launcher's terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Attachment {
    /// A session of its own, with no terminal.
    Detached,
    /// A session of its own, whose terminal is its standard input.
    OwnTerminal,
    /// A job in the launcher's session, whose terminal is this stream.
    Job { stream: RawFd, foreground: bool },
}

pub struct Program<'a> {
    /// The files to try, in turn.
    pub candidates: Vec<CString>,
    pub argv: Vec<CString>,
    pub env: Vec<CString>,
    pub cwd: CString,
    /// None of them is 0, 1 or 2.
    pub streams: [OwnedFd; 3],
    pub attachment: Attachment,
    pub cgroups: &'a [OwnedFd],
    pub processes: Option<u64>,
    pub inherited: Option<Inherited>,
}

struct Prepared<'a> {
    program: &'a Program<'a>,
    /// With one more slot in front, for a shell.
    argv: Vec<*const c_char>,
    env: Vec<*const c_char>,
    failure: Option<Errno>,
}

impl Program<'_> {
    /// `file` is looked for on the PATH in `env`. `None` if there is a NUL byte in any of it.
    pub fn new(
        (file, argv): (OsString, Vec<OsString>),
        env: Vec<(OsString, OsString)>,
        cwd: OsString,
        streams: [OwnedFd; 3],
        attachment: Attachment,
    ) -> Option<Self> {
        let path = env.iter().find(|(name, _)| name == "PATH").map_or("/usr/bin:/bin".as_ref(), |(_, path)| &**path);
        let candidates: Vec<OsString> = match file.is_empty() || file.as_encoded_bytes().contains(&b'/') {
            true => vec![file],
            false => std::env::split_paths(path).map(|folder| folder.join(&file).into()).collect(),
        };
        let strings = |words: Vec<OsString>| {
            words.into_iter().map(|word| CString::new(word.into_vec()).ok()).collect::<Option<_>>()
        };
        Some(Self {
            candidates: strings(candidates)?,
            argv: strings(argv)?,
            env: strings(env.into_iter().map(|(name, value)| [name, value].join("=".as_ref())).collect())?,
            cwd: CString::new(cwd.into_vec()).ok()?,
            streams,
            attachment,
            cgroups: &[],
            processes: None,
            inherited: None,
        })
    }

    /// Returns the process's id once it runs the program. Every signal must be blocked.
    pub fn start(&self) -> Result<i32> {
        let list =
            |words: &[CString]| words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect::<Vec<_>>();
        let argv = [vec![c"/bin/sh".as_ptr()], list(&self.argv)].concat();
        let mut prepared = Prepared { program: self, argv, env: list(&self.env), failure: None };
        let mut stack = Box::<[u128]>::new_uninit_slice(STACK_SIZE / 16);
        // Sharing memory until `exec` saves copying the page tables.
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: the child has a stack of its own, and this thread sleeps for as long as the child uses our memory.
        let pid = check(unsafe {
            libc::clone(child, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut prepared).cast())
        })?;
        prepared.failure.map_or(Ok(pid as i32), Err)
    }

    fn enter(&self) -> Result<()> {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        self.cgroups.iter().try_for_each(|cgroup| rustix::io::write(cgroup, b"0").map(drop))?;
        self.inherited.iter().try_for_each(Inherited::adopt)?;
        if self.processes.is_some() {
            let most = self.processes.into_iter().chain(rustix::process::getrlimit(Resource::Nproc).maximum).min();
            rustix::process::setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?;
        }
        rustix::stdio::dup2_stdin(&self.streams[0])?;
        rustix::stdio::dup2_stdout(&self.streams[1])?;
        rustix::stdio::dup2_stderr(&self.streams[2])?;
        rustix::process::chdir(&*self.cwd)?;
        match self.attachment {
            Attachment::Detached => drop(rustix::process::setsid()?),
            Attachment::OwnTerminal => {
                rustix::process::setsid()?;
                rustix::process::ioctl_tiocsctty(&self.streams[0])?;
                signals::heed_terminal();
            }
            Attachment::Job { stream, foreground } => {
                rustix::process::setpgid(None, None)?;
                if foreground {
                    // SAFETY: `stream` is one of the three standard descriptors, which are open.
                    rustix::termios::tcsetpgrp(unsafe { BorrowedFd::borrow_raw(stream) }, rustix::process::getpid())?;
                }
            }
        }
        signals::as_for_a_new_program();
        Ok(())
    }
}

impl Prepared<'_> {
    /// Returns only if no candidate could be run.
    fn exec(&mut self) -> Errno {
        let mut failure = Errno::NOENT;
        for file in &self.program.candidates {
            // SAFETY: both lists end in null, and point to strings that `program` owns.
            match check(unsafe { libc::execve(file.as_ptr(), self.argv[1..].as_ptr(), self.env.as_ptr()) }) {
                Err(Errno::NOEXEC) => {
                    // As a shell does for a script without `#!`.
                    self.argv[1] = file.as_ptr();
                    // SAFETY: as above.
                    unsafe { libc::execve(self.argv[0], self.argv.as_ptr(), self.env.as_ptr()) };
                    return Errno::NOEXEC;
                }
                // A folder on PATH that can't be searched doesn't make the program "not permitted".
                Err(Errno::ACCESS) if rustix::fs::stat(&**file).is_ok() => failure = Errno::ACCESS,
                Ok(_) | Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) => {}
                Err(errno) => return errno,
            }
        }
        failure
    }
}

extern "C" fn child(prepared: *mut c_void) -> c_int {
    // SAFETY: `start` passed this, and doesn't touch it until we are gone.
    let prepared = unsafe { &mut *prepared.cast::<Prepared>() };
    prepared.failure = Some(prepared.program.enter().err().unwrap_or_else(|| prepared.exec()));
    1
}
