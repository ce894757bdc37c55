//! The ways in which a running sandbox falls behind the plan that a new one would get.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandpen_confine::compile::mediation::shows_host;
use sandpen_policy::grants::LIVE;
use sandpen_policy::{Access, Backend, Effect, Found, Plan, Reason, Rule, ShownFile};

/// The files and folders that have a mount or a Landlock rule of their own. The kernel ties those to the inode, so they
/// miss an editor's saving by a rename, and a folder that is made again.
pub struct Places(Vec<(PathBuf, Option<(u64, u64)>)>);

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|entry| (entry.dev(), entry.ino()))
}

impl Places {
    /// `plan` is fitted to its back end.
    pub fn of(plan: &Plan) -> Self {
        let is_copied =
            |path: &Path| copy_in(plan, path).is_some_and(|file| file.differs || plan.backend != Backend::Landlock);
        let is_apart = |rule: &&Rule| {
            let folder = rule.path.parent().unwrap_or(&rule.path);
            match (rule.reason, rule.effect, rule.found) {
                (_, _, Found::Nothing) => false,
                (Reason::Asked, Effect::Write, _) => !plan.rules.writes_through(folder),
                (Reason::Asked, Effect::Read, _) | (Reason::Dotfile, Effect::Read, Found::File) => {
                    !shows_host(&plan.rules, folder) && !is_copied(&rule.path)
                }
                _ => false,
            }
        };
        Self(plan.rules.literal().filter(is_apart).map(|rule| (rule.path.clone(), identity(&rule.path))).collect())
    }

    pub fn replaced(&self) -> Option<&Path> {
        self.0.iter().find(|(path, then)| identity(path) != *then).map(|(path, _)| &**path)
    }
}

pub fn copy_in<'a>(plan: &'a Plan, path: &Path) -> Option<&'a ShownFile> {
    plan.shown_files.iter().find(|file| file.path == path)
}

/// A file of which a new sandbox would show another copy, or a copy in place of one that now has a token.
/// `current` is `first` with what has been granted since.
pub fn changed_copy<'a>(first: &'a Plan, current: &Plan, fresh: &'a Plan) -> Option<&'a Path> {
    let is_named = |path: &Path| current.rules.around(path).any(|rule| rule.path == path && rule.layer == LIVE);
    let has_changed = |new: &&ShownFile| match copy_in(first, &new.path).or_else(|| copy_in(current, &new.path)) {
        Some(old) => (old.differs, &old.content) != (new.differs, &new.content),
        None => new.differs && shows_host(&current.rules, &new.path) && !is_named(&new.path),
    };
    let changed = fresh.shown_files.iter().find(has_changed);
    changed.or_else(|| first.shown_files.iter().find(|old| !old.path.exists())).map(|file| &*file.path)
}

/// Dotfiles that a new sandbox could read, and this one can't.
pub fn new_copies<'a>(current: &Plan, fresh: &'a Plan) -> Vec<&'a Path> {
    let files = fresh.shown_files.iter().map(|file| &*file.path);
    files.filter(|path| copy_in(current, path).is_none() && !current.rules.allows(Access::Read, path)).collect()
}

/// What the policy no longer grants, as when a link that it names leads elsewhere now.
pub fn lost_grant<'a>(first: &'a Plan, fresh: &Plan) -> Option<&'a Path> {
    let is_lost = |rule: &&Rule| {
        let access = match (rule.reason, rule.effect) {
            (Reason::Asked, Effect::Read) => Access::Read,
            (Reason::Asked, Effect::Write) => Access::Write,
            _ => return false,
        };
        first.rules.allows(access, &rule.path) && !fresh.rules.allows(access, &rule.path) && rule.path.exists()
    };
    first.rules.literal().find(is_lost).map(|rule| &*rule.path)
}

/// Whether the running sandbox allows, on the host's files, what this rule denies.
pub fn lets_through(plan: &Plan, rule: &Rule) -> bool {
    let access = match rule.effect {
        Effect::Hide => Access::Read,
        Effect::Protect => Access::Write,
        _ => return false,
    };
    let is_hosts = |by: &Rule| if access == Access::Read { by.effect.shows_host() } else { by.effect == Effect::Write };
    let inner = if rule.found == Found::Folder { rule.path.join("file") } else { rule.path.clone() };
    plan.rules.decide(access, &rule.path).0.is_some_and(is_hosts) && plan.why(access, &inner).allowed
}
