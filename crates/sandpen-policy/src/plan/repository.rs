//! The rules for the workspace's own checkout.

use super::builder::Builder;
use crate::files::children;
use crate::git::{Checkout, checkout_around};
use crate::{Effect, Mode, Reason};

impl Builder<'_> {
    pub fn repository(&mut self) {
        let workspace = self.plan.workspace.clone();
        let around = || checkout_around(self.machine, &workspace).and_then(|top| Checkout::at(&top));
        let Some(checkout) = Checkout::at(&workspace).or_else(around) else { return };
        let entry = checkout.top.join(".git");
        if entry != checkout.git {
            let pointer = self.resolve(&entry);
            self.pin_links(
                &pointer,
                &crate::Rule::built_in(entry.clone(), pointer.found, Effect::Protect, Reason::GitHooks),
            );
            if pointer.found == crate::Found::File {
                self.guard(&entry, Effect::Protect, Reason::GitHooks);
            }
        }
        if checkout.is_confirmed() {
            self.open_checkout(&checkout);
        } else if !self.is_shown(&checkout.common) {
            self.plan.notices.push(format!(
                "{} leads to a repository that does not name this checkout as its own; for git to work, add --write {}",
                entry.display(),
                checkout.common.display()
            ));
        }
        self.guard(&checkout.common.join("hooks"), Effect::Protect, Reason::GitHooks);
        for config in checkout.configs() {
            self.guard(&config, Effect::Protect, Reason::GitConfig);
        }
        if checkout.git != checkout.common {
            self.guard(&checkout.git.join("commondir"), Effect::Protect, Reason::GitHooks);
        }
        for path in checkout.runs(&self.machine.home, &self.plan.shared_hooks()) {
            if !workspace.starts_with(self.resolve(&path).path) {
                self.guard(&path, Effect::Protect, Reason::GitHooks);
            }
        }
        self.other_worktrees(&checkout);
        if !self.plan.broker {
            self.inner_git_folders(&checkout);
        }
    }

    fn open_checkout(&mut self, checkout: &Checkout) {
        self.show(&checkout.top, Reason::GitFolder);
        let denied = self.plan.rules.around(&checkout.common).any(|rule| rule.effect.denies());
        if self.plan.mode == Mode::ReadOnly || denied || !self.plan.rules.writes_through(&self.plan.workspace) {
            self.show(&checkout.common, Reason::GitFolder);
        } else if !self.plan.rules.writes_through(&checkout.common) {
            let found = self.resolve(&checkout.common);
            self.add(found, Effect::Write, Reason::GitFolder);
        }
    }

    /// Git can't see the worktrees that lie outside the sandbox, and would prune them as gone.
    fn other_worktrees(&mut self, checkout: &Checkout) {
        for git in children(&checkout.common.join("worktrees")).into_iter().filter(|git| *git != checkout.git) {
            if Checkout::owner_of(&git).is_some_and(|top| top.exists() && !self.plan.rules.writes_through(&top)) {
                self.guard(&git, Effect::Protect, Reason::OtherWorktree);
            }
        }
    }

    /// With the broker these are guarded at the moment of access, like every other git folder.
    fn inner_git_folders(&mut self, checkout: &Checkout) {
        for git in checkout.inner_git_folders() {
            let pointer = Checkout::owner_of(&git).map(|top| top.join(".git")).filter(|pointer| pointer.is_file());
            let parts = ["hooks", "config", "config.worktree", "commondir"].map(|name| git.join(name));
            parts.iter().chain(&pointer).for_each(|path| self.guard(path, Effect::Protect, Reason::GitHooks));
        }
    }
}
