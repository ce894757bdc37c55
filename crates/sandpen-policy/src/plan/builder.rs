//! What the steps that make a plan share.

use std::path::{Path, PathBuf};

use super::system::System;
use crate::files::children;
use crate::pattern::wildcard;
use crate::resolve::{Resolved, Resolver};
use crate::stuck::Mounts;
use crate::{Access, Backend, Effect, Found, Machine, Mode, Plan, Policy, Reason, Rule, Rules};

pub(super) struct Builder<'a> {
    pub plan: Plan,
    pub policy: &'a Policy,
    pub machine: &'a Machine,
    pub system: System,
    /// Folders that a command can have written: a link in one of them grants nothing.
    pub hostile: Vec<PathBuf>,
    /// The denials that no later layer lifts.
    pub firm: Rules,
    /// The settings files of the toolchains in use.
    pub tool_dotfiles: Vec<PathBuf>,
    pub resolver: Resolver,
}

impl<'a> Builder<'a> {
    pub fn new(plan: Plan, policy: &'a Policy, machine: &'a Machine) -> Self {
        let mut hostile = vec![plan.workspace.clone()];
        hostile.extend((plan.mode == Mode::Assistant).then(|| plan.home.clone()));
        let resolver = Resolver::around(Mounts::of_this_process(&[&plan.home, &plan.workspace, &machine.cwd]));
        Self {
            system: System::of(plan.backend),
            plan,
            policy,
            machine,
            hostile,
            firm: Rules::default(),
            tool_dotfiles: Vec::new(),
            resolver,
        }
    }

    pub fn resolve(&mut self, path: &Path) -> Resolved {
        self.resolver.resolve(path)
    }

    pub fn is_hostile(&self, path: &Path) -> bool {
        self.hostile.iter().any(|folder| self.plan.rules.within(path, folder))
    }

    pub fn through_hostile_link(&self, found: &Resolved) -> bool {
        found.links.iter().any(|link| self.is_hostile(&link.path))
    }

    /// In a workspace that is a project, not the whole home.
    pub fn in_project(&self, path: &Path) -> bool {
        path.starts_with(&self.plan.workspace) && !self.plan.home.starts_with(&self.plan.workspace)
    }

    /// The rule by which the command sees this path, if any.
    pub fn seen_by(&self, path: &Path) -> Option<&Rule> {
        self.plan.rules.decide(Access::Read, path).0
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        self.seen_by(path).is_some_and(|rule| rule.effect == Effect::Hide)
    }

    pub fn is_shown(&self, path: &Path) -> bool {
        self.seen_by(path).is_some_and(|rule| rule.effect.shows_host())
    }

    pub fn keep_links(&mut self, found: &Resolved) {
        for link in &found.links {
            if !self.plan.links.contains(link) {
                self.plan.links.push(link.clone());
            }
        }
    }

    pub fn add(&mut self, found: Resolved, effect: Effect, reason: Reason) {
        self.keep_links(&found);
        self.plan.rules.add(Rule::built_in(found.path, found.found, effect, reason));
    }

    /// A built-in denial, unless a layer grants that very path.
    pub fn guard(&mut self, path: &Path, mut effect: Effect, reason: Reason) {
        let found = self.resolve(path);
        let at_path = self.plan.rules.around(&found.path).take_while(|rule| rule.path == found.path);
        match at_path.filter(|rule| rule.reason == Reason::Asked && !rule.effect.denies()).map(|rule| rule.effect).max()
        {
            Some(granted) if granted.writable() && reason != Reason::Own => return,
            Some(_) => effect = Effect::Protect,
            None => {}
        }
        self.pin_links(&found, &Rule::built_in(PathBuf::new(), Found::File, Effect::Protect, reason));
        self.plan.rules.add(Rule::built_in(found.path, found.found, effect, reason));
    }

    /// Replacing a link on the way to a denied path would make its name lead elsewhere.
    pub fn pin_links(&mut self, found: &Resolved, like: &Rule) {
        for link in &found.links {
            let reason = if like.reason.is_gits() { Reason::GitHooks } else { like.reason };
            let pin = Rule::built_in(link.path.clone(), Found::Nothing, Effect::Protect, reason);
            self.plan.rules.add(Rule { layer: like.layer.clone(), ..pin });
        }
    }

    /// Where a path leads, if a built-in grant may go there: not by the word of a writable folder, not into what is
    /// hidden, and never to a folder that holds the home.
    pub fn discover(&mut self, path: &Path) -> Option<Resolved> {
        let found = self.resolve(path);
        let refused =
            self.through_hostile_link(&found) || self.is_hidden(&found.path) || self.plan.home.starts_with(&found.path);
        (!refused).then_some(found)
    }

    /// Makes a discovered path readable.
    pub fn show(&mut self, path: &Path, reason: Reason) {
        match self.discover(path).filter(Resolved::exists) {
            Some(found) if self.is_shown(&found.path) => self.keep_links(&found),
            Some(found) => self.add(found, Effect::Read, reason),
            None => {}
        }
    }
}

/// The paths that a catalog entry stands for, where its last name may have a `*`.
pub(super) fn matching(entry: &str) -> Vec<PathBuf> {
    let Some((folder, name)) = entry.rsplit_once('/').filter(|(_, name)| name.contains('*')) else {
        return vec![entry.into()];
    };
    let fits = |path: &PathBuf| {
        path.file_name().is_some_and(|found| wildcard(name.as_bytes(), found.as_encoded_bytes(), false))
    };
    children(Path::new(folder)).into_iter().filter(fits).collect()
}

/// Whether the workspace's file system ignores letter case, as a Windows drive under WSL does.
pub(super) fn ignores_case(workspace: &Path, backend: Backend) -> bool {
    let name = workspace.file_name().unwrap_or_default();
    let other = [name.to_ascii_uppercase(), name.to_ascii_lowercase()].into_iter().find(|other| other != name);
    System::of(backend) != System::Linux
        || other.is_some_and(|other| same_entry(workspace, &workspace.with_file_name(other)))
}

#[cfg(unix)]
fn same_entry(a: &Path, b: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    use crate::sources::Consult;
    let identity = |path: &Path| path.consult().symlink_metadata().ok().map(|entry| (entry.dev(), entry.ino()));
    identity(b).is_some_and(|b| Some(b) == identity(a))
}

#[cfg(not(unix))]
fn same_entry(_: &Path, _: &Path) -> bool {
    false
}
