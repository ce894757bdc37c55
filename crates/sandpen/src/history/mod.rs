//! What commands changed in the writable folders, and the way back.
//!
//! ```no_run
//! use sandpen::history::{Selection, Undo};
//!
//! let sandbox = sandpen::Sandbox::new()?;
//! let outcome = sandbox.shell("rm -rf src").output()?;
//! if let Some(step) = outcome.step {
//!     let undone = sandbox.history().undo(&Selection::step(step.id), Undo::default())?;
//!     assert!(undone.is_whole());
//! }
//! # Ok::<(), sandpen::Error>(())
//! ```

#[cfg_attr(windows, path = "elsewhere.rs")]
mod on_disk;
#[cfg(unix)]
mod permit;

use std::path::Path;

pub use sandpen_history::{Change, ChangeKind, Loss, Patch, Selection, Step, Undo, Undone};

use self::on_disk::OnDisk;
use crate::{Builder, Error, Sandbox};

/// A workspace's steps: all of them from [`Builder::history`], and a sandbox's own from [`Sandbox::history`].
pub struct History(OnDisk);

impl Builder {
    /// The workspace's whole history, as the user has it: its undo may write any path. Give a model
    /// [`Sandbox::history`] instead.
    pub fn history(self) -> Result<History, Error> {
        let (machine, policy) = self.load()?;
        Ok(History(OnDisk::of_workspace(machine, &policy, self.request.workspace.is_some())))
    }
}

impl Sandbox {
    /// This sandbox's own steps. Its undo writes only what a command could, and its patches show only what one could read.
    pub fn history(&self) -> History {
        History(OnDisk::of_sandbox(self.warden.clone()))
    }
}

impl History {
    /// The real path of the workspace.
    pub fn workspace(&self) -> &Path {
        self.0.workspace()
    }

    /// The newest first.
    pub fn steps(&self) -> Result<Vec<Step>, Error> {
        self.0.steps()
    }

    /// The paths that changed, sorted.
    pub fn changes(&self, selection: &Selection) -> Result<Vec<Change>, Error> {
        self.0.changes(selection)
    }

    /// The same as a patch.
    pub fn patch(&self, selection: &Selection) -> Result<Patch, Error> {
        self.0.patch(selection)
    }

    /// Takes changes back. It checks first, and is itself a step. [`Undone::is_whole`] says whether all is back.
    pub fn undo(&self, selection: &Selection, how: Undo) -> Result<Undone, Error> {
        self.0.undo(Some(selection), how, &|_, _| {})
    }

    /// Takes the last undo back.
    pub fn redo(&self, how: Undo) -> Result<Undone, Error> {
        self.0.undo(None, how, &|_, _| {})
    }

    /// An undo, or with no selection a redo, that tells `progress` how many entries are done, and of how many.
    pub fn undo_with_progress(
        &self,
        selection: Option<&Selection>,
        how: Undo,
        progress: impl Fn(usize, usize),
    ) -> Result<Undone, Error> {
        self.0.undo(selection, how, &progress)
    }

    /// Names this moment, for [`Selection::since`]. Only the user's history takes names.
    pub fn checkpoint(&self, name: &str) -> Result<(), Error> {
        self.0.checkpoint(name)
    }

    /// Each checkpoint, with the id of the last step before it.
    pub fn checkpoints(&self) -> Result<Vec<(String, u64)>, Error> {
        self.0.checkpoints()
    }

    /// Drops this workspace's steps for good, or with `everywhere` those of all. Returns how many stay, since they are
    /// running. Only the user's history can be cleared.
    pub fn clear(&self, everywhere: bool) -> Result<usize, Error> {
        self.0.clear(everywhere)
    }
}

impl std::fmt::Debug for History {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        to.debug_struct("History").field("workspace", &self.workspace()).finish()
    }
}
