//! Where each secret's value comes from, and which requests may get it. A plan holds no value.

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::SecretCommand;
use super::builder::Builder;
use crate::hosts::HostPattern;
use crate::hosts::requests::{Permit, RequestRule, Site};
use crate::layers::{Layer, Source};
use crate::settings::Secret;
use crate::{BUILT_IN, Effect, Error, Policy, Reason, Result, Rule};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SecretSource {
    pub hosts: Vec<HostPattern>,
    /// The requests to those hosts that get the value.
    pub requests: Vec<RequestRule>,
    pub file: Option<OsString>,
    pub command: Option<SecretCommand>,
}

impl Builder<'_> {
    pub(super) fn secrets(&mut self, layer: &Layer) -> Result<()> {
        for (name, secret) in &layer.settings.secrets {
            if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                return Err(Error::invalid(&layer.name, "a secret is named by a variable: letters, digits and `_`"));
            } else if secret.file.is_some() && secret.command.is_some() {
                return Err(Error::invalid(
                    &layer.name,
                    format!("secret {name} has a `file` and a `command`; keep one"),
                ));
            }
            secret.hosts.iter().try_for_each(|site| self.check_site(site, layer))?;
            let file = secret.file.as_deref().map(|file| self.hide_secret_file(layer, file)).transpose()?;
            let source = self.plan.egress.secrets.entry(name.clone()).or_default();
            source.file = file.or(source.file.take());
            if !self.policy.replaces_hosts(layer, name) {
                self.requests_of_secret(layer, name, secret)?;
            }
        }
        Ok(())
    }

    fn requests_of_secret(&mut self, layer: &Layer, name: &str, secret: &Secret) -> Result<()> {
        let rules = &mut self.plan.egress.hosts;
        let source = self.plan.egress.secrets.entry(name.into()).or_default();
        for rule in secret.requests.iter().flatten() {
            if !(secret.hosts.is_empty() || secret.hosts.iter().any(|site| share_a_host(site, &rule.site))) {
                return Err(Error::invalid(&layer.name, format!("secret {name}: `{rule}` is for none of its `hosts`")));
            }
            rules.add_permit(Permit::Request(rule.clone()), &layer.name);
            source.hosts.extend(secret.hosts.is_empty().then(|| rule.site.hosts.clone()));
            source.requests.push(rule.clone());
        }
        // The `requests` of one layer hold for the same host in another.
        let in_all_layers = self.policy.layers.iter().filter_map(|layer| layer.settings.secrets.get(name));
        for site in &secret.hosts {
            let is_about_it = |other: &&Secret| {
                let named = other.hosts.iter().chain(other.requests.iter().flatten().map(|rule| &rule.site));
                let mut named = named.peekable();
                named.peek().is_none() || named.any(|other| share_a_host(site, other))
            };
            let mut limits = in_all_layers.clone().filter(is_about_it).filter_map(|other| other.requests.as_ref());
            if limits.clone().next().is_none() {
                rules.add_site(site, &layer.name);
            }
            if limits.all(Vec::is_empty) {
                let whole = if site.has_path() { site.clone() } else { site.hosts.clone().into() };
                source.requests.push(RequestRule::all_of(&whole));
            }
            source.hosts.push(site.hosts.clone());
        }
        Ok(())
    }

    /// A rule for a few requests reads as a limit, which it is not beside a secret that allows the host whole.
    pub(super) fn mention_wide_secrets(&mut self) {
        let layers = self.policy.layers.iter().filter(|layer| layer.source != Source::Profile);
        let networks = layers.clone().map(|layer| &layer.settings.network);
        let sites = networks.flat_map(|it| it.download.iter().chain(it.requests.iter().map(|rule| &rule.site)));
        let named: Vec<_> = sites.filter(|site| site.hosts.host().is_some()).collect();
        let whole = if named.is_empty() { Vec::new() } else { self.plan.egress.hosts.allowed() };
        for (name, secret) in layers.flat_map(|layer| &layer.settings.secrets) {
            let mut wide = secret.hosts.iter().filter(|site| whole.contains(&site.hosts.to_string()));
            if let Some(site) =
                wide.find(|site| secret.requests.is_none() && named.iter().any(|it| share_a_host(site, it)))
            {
                let advice = "to hold it to your rules for requests, give the secret `requests = []` in a policy file";
                self.plan.notices.push(format!("the secret {name} allows every request to {site}; {advice}"));
            }
        }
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
}

fn share_a_host(one: &Site, other: &Site) -> bool {
    one.hosts.overlaps(&other.hosts)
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
}
