//! The rules for the workspace's own checkout.

use super::builder::Builder;
use super::system::System;
use crate::catalog::GIT_HOOKS;
use crate::files::children;
use crate::git::{Checkout, checkout_around, checkouts_in, config, hidden_tokens};
use crate::sources::Consult;
use crate::text::shell_words;
use crate::{Effect, Mode, Reason};

impl Builder<'_> {
    pub fn repository(&mut self) {
        let workspace = self.plan.workspace.clone();
        let around = || checkout_around(self.machine, &workspace).and_then(|top| Checkout::at(&top));
        let checkout = Checkout::at(&workspace).or_else(around);
        checkout.iter().for_each(|checkout| self.guard_checkout(checkout));
        checkout.iter().for_each(|checkout| self.hide_tokens(checkout, Reason::GitConfig));
        checkout.iter().for_each(|checkout| self.checkout_config(checkout));
        checkouts_in(&workspace).for_each(|checkout| self.hide_tokens(&checkout, Reason::GitToken));
    }

    fn guard_checkout(&mut self, checkout: &Checkout) {
        let workspace = self.plan.workspace.clone();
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
            self.open_checkout(checkout);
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
            if workspace.starts_with(self.resolve(&path).path) {
                GIT_HOOKS.iter().for_each(|hook| self.guard(&path.join(hook), Effect::Protect, Reason::GitHooks));
            } else {
                self.guard(&path, Effect::Protect, Reason::GitHooks);
            }
        }
        self.other_worktrees(checkout);
        if !self.plan.broker {
            self.inner_git_folders(checkout);
        }
    }

    /// CI systems leave the job's token in the checkout's config, and in its submodules'.
    fn hide_tokens(&mut self, checkout: &Checkout, reason: Reason) {
        let inner =
            checkout.inner_git_folders().into_iter().flat_map(|git| [git.join("config"), git.join("config.worktree")]);
        let own: Vec<_> = checkout.configs().into_iter().chain(inner).collect();
        for file in own.iter().flat_map(|file| config::read_with_includes([file.clone()], &self.machine.home)) {
            let Some(shown) = hidden_tokens::shown(&file.text) else { continue };
            let path = self.resolve(&file.path).path;
            let is_granted = self.seen_by(&path).is_some_and(|rule| rule.reason == Reason::Asked && rule.path == path);
            if is_granted || !self.is_shown(&path) || self.plan.hides_tokens_in(&path) {
                continue;
            }
            // It must keep the name by which it is known.
            let reason = if own.contains(&file.path) { reason } else { Reason::GitHooks };
            self.guard(&path, Effect::Protect, reason);
            if self.plan.open_network || !self.plan.egress.hosts.is_empty() {
                let grant = shell_words(&["--read".into(), path.display().to_string()]);
                self.plan
                    .notices
                    .push(format!("git's config is shown without its token; if git needs it, add {grant}"));
            }
            match self.system {
                System::Linux if self.plan.broker => {
                    self.plan.configs_with_tokens.push(path.into());
                }
                System::Linux => self.plan.show_instead(&path, shown),
                _ => self.plan.notices.push(format!("this back end can't hide the token in {}", path.display())),
            }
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
            if Checkout::owner_of(&git)
                .is_some_and(|top| top.consult().exists() && !self.plan.rules.writes_through(&top))
            {
                self.guard(&git, Effect::Protect, Reason::OtherWorktree);
            }
        }
    }

    /// With the broker these are guarded at the moment of access, like every other git folder.
    fn inner_git_folders(&mut self, checkout: &Checkout) {
        for git in checkout.inner_git_folders() {
            let pointer =
                Checkout::owner_of(&git).map(|top| top.join(".git")).filter(|pointer| pointer.consult().is_file());
            let parts = ["hooks", "config", "config.worktree", "commondir"].map(|name| git.join(name));
            parts.iter().chain(&pointer).for_each(|path| self.guard(path, Effect::Protect, Reason::GitHooks));
        }
    }
}
