//! The part of a plan that the gateway carries out. It holds no secret's value.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::ShownFile;
use super::builder::Builder;
use super::secrets::SecretSource;
use crate::hosts::requests::{HttpRequest, Permit, Site};
use crate::hosts::{Destination, HostPattern, HostRules};
use crate::layers::{Layer, Source};
use crate::settings::{Network, Registry};
use crate::{Access, Answer, BUILT_IN, Effect, Error, Found, Guarantee, Machine, Plan, Policy, Reason, Result, Rule};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Egress {
    pub hosts: HostRules,
    pub published: BTreeSet<u16>,
    pub secrets: BTreeMap<String, SecretSource>,
    pub logins: Vec<crate::profiles::Lent>,
    /// With the layer that asked. Their hosts are known once their configuration has been read.
    pub registries: BTreeMap<Registry, String>,
    /// The gateway can end TLS, so rules for requests can be granted.
    pub has_authority: bool,
}

impl Builder<'_> {
    pub fn egress(&mut self) -> Result<()> {
        let policy = self.policy;
        for layer in &policy.layers {
            self.hosts(layer)?;
            self.secrets(layer)?;
        }
        self.mention_wide_secrets();
        if let Some(log) = policy.audit_file(self.machine).filter(|log| !is_stream(log)) {
            self.guard(&log, Effect::Protect, Reason::Own);
        }
        if self.plan.open_network { self.refuse_what_needs_the_gateway() } else { Ok(()) }
    }

    fn hosts(&mut self, layer: &Layer) -> Result<()> {
        let network = &layer.settings.network;
        network.allow.iter().chain(&network.download).try_for_each(|site| self.check_site(site, layer))?;
        let egress = &mut self.plan.egress;
        if layer.source != Source::Project {
            network.base.iter().for_each(|host| egress.hosts.add_base(host.clone(), &layer.name));
        } else if !network.base.is_empty() {
            self.plan.notices.push(format!("{}: a project can't set `network.base`; use `allow`", layer.name));
        }
        network.allow.iter().for_each(|site| egress.hosts.add_site(site, &layer.name));
        let permits = network.download.iter().map(Permit::download);
        let permits = permits.chain(network.requests.iter().cloned().map(Permit::Request));
        for permit in permits.chain(network.push.iter().cloned().map(Permit::Push)) {
            egress.hosts.add_permit(permit, &layer.name);
        }
        for rule in &network.deny_requests {
            egress.hosts.deny_requests(rule.clone(), &layer.name, layer.source == Source::Project);
        }
        network.deny.iter().for_each(|host| egress.hosts.add_deny(host.clone(), &layer.name));
        for (name, address) in &network.resolve {
            egress.hosts.pin(name, *address).map_err(|error| Error::invalid(&layer.name, error))?;
            // A pin of a base host would take it away as surely as a deny.
            let is_base = |host: &HostPattern| name.trim().parse().is_ok_and(|name| host.covers_host(&name));
            let mut bases = self.policy.layers.iter().filter(|other| other.source != Source::Project);
            if layer.source == Source::Project && bases.any(|other| other.settings.network.base.iter().any(is_base)) {
                return Err(Error::invalid(&layer.name, format!("{name} is a base host, so a project can't pin it")));
            }
        }
        egress.published.extend(network.publish.iter().map(|port| port.get()));
        egress.registries.extend(network.registries.iter().map(|registry| (*registry, layer.name.clone())));
        Ok(())
    }

    /// An entry that says more than is enforced must not do so in silence.
    pub(super) fn check_site(&mut self, site: &Site, layer: &Layer) -> Result<()> {
        if site.is_cut_short {
            let notice = "a rule goes only by an HTTP URL's path, so all of this is allowed";
            self.plan.notices.push(format!("{}: {notice}: {site}", layer.name));
        }
        site.check_path(&site.to_string()).map_err(|error| Error::invalid(&layer.name, error))
    }

    fn refuse_what_needs_the_gateway(&mut self) -> Result<()> {
        let plan = &mut self.plan;
        for Layer { name, source, settings, .. } in &self.policy.layers {
            if !(settings.secrets.is_empty() && settings.network.registries.is_empty()) {
                let problem = "secrets and registries need the gateway, and an open network has none; \
                               use --allow-host '*' in place of --open-network";
                return Err(Error::invalid(name, problem));
            }
            let Network { deny, deny_requests, push, resolve, .. } = &settings.network;
            if deny.is_empty() && deny_requests.is_empty() && push.is_empty() && resolve.is_empty() {
                continue;
            }
            if *source == Source::System || !plan.accepted.contains(&Guarantee::Network) {
                let waiver = if *source == Source::System { "" } else { ", or add --accept-unenforced network" };
                let problem = "`deny`, `deny_requests`, `push` and `resolve` can't hold on an open network; \
                               use --allow-host '*' in its place";
                return Err(Error::invalid(name, format!("{problem}{waiver}")));
            }
            plan.unenforced.insert(Guarantee::Network);
        }
        Ok(())
    }
}

