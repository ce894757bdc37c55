//! Why no plan could be made.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `place` is a file and line, or a layer's name.
    #[error("{place}: {problem}")]
    Invalid { place: String, problem: String },
    #[error("{layer}: this widens `{key}`, which is locked by {owner}; take it out, or ask that file's owner")]
    Locked { key: String, layer: String, owner: String },
    #[error(
        "{} is {what}, and would be open to the command as its workspace; go to a project, or if you mean it, add {}",
        folder.display(),
        crate::text::shell_words(&["--workspace".into(), folder.display().to_string()])
    )]
    WideWorkspace { folder: PathBuf, what: &'static str },
    #[error(
        "the root is too wide for a workspace; go to a project or name one with --workspace, and grant more with --read or --write"
    )]
    RootAsWorkspace,
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
}

impl Error {
    pub fn invalid(place: impl ToString, problem: impl ToString) -> Self {
        Self::Invalid { place: place.to_string(), problem: problem.to_string() }
    }

    /// If the place is a file, adds the first line that has this string. A parsed policy no longer knows its lines.
    pub(crate) fn at_line_of(mut self, string: impl ToString) -> Self {
        if let Self::Invalid { place, .. } = &mut self
            && Path::new(place).is_absolute()
            && let Ok(bytes) = crate::files::read_small(Path::new(place))
        {
            let quoted = ['"', '\''].map(|quote| format!("{quote}{}{quote}", string.to_string()));
            let has_it = |line: &str| !line.trim_start().starts_with('#') && quoted.iter().any(|it| line.contains(it));
            place.extend(String::from_utf8_lossy(&bytes).lines().position(has_it).map(|at| format!(":{}", at + 1)));
        }
        self
    }

    pub fn io(action: &'static str, path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.into(), cause }
    }
}

pub type Result<T> = std::result::Result<T, Error>;
