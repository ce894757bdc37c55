//! A command that has not been started yet.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::backend::Job;
use crate::sandbox::plan_of;
use crate::{Child, Error, Outcome, Sandbox, Stdio};

/// A command to run in a [`Sandbox`], shaped like [`std::process::Command`].
#[derive(Debug)]
pub struct Command<'a> {
    sandbox: &'a Sandbox,
    argv: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    cwd: PathBuf,
    streams: [Option<Stdio>; 3],
    timeout: Option<Duration>,
    foreground: bool,
}

impl<'a> Command<'a> {
    pub(crate) fn new(sandbox: &'a Sandbox, program: &OsStr) -> Self {
        let plan = plan_of(sandbox);
        let (env, cwd) = (plan.env.clone(), plan.cwd.clone());
        Self {
            sandbox,
            argv: vec![program.into()],
            env,
            cwd,
            streams: [None, None, None],
            timeout: plan.timeout,
            foreground: false,
        }
    }

    /// Adds an argument. It arrives byte for byte, through no shell.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.argv.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets a variable, on top of those that the policy passes.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    /// Takes a variable out.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.env.remove(name.as_ref());
        self
    }

    /// Where the command starts. A relative path starts at the workspace. It grants nothing.
    pub fn current_dir(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.cwd = self.sandbox.workspace().join(folder);
        self.env("PWD", self.cwd.clone())
    }

    /// Its standard input.
    pub fn stdin(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[0] = Some(stream.into());
        self
    }

    /// Its standard output.
    pub fn stdout(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[1] = Some(stream.into());
        self
    }

    /// Its standard error.
    pub fn stderr(&mut self, stream: impl Into<Stdio>) -> &mut Self {
        self.streams[2] = Some(stream.into());
        self
    }

    /// Ends the command after this time, or after the policy's if that is shorter.
    pub fn timeout(&mut self, time: Duration) -> &mut Self {
        self.timeout = Some(plan_of(self.sandbox).timeout.map_or(time, |most| most.min(time)));
        self
    }

    /// Makes this process stand for the command while it runs, as `sandpen run` does: the command shares its terminal,
    /// gets the signals sent to it, and stops and goes on with it. For one command at a time.
    pub fn foreground(&mut self, on: bool) -> &mut Self {
        self.foreground = on;
        self
    }

    /// Starts the command. Streams that were not set are inherited.
    pub fn spawn(&mut self) -> Result<Child, Error> {
        self.start([Stdio::inherit(), Stdio::inherit(), Stdio::inherit()])
    }

    /// Runs the command to its end. Streams that were not set are inherited.
    pub fn status(&mut self) -> Result<Outcome, Error> {
        self.spawn()?.wait()
    }

    /// Runs the command to its end, and collects its output. Unless set, its input is empty.
    pub fn output(&mut self) -> Result<Outcome, Error> {
        self.start([Stdio::null(), Stdio::piped(), Stdio::piped()])?.wait_with_output()
    }

    fn start(&self, defaults: [Stdio; 3]) -> Result<Child, Error> {
        let open = |stream: usize| {
            self.streams[stream].as_ref().unwrap_or(&defaults[stream]).open(stream).map_err(Error::io("open a stream"))
        };
        let ((input, stdin), (output, stdout), (errors, stderr)) = (open(0)?, open(1)?, open(2)?);
        let running = &self.sandbox.running;
        let argv: Vec<_> = self.argv.iter().map(|word| running.egress.redact(word)).collect();
        let recorder = running.journal.recorder();
        recorder.record_run(&argv, self.sandbox.workspace())?;
        let job = |entry| Job {
            entry,
            argv,
            env: self.env.iter().map(|(name, value)| (name.clone(), running.egress.redact(value))).collect(),
            cwd: self.cwd.clone(),
            streams: [input, output, errors],
            foreground: self.foreground,
            own_terminal: false,
        };
        let mut child = Child::start(running.clone(), job, self.timeout)
            .or_else(|error| recorder.record_exit(None).and(Err(error)))?;
        (child.stdin, child.stdout, child.stderr) =
            (stdin.map(Into::into), stdout.map(Into::into), stderr.map(Into::into));
        Ok(child)
    }
}
