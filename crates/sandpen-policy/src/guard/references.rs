//! What a checkout or a project's settings name elsewhere. Nothing on the way to such a path tells that it matters.

use std::path::{Path, PathBuf};

use super::settings;
use super::unguarded::way_along;
use crate::catalog::GIT_HOOKS;
use crate::files::present;
use crate::git::{Checkout, is_dot_git, is_git_folder};
use crate::{Plan, resolve};

/// Those of one folder. All are real paths.
#[derive(Clone, Debug, Default)]
pub struct References {
    /// Hooks and included files outside the checkout.
    pub runs: Vec<PathBuf>,
    /// What its settings link to or include.
    pub settings: Vec<PathBuf>,
    /// Every entry on the way to its git folder and its remotes. A link in place of one would lead git elsewhere.
    pub ways: Vec<PathBuf>,
    /// Its git folder, if that is not in it.
    pub git: Option<PathBuf>,
}

/// The checkout whose top this is, and the repository that it is itself.
pub fn checkouts_at(folder: &Path) -> impl Iterator<Item = Checkout> + use<> {
    let is_bare = !is_dot_git(folder) && present(&folder.join("HEAD")) && is_git_folder(folder);
    Checkout::at(folder).into_iter().chain(is_bare.then(|| Checkout::new(folder, folder.to_owned())))
}

/// A path with the links on the way to it.
fn real_paths(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let found = resolve(path);
    found.links.into_iter().map(|link| link.path).chain([found.path])
}

/// The real paths of what a checkout runs, and the links on the way to them.
pub(super) fn runs_of(checkout: &Checkout, plan: &Plan) -> impl Iterator<Item = PathBuf> + use<> {
    let top = checkout.top.clone();
    let real = checkout.runs(&plan.home, &plan.shared_hooks()).into_iter().flat_map(|path| real_paths(&path));
    // Guarding the whole of a hooks folder that is the checkout, or holds it, would stop all work.
    real.flat_map(move |path| match top.starts_with(&path) {
        true => GIT_HOOKS.iter().flat_map(|hook| real_paths(&path.join(hook))).collect(),
        false => vec![path],
    })
}

impl References {
    pub fn of(folder: &Path, plan: &Plan) -> Self {
        let mut found = Self::default();
        for checkout in checkouts_at(folder) {
            found.runs.extend(runs_of(&checkout, plan).filter(|path| !path.starts_with(folder)));
            let places = checkout.places(&plan.home).into_iter();
            found.ways.extend(places.flat_map(|place| way_along(&place)).filter(|at| !folder.starts_with(at)));
            found.git = found.git.or((checkout.git.parent() != Some(folder)).then_some(checkout.git));
        }
        found.git = found.git.filter(|git| git != folder);
        let linked = settings::leading_elsewhere(folder).into_iter().flat_map(|path| real_paths(&path));
        found.settings = linked.filter(|path| !folder.starts_with(path)).collect();
        found
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.settings.is_empty() && self.ways.is_empty() && self.git.is_none()
    }
}
