//! Codex's network: a switch, and a proxy whose settings come from a permission profile and from `features`.

use std::collections::BTreeMap;

use anyhow::Context;
use serde::Deserialize;

use super::Rest;
use crate::foreign::{Translation, on_every_port};

/// These open more, or say where Codex's proxy listens.
const NO_RESTRICTION: &str = "allow_local_binding allow_upstream_proxy dangerously_allow_all_unix_sockets \
    dangerously_allow_non_loopback_proxy enable_socks5 enable_socks5_udp proxy_url socks_url";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Network {
    pub enabled: Option<bool>,
    mode: Option<String>,
    domains: Option<BTreeMap<String, Verdict>>,
    unix_sockets: BTreeMap<String, Verdict>,
    #[serde(flatten)]
    rest: Rest,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Allow,
    #[serde(alias = "none")]
    Deny,
}

/// All that the tables add up to.
#[derive(Default)]
pub struct Proxy {
    /// Only what is listed gets through.
    filters: bool,
    limited_by: Option<String>,
    domains: BTreeMap<String, Verdict>,
    sockets: BTreeMap<String, Verdict>,
}

impl Proxy {
    pub fn add(&mut self, to: &mut Translation, table: &str, network: &Network) {
        self.filters |= network.domains.is_some();
        self.domains.extend(network.domains.clone().unwrap_or_default());
        self.sockets.extend(network.unix_sockets.clone());
        if let Some(mode) = &network.mode {
            self.limited_by = (mode != "full").then(|| format!("{table}.mode"));
        }
        for key in network.rest.keys() {
            if NO_RESTRICTION.split(' ').any(|known| known == key) {
                to.note(format!("{table}.{key}"), "left out; the sandbox has a gateway and a localhost of its own");
            } else {
                self.add_unknown(to, format!("{table}.{key}"));
            }
        }
    }

    /// `features.network_proxy`, which is a switch or a table.
    pub fn add_feature(&mut self, to: &mut Translation, feature: &toml::Value) -> anyhow::Result<()> {
        const KEY: &str = "features.network_proxy";
        let network = match feature.as_bool() {
            Some(enabled) => Network { enabled: Some(enabled), ..Network::default() },
            None => feature.clone().try_into().context(KEY)?,
        };
        if network.enabled != Some(false) {
            self.filters = true;
            // What a profile denies stays denied.
            let denied: Vec<_> = self.domains.clone().into_iter().filter(|(_, it)| *it == Verdict::Deny).collect();
            self.add(to, KEY, &network);
            self.domains.extend(denied);
        }
        Ok(())
    }

    /// It may narrow the network, which then can't be left open.
    pub fn add_unknown(&mut self, to: &mut Translation, key: String) {
        self.filters = true;
        to.leak(key, "an unknown key, which may forbid something; only listed hosts are allowed");
    }

    pub fn translate(self, to: &mut Translation, is_on: bool) -> anyhow::Result<()> {
        to.settings.network.open = (is_on && !self.filters && self.limited_by.is_none()).then_some(true);
        if !is_on {
            return Ok(());
        }
        if let Some(key) = self.limited_by {
            let hosts = self.domains.iter().filter(|(_, it)| **it == Verdict::Allow).map(|(host, _)| &**host);
            let hosts = hosts.collect::<Vec<_>>().join(", ");
            to.note(key, format!("sandpen can't keep a host to reading, so none is allowed; left out: {hosts}"));
            return Ok(());
        }
        for (pattern, verdict) in self.domains {
            let apex = pattern.strip_prefix("**.");
            for entry in apex.map_or(vec![pattern.clone()], |apex| vec![apex.into(), format!("*.{apex}")]) {
                let network = &mut to.settings.network;
                match verdict {
                    Verdict::Allow => network.allow.push(on_every_port(&entry).context("network.domains")?.into()),
                    Verdict::Deny => network.deny.push(entry.parse().context("network.domains")?),
                }
            }
        }
        crate::foreign::deny_beyond_the_star(&to.allowed_hosts(), &mut to.settings.network.deny)?;
        let allowed = self.sockets.into_iter().filter(|(_, verdict)| *verdict == Verdict::Allow);
        to.settings.files.sockets.extend(allowed.map(|(path, _)| path.into()));
        Ok(())
    }
}
