//! The part of a plan that the gateway carries out. It holds no secret's value.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::ShownFile;
use super::builder::Builder;
use crate::hosts::{Destination, HostPattern, HostRules};
use crate::layers::{Layer, Source};
use crate::settings::Registry;
use crate::{Access, Answer, BUILT_IN, Effect, Error, Found, Guarantee, Machine, Plan, Policy, Reason, Result, Rule};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Egress {
    pub hosts: HostRules,
    pub published: BTreeSet<u16>,
    pub secrets: BTreeMap<String, SecretSource>,
    /// With the layer that asked. Their hosts are known once their configuration has been read.
    pub registries: BTreeMap<Registry, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SecretSource {
    pub hosts: Vec<HostPattern>,
    pub file: Option<OsString>,
}

impl Builder<'_> {
    pub fn egress(&mut self) -> Result<()> {
        let policy = self.policy;
        for layer in &policy.layers {
            self.hosts(layer)?;
            self.secrets(layer)?;
        }
        if let Some(log) = policy.audit_file(self.machine).filter(|log| !is_stream(log)) {
            self.guard(&log, Effect::Protect, Reason::Own);
        }
        if self.plan.open_network { self.refuse_what_needs_the_gateway() } else { Ok(()) }
    }

    fn hosts(&mut self, layer: &Layer) -> Result<()> {
        let (network, egress) = (&layer.settings.network, &mut self.plan.egress);
        if layer.source != Source::Project {
            network.base.iter().for_each(|host| egress.hosts.add_base(host.clone(), &layer.name));
        } else if !network.base.is_empty() {
            self.plan.notices.push(format!("{}: a project can't set `network.base`; use `allow`", layer.name));
        }
        network.allow.iter().for_each(|host| egress.hosts.add_allow(host.clone(), &layer.name));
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

    fn secrets(&mut self, layer: &Layer) -> Result<()> {
        for (name, secret) in &layer.settings.secrets {
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(Error::invalid(&layer.name, "a secret is named by a variable: letters, digits and `_`"));
            }
            let file = secret.file.as_deref().map(|file| self.hide_secret_file(layer, file)).transpose()?;
            let hosts = if self.policy.replaces_hosts(layer, name) { &[][..] } else { &secret.hosts };
            let egress = &mut self.plan.egress;
            hosts.iter().for_each(|host| egress.hosts.add_allow(host.clone(), &layer.name));
            let source = egress.secrets.entry(name.clone()).or_default();
            source.hosts.extend(hosts.iter().cloned());
            source.file = file.or(source.file.take());
        }
        Ok(())
    }

    fn hide_secret_file(&mut self, layer: &Layer, named: &Path) -> Result<OsString> {
        let found = self.resolve(&layer.base.join(self.machine.expand(named)));
        if found.links.iter().any(|link| self.in_project(&link.path)) {
            let problem = "a link in the workspace, which a command may have made; name the secret's real file";
            return Err(Error::invalid(named.display(), problem));
        }
        let rule = Rule::built_in(found.path.clone(), found.found, Effect::Hide, Reason::Credentials);
        self.pin_links(&found, &rule);
        self.plan.rules.add(rule);
        Ok(found.path.into())
    }

    fn refuse_what_needs_the_gateway(&mut self) -> Result<()> {
        let plan = &mut self.plan;
        for Layer { name, source, settings, .. } in &self.policy.layers {
            if !(settings.secrets.is_empty() && settings.network.registries.is_empty()) {
                let problem = "secrets and registries need the gateway, and an open network has none; \
                               use --allow-host '*' in place of --open-network";
                return Err(Error::invalid(name, problem));
            }
            if settings.network.deny.is_empty() && settings.network.resolve.is_empty() {
                continue;
            }
            if *source == Source::System || !plan.accepted.contains(&Guarantee::Network) {
                let waiver = if *source == Source::System { "" } else { ", or add --accept-unenforced network" };
                let problem = "`deny` and `resolve` can't hold on an open network; use --allow-host '*' in its place";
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
    /// A profile only guesses where a key belongs: that of a company's gateway must not go to the public API as well.
    /// So its hosts give way to any that the user names, whatever the order, and to those of a later profile.
    fn replaces_hosts(&self, layer: &Layer, secret: &str) -> bool {
        let rank = |layer: &Layer| (layer.source != Source::Profile, !layer.name.ends_with(&format!("({BUILT_IN})")));
        let names_hosts = |layer: &&Layer| layer.settings.secrets.get(secret).is_some_and(|own| !own.hosts.is_empty());
        let winner = self.layers.iter().filter(names_hosts).max_by_key(|layer| rank(layer));
        layer.source == Source::Profile && winner.is_some_and(|winner| !std::ptr::eq(winner, layer))
    }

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
