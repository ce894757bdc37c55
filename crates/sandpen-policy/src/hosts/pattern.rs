//! One entry of a list of hosts.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::name::Parts;
use super::{AddressClass, Destination, Host, HostError};

/// `name`, `*.name`, `*`, an address or a URL, with an optional `:port` or `:*`. It is stored as its text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    hosts: Hosts,
    ports: Ports,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Hosts {
    AnyPublic,
    Below(String),
    One(Host),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Ports {
    Unstated,
    Every,
    One(u16),
}

impl HostPattern {
    /// Whether this covers the destination as an allow: with no port, 80 and 443.
    pub fn allows(&self, destination: &Destination) -> bool {
        self.denies(destination) && (self.ports != Ports::Unstated || matches!(destination.port, 80 | 443))
    }

    /// Whether this covers the destination as a deny: with no port, every port.
    pub fn denies(&self, destination: &Destination) -> bool {
        self.port().is_none_or(|port| port == destination.port) && self.covers_host(&destination.host)
    }

    /// Whether this covers the host, whatever the port.
    pub fn covers_host(&self, host: &Host) -> bool {
        match (&self.hosts, host) {
            (Hosts::One(own), _) => own.is_same(host),
            (Hosts::AnyPublic, Host::Name(_)) => !host.is_localhost(),
            (Hosts::AnyPublic, Host::Address(address)) => AddressClass::of(*address) == AddressClass::Public,
            (Hosts::Below(apex), Host::Name(name)) => name.strip_suffix(apex).is_some_and(|sub| sub.ends_with('.')),
            (Hosts::Below(_), Host::Address(_)) => false,
        }
    }

    /// The one host that this names, unless it is a wildcard.
    pub fn host(&self) -> Option<&Host> {
        match &self.hosts {
            Hosts::One(host) => Some(host),
            _ => None,
        }
    }

    /// Whether both cover some host, whatever the ports.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.covers_host(&other.example()) || other.covers_host(&self.example())
    }

    /// A host that this covers.
    pub(super) fn example(&self) -> Host {
        match &self.hosts {
            Hosts::One(host) => host.clone(),
            Hosts::Below(apex) => Host::Name(format!("any.{apex}")),
            Hosts::AnyPublic => Host::Name("any".into()),
        }
    }

    /// The one port that this names, if it names one.
    pub fn port(&self) -> Option<u16> {
        match self.ports {
            Ports::One(port) => Some(port),
            _ => None,
        }
    }

    /// The same hosts on one port, or with `None` on every port.
    pub fn with_port(self, port: Option<u16>) -> Self {
        Self { ports: port.map_or(Ports::Every, Ports::One), ..self }
    }

    /// Whether this is `*`, with or without a port.
    pub fn is_any_host(&self) -> bool {
        self.hosts == Hosts::AnyPublic
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let parts = Parts::split(text)?;
        let hosts = match parts.host.strip_prefix("*.") {
            _ if parts.host == "*" => Hosts::AnyPublic,
            Some(apex) => match Host::parse(apex)? {
                Host::Name(apex) => Hosts::Below(apex),
                Host::Address(_) => return Err("an address has no subdomains; write it without the wildcard"),
            },
            None => Hosts::One(Host::parse(parts.host)?),
        };
        let ports = match parts.port {
            Some("*") => Ports::Every,
            _ => parts.port_number()?.map_or(Ports::Unstated, Ports::One),
        };
        Ok(Self { hosts, ports })
    }
}

impl From<Destination> for HostPattern {
    fn from(destination: Destination) -> Self {
        Self { hosts: Hosts::One(destination.host), ports: Ports::One(destination.port) }
    }
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        Self::parse(text.trim()).map_err(|problem| HostError::new(text, problem))
    }
}

impl TryFrom<String> for HostPattern {
    type Error = HostError;

    fn try_from(text: String) -> Result<Self, HostError> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.to_string()
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.hosts {
            Hosts::AnyPublic => f.write_str("*")?,
            Hosts::Below(apex) => write!(f, "*.{apex}")?,
            Hosts::One(host) => host.fmt(f)?,
        }
        match self.ports {
            Ports::Unstated => Ok(()),
            Ports::Every => f.write_str(":*"),
            Ports::One(port) => write!(f, ":{port}"),
        }
    }
}
