//! The settings of the back ends that are used only when named.

use std::collections::BTreeSet;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::settings::Engine;
use crate::{Backend, Error, Machine, Policy, Result, Settings};

pub(crate) const KEYS: &[&str] =
    &["container.image", "container.engine", "microvm.qemu", "microvm.kernel", "microvm.emulate"];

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

/// The last layer's value of each setting.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Isolation {
    pub container: Container,
    pub microvm: Microvm,
    /// The variables that the policy gives a value, which an image's don't replace.
    pub named_variables: BTreeSet<String>,
}

impl Isolation {
    pub(crate) fn of(policy: &Policy, machine: &Machine) -> Result<Self> {
        let path = |key: fn(&Microvm) -> &Option<PathBuf>| {
            let mut layers = policy.layers.iter().rev();
            layers.find_map(|layer| Some(layer.base.join(machine.expand(key(&layer.settings.microvm).as_ref()?))))
        };
        let emulate = policy.value(|settings| settings.microvm.emulate);
        let microvm = Microvm { qemu: path(|vm| &vm.qemu), kernel: path(|vm| &vm.kernel), emulate };
        let mut isolation = Self { microvm, ..Self::default() };
        let settings = || policy.layers.iter().map(|layer| &layer.settings);
        match policy.backend() {
            Backend::Container => {
                isolation.container = Container {
                    image: policy.value(|settings| settings.container.image.clone()),
                    engine: policy.value(|settings| settings.container.engine),
                };
                let named = settings().flat_map(|s| s.env.pass.iter().chain(s.env.set.keys()).chain(s.secrets.keys()));
                isolation.named_variables = named.cloned().collect();
            }
            // A file may name an image for when the back end is chosen. A flag is meant for this run.
            _ if policy.layers.last().is_some_and(|last| {
                last.source == crate::layers::Source::Flags && last.settings.container.image.is_some()
            }) =>
            {
                return Err(Error::invalid(
                    "--image",
                    "only the container back end has images; add --backend container",
                ));
            }
            _ => {}
        }
        let is_name = |image: &str| {
            image.starts_with(|first: char| first.is_ascii_alphanumeric())
                && image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c))
                // Podman would take these for a file to load, or a place to fetch from.
                && !["oci:", "oci-archive:", "dir:", "docker-archive:", "docker-daemon:", "docker://", "tarball:", "sif:"]
                    .iter()
                    .any(|transport| image.starts_with(transport))
        };
        match &isolation.container.image {
            Some(image) if !is_name(image) => {
                Err(Error::invalid(format!("{image:?}"), "not an image's name, such as debian:12"))
            }
            _ => Ok(isolation),
        }
    }
}

/// Any change counts, since nothing says which of two images is the narrower.
pub(crate) fn widened(below: &Policy, next: &Settings) -> impl Iterator<Item = &'static str> {
    fn changes<T: PartialEq>(below: &Policy, next: &Settings, key: fn(&Settings) -> Option<T>) -> bool {
        key(next).is_some() && key(next) != below.value(key)
    }
    let changed = [
        changes(below, next, |settings| settings.container.image.clone()),
        changes(below, next, |settings| settings.container.engine),
        changes(below, next, |settings| settings.microvm.qemu.clone()),
        changes(below, next, |settings| settings.microvm.kernel.clone()),
        changes(below, next, |settings| settings.microvm.emulate),
    ];
    KEYS.iter().zip(changed).filter_map(|(key, changed)| changed.then_some(*key))
}
