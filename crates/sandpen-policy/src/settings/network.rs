//! The tables of a layer that steer the gateway: `[network]`, `[secrets]` and `[audit]`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Registry;
use crate::hosts::HostPattern;
use crate::hosts::requests::{PushRule, RequestRule, Site};

/// A host is a name, "*.name", "*", an address or a URL, with an optional ":port" or ":*".
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// The host's network, unfiltered.
    pub open: Option<bool>,
    /// Allowed, and no deny of this or a later layer removes them. Never from a project's file.
    #[schemars(with = "Vec<String>")]
    pub base: Vec<HostPattern>,
    /// With no port, 80 and 443. "localhost:PORT" is that port of the host's loopback. A URL's path allows only that path
    /// and what is below it.
    #[schemars(with = "Vec<String>")]
    pub allow: Vec<Site>,
    /// Hosts or URLs that get only GET and HEAD with no body, and git's fetch.
    #[schemars(with = "Vec<String>")]
    pub download: Vec<Site>,
    /// As "GET,POST https://example.com/v1/**". "*" is any method or one segment, and "**" any depth.
    #[schemars(with = "Vec<String>")]
    pub requests: Vec<RequestRule>,
    /// Written as `requests` are. They beat every allow.
    #[schemars(with = "Vec<String>")]
    pub deny_requests: Vec<RequestRule>,
    /// As "https://example.com/me/app.git#agent/*": git may fetch, and update those branches, but delete none.
    #[schemars(with = "Vec<String>")]
    pub push: Vec<PushRule>,
    /// With no port, every port. Deny beats allow.
    #[schemars(with = "Vec<String>")]
    pub deny: Vec<HostPattern>,
    /// Ports inside, to be reachable on the host's loopback.
    pub publish: Vec<NonZeroU16>,
    /// The address that a name stands for. It may be a private one.
    pub resolve: BTreeMap<String, IpAddr>,
    /// Package managers whose registries may be downloaded from, with their tokens as secrets.
    pub registries: Vec<Registry>,
}

/// Inside, the variable holds a stand-in. Only requests to `hosts` get the value.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Secret {
    /// They are thereby allowed, unless there are `requests`.
    #[schemars(with = "Vec<String>")]
    pub hosts: Vec<Site>,
    /// Only these requests are allowed, and get the value. An empty list leaves the choice to the other rules.
    #[schemars(with = "Option<Vec<String>>")]
    pub requests: Option<Vec<RequestRule>>,
    /// A program and its arguments. It runs on the host and prints the value, and runs again after a 401.
    pub command: Option<Vec<String>>,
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
        Self {
            open: self.open.filter(|open| !open),
            deny: self.deny,
            deny_requests: self.deny_requests,
            ..Self::default()
        }
    }

    pub(crate) fn rule_count(&self) -> usize {
        let requests = self.download.len() + self.requests.len() + self.deny_requests.len() + self.push.len();
        requests + self.base.len() + self.allow.len() + self.deny.len() + self.publish.len() + self.resolve.len()
    }
}
