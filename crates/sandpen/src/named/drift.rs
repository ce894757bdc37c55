//! The ways in which a running sandbox falls behind the plan that a new one would get.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandpen_confine::compile::mediation::shows_host;
use sandpen_policy::{Access, Backend, Effect, Found, Plan, Reason, Rule};

/// Files that are readable by a rule of their own. The kernel ties that to the inode, and editors save by renaming.
pub struct SingleFiles(Vec<(PathBuf, Option<(u64, u64)>)>);

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.metadata().ok().map(|entry| (entry.dev(), entry.ino()))
}

impl SingleFiles {
    pub fn of(plan: &Plan, backend: Backend) -> Self {
        let is_copied = |path: &Path| {
            plan.shown_files.iter().any(|file| file.path == path && (file.differs || backend != Backend::Landlock))
        };
        let is_single = |rule: &&Rule| {
            (rule.effect, rule.found) == (Effect::Read, Found::File)
                && matches!(rule.reason, Reason::Asked | Reason::Dotfile)
                && !rule.path.parent().is_some_and(|folder| shows_host(&plan.rules, folder))
                && !is_copied(&rule.path)
        };
        Self(plan.rules.literal().filter(is_single).map(|rule| (rule.path.clone(), identity(&rule.path))).collect())
    }

    pub fn replaced(&self) -> Option<&Path> {
        self.0.iter().find(|(path, then)| identity(path) != *then).map(|(path, _)| &**path)
    }
}

/// A file of which a new sandbox would show another copy, or a copy in place of one that now has a token.
pub fn changed_copy<'a>(first: &'a Plan, fresh: &'a Plan) -> Option<&'a Path> {
    let changed =
        fresh.shown_files.iter().find(|new| match first.shown_files.iter().find(|old| old.path == new.path) {
            Some(old) => (old.differs, &old.content) != (new.differs, &new.content),
            None => new.differs && shows_host(&first.rules, &new.path),
        });
    changed.or_else(|| first.shown_files.iter().find(|old| !old.path.exists())).map(|file| &*file.path)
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
