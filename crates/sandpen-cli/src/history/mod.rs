//! `sandpen history`, `diff`, `undo`, `redo` and `checkpoint`.

mod checkpoint;
mod diff;
mod list;
mod pager;
mod undo;
pub mod words;

use std::path::{Component, Path, PathBuf};

use anyhow::bail;
use sandpen::history::{History, Selection};
use sandpen::{Builder, ErrorKind};
use sandpen_policy::Request;

pub use self::checkpoint::Checkpoint;
pub use self::diff::{Diff, listing};
pub use self::list::List;
pub use self::undo::{Redo, Undo};
use crate::output::say;

#[derive(clap::Args)]
struct Whose {
    /// The project's folder [default: the git checkout around the current directory, or else that directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// A policy file, for its limits on the history
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
}

impl Whose {
    /// Exits with 1 where there is nothing to work on.
    fn with(self, work: impl FnOnce(&History) -> anyhow::Result<u8>) -> anyhow::Result<u8> {
        if sandpen::inside::Status::read().is_some() {
            bail!("the history is out of every sandbox's reach; ask the user to run this outside");
        }
        let request =
            Request { workspace: self.workspace, policy_files: self.policy, runs_nothing: true, ..Request::default() };
        work(&Builder::from(request).history()?).or_else(|error| match error.downcast_ref::<sandpen::Error>() {
            Some(known) if known.kind() == ErrorKind::NoSuchStep => {
                say(known);
                Ok(1)
            }
            _ => Err(error),
        })
    }
}

#[derive(clap::Args)]
struct Which {
    /// A step's id [default: the newest command that is not undone]
    step: Option<String>,
    /// All steps after this checkpoint, or after the step with this id
    #[arg(long, value_name = "NAME", conflicts_with = "step")]
    since: Option<String>,
    /// Only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

impl Which {
    fn selection(self) -> anyhow::Result<Selection> {
        let here = std::env::current_dir()?;
        Ok(selection(self.step, self.since, self.paths.iter().map(|path| real(&here.join(path)))))
    }
}

pub fn selection(step: Option<String>, since: Option<String>, paths: impl IntoIterator<Item = PathBuf>) -> Selection {
    let steps = step.map(Selection::step).or(since.map(Selection::since)).unwrap_or_default();
    paths.into_iter().fold(steps, Selection::path)
}

/// Its last name may be a link that a step made or removed, so that one is not followed.
fn real(path: &Path) -> PathBuf {
    match (path.parent(), path.components().next_back()) {
        (Some(folder), Some(Component::Normal(name))) => sandpen_policy::resolve(folder).path.join(name),
        _ => sandpen_policy::resolve(path).path,
    }
}
