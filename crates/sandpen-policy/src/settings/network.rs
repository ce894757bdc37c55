//! The tables of a layer that steer the gateway: `[network]`, `[secrets]` and `[audit]`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Registry;
use crate::hosts::HostPattern;

/// A host is a name, "*.name", "*", an address or a URL, with an optional ":port" or ":*".
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// The host's network, unfiltered.
    pub open: Option<bool>,
    /// Allowed, and no deny of this or a later layer removes them. Never from a project's file.
    #[schemars(with = "Vec<String>")]
    pub base: Vec<HostPattern>,
    /// With no port, 80 and 443. "localhost:PORT" is that port of the host's loopback.
    #[schemars(with = "Vec<String>")]
    pub allow: Vec<HostPattern>,
    /// With no port, every port. Deny beats allow.
    #[schemars(with = "Vec<String>")]
    pub deny: Vec<HostPattern>,
    /// Ports inside, to be reachable on the host's loopback.
    pub publish: Vec<NonZeroU16>,
    /// The address that a name stands for. It may be a private one.
    pub resolve: BTreeMap<String, IpAddr>,
    /// Package managers whose private registries are allowed, with their tokens as secrets.
    pub registries: Vec<Registry>,
}

/// Inside, the variable holds a stand-in. Only requests to `hosts` get the value.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Secret {
    /// They are thereby allowed.
    #[schemars(with = "Vec<String>")]
    pub hosts: Vec<HostPattern>,
    /// Holds the value, and is hidden. Without it, the value is the launcher's variable.
    pub file: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    /// Gets a JSON line for each run, connection, denial and grant.
    pub file: Option<PathBuf>,
}

impl Network {
    /// What applies before a project is trusted.
    pub(crate) fn restrictions(self) -> Self {
        Self { open: self.open.filter(|open| !open), deny: self.deny, ..Self::default() }
    }

    pub(crate) fn rule_count(&self) -> usize {
        self.base.len() + self.allow.len() + self.deny.len() + self.publish.len() + self.resolve.len()
    }
}
