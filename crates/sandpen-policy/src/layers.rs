//! The layers of a policy in their order, and the single values that they add up to.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::settings::Limits;
use crate::settings::keys::covers;
use crate::{Backend, Mode, Settings};

/// The name of the last layer.
pub(crate) const FLAGS: &str = "flags";
pub const PROJECT_FILE: &str = "sandpen.toml";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    System,
    User,
    Project,
    File,
    Flags,
    Profile,
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub name: String,
    pub source: Source,
    /// Where its relative paths start.
    pub base: PathBuf,
    pub settings: Settings,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// A real path.
    pub workspace: PathBuf,
    pub layers: Vec<Layer>,
    /// Every file that was read, or would have been.
    pub files: Vec<PathBuf>,
    pub notices: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HistoryLimits {
    pub enabled: bool,
    /// For all workspaces together.
    pub max_size: u64,
    pub max_age: Duration,
}

impl Policy {
    /// The last layer's value.
    pub fn value<T>(&self, key: impl Fn(&Settings) -> Option<T>) -> Option<T> {
        self.layers.iter().rev().find_map(|layer| key(&layer.settings))
    }

    pub fn mode(&self) -> Mode {
        self.value(|settings| settings.mode).unwrap_or(Mode::Workspace)
    }

    pub fn backend(&self) -> Backend {
        self.value(|settings| settings.backend).unwrap_or(Backend::Auto)
    }

    pub fn broker(&self) -> bool {
        self.value(|settings| settings.broker).unwrap_or(true)
    }

    pub fn open_network(&self) -> bool {
        self.value(|settings| settings.network.open).unwrap_or(false)
    }

    pub fn limits(&self) -> Limits {
        Limits {
            timeout: self.value(|settings| settings.limits.timeout),
            memory: self.value(|settings| settings.limits.memory),
            processes: self.value(|settings| settings.limits.processes),
        }
    }

    pub fn history(&self) -> HistoryLimits {
        HistoryLimits {
            enabled: self.value(|settings| settings.history.enabled).unwrap_or(true),
            max_size: self.value(|settings| settings.history.max_size).map_or(2 << 30, |size| size.0),
            max_age: self
                .value(|settings| settings.history.max_age)
                .map_or(Duration::from_secs(7 * 86_400), |age| age.0),
        }
    }

    /// The layer that locks this key.
    pub fn lock(&self, key: &str) -> Option<&Layer> {
        self.layers.iter().find(|layer| layer.settings.locked.iter().any(|lock| covers(lock, key)))
    }
}
