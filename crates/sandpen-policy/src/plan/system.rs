//! What differs in a plan from one operating system to the next.

use std::path::Path;

use super::builder::Builder;
use crate::catalog::{self, Toolchain};
use crate::{Backend, Effect, Found, Reason, Rule};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum System {
    Linux,
    MacOs,
    Windows,
}

/// One system's own lists. All but `temp` are added to the common ones.
#[derive(Default)]
pub(super) struct Lists {
    pub temp: &'static [&'static str],
    pub credentials: &'static [&'static str],
    pub autostart: &'static [&'static str],
    pub passed: &'static [&'static str],
    pub toolchains: &'static [Toolchain],
    /// What a program's name may have at its end.
    pub program_endings: &'static [&'static str],
    pub git_config: Option<&'static str>,
}

impl System {
    /// A back end that belongs to one system gets that system's plan anywhere, so that it can be shown and tested.
    pub fn of(backend: Backend) -> Self {
        match backend {
            Backend::Seatbelt => Self::MacOs,
            Backend::Windows => Self::Windows,
            _ if cfg!(target_os = "macos") => Self::MacOs,
            _ if cfg!(windows) => Self::Windows,
            _ => Self::Linux,
        }
    }

    pub fn lists(self) -> Lists {
        match self {
            Self::Linux => Lists { temp: catalog::TEMP, git_config: Some("/etc/gitconfig"), ..Lists::default() },
            Self::MacOs => Lists {
                temp: catalog::MACOS_TEMP,
                credentials: catalog::MACOS_CREDENTIALS,
                autostart: catalog::MACOS_AUTOSTART,
                passed: catalog::MACOS_PASSED,
                toolchains: catalog::MACOS_TOOLCHAINS,
                program_endings: &[],
                git_config: Some("/private/etc/gitconfig"),
            },
            Self::Windows => Lists {
                credentials: catalog::WINDOWS_CREDENTIALS,
                autostart: catalog::WINDOWS_AUTOSTART,
                passed: catalog::WINDOWS_PASSED,
                toolchains: catalog::WINDOWS_TOOLCHAINS,
                program_endings: &["exe", "cmd", "bat"],
                ..Lists::default()
            },
        }
    }
}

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
