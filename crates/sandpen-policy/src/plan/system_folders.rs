//! The folders that macOS and Windows grant, where no rule denies them.

use std::path::Path;

use super::builder::Builder;
use crate::{Effect, Found, Reason, Rule, catalog};

impl Builder<'_> {
    pub fn macos_folders(&mut self) {
        for name in catalog::MACOS_SYSTEM {
            if self.seen_by(Path::new(name)).is_none() {
                self.unless_denied(Path::new(name), Effect::Read, Reason::System);
            }
        }
        for (names, effect) in [(catalog::MACOS_CLOSED, Effect::Closed), (catalog::MACOS_DEVICES, Effect::Device)] {
            names.iter().for_each(|name| self.unless_denied(Path::new(name), effect, Reason::System));
        }
    }

    pub fn macos_assistant(&mut self) {
        self.unless_denied(Path::new("/"), Effect::Read, Reason::Assistant);
        let home = self.plan.home.clone();
        for folder in catalog::MACOS_USER_FOLDERS.iter().map(Path::new).chain(home.parent().map(|_| &*home)) {
            self.unless_denied(folder, Effect::Write, Reason::Assistant);
        }
    }

    pub fn unless_denied(&mut self, folder: &Path, effect: Effect, reason: Reason) {
        let denies = |rule: &Rule| rule.effect == Effect::Hide || rule.effect.denies() && effect.writable();
        if !self.plan.rules.around(folder).any(denies) {
            self.plan.rules.add(Rule::built_in(folder.into(), Found::Folder, effect, reason));
        }
    }
}
