//! Which hosts, requests and registries can be granted.

use super::Grant;
use crate::hosts::requests::{Permit, RequestRule, Site};
use crate::hosts::{Destination, HostError, HostPattern};
use crate::settings::Registry;
use crate::{Plan, Settings};

impl Grant {
    /// For the network's flags in a denial's `fix`.
    pub fn from_flag(flag: &str, value: &str) -> Option<Self> {
        let kind = match flag {
            "--allow-host" => Self::Connect,
            "--allow-download" => Self::Download,
            "--allow-request" => Self::Request,
            "--allow-push" => Self::Push,
            "--registry" => Self::Registry,
            _ => return None,
        };
        Some(kind(value.into()))
    }

    #[doc(hidden)]
    pub fn permit(&self) -> Option<Result<Permit, HostError>> {
        match self {
            Self::Download(site) => Permit::from_flag("--allow-download", site),
            Self::Request(rule) => Permit::from_flag("--allow-request", rule),
            Self::Push(rule) => Permit::from_flag("--allow-push", rule),
            _ => None,
        }
    }

    pub(super) fn add_to_network(&self, settings: &mut Settings) -> Result<(), String> {
        let network = &mut settings.network;
        match (self, self.permit().transpose().map_err(|error| error.to_string())?) {
            (_, Some(Permit::Download(site))) => network.download.push(site),
            (_, Some(Permit::Request(rule))) => network.requests.push(rule),
            (_, Some(Permit::Push(rule))) => network.push.push(rule),
            (Self::Connect(host), _) => network.allow.push(host.parse::<Site>().map_err(|error| error.to_string())?),
            (Self::Registry(tool), _) => network.registries.push(tool.parse()?),
            _ => {}
        }
        Ok(())
    }
}

impl Plan {
    /// As `vet`, but for locks.
    pub(super) fn vet_network(&self, grant: &Grant) -> Result<Option<Grant>, String> {
        if let Some(permit) = grant.permit() {
            let permit = permit.map_err(|error| error.to_string())?;
            let is_whole = self.lacks_whole(&permit.site().hosts)?.is_none();
            // A push rule can be needed beside a whole host.
            let is_had = self.open_network
                || is_whole && !(matches!(permit, Permit::Push(_)) && self.egress.hosts.has_request_rules())
                || self.egress.hosts.permits().any(|known| *known == permit);
            return Ok((!is_had).then(|| grant.clone()));
        }
        match grant {
            Grant::Registry(tool) => {
                let is_had = self.egress.registries.contains_key(&tool.parse::<Registry>()?) || self.open_network;
                Ok((!is_had).then(|| grant.clone()))
            }
            Grant::Connect(text) => match text.parse::<Site>().map_err(|error| error.to_string())? {
                site if site.has_path() => self.vet_network(&Grant::Request(RequestRule::all_of(&site).to_string())),
                site => Ok(self.lacks_whole(&site.hosts)?.map(Grant::Connect)),
            },
            _ => Ok(None),
        }
    }

    /// The entry for this host, unless it is allowed whole already.
    fn lacks_whole(&self, pattern: &HostPattern) -> Result<Option<String>, String> {
        let entry = pattern.to_string();
        let host = pattern.host().filter(|_| !entry.contains('*')).ok_or("name one host, without a wildcard")?;
        let ports = pattern.port().map_or(vec![80, 443], |port| vec![port]);
        let mut places: Vec<_> = ports.into_iter().map(|port| Destination { host: host.clone(), port }).collect();
        places.retain(|place| !(self.open_network || self.egress.hosts.allows_whole(place)));
        match places.iter().map(|place| self.why_connect(place)).find(|it| !it.allowed && it.fix.is_none()) {
            Some(answer) => Err(format!("no grant lifts its rule: {} ({})", answer.rule, answer.layer)),
            None => Ok((!places.is_empty()).then_some(entry)),
        }
    }
}
