//! Allows downloads from a package manager's registries, and knows them again in a denial.

use std::path::Path;
use std::sync::{Arc, Mutex};

use sandpen_egress::registry::{self, Reader, Sources};
use sandpen_egress::{Inside, RegistryFinder, Trust};
use sandpen_policy::Plan;
use sandpen_policy::catalog::REGISTRY_CLIENTS;
use sandpen_policy::hosts::requests::Permit;
use sandpen_policy::hosts::{Host, HostRules};
use sandpen_policy::pattern::wildcard;
use sandpen_policy::settings::Registry;

use super::defaults;
use super::launcher::variables;
use crate::denials::Journal;
use crate::terms::Apart;
use crate::{Error, lock};

pub fn read(
    tool: Registry,
    apart: &Apart,
    plan: &Plan,
    trust: &mut Trust,
    inside: &mut Inside,
) -> Result<Sources, Error> {
    let (home, launcher) = (&apart.machine.home, &variables(&apart.machine));
    let ask = &|question: &str| defaults::ask(apart, plan, question);
    Ok(registry::load(Reader { tool, home, launcher, ask, trust, inside, found: Sources::default() })?)
}

/// Over SSH a download can't be told from an upload.
pub fn allow(sources: &Sources, rules: &mut HostRules, layer: &str) {
    for host in &sources.hosts {
        match sources.indexes.iter().any(|index| host.allows(&index.root.destination)) {
            true => rules.add_permit(Permit::download(&host.clone().into()), layer),
            false => rules.add_allow(host.clone(), layer),
        }
        rules.expect_private(host.clone());
    }
}

/// Nothing is read or asked until a package manager is denied a host.
pub fn finder(apart: Arc<Apart>, journal: Arc<Journal>) -> RegistryFinder {
    let known = Mutex::new(std::collections::BTreeMap::new());
    Arc::new(move |host: &Host| {
        let (plan, line) = (&journal.plan, journal.last_client()?);
        let programs: Vec<_> =
            line.split([' ', ';', '&', '(']).filter_map(|word| Path::new(word).file_name()).collect();
        let is_client = |name: &&str| programs.iter().any(|it| wildcard(name.as_bytes(), it.as_encoded_bytes(), false));
        let tools = REGISTRY_CLIENTS.iter().filter(|(_, clients)| clients.iter().any(is_client));
        let mut tools =
            tools.filter_map(|(name, _)| name.parse().ok()).filter(|it| !plan.egress.registries.contains_key(it));
        tools.find(|&tool| {
            let read = || read(tool, &apart, plan, &mut Trust::default(), &mut Inside::default());
            let mut known = lock(&known);
            let hosts = known.entry(tool).or_insert_with(|| read().map(|sources| sources.hosts).unwrap_or_default());
            hosts.iter().any(|pattern| pattern.covers_host(host))
        })
    })
}
