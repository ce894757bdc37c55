//! What differs in a plan from one operating system to the next.

use crate::Backend;
use crate::catalog::{self, Toolchain};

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
