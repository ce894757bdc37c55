//! What all connections of one gateway share, and the checks that each must pass.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::sync::{Arc, Mutex, Weak};

use sandpen_policy::hosts::requests::HttpRequest;
use sandpen_policy::hosts::{Destination, Host, HostRules, HostVerdict};
use sandpen_policy::settings::Registry;
use sandpen_policy::text::shell_words;
use tokio::sync::Semaphore;

use crate::keys::Issued;
use crate::outbound::upstream::Upstream;
use crate::registry::FileHosts;
use crate::stubs::Stubs;
use crate::tunnel::splice::Pipes;
use crate::{Authority, Event, Observer, Secrets, Trust, lock};

/// Makes an unconnected TCP socket inside the sandbox's network, of the family of this address. It may block.
pub type SocketMaker = Arc<dyn Fn(SocketAddr) -> io::Result<TcpStream> + Send + Sync>;

/// Says which package manager's registry a denied host is, if any's. It may block.
pub type RegistryFinder = Arc<dyn Fn(&Host) -> Option<Registry> + Send + Sync>;

/// What a machine's own name stands for. Debian's is the second.
const OWN_NAME: [IpAddr; 3] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V4(Ipv4Addr::new(127, 0, 1, 1)), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Of what a command chose, in a denial.
const LONGEST_TEXT: usize = 2048;

/// How the gateway reaches the sandbox's servers.
#[derive(Clone)]
pub struct OwnServers {
    pub socket: SocketMaker,
    /// Whether none but the sandbox's own can answer at this address just now.
    pub is_own: Arc<dyn Fn(SocketAddr) -> bool + Send + Sync>,
}

pub(crate) struct Context {
    pub rules: Mutex<HostRules>,
    pub stubs: Mutex<Stubs>,
    pub own_names: Vec<String>,
    pub own_servers: Option<OwnServers>,
    pub has_search_list: bool,
    pub secrets: Secrets,
    pub authority: Option<Authority>,
    /// Where a program has accepted the authority's certificate.
    pub trusted_at: Mutex<HashSet<Destination>>,
    pub file_hosts: Arc<FileHosts>,
    pub registry_turn: tokio::sync::Mutex<()>,
    pub registry_finder: RegistryFinder,
    pub git_reads: Semaphore,
    pub logins: crate::Logins,
    pub issued: Issued,
    pub trust: Arc<Trust>,
    pub upstream: Upstream,
    pub observer: Observer,
    pub inbound_slots: Arc<Semaphore>,
    pub outbound_slots: Arc<Semaphore>,
    pub pipes: Pipes,
    /// Cloned by each connection that may still hold bytes from the sandbox.
    pub undelivered: Undelivered,
    /// The tunnels whose client's stream has not been read to its end.
    pub sending: Mutex<Vec<Weak<Destination>>>,
}

pub(crate) type Undelivered = Arc<()>;

/// Why a connection goes no further, in words for the program inside.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Unreachable(String),
}

impl Refusal {
    pub fn unreachable(destination: &Destination, cause: impl std::fmt::Display) -> Self {
        Self::Unreachable(format!("can't reach {destination}: {cause}"))
    }
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        Self::other(refusal)
    }
}

impl Context {
    /// Turns an address from the DNS stub back into its name.
    pub fn named(&self, destination: Destination) -> Destination {
        match destination.host {
            Host::Address(IpAddr::V4(address)) => match lock(&self.stubs).name_of(address) {
                Some(host) => Destination { host, port: destination.port },
                None => destination,
            },
            _ => destination,
        }
    }

    /// The addresses inside that a destination stands for, unless the policy gives it another meaning.
    pub fn addresses_inside(&self, destination: &Destination) -> Vec<IpAddr> {
        let (rules, host) = (lock(&self.rules), &destination.host);
        let is_own_name =
            matches!(host, Host::Name(name) if self.own_names.iter().any(|own| own.eq_ignore_ascii_case(name)));
        let addresses = match host {
            Host::Address(ip) if ip.is_loopback() && !host.is_localhost() => vec![*ip],
            // A wildcard is not meant to take the machine's own name.
            _ if is_own_name => OWN_NAME.into(),
            _ => return Vec::new(),
        };
        let is_named = rules.allowed_patterns().any(|entry| entry.host().is_some() && entry.allows(destination));
        // A secret must never be sent to the command.
        let means_another = is_named || rules.pinned(host).is_some() || self.secrets.are_for(destination);
        if means_another || self.own_servers.is_none() { Vec::new() } else { addresses }
    }

