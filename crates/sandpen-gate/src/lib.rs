//! The command gate: reads a command before it runs, and says allow, deny or ask.
//!
//! It reads text and is no security boundary. It only narrows what the sandbox would let run.
//!
//! ```
//! use sandpen_gate::{Decision, Gate, Request, Settings};
//!
//! let mut settings = Settings::new("/home/me", "/home/me/app");
//! settings.deny.push("git push --force".into());
//! let gate = Gate::new(settings)?;
//! assert_eq!(gate.check(&Request::line("sh -c 'git push origin --force'")).decision, Decision::Deny);
//! assert_eq!(gate.check(&Request::argv(["git", "status"])).decision, Decision::Allow);
//! # Ok::<(), sandpen_gate::Error>(())
//! ```

#![forbid(unsafe_code)]

mod call;
mod catalog;
mod detect;
mod escapes;
mod findings;
mod gate;
mod judge;
mod pattern;
mod places;
mod redact;
mod rule;
mod shell;
mod trace;
mod unknown;

use std::ffi::OsStr;
use std::path::PathBuf;

pub use gate::Gate;
pub use judge::{Api, JudgeSettings};

/// What happens to a command that no deny rule stops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Approval {
    /// Every command that isn't plainly read-only goes to the person.
    Ask,
    /// A flagged command goes to the judge, or with no judge to the person.
    #[default]
    Auto,
    /// A flagged command is denied.
    Never,
    /// A flagged command runs.
    Bypass,
}

/// What a [`Gate`] is built from. It has no `Debug`, as it holds secrets.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub approval: Approval,
    /// Each rule is a program, and words that appear in that order among its arguments.
    pub deny: Vec<String>,
    pub ask: Vec<String>,
    pub judge: Option<JudgeSettings>,
    /// The sandbox's policy in words, for the judge.
    pub policy: String,
    /// Values to remove from what the judge gets and from reasons. The judge's key is removed too.
    pub secrets: Vec<String>,
}

impl Settings {
    /// Approval `auto`, the built-in rules alone, and no judge. Both paths are absolute.
    pub fn new(home: impl Into<PathBuf>, workspace: impl Into<PathBuf>) -> Self {
        Self {
            home: home.into(),
            workspace: workspace.into(),
            approval: Approval::default(),
            deny: Vec::new(),
            ask: Vec::new(),
            judge: None,
            policy: String::new(),
            secrets: Vec::new(),
        }
    }
}

/// A command to check.
#[derive(Clone)]
pub struct Request {
    input: Input,
    cwd: Option<PathBuf>,
    justification: Option<String>,
}

#[derive(Clone)]
enum Input {
    Line(String),
    Argv(Vec<String>),
}

impl Input {
    fn length(&self) -> usize {
        match self {
            Self::Line(line) => line.len(),
            Self::Argv(argv) => argv.iter().map(|word| word.len() + 1).sum(),
        }
    }
}

impl Request {
    /// A line for a POSIX shell or bash.
    pub fn line(line: impl AsRef<OsStr>) -> Self {
        Self { input: Input::Line(line.as_ref().to_string_lossy().into()), cwd: None, justification: None }
    }

    /// A program and its arguments, which pass through no shell.
    pub fn argv(argv: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let argv = argv.into_iter().map(|word| word.as_ref().to_string_lossy().into()).collect();
        Self { input: Input::Argv(argv), cwd: None, justification: None }
    }

    /// Where the command starts, if not in the workspace. A relative path starts at the workspace.
    pub fn cwd(self, cwd: impl Into<PathBuf>) -> Self {
        Self { cwd: Some(cwd.into()), ..self }
    }

    /// Why the agent wants to run it, for the judge.
    pub fn justification(self, justification: impl Into<String>) -> Self {
        Self { justification: Some(justification.into()), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    Allow,
    Deny,
    /// The person decides. With nobody to ask, the command must not run.
    Ask,
}

/// Which part of the gate decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Source {
    /// A deny rule, the user's or a built-in one. Nothing lifts it.
    Rule,
    /// The command is too long or too deep to check. Nothing lifts it.
    Limit,
    /// The approval mode, from what was flagged.
    Approval,
    /// The judge answered.
    Judge,
    /// The judge was asked and gave no usable answer.
    JudgeFailure,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Verdict {
    pub decision: Decision,
    pub source: Source,
    /// One line, without secrets or control characters.
    pub reason: String,
    /// What the detectors and `ask` rules found, even if the command is allowed. Each is cleaned like `reason`.
    pub flags: Vec<String>,
}

/// Settings that no gate can be built from.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the gate rule {rule:?} can't be used: {cause}")]
    Rule { rule: String, cause: &'static str },
    #[error("the judge can't be used: {0}")]
    Judge(&'static str),
}
