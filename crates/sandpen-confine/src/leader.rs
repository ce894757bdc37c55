//! Leads the session of a terminal that one command has to itself, as a shell would. It runs as a command.
//!
//! Were the command the leader, Ctrl-Z could not stop it, and its end would hang up what it left in the background.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTSTP, SIGWINCH};
use rustix::process::{Pid, WaitOptions, getpgrp, getpid};
use rustix::stdio::{stderr, stdin, stdout};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use crate::processes;
use crate::protocol::ROLE;
use crate::sys::exec::{Attachment, Program};
use crate::sys::{process, signals};

/// Its arguments are the command's own, and so are its variables but for the one that brought it here.
pub fn run() -> ! {
    signals::block_all();
    let argv = processes::arguments(getpid().as_raw_pid());
    let program = argv.first().cloned().unwrap_or_default();
    let Err(cause) = lead(argv);
    eprintln!("sandpen: cannot run {}: {cause}", sandpen_policy::text::printable(&program.to_string_lossy()));
    process::exit(if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

fn lead(argv: Vec<OsString>) -> io::Result<Infallible> {
    let copy = |stream| rustix::io::fcntl_dupfd_cloexec(stream, 3);
    let (env, streams) =
        (std::env::vars_os().filter(|(name, _)| name != ROLE), [copy(stdin())?, copy(stdout())?, copy(stderr())?]);
    let attachment = Attachment::Job { stream: 0, foreground: true };
    let file = argv.first().cloned().unwrap_or_default();
    let program = Program::new((file, argv), env.collect(), ".".into(), streams, attachment)
        .ok_or(io::ErrorKind::InvalidInput)?;
    let pid = program.start()?;
    let (command, mut front) = (Pid::from_raw(pid), None);
    loop {
        match signals::next() {
            SIGCHLD => match rustix::process::waitpid(command, WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
                Some((_, status)) if status.stopped() => {
                    front = tcgetpgrp(stdin()).ok();
                    let _ = tcsetpgrp(stdin(), getpgrp());
                    signals::send(getpid().as_raw_pid(), SIGSTOP)?;
                }
                Some((_, status)) => {
                    let _ = tcsetpgrp(stdin(), getpgrp());
                    end_as(ExitStatus::from_raw(status.as_raw()))
                }
                None => {}
            },
            SIGCONT => {
                front.take().map(|front| tcsetpgrp(stdin(), front));
                let _ = signals::send(-pid, SIGCONT);
            }
            // A terminal sends these to a whole job.
            signal @ (SIGHUP | SIGINT | SIGQUIT | SIGTSTP | SIGWINCH) => _ = signals::send(-pid, signal),
            signal => _ = signals::send(pid, signal),
        }
    }
}

fn end_as(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        let no_core = rustix::process::Rlimit { current: Some(0), maximum: Some(0) };
        let _ = rustix::process::setrlimit(rustix::process::Resource::Core, no_core);
        signals::die_of(signal);
    }
    process::exit(status.code().unwrap_or(1))
}
