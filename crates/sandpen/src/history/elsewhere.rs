//! Windows has no history.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandpen_history::{Change, Patch, Selection, Step, Undo, Undone};
use sandpen_policy::{Machine, Policy};

use crate::approval::Warden;
use crate::{Error, ErrorKind};

pub struct OnDisk(PathBuf);

fn none<T>() -> Result<T, Error> {
    let why = "there is no history on Windows; run sandpen in WSL2 to have one";
    Err(Error::new(ErrorKind::NoSuchStep, why))
}

impl OnDisk {
    pub fn of_workspace(_: Machine, policy: &Policy, _: bool) -> Self {
        Self(policy.workspace.clone())
    }

    pub fn of_sandbox(warden: Arc<Warden>) -> Self {
        Self(warden.first.journal.plan.workspace.clone())
    }

    pub fn workspace(&self) -> &Path {
        &self.0
    }

    pub fn steps(&self) -> Result<Vec<Step>, Error> {
        none()
    }

    pub fn changes(&self, _: &Selection) -> Result<Vec<Change>, Error> {
        none()
    }

    pub fn patch(&self, _: &Selection) -> Result<Patch, Error> {
        none()
    }

    pub fn undo(&self, _: Option<&Selection>, _: Undo, _: &dyn Fn(usize, usize)) -> Result<Undone, Error> {
        none()
    }

    pub fn checkpoint(&self, _: &str) -> Result<(), Error> {
        none()
    }

    pub fn checkpoints(&self) -> Result<Vec<(String, u64)>, Error> {
        none()
    }

    pub fn clear(&self, _: bool) -> Result<usize, Error> {
        none()
    }
}
