//! Tests make repositories with hooks and aliases. Those are harmless in a folder that the host doesn't see.

use std::path::Path;

use sandpen_policy::Cause;
use sandpen_policy::files::{children, present};
use sandpen_policy::git::{is_dot_git, is_git_folder};

use crate::broker::Broker;

fn is_repository(folder: &Path) -> bool {
    present(&folder.join(".git")) || is_git_folder(folder)
}

fn is_dotted(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

impl Broker<'_> {
    /// If the git guard refuses `path` in a repository that this sandbox made, adds the folder to give to `--cache`.
    pub fn offer_private_folder(&self, path: &Path, cause: Cause) -> Cause {
        let has_overlays = self.plan.link_caches.iter().any(|cache| !cache.in_use);
        let is_open = cause.is_gits() && cause.lifted_by.is_none();
        let Some(folder) = is_open.then(|| self.folder_of_tests(path, has_overlays)).flatten() else { return cause };
        let first = if has_overlays { "" } else { "; only a new folder can be private here, so remove that one first" };
        Cause { rule: format!("{}{first}", cause.rule), kept_apart: Some(folder.into()), ..cause }
    }

    fn folder_of_tests<'p>(&self, path: &'p Path, may_be_old: bool) -> Option<&'p Path> {
        let made = &self.files.left_out;
        let top = path.ancestors().filter(|at| made.is_made(at)).last()?;
        let top = if is_dot_git(top) { top.parent().filter(|_| may_be_old)? } else { top };
        let fits = |folder: &&Path| {
            folder.parent().is_some_and(|it| self.plan.rules.writes_through(it) && !it.ancestors().any(is_git_folder))
                && !self.plan.workspace.starts_with(folder)
        };
        // A test's own folder often has a new name each time, or is removed and made again.
        let is_for_tests = |folder: &&Path| {
            !is_repository(folder)
                && (is_repository(top) || children(folder).iter().all(|it| made.is_made(it) || is_dotted(it)))
        };
        top.parent().filter(|_| may_be_old).filter(fits).filter(is_for_tests).or(Some(top).filter(fits))
    }
}