    /// Counts a tunnel as sending until the result is dropped.
    pub fn start_sending(&self, destination: Destination) -> Arc<Destination> {
        let (mark, mut sending) = (Arc::new(destination), lock(&self.sending));
        if sending.len() == sending.capacity() {
            sending.retain(|other| other.strong_count() > 0);
        }
        sending.push(Arc::downgrade(&mark));
        mark
    }

    /// Checks a destination against the rules, and records a denial.
    pub fn authorize(&self, destination: &Destination) -> Result<(), Refusal> {
        let verdict = lock(&self.rules).decide(destination);
        if verdict.allowed { Ok(()) } else { Err(self.deny_host(destination, &destination.host, verdict)) }
    }

    /// Whether nothing but requests that pass the rules may go there.
    pub fn judges_requests_to(&self, destination: &Destination) -> bool {
        let by_rules = {
            let rules = lock(&self.rules);
            rules.decide(destination).allowed.then(|| rules.judges_requests_to(destination))
        };
        // What no rule allows is one of the sandbox's own servers, or has lost its rule while it was being dialled.
        by_rules.unwrap_or_else(|| self.addresses_inside(destination).is_empty())
            || self.secrets.are_limited_at(destination)
    }

    /// Checks the site that a TLS server name or an HTTP Host names: a shared front end would serve that one.
    pub fn check_claim(&self, destination: &Destination, claimed: Host, field: &str) -> Result<(), Refusal> {
        let claimed = self.named(Destination { host: claimed, port: destination.port });
        // Dev servers print http://0.0.0.0:PORT, and route by names such as app.localhost.
        let means_loopback =
            claimed.host.is_below_localhost() || matches!(claimed.host, Host::Address(ip) if ip.is_unspecified());
        if claimed.host.is_same(&destination.host) || (means_loopback && destination.host.is_localhost()) {
            return Ok(());
        }
        // A bare address has no name of its own, so any allowed name may go with it.
        let is_address = matches!(destination.host, Host::Address(_)) || destination.host.is_localhost();
        let verdict = is_address.then(|| lock(&self.rules).decide(&claimed));
        let fix = match verdict {
            // Else the rules for that name's requests would be passed by.
            Some(verdict) if verdict.allowed && !self.judges_requests_to(&claimed) => return Ok(()),
            verdict => verdict.and_then(|verdict| verdict.fix),
        };
        Err(self.deny(&claimed, format!("the {field} names another site than {destination}"), fix))
    }

    pub fn deny_by(&self, target: impl ToString, verdict: HostVerdict) -> Refusal {
        self.deny(target, verdict.rule, verdict.fix)
    }

    /// For a host that the rules don't allow.
    pub fn deny_host(&self, target: impl ToString, host: &Host, mut verdict: HostVerdict) -> Refusal {
        if let Some(tool) = verdict.fix.as_ref().and_then(|_| (self.registry_finder)(host)) {
            verdict.fix = Some(vec!["--registry".into(), tool.name().into()]);
        }
        self.deny_by(target, verdict)
    }

    pub fn deny(&self, target: impl ToString, rule: String, fix: Option<Vec<String>>) -> Refusal {
        let target = target.to_string();
        let refusal = denied(&target, &rule, fix.as_deref());
        // The denial stands whether or not it could be recorded.
        let _ = (self.observer)(Event::Denial { target, rule, fix });
        refusal
    }

    pub fn deny_request(&self, request: &HttpRequest, rule: String, fix: Option<Vec<String>>) -> Refusal {
        let short = |text: String| text.chars().take(LONGEST_TEXT).collect::<String>();
        let (target, rule) = (short(request.to_string()), short(rule));
        let refusal = denied(&target, &rule, fix.as_deref());
        let _ = (self.observer)(Event::RequestDenial { target, rule, fix });
        refusal
    }
}

fn denied(target: &str, rule: &str, fix: Option<&[String]>) -> Refusal {
    let advice = fix.map(|fix| format!("; to allow it, run sandpen with {}", shell_words(fix)));
    Refusal::Denied(format!("denied {target}: {rule}{}", advice.unwrap_or_default()))
}
