//! The profile's network rules. Seatbelt knows no host but `localhost`, so all others go through the gateway.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;

use sandpen_policy::hosts::HostPattern;
use sandpen_policy::{Access, Effect, Plan, STATUS_SOCKET, TEMP};

use super::sbpl::Action::{Allow, Deny};
use super::sbpl::Profile;
use crate::Error;

/// Go, Dart and Apple's own tools verify certificates through this service.
const TRUST: [&str; 1] = ["trustd.agent"];
const LOOKUPS: [&str; 3] = ["ocspd", "networkd", "SystemConfiguration.DNSConfiguration"];

pub fn write(profile: &mut Profile, plan: &Plan, run_folder: &Path, gateway: Option<u16>) -> Result<(), Error> {
    profile.heading("Unix sockets: the granted ones, and the sandbox's own in its temp folder");
    let temp = profile.path("subpath", &run_folder.join(TEMP))?;
    profile.rule(Allow, "network-bind network-inbound network-outbound", &[temp]);
    let granted = plan.rules.literal().filter(|rule| rule.effect == Effect::Socket).map(|rule| rule.path.clone());
    let granted = granted.filter(|socket| plan.rules.allows(Access::Connect, socket));
    let sockets = granted.chain([run_folder.join(STATUS_SOCKET)]);
    let sockets = sockets.map(|socket| profile.path("literal", &socket)).collect::<Result<Vec<_>, _>>()?;
    profile.rule(Allow, "network-outbound", &sockets);
    let granted: Vec<_> = plan.services.iter().map(|name| format!("(global-name \"{name}\")")).collect();
    profile.rule(Allow, "mach-lookup", &granted);

    let services =
        |names: &[&str]| names.iter().map(|name| format!("(global-name \"com.apple.{name}\")")).collect::<Vec<_>>();
    if plan.open_network {
        profile.heading("The network is open.");
        profile.rule(Allow, "network-bind network-inbound", &[r#"(local ip "*:*")"#.into()]);
        let anywhere = [r#"(remote ip "*:*")"#, r#"(literal "/private/var/run/mDNSResponder")"#];
        profile.rule(Allow, "network-outbound", &anywhere.map(Into::into));
        profile.rule(Allow, "system-socket", &["(require-all (socket-domain AF_SYSTEM) (socket-protocol 2))".into()]);
        profile.rule(Allow, "mach-lookup", &services(&[&TRUST[..], &LOOKUPS].concat()));
    } else {
        profile.heading("The loopback is the host's, so only allowed ports are open, and the gateway's if it runs.");
        loopback(profile, plan, gateway);
        let has_hosts = !(plan.egress.hosts.is_empty() && plan.egress.registries.is_empty());
        profile.rule(Allow, "mach-lookup", &services(if has_hosts { &TRUST } else { &[] }));
    }
    Ok(())
}

fn loopback(profile: &mut Profile, plan: &Plan, gateway: Option<u16>) {
    let (hosts, published) = (&plan.egress.hosts, &plan.egress.published);
    let is_allowed = |port: &u16| hosts.decide(&SocketAddr::from((Ipv4Addr::LOCALHOST, *port)).into()).allowed;
    let denied = hosts.denied().into_iter().filter_map(|entry| entry.parse::<HostPattern>().ok()?.port());
    let named: BTreeSet<u16> =
        hosts.allowed_patterns().filter_map(HostPattern::port).chain(denied).chain([80, 443]).collect();
    // Ports that no entry names all get the same verdict.
    let others_are_allowed = (1..=u16::MAX).find(|port| !named.contains(port)).as_ref().is_some_and(is_allowed);
    let (open, shut): (BTreeSet<u16>, BTreeSet<u16>) = named.into_iter().partition(is_allowed);
    let filters = |end: &str, ports: &BTreeSet<u16>| -> Vec<String> {
        ports.iter().map(|port| format!("({end} ip \"localhost:{port}\")")).collect()
    };
    if others_are_allowed {
        profile.rule(Allow, "network-bind network-inbound", &[r#"(local ip "localhost:*")"#.into()]);
        profile.rule(Allow, "network-outbound", &[r#"(remote ip "localhost:*")"#.into()]);
        profile.rule(Deny, "network-outbound", &filters("remote", &shut));
    }
    profile.rule(Allow, "network-bind network-inbound", &filters("local", published));
    let reachable = open.into_iter().chain(published.iter().copied()).chain(gateway).collect();
    profile.rule(Allow, "network-outbound", &filters("remote", &reachable));
}
