//! A command that has not been started yet.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use sandpen_policy::Plan;

use crate::approval::Warden;
use crate::launch::{Launch, Streams};
use crate::{Answer, Child, Error, Outcome, Question, Stdio};

pub(crate) static INHERITED: [Stdio; 3] = [Stdio::inherit(), Stdio::inherit(), Stdio::inherit()];
pub(crate) static CAPTURED: [Stdio; 3] = [Stdio::null(), Stdio::piped(), Stdio::piped()];

/// A command to run in a [`Sandbox`](crate::Sandbox), shaped like [`std::process::Command`].
pub struct Command<'a> {
    plan: &'a Plan,
    pub(crate) launch: Launch,
    streams: [Option<Stdio>; 3],
    terminal: Option<(u16, u16)>,
}

impl<'a> Command<'a> {
    pub(crate) fn new(warden: &'a Arc<Warden>, argv: Vec<OsString>) -> Self {
        let plan = &warden.first.journal.plan;
        let launch = Launch {
            warden: warden.clone(),
            argv,
            env: plan.env.clone(),
            cwd: plan.cwd.clone(),
            timeout: plan.timeout,
            foreground: false,
            justification: None,
            ask: None,
            joined: None,
            guise: None,
        };
        Self { plan, launch, streams: [None, None, None], terminal: None }
    }

    /// Adds an argument. It arrives byte for byte, through no shell.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        self.launch.argv.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets a variable, on top of those that the policy passes.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.launch.env.insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    /// Takes a variable out.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.launch.env.remove(name.as_ref());
        self
    }

    /// Where the command starts. A relative path starts at the workspace. It grants nothing.
    pub fn current_dir(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.launch.cwd = self.plan.workspace.join(folder);
        self.env("PWD", self.launch.cwd.clone())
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
        self.launch.timeout = Some(self.plan.timeout.map_or(time, |most| most.min(time)));
        self
    }

    /// Makes this process stand for the command while it runs, as `sandpen run` does: the command shares its terminal,
    /// gets the signals sent to it, and stops and goes on with it. For one command at a time.
    pub fn foreground(&mut self, on: bool) -> &mut Self {
        self.launch.foreground = on;
        self
    }

    /// Gives the command a terminal of its own in place of its three streams: see [`Child::terminal`].
    pub fn terminal(&mut self, rows: u16, columns: u16) -> &mut Self {
        self.terminal = Some((rows, columns));
        self
    }

    /// Why the agent wants to run it, for the gate's judge.
    pub fn justification(&mut self, text: impl Into<String>) -> &mut Self {
        self.launch.justification = Some(text.into());
        self
    }

    /// Puts the gate's question about this command to `ask`, in place of the sandbox's approver. It gives `None` if there
    /// is nobody to ask.
    pub fn ask_with(&mut self, ask: impl Fn(&Question) -> Option<Answer> + Send + Sync + 'static) -> &mut Self {
        self.launch.ask = Some(Arc::new(ask));
        self
    }

    /// Starts the command, if the gate lets it. Streams that were not set are inherited.
    pub fn spawn(&mut self) -> Result<Child, Error> {
        self.launch.clone().start(self.open(&INHERITED)?)
    }

    /// Runs the command to its end. Streams that were not set are inherited.
    pub fn status(&mut self) -> Result<Outcome, Error> {
        let child = self.spawn()?;
        // A terminal that nobody reads would stop the command.
        child.wait_streaming(|_, _| {})
    }

    /// Runs the command to its end, and collects its output. Unless set, its input is empty.
    pub fn output(&mut self) -> Result<Outcome, Error> {
        self.launch.clone().start(self.open(&CAPTURED)?)?.wait_with_output()
    }

    pub(crate) fn open(&self, defaults: &[Stdio; 3]) -> Result<Streams, Error> {
        if let Some((rows, columns)) = self.terminal {
            return Ok(Streams::Terminal { rows, columns });
        }
        let chosen = |stream: usize| self.streams[stream].as_ref().unwrap_or(&defaults[stream]);
        let open = |stream| chosen(stream).open(stream).map_err(Error::io("open a stream"));
        let may_reach_terminal = (0..3).map(chosen).any(Stdio::may_reach_terminal);
        Ok(Streams::Opened { ends: [open(0)?, open(1)?, open(2)?], may_reach_terminal })
    }
}

impl fmt::Debug for Command<'_> {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.debug_struct("Command")
            .field("argv", &self.launch.argv)
            .field("cwd", &self.launch.cwd)
            .finish_non_exhaustive()
    }
}