fn is_stream(path: &Path) -> bool {
    path.starts_with("/dev") && !path.starts_with("/dev/shm")
}

impl Policy {
    pub fn audit_file(&self, machine: &Machine) -> Option<PathBuf> {
        let named = |layer: &Layer| Some(layer.base.join(machine.expand(layer.settings.audit.file.as_ref()?)));
        self.layers.iter().rev().find_map(named)
    }

    /// A SHA-256 of the workspace and of what each layer says, but for where the audit log goes.
    pub fn hash(&self) -> String {
        let unlogged = |layer: &Layer| crate::Settings { audit: Default::default(), ..layer.settings.clone() };
        let layers: Vec<_> = self.layers.iter().map(unlogged).filter(|layer| *layer != Default::default()).collect();
        crate::files::digest(format!("{:?}", (&self.workspace, layers)).as_bytes())
    }
}

impl Plan {
    pub fn why_connect(&self, destination: &Destination) -> Answer {
        if self.open_network {
            return Answer::new(true, "the network is open", BUILT_IN, None);
        }
        let verdict = self.egress.hosts.decide(destination);
        Answer::new(verdict.allowed, verdict.rule, verdict.layer, verdict.fix)
    }

    pub fn why_request(&self, request: &HttpRequest) -> Answer {
        if self.open_network {
            return self.why_connect(&request.destination);
        }
        let verdict = self.egress.hosts.decide_request(request);
        Answer::new(verdict.allowed, verdict.rule, verdict.layer, verdict.fix)
    }

    /// Shows `content` in place of a file that exists, unless that is hidden.
    pub fn show_instead(&mut self, path: &Path, content: Vec<u8>) {
        let found = crate::resolve(path);
        let is_hidden = self.rules.decide(Access::Read, &found.path).0.is_some_and(|rule| rule.effect == Effect::Hide);
        if found.found != Found::File || is_hidden {
            return;
        }
        self.links.retain(|link| !found.links.contains(link));
        self.links.extend(found.links);
        for effect in [Effect::Protect, Effect::Read] {
            self.rules.add(Rule::built_in(found.path.clone(), found.found, effect, Reason::Dotfile));
        }
        self.shown_files.retain(|known| known.path != found.path);
        self.shown_files.push(ShownFile { path: found.path, content, differs: true });
    }

    /// Keeps commands from changing, or making, a file that the launcher will read at a later start.
    pub fn protect_settings(&mut self, path: &Path) {
        let found = crate::resolve(path);
        let links = found.links.into_iter().map(|link| (link.path, Found::Nothing));
        for (path, found) in links.chain([(found.path, found.found)]) {
            self.rules.add(Rule::built_in(path, found, Effect::Protect, Reason::Settings));
        }
    }
}
