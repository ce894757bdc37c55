//! Why a sandbox or a command could not be started or waited for, or an operation on a file failed.

use std::ffi::OsStr;
use std::io;

use crate::{Denial, Hint};

/// Its text names what was tried, why it failed, and what to do.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    denials: Vec<Denial>,
    hints: Vec<Hint>,
}

/// The sort of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The policy is wrong, or asks for what is locked.
    Policy,
    /// The back end lacks a guarantee that the policy does not accept losing.
    Unenforced,
    /// The command could not be confined, so it did not run.
    Confinement,
    /// The sandbox has no such program.
    NotFound,
    /// The program is there, but can't be run.
    NotExecutable,
    /// The sandbox has ended, and every command with it.
    Ended,
    /// A call to the system failed in the launcher.
    Io,
    /// The gate said no to a command, the access can't be requested, or a sandbox's undo would write a guarded path.
    Refused,
    /// The history has no such step, or nothing to undo, or there is none here.
    NoSuchStep,
    /// The sandbox stopped an operation on a [file](crate::files): see [`Error::denials`] and [`Error::hints`].
    Denied,
    /// The sandbox has no such file or folder.
    NoSuchFile,
    /// The path is a folder where a regular file is needed, or the reverse, or is a FIFO, a socket or a device.
    WrongKind,
    /// The file, or what was to go in it, is past [`MOST_BYTES`](crate::files::MOST_BYTES).
    TooLarge,
    /// The text that an edit was to replace is not in the file.
    NoMatch,
    /// That text is there more than once.
    SeveralMatches,
}

impl Error {
    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What an operation on a file was denied, with the fixes.
    pub fn denials(&self) -> &[Denial] {
        &self.denials
    }

    /// How else the sandbox got in its way.
    pub fn hints(&self) -> &[Hint] {
        &self.hints
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), denials: Vec::new(), hints: Vec::new() }
    }

    pub(crate) fn with_causes(self, denials: Vec<Denial>, hints: Vec<Hint>) -> Self {
        Self { denials, hints, ..self }
    }

    pub(crate) fn confinement(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Confinement, message)
    }

    pub(crate) fn ended() -> Self {
        Self::new(ErrorKind::Ended, "the sandbox has ended, and every command in it with it")
    }

    pub(crate) fn io(action: &'static str) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::new(ErrorKind::Io, format!("cannot {action}: {cause}"))
    }

    pub(crate) fn not_started(program: &OsStr, cause: io::Error) -> Self {
        let program = program.display();
        match cause.kind() {
            io::ErrorKind::NotFound => Self::new(
                ErrorKind::NotFound,
                format!("{program}: not found in the sandbox; if the host has it, add --read with its folder"),
            ),
            io::ErrorKind::WouldBlock | io::ErrorKind::OutOfMemory => {
                Self::new(ErrorKind::Io, format!("cannot start {program}: {cause}"))
            }
            _ => Self::new(ErrorKind::NotExecutable, format!("cannot run {program}: {cause}")),
        }
    }
}

#[doc(hidden)]
impl From<sandpen_policy::Error> for Error {
    fn from(error: sandpen_policy::Error) -> Self {
        Self::new(ErrorKind::Policy, error.to_string())
    }
}
