//! What a keeper and those who reach it say to each other. Only `Hello` and `Ask::Stop` are the same in every build.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use sandpen_confine::inherited::Inherited;
use sandpen_history::{Loss, Step};
use sandpen_policy::files::raw_paths;
use serde::{Deserialize, Serialize};

use crate::{Answer, Backend, Denial, ErrorKind, Guarantee, Hint, Outcome};

/// Two builds of one version may differ in their messages and their rules.
pub fn build() -> String {
    let size = std::fs::metadata("/proc/self/exe").map_or(0, |program| program.len());
    format!("{} {size}", env!("CARGO_PKG_VERSION"))
}

/// A running sandbox.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listed {
    /// Its name, or for a run that has none a number.
    pub name: String,
    /// The real path of its workspace.
    pub workspace: PathBuf,
    /// When it started.
    pub started: SystemTime,
    /// How many commands it has been given.
    pub commands: u64,
    /// How many of them have not ended.
    pub running: u64,
}

/// A keeper's first message, as JSON.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub build: String,
    pub name: String,
    pub workspace: OsString,
    pub started: SystemTime,
    pub commands: u64,
    pub running: u64,
}

impl Hello {
    pub fn listed(self) -> Listed {
        let Self { name, workspace, started, commands, running, .. } = self;
        Listed { name, workspace: workspace.into(), started, commands, running }
    }
}

/// Access that a running sandbox can be given from outside.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Allow {
    /// Reading this path, which is absolute.
    Read(OsString),
    /// Reading and writing it.
    Write(OsString),
    /// The same for a file that is made if it is missing.
    WriteNew(OsString),
    /// Reaching one host.
    Host(String),
    /// Some requests.
    Requests {
        /// `--allow-download`, `--allow-request`, `--allow-push` or `--registry`.
        flag: String,
        /// What that flag takes.
        value: String,
    },
    /// Reaching the private address that an allowed name was refused for, as `NAME=ADDRESS`.
    Address(String),
    /// Being reached at this port, on the host's loopback.
    Publish(u16),
}

#[derive(Serialize, Deserialize)]
pub enum Ask {
    /// It stays the first.
    Stop,
    Allow {
        access: Allow,
        always: bool,
    },
    /// A new terminal in the sandbox, for the command that is about to be asked for.
    Terminal,
    /// With the three streams.
    Run(Box<Run>),
    Answer(Option<Answer>),
    Signal {
        signal: i32,
        group: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Run {
    pub argv: Vec<OsString>,
    /// The whole of it, for the policy to choose from.
    pub env: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    pub inherited: Inherited,
    /// `None` stands for whichever the sandbox has.
    pub options: Option<String>,
    /// Its standard input is the terminal that was asked for, and is to be its own.
    pub has_terminal: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Failed(ErrorKind, String),
    /// This sandbox can't run it, for this reason, and a new one could.
    Unfit(String),
    Allowed(String),
    /// With its leader.
    Terminal,
    Question {
        line: String,
        reason: String,
    },
    Started {
        backend: Backend,
        unenforced: Vec<Guarantee>,
        notices: Vec<String>,
        /// The variables that stay outside, and may be worth a notice. Only the caller can tell.
        withheld: Vec<String>,
    },
    Denied(Denial),
    Hinted(Hint),
    Stopped(i32),
    /// With a fix among its denials and hints that `allow` would take.
    Ended(Box<Ended>, Option<Vec<String>>),
}

#[derive(Serialize, Deserialize)]
pub struct Ended {
    status: i32,
    timed_out: bool,
    duration: Duration,
    denials: Vec<Denial>,
    hints: Vec<Hint>,
    #[serde(with = "raw_paths")]
    changed_startup_files: Vec<PathBuf>,
    step: Option<Step>,
    loss: Option<Loss>,
}

impl From<Outcome> for Ended {
    fn from(outcome: Outcome) -> Self {
        let Outcome { status, timed_out, duration, denials, hints, changed_startup_files, step, loss, .. } = outcome;
        Self { status: status.into_raw(), timed_out, duration, denials, hints, changed_startup_files, step, loss }
    }
}

impl Ended {
    pub fn outcome(self) -> Outcome {
        let Self { status, timed_out, duration, denials, hints, changed_startup_files, step, loss } = self;
        let (status, stdout, stderr) = (ExitStatusExt::from_raw(status), Vec::new(), Vec::new());
        Outcome { status, timed_out, duration, stdout, stderr, denials, hints, changed_startup_files, step, loss }
    }
}
