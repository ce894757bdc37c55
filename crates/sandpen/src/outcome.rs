//! How a command ended, and what it was denied.

use std::fmt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use sandpen_policy::text::{printable, shell_words};
use serde::{Deserialize, Serialize};

/// How a command ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// Its exit code, or the signal that ended it.
    pub status: ExitStatus,
    /// It was ended for running out of time.
    pub timed_out: bool,
    /// How long it ran.
    pub duration: Duration,
    /// Its standard output, if that was collected.
    pub stdout: Vec<u8>,
    /// Its standard error, if that was collected.
    pub stderr: Vec<u8>,
    /// What it was denied, in the order of first occurrence. At most 1,000.
    pub denials: Vec<Denial>,
    /// How else the sandbox got in its way, or may have.
    pub hints: Vec<Hint>,
    /// The shell and editor start-up files that it changed. What they hold runs later, outside the sandbox.
    pub changed_startup_files: Vec<PathBuf>,
    /// Its step in the history, or the last of several. `None` if it changed nothing.
    pub step: Option<sandpen_history::Step>,
    /// Present if that step deleted many files that git can't bring back.
    pub loss: Option<sandpen_history::Loss>,
}

impl Outcome {
    /// It ended in time, with exit code 0.
    pub fn success(&self) -> bool {
        self.status.success() && !self.timed_out
    }
}

/// What sort of access was denied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DenialKind {
    /// Reading a file. These are seen only when reads are traced.
    Read,
    /// Changing, making or removing a file.
    Write,
    /// Reaching a host, or a Unix socket of the host.
    Connect,
    /// An HTTP request to a host that is allowed only for others.
    Request,
}

/// Something that sandpen saw and refused. Its `Display` is one line that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Denial {
    /// What sort of access it was.
    pub kind: DenialKind,
    /// A path, a host and port, or a method and URL. It is the command's own text: escape it before you show it.
    pub target: String,
    /// How often it was tried.
    pub count: u64,
    /// The rule that denied it.
    pub rule: String,
    /// The narrowest flags that would allow it. `None` for what is hidden or guarded on purpose, but for a
    /// project's settings.
    pub fix: Option<Vec<String>>,
    /// Tools try this by habit and do without, so it is unlikely to be why a command failed.
    pub harmless: bool,
}

impl fmt::Display for Denial {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let access = match self.kind {
            DenialKind::Read => "reading",
            DenialKind::Write => "writing",
            DenialKind::Connect => "connecting to",
            DenialKind::Request => "the request",
        };
        let times = if self.count > 1 { format!(" ({} times)", self.count) } else { String::new() };
        let fix = offer(self.fix.as_deref());
        write!(to, "denied {access} {}{times}: {}{fix}", printable(&self.target), printable(&self.rule))
    }
}

/// What a [`Hint`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum HintKind {
    /// A path that the host has and the sandbox can't read, and that a failed command names or is led to.
    Read,
    /// A path that a failed command could not write.
    Write,
    /// The port of a server inside that had no client, and that the host can't reach.
    Publish,
    /// Processes that are killed because the sandbox ends with its one command.
    Background,
    /// A program that can't work in a sandbox, such as `sudo`.
    Program,
    /// A system call that a failed command was refused.
    Call,
}

/// A likely cause of trouble that is no [`Denial`]. Its `Display` is one line that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hint {
    /// What it is about.
    pub kind: HintKind,
    /// The path, port, program or call. It is the command's own text: escape it before you show it.
    pub target: String,
    /// The explanation, which is safe to show.
    pub text: String,
    /// The narrowest flags that would help, if any would.
    pub fix: Option<Vec<String>>,
}

impl Hint {
    pub(crate) fn new(kind: HintKind, target: impl Into<String>, text: String) -> Self {
        Self { kind, target: target.into(), text: printable(&text), fix: None }
    }
}

impl fmt::Display for Hint {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        write!(to, "{}{}", self.text, offer(self.fix.as_deref()))
    }
}

fn offer(fix: Option<&[String]>) -> String {
    fix.map(|fix| format!("; to allow it: {}", shell_words(fix))).unwrap_or_default()
}
