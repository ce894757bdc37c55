//! Why no plan could be made.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `place` is a file and line, or a layer's name.
    #[error("{place}: {problem}")]
    Invalid { place: String, problem: String },
    #[error("{layer} widens `{key}`, which is locked by {owner}; take it out, or ask that file's owner")]
    Locked { key: String, layer: String, owner: String },
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

impl Error {
    pub fn invalid(place: impl ToString, problem: impl ToString) -> Self {
        Self::Invalid { place: place.to_string(), problem: problem.to_string() }
    }

    pub fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

pub type Result<T> = std::result::Result<T, Error>;
