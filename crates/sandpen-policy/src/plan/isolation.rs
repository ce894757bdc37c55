//! What the layers add up to for the back ends that are used only when named.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::layers::Source;
use crate::settings::{Container, Microvm};
use crate::{Backend, Error, Machine, Policy, Result};

/// The last layer's value of each setting.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Isolation {
    pub container: Container,
    pub microvm: Microvm,
    /// The variables that the policy gives a value, which an image's don't replace.
    pub named_variables: BTreeSet<String>,
}

impl Isolation {
    pub(super) fn of(policy: &Policy, machine: &Machine) -> Result<Self> {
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
            _ if policy
                .layers
                .last()
                .is_some_and(|last| last.source == Source::Flags && last.settings.container.image.is_some()) =>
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
