//! The lists of hosts from all layers, and the verdict on a destination.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::requests::{Permit, RequestRule, Site};
use super::{AddressClass, Destination, Host, HostError, HostPattern, Intranet};
use crate::layers::FLAGS;

const BUILT_IN: &str = "built-in";

/// Allowed or denied, by which rule of which layer, and the arguments that would allow it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostVerdict {
    pub allowed: bool,
    pub rule: String,
    pub layer: String,
    pub fix: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    pattern: HostPattern,
    layer: String,
}

impl Entry {
    fn verdict(&self, allowed: bool, list: &str) -> HostVerdict {
        HostVerdict { allowed, rule: format!("{list} {}", self.pattern), layer: self.layer.clone(), fix: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Base {
    entry: Entry,
    /// How many of the denies come from earlier layers, and so still bind it.
    earlier_denies: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct DeniedRequests {
    pub rule: RequestRule,
    pub layer: String,
    pub is_projects: bool,
}

/// The `[network]` lists. Add entries in the order of their layers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostRules {
    base: Vec<Base>,
    allow: Vec<Entry>,
    deny: Vec<Entry>,
    /// Each with its layer.
    pub(super) permits: Vec<(Permit, String)>,
    pub(super) denied_requests: Vec<DeniedRequests>,
    /// Names that the user's own settings give to a server, which may well be in a private network.
    inner_names: Vec<HostPattern>,
    pins: BTreeMap<String, IpAddr>,
    /// If present, the flags' entries mean what they do in sandbox-runtime.
    pub(crate) intranet: Option<Intranet>,
}

impl HostRules {
    /// Allows a host that no deny of this or a later layer removes.
    pub fn add_base(&mut self, pattern: HostPattern, layer: &str) {
        let earlier_denies = self.deny.iter().rposition(|deny| deny.layer != layer).map_or(0, |last| last + 1);
        self.base.push(Base { entry: Entry { pattern, layer: layer.to_owned() }, earlier_denies });
    }

    pub fn add_allow(&mut self, pattern: HostPattern, layer: &str) {
        self.allow.push(Entry { pattern, layer: layer.to_owned() });
    }

    /// Allows the hosts whole, or all below the site's path if it has one.
    pub fn add_site(&mut self, site: &Site, layer: &str) {
        match site.has_path() {
            true => self.add_permit(Permit::Request(RequestRule::all_of(site)), layer),
            false => self.add_allow(site.hosts.clone(), layer),
        }
    }

    pub fn add_permit(&mut self, permit: Permit, layer: &str) {
        self.permits.push((permit, layer.to_owned()));
    }

    /// Takes back one `add_permit`.
    pub fn remove_permit(&mut self, permit: &Permit, layer: &str) {
        if let Some(place) = self.permits.iter().position(|(known, its)| known == permit && its == layer) {
            self.permits.remove(place);
        }
    }

    pub fn deny_requests(&mut self, rule: RequestRule, layer: &str, is_projects: bool) {
        self.denied_requests.push(DeniedRequests { rule, layer: layer.to_owned(), is_projects });
    }

    /// Lets a name resolve to a private address. It allows nothing.
    pub fn expect_private(&mut self, name: HostPattern) {
        self.inner_names.push(name);
    }

    /// Takes back one `add_allow`.
    pub fn remove_allow(&mut self, pattern: &HostPattern, layer: &str) {
        if let Some(place) = self.allow.iter().position(|entry| entry.pattern == *pattern && entry.layer == layer) {
            self.allow.remove(place);
        }
    }

    pub fn add_deny(&mut self, pattern: HostPattern, layer: &str) {
        self.deny.push(Entry { pattern, layer: layer.to_owned() });
    }

    /// Puts new lists in place of the flags'. That layer is the last, so each base keeps the denies that bind it.
    pub fn replace_flags(&mut self, allow: Vec<HostPattern>, deny: Vec<HostPattern>, intranet: Intranet) {
        for (list, new) in [(&mut self.allow, allow), (&mut self.deny, deny)] {
            list.retain(|entry| entry.layer != FLAGS);
            list.extend(new.into_iter().map(|pattern| Entry { pattern, layer: FLAGS.into() }));
        }
        self.intranet = Some(intranet);
    }

    /// Whether a `connect` to the sandbox's loopback leads to the host's. In sandbox-runtime only the proxy leads
    /// there, so an entry for every port leaves the sandbox its own servers.
    pub fn takes_loopback(&self, destination: &Destination) -> bool {
        let names_port = |pattern: &HostPattern| pattern.port().is_some() && pattern.allows(destination);
        self.decide(destination).allowed && (self.intranet.is_none() || self.allowed_patterns().any(names_port))
    }

    /// Makes the name mean this address. It allows nothing.
    pub fn pin(&mut self, name: &str, address: IpAddr) -> Result<(), HostError> {
        match name.trim().parse()? {
            Host::Name(name) if name != "localhost" => {
                self.pins.insert(name, address.to_canonical());
                Ok(())
            }
            _ => Err(HostError::new(name, "only a name other than localhost can be pinned; write NAME=ADDRESS")),
        }
    }

    /// The address that `resolve` gives this host.
    pub fn pinned(&self, host: &Host) -> Option<IpAddr> {
        match host {
            Host::Name(name) => self.pins.get(name).copied(),
            Host::Address(_) => None,
        }
    }

    /// Whether nothing is allowed, so that the sandbox has no network.
    pub fn is_empty(&self) -> bool {
        self.base.is_empty() && self.allow.is_empty() && self.permits.is_empty()
    }

    /// The hosts that are allowed whole or in part.
    pub fn allowed_patterns(&self) -> impl Iterator<Item = &HostPattern> {
        self.whole_patterns().chain(self.permits().map(|permit| &permit.site().hosts))
    }

    pub fn permits(&self) -> impl Iterator<Item = &Permit> {
        self.permits.iter().map(|(permit, _)| permit)
    }

    fn whole_patterns(&self) -> impl Iterator<Item = &HostPattern> {
        self.base.iter().map(|base| &base.entry).chain(&self.allow).map(|entry| &entry.pattern)
    }

    /// The base and allow entries, sorted, each once.
    pub fn allowed(&self) -> Vec<String> {
        sorted(self.whole_patterns())
    }

    /// The rules that allow requests, and those that deny them, sorted, each once.
    pub fn request_rules(&self) -> (Vec<String>, Vec<String>) {
        (sorted(self.permits()), sorted(self.denied_requests.iter().map(|deny| &deny.rule)))
    }

    /// The deny entries, sorted, each once.
    pub fn denied(&self) -> Vec<String> {
        sorted(self.deny.iter().map(|entry| &entry.pattern))
    }

    /// Whether some port of this host may be allowed, so that its name should get an address.
    pub fn may_reach(&self, host: &Host) -> bool {
        let open = |pattern: &HostPattern, denies: &[Entry]| {
            pattern.covers_host(host)
                && !denies.iter().any(|deny| deny.pattern.port().is_none() && deny.pattern.covers_host(host))
        };
        self.base.iter().any(|base| open(&base.entry.pattern, &self.deny[..base.earlier_denies]))
            || self.allow.iter().any(|entry| open(&entry.pattern, &self.deny))
            || self.permits().any(|permit| open(&permit.site().hosts, &self.deny))
    }

    /// The verdict on a destination as the program names it. A name that isn't pinned must also pass
    /// [`Self::decide_address`] once it is resolved.
    pub fn decide(&self, destination: &Destination) -> HostVerdict {
        let (base, denies) = self.standing(destination);
        let pinned = self.pinned(&destination.host);
        let deny = denies.iter().find(|deny| deny.pattern.denies(destination));
        if let Some(deny) = deny.or_else(|| deny_of_address(denies, pinned?, destination.port)) {
            return deny.verdict(false, "denied host");
        }
        if let Some(base) = base {
            return base.verdict(true, "base host");
        }
        if let Some(entry) = self.allow.iter().find(|entry| entry.pattern.allows(destination)) {
            return entry.verdict(true, "allowed host");
        }
        match self.permits.iter().find(|(permit, _)| permit.site().hosts.allows(destination)) {
            Some((permit, layer)) => {
                let rule = format!("only for some requests, as by {permit}");
                HostVerdict { allowed: true, rule, layer: layer.clone(), fix: None }
            }
            None => refusal("host not allowed".to_owned(), destination),
        }
    }

    /// Whether it is allowed by more than rules for requests.
    pub fn allows_whole(&self, destination: &Destination) -> bool {
        self.whole_patterns().any(|pattern| pattern.allows(destination)) && self.decide(destination).allowed
    }

    pub(super) fn is_base(&self, destination: &Destination) -> bool {
        self.standing(destination).0.is_some()
    }

    /// The verdict on a destination whose name resolved to `address`.
    pub fn decide_address(&self, destination: &Destination, address: IpAddr) -> HostVerdict {
        let verdict = self.decide(destination);
        let resolved = Destination { host: address.into(), port: destination.port };
        if !verdict.allowed || destination.host.is_same(&resolved.host) {
            return verdict;
        }
        if let Some(deny) = deny_of_address(self.standing(destination).1, address, destination.port) {
            return deny.verdict(false, "denied host");
        }
        let class = AddressClass::of(address);
        let pinned = self.pinned(&destination.host) == Some(address.to_canonical());
        let is_inner = class != AddressClass::LinkLocal && self.inner_names.iter().any(|name| name.allows(destination));
        if pinned || is_inner || self.allows_whole(&resolved) {
            return verdict;
        }
        if self.intranet.as_ref().is_some_and(|intranet| intranet.refuses(address)) {
            let rule = "the name resolves to a denied address".to_owned();
            return HostVerdict { allowed: false, rule, layer: FLAGS.to_owned(), fix: None };
        }
        let is_admitted = |intranet: &Intranet| verdict.layer == FLAGS && intranet.admits(address);
        if class == AddressClass::Public || self.intranet.as_ref().is_some_and(is_admitted) {
            return verdict;
        }
        let mut verdict = refusal(format!("the name resolves to a {class} address"), &resolved);
        // A pin opens that address to this name alone, so it is narrower than allowing the address.
        verdict.fix = verdict.fix.map(|_| vec!["--resolve".to_owned(), format!("{}={address}", destination.host)]);
        verdict
    }

    /// The earliest base entry that covers the destination, and the denies that bind the destination.
    fn standing(&self, destination: &Destination) -> (Option<&Entry>, &[Entry]) {
        match self.base.iter().find(|base| base.entry.pattern.allows(destination)) {
            Some(base) => (Some(&base.entry), &self.deny[..base.earlier_denies]),
            None => (None, &self.deny),
        }
    }
}

fn deny_of_address(denies: &[Entry], address: IpAddr, port: u16) -> Option<&Entry> {
    let resolved = Destination { host: address.into(), port };
    denies.iter().find(|deny| deny.pattern.denies(&resolved))
}

/// Link-local addresses hand out a cloud machine's credentials, so no fix is offered for them.
fn refusal(rule: String, destination: &Destination) -> HostVerdict {
    let link_local = matches!(destination.host, Host::Address(ip) if AddressClass::of(ip) == AddressClass::LinkLocal);
    let fix = (!link_local).then(|| vec!["--allow-host".to_owned(), destination.as_entry()]);
    HostVerdict { allowed: false, rule, layer: BUILT_IN.to_owned(), fix }
}

fn sorted(entries: impl Iterator<Item = impl ToString>) -> Vec<String> {
    entries.map(|entry| entry.to_string()).collect::<BTreeSet<_>>().into_iter().collect()
}
