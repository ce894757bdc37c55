//! One command under `sandbox-exec`, which puts on the profile and then becomes the program.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{self, PipeWriter, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ExitStatus};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{Pid, WaitId, WaitIdOptions};
use rustix::termios::{isatty, tcgetpgrp};
use sandpen_policy::files::children;
use sandpen_policy::{Access, Plan};

use super::super::profile::{COMMAND, STREAMS, TERMINAL};
use super::super::recording::Watch;
use super::super::sys::{self, Attachment};
use crate::backend::caught::Caught;
use crate::backend::{Job, Process};
use crate::denials::Journal;
use crate::{Error, lock};

const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];
/// The log runs behind. Only a command that failed is kept waiting for its denials.
const LOG_DELAY: Duration = Duration::from_millis(250);

pub struct Command {
    /// The service name that only this command's processes may look up.
    mark: String,
    /// Signals are sent and the process is reaped under this lock, so that its id can't be another's by then.
    child: Mutex<Child>,
    status: Mutex<Option<Option<ExitStatus>>>,
    ended: Condvar,
}

impl Command {
    pub fn start(profile: &[OsString], mark: String, job: Job, journal: Arc<Journal>) -> Result<Arc<Self>, Error> {
        check(&job, &journal.plan)?;
        let mut launch = std::process::Command::new(super::SANDBOX_EXEC);
        launch.args(profile).args(definitions(&mark, &job.streams)).arg("--");
        // The loader's variables would act on `sandbox-exec` itself, before the profile is on.
        let (loader, env): (Vec<_>, Vec<_>) =
            job.env.iter().partition(|(name, _)| name.as_encoded_bytes().starts_with(b"DYLD_"));
        if !loader.is_empty() {
            launch.arg("/usr/bin/env").args(loader.into_iter().map(|(name, value)| assignment(name, value)));
        }
        launch.args(&job.argv).env_clear().envs(env).current_dir(&job.cwd);
        let terminal = job.streams.iter().find(|stream| job.foreground && tcgetpgrp(stream).is_ok());
        let terminal = terminal.map(OwnedFd::try_clone).transpose().map_err(Error::io("open the terminal"))?;
        let attachment = match terminal {
            Some(_) => Attachment::Launchers,
            None if job.own_terminal => Attachment::OwnTerminal,
            None => Attachment::Detached,
        };
        sys::prepare_child(&mut launch, attachment);
        let [input, output, errors] = job.streams;
        launch.stdin(input).stdout(output).stderr(errors);
        let signals = job.foreground.then(io::pipe).transpose().map_err(Error::io("catch signals"))?;
        let (signals, catching) =
            signals.map(|(reader, writer)| (reader, (Caught::new(&PASSED_ON, writer.as_fd()), writer))).unzip();
        let before = startup_files(&journal.plan);
        let watch = Watch::begin(&journal, &job.argv, job.entry, sys::clone_file);
        let child = launch.spawn().map_err(Error::io("start sandbox-exec"))?;
        let command = Arc::new(Self { mark, child: child.into(), status: None.into(), ended: Condvar::new() });
        let (reaped, passing) = (command.clone(), command.clone());
        let threads =
            thread::Builder::new().spawn(move || reaped.reap(catching, &journal, &before, watch)).and_then(|_| {
                let pass_on = |signals| thread::Builder::new().spawn(move || passing.pass_on(signals, terminal));
                signals.map(pass_on).transpose()
            });
        threads.inspect_err(|_| command.kill()).map_err(Error::io("start a thread"))?;
        Ok(command)
    }

    fn pass_on(self: Arc<Self>, mut signals: io::PipeReader, terminal: Option<OwnedFd>) {
        let mut signal = [0];
        while signals.read_exact(&mut signal).is_ok() {
            // A terminal sends these to the whole job, and the command is in it.
            let has_terminal = || terminal.as_ref().is_some_and(|fd| tcgetpgrp(fd) == Ok(rustix::process::getpgrp()));
            if !(matches!(signal[0].into(), SIGINT | SIGQUIT) && has_terminal()) {
                self.signal(signal[0].into());
            }
        }
    }

