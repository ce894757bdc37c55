//! The values that history's users give and get.

#![deny(missing_docs)]

use std::path::{Path, PathBuf};

use sandpen_policy::files::raw_paths;
use serde::{Deserialize, Serialize, Serializer};

/// One command that changed something, or one undo.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Step {
    /// Its name among the workspace's steps.
    pub id: String,
    /// When it made its first change, as in `2027-01-05T10:00:00Z`.
    pub time: String,
    /// The command line. It is the command's own text: escape it before you show it.
    pub command: String,
    /// It has been taken back.
    pub undone: bool,
    /// All that it destroyed is still kept.
    pub complete: bool,
    /// Its command may still add to it, so the counts are not known yet.
    pub running: bool,
    /// How many files it made. A folder counts only if it is empty, or was moved whole.
    pub created: u64,
    /// How many it changed or replaced.
    pub modified: u64,
    /// How many it removed.
    pub deleted: u64,
}

/// What happened to a path. A move is a deletion and a creation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    /// Nothing had this name before.
    Created,
    /// Its content, mode, owner, times or attributes changed, or something else took its place.
    Modified,
    /// Nothing has this name afterwards.
    Deleted,
}

/// One path that changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// Its real path.
    #[serde(serialize_with = "as_text")]
    pub path: PathBuf,
    /// What happened to it.
    pub kind: ChangeKind,
}

impl Change {
    /// The folder around it that git or a build keeps, and for which one line can stand in.
    pub fn summed_up_in(&self, workspace: &Path) -> Option<&Path> {
        crate::places::kept_by_tools(&self.path, workspace)
    }
}

/// Which changes are meant. The default is all those of the newest command that is not undone.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Selection {
    pub(crate) step: Option<String>,
    pub(crate) since: Option<String>,
    pub(crate) paths: Vec<PathBuf>,
}

impl Selection {
    /// The step with this id.
    pub fn step(id: impl Into<String>) -> Self {
        Self { step: Some(id.into()), ..Self::default() }
    }

    /// All steps after this checkpoint, or after the step with this id.
    pub fn since(checkpoint: impl Into<String>) -> Self {
        Self { since: Some(checkpoint.into()), ..Self::default() }
    }

    /// Only the changes at and below this path, and the others that are added. A relative one starts at the workspace.
    pub fn path(mut self, path: impl Into<PathBuf>) -> Self {
        self.paths.push(path.into());
        self
    }
}

/// How to take changes back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Undo {
    /// Go on although a path has changed since. What that overwrites is kept, for a redo.
    pub force: bool,
    /// Only find out what would be done.
    pub dry_run: bool,
}

/// What an undo or a redo did, or would do.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Undone {
    /// The steps that were taken back, the oldest first.
    pub from: Vec<Step>,
    /// The undo as a step of its own. `None` if nothing was done.
    pub step: Option<Step>,
    /// What it changes.
    pub changes: Vec<Change>,
    /// The paths that have changed since. Without `force`, one of these means that nothing was done.
    #[serde(serialize_with = "all_as_text")]
    pub conflicts: Vec<PathBuf>,
    /// The paths whose old content was not kept. They are left as they are.
    #[serde(serialize_with = "all_as_text")]
    pub lost: Vec<PathBuf>,
    /// What else the user should be told.
    pub notices: Vec<String>,
}

impl Undone {
    /// Whether all is back.
    pub fn is_whole(&self) -> bool {
        self.step.is_some() && self.lost.is_empty()
    }
}

/// Changes as text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Patch {
    /// What `git apply` takes. It holds the files' own bytes: escape them before you show them.
    pub text: Vec<u8>,
    /// A line for each thing that is left out: git's own folders, folders that can be rebuilt, and lost content.
    pub notices: Vec<String>,
}

/// What a step destroyed that the user should hear of: many files that git can't bring back, or any that were not kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Loss {
    /// How many files it deleted that git can't bring back.
    pub files: u64,
    /// The git folders that lost all their commits.
    #[serde(with = "raw_paths")]
    pub repositories: Vec<PathBuf>,
    /// The files whose old content an undo can't restore, apart from those that a build makes again.
    #[serde(with = "raw_paths")]
    pub unkept: Vec<PathBuf>,
}

fn as_text<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    path.to_string_lossy().serialize(to)
}

fn all_as_text<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}
