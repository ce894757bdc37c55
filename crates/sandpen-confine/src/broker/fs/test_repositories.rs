//! Tests make repositories with hooks and aliases. Those are harmless in a folder that the host doesn't see.

use std::path::{Path, PathBuf};

use sandpen_policy::files::{children, present};
use sandpen_policy::git::{is_dot_git, is_git_folder};
use sandpen_policy::{Access, Effect};

use crate::broker::Broker;

impl Broker<'_> {
    /// If `path` is in a repository that this sandbox made: the folder to give to `--cache`.
    pub fn folder_to_keep_apart(&self, path: &Path) -> Option<PathBuf> {
        let made = &self.files.left_out;
        let is_repository = |folder: &Path| present(&folder.join(".git")) || is_git_folder(folder);
        let top = path.ancestors().filter(|at| made.is_made(at)).last()?;
        let top = if is_dot_git(top) { top.parent()? } else { top };
        let is_below_a_grant = |folder: &Path| {
            let rule = self.plan.rules.decide(Access::Write, folder).0;
            rule.is_some_and(|rule| rule.effect == Effect::Write && rule.path != folder)
                && !self.plan.workspace.starts_with(folder)
                && !folder.ancestors().any(is_git_folder)
        };
        // A test's own folder often has a new name each time, or is removed and made again.
        let is_for_tests = |folder: &&Path| {
            let is_dotted =
                |child: &Path| child.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            is_repository(top) || children(folder).iter().all(|child| made.is_made(child) || is_dotted(child))
        };
        let around =
            top.parent().filter(|folder| is_below_a_grant(folder) && !is_repository(folder)).filter(is_for_tests);
        around
            .or(Some(top).filter(|top| top.parent().is_some_and(|it| !it.ancestors().any(is_git_folder))))
            .filter(|folder| !self.plan.workspace.starts_with(folder) && self.plan.rules.writes_through(folder))
            .map(Into::into)
    }
}
