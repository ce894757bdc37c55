//! Rules for the settings at the workspace's root, where there is no broker to guard them at any depth.

use std::path::{Path, PathBuf};

use super::builder::Builder;
use super::system::System;
use crate::catalog::SETTINGS;
use crate::files::children;
use crate::git::Checkout;
use crate::guard::settings::{around, leading_elsewhere, supplied};
use crate::pattern::Pattern;
use crate::sources::Consult;
use crate::{Effect, Mode, Reason, Rule};

impl Builder<'_> {
    pub fn settings(&mut self) {
        let workspace = self.plan.workspace.clone();
        if self.plan.broker && self.system == System::Linux || !self.plan.rules.writes_through(&workspace) {
            return;
        }
        for name in SETTINGS {
            match Pattern::split(Path::new(name)) {
                (plain, None) => self.guard_but_what_is_inert(&workspace.join(plain)),
                (plain, pattern) => self.guard_matches(&workspace.join(plain), pattern),
            }
        }
        for path in leading_elsewhere(&workspace) {
            if !workspace.starts_with(self.resolve(&path).path) {
                self.guard(&path, Effect::Protect, Reason::Settings);
            }
        }
    }

    pub fn are_settings(&self, path: &Path) -> bool {
        let top = Path::new("");
        let runs = |checkout: Checkout| checkout.runs(&self.machine.home, &self.plan.shared_hooks());
        let is_hook = || path.ancestors().filter_map(Checkout::at).flat_map(runs).any(|top| path.starts_with(top));
        let is_guarded = around(path, top).is_some() || supplied(path, None).is_some() || is_hook();
        is_guarded && self.plan.mode != Mode::ReadOnly && path.parent().is_some_and(|folder| self.is_hostile(folder))
    }

    fn guard_but_what_is_inert(&mut self, path: &Path) {
        let is_inert = |child: &PathBuf| around(child, &self.plan.workspace).is_none() && !child.consult().is_symlink();
        let is_writable = |child: &PathBuf| self.plan.rules.writes_through(child) && !path.consult().is_symlink();
        let inert: Vec<_> = children(path).into_iter().filter(is_inert).filter(is_writable).collect();
        self.guard(path, Effect::Protect, Reason::Settings);
        for child in inert {
            let found = self.resolve(&child);
            self.add(found, Effect::Write, Reason::Workspace);
        }
    }

    fn guard_matches(&mut self, folder: &Path, pattern: Option<Pattern>) {
        let found = self.resolve(folder);
        let rule =
            Rule { pattern, ..Rule::built_in(found.path.clone(), found.found, Effect::Protect, Reason::Settings) };
        let rules = &self.plan.rules;
        let matches = |path: &Path| rules.progress(&rule, path).is_some_and(|at| at.matched());
        // A pattern beats every grant, so where one match is granted, the others that exist are named.
        if rules.below(&found.path).any(|asked| asked.effect == Effect::Write && matches(&asked.path)) {
            let existing: Vec<_> = children(&found.path).into_iter().filter(|child| matches(child)).collect();
            existing.iter().for_each(|path| self.guard(path, Effect::Protect, Reason::Settings));
        } else {
            self.pin_links(&found, &rule);
            self.plan.rules.add(rule);
        }
    }
}