    fn reap(&self, catching: Option<(Caught, PipeWriter)>, journal: &Journal, before: &Stamps, watch: Option<Watch>) {
        let pid = Pid::from_child(&lock(&self.child));
        let status = loop {
            let _ = rustix::process::waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            let status = lock(&self.child).try_wait();
            match status {
                // macOS also wakes a waiter for a child that has only stopped.
                Ok(None) => thread::sleep(Duration::from_millis(20)),
                status => break status.ok().flatten(),
            }
        };
        if status.is_some_and(|status| status.code().is_some_and(|code| code != 0)) {
            thread::sleep(LOG_DELAY);
        }
        // Signals are still caught, so that a second Ctrl-C doesn't cost the step.
        watch.into_iter().for_each(|watch| watch.end(journal));
        drop(catching);
        let after = startup_files(&journal.plan);
        let changed = after.keys().filter(|path| before.get(*path) != after.get(*path));
        let removed = before.keys().filter(|path| !after.contains_key(*path));
        changed.chain(removed).for_each(|path| journal.startup_file_changed(path.clone()));
        *lock(&self.status) = Some(status);
        self.ended.notify_all();
    }
}

impl Process for Arc<Command> {
    fn wait(&self, deadline: Option<Instant>) -> Result<Option<ExitStatus>, Error> {
        let time = deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let waited = self.ended.wait_timeout_while(lock(&self.status), time, |status| status.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.map(|status| status.ok_or_else(Error::ended)).transpose()
    }

    fn is_running(&self) -> bool {
        lock(&self.status).is_none()
    }

    fn signal(&self, signal: i32) {
        let mut child = lock(&self.child);
        if matches!(child.try_wait(), Ok(None)) {
            sys::send(child.id() as i32, signal);
        }
    }

    fn kill(&self) {
        self.signal(SIGKILL);
        sys::kill_marked(&self.mark);
    }
}

/// `sandbox-exec` reports these with an exit code that could be the program's own. Nothing that is found here is run:
/// the search that counts is made inside.
fn check(job: &Job, plan: &Plan) -> Result<(), Error> {
    if !job.cwd.is_dir() {
        return Err(Error::confinement(format!("the sandbox has no folder {} to start in", job.cwd.display())));
    }
    let program = job.argv.first().map_or(OsStr::new(""), OsString::as_os_str);
    let folders = job.env.get(OsStr::new("PATH")).map_or(OsStr::new("/usr/bin:/bin"), OsString::as_os_str);
    let folders = if program.as_encoded_bytes().contains(&b'/') { OsStr::new(".") } else { folders };
    let found =
        std::env::split_paths(folders).map(|folder| sandpen_policy::resolve(&job.cwd.join(folder).join(program)));
    let mut cause = io::ErrorKind::NotFound;
    for file in found.filter(|file| file.exists() && plan.rules.allows(Access::Read, &file.path)) {
        if file.path.is_file() && rustix::fs::access(&file.path, rustix::fs::Access::EXEC_OK).is_ok() {
            return Ok(());
        }
        cause = io::ErrorKind::PermissionDenied;
    }
    Err(Error::not_started(program, cause.into()))
}

/// The parameters that differ from command to command.
fn definitions(mark: &str, streams: &[OwnedFd; 3]) -> Vec<OsString> {
    let path = |stream: Option<&OwnedFd>| {
        let path = stream.and_then(|stream| rustix::fs::getpath(stream).ok());
        path.map_or_else(|| "/dev/null".into(), |path| OsString::from_vec(path.into_bytes()))
    };
    let own = [(COMMAND, mark.into()), (TERMINAL, path(streams.iter().find(|stream| isatty(stream))))];
    let all = own.into_iter().chain(STREAMS.into_iter().zip(streams.iter().map(|stream| path(Some(stream)))));
    all.flat_map(|(name, value)| ["-D".into(), assignment(name.as_ref(), &value)]).collect()
}

fn assignment(name: &OsStr, value: &OsStr) -> OsString {
    [name, "=".as_ref(), value].into_iter().collect()
}

type Stamps = BTreeMap<PathBuf, (Option<SystemTime>, u64)>;

/// Seatbelt doesn't log what it allows, so changes are found by comparing. Folders are looked into one level deep.
fn startup_files(plan: &Plan) -> Stamps {
    let paths = plan.startup_files.iter().map(Path::new).flat_map(|path| [vec![path.into()], children(path)].concat());
    let stamp = |path: PathBuf| path.symlink_metadata().ok().map(|entry| (path, (entry.modified().ok(), entry.len())));
    paths.filter_map(stamp).collect()
}
