//! The folders that macOS and Windows grant, where no rule denies them.

use std::path::Path;

use super::builder::Builder;
use crate::{Effect, Error, Found, Reason, Result, Rule, catalog};

/// Such a name needs no quoting in a profile.
pub fn is_service_name(name: &str) -> bool {
    (1..128).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl Builder<'_> {
    pub fn macos_folders(&mut self) {
        let unseen = catalog::MACOS_SYSTEM.iter().map(Path::new).filter(|path| self.seen_by(path).is_none());
        unseen.collect::<Vec<_>>().into_iter().for_each(|path| self.unless_denied(path, Effect::Read, Reason::System));
        for (names, effect) in [(catalog::MACOS_CLOSED, Effect::Closed), (catalog::MACOS_DEVICES, Effect::Device)] {
            names.iter().for_each(|name| self.unless_denied(Path::new(name), effect, Reason::System));
        }
    }

    /// Takes the socket `mach:NAME`, a service of macOS. Other systems have none to grant. False for any other socket.
    pub fn ask_service(&mut self, socket: &Path) -> Result<bool> {
        let Some(name) = socket.to_str().and_then(|word| word.strip_prefix("mach:")) else { return Ok(false) };
        if !is_service_name(name) {
            return Err(Error::invalid(socket.display(), "not a service's name, such as mach:com.apple.FSEvents"));
        }
        self.plan.services.push(name.into());
        Ok(true)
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
