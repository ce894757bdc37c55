//! The tables of the back ends that are used only when named: `[container]` and `[microvm]`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Engine;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Container {
    /// An image that the engine has already. Without one, the host's system folders.
    pub image: Option<String>,
    /// Without it, Podman if that is installed, or else Docker.
    pub engine: Option<Engine>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Microvm {
    /// The QEMU to run, which the policy must make readable. Without it, the system's.
    pub qemu: Option<PathBuf>,
    /// The guest's kernel, with its modules in `lib/modules` beside its folder. Without it, the newest in /boot.
    pub kernel: Option<PathBuf>,
    /// Emulate the processor in software, even where KVM works.
    pub emulate: Option<bool>,
}
