//! The one parser of host names, addresses and ports.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;
/// Keeps the cost of IDN mapping small.
const MAX_SPELLING: usize = 1024;
const MAX_QUOTED: usize = 80;

/// Text that is not a host or a rule for requests, with the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {kind}: {problem}")]
pub struct HostError {
    text: String,
    kind: &'static str,
    problem: &'static str,
}

impl HostError {
    pub(super) fn new(text: &str, problem: &'static str) -> Self {
        // What stands before an `@` may be a password.
        let shown = text.rsplit('@').next().unwrap_or(text);
        Self { text: shown.chars().take(MAX_QUOTED).collect(), kind: "host", problem }
    }

    pub(super) fn in_rule(text: &str, problem: &'static str) -> Self {
        Self { kind: "rule", ..Self::new(text, problem) }
    }
}

/// A name in lower-case ASCII without a trailing dot, or an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

impl Host {
    /// Whether this is `localhost`, `127.0.0.1` or `::1`, which rules treat as one host.
    pub fn is_localhost(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost",
            Self::Address(address) => *address == Ipv4Addr::LOCALHOST || *address == Ipv6Addr::LOCALHOST,
        }
    }

    /// Whether this is a name such as `app.localhost`, which means the loopback with no lookup (RFC 6761).
    pub fn is_below_localhost(&self) -> bool {
        matches!(self, Self::Name(name) if name.ends_with(".localhost"))
    }

    /// Whether both spell the same host.
    pub fn is_same(&self, other: &Self) -> bool {
        self == other || (self.is_localhost() && other.is_localhost())
    }

    /// The host without the brackets that an IPv6 address has before a port.
    pub fn bare(&self) -> String {
        match self {
            Self::Name(name) => name.clone(),
            Self::Address(address) => address.to_string(),
        }
    }

    pub(super) fn parse(text: &str) -> Result<Self, &'static str> {
        if text.len() > MAX_SPELLING {
            return Err("a name has at most 253 characters");
        }
        if text.starts_with('[') || text.contains(':') {
            let inner = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
            let address = inner.parse::<Ipv6Addr>().map_err(|_| "write name:port, or [address]:port for IPv6")?;
            return Ok(IpAddr::V6(address).into());
        }
        let ascii = if text.is_ascii() {
            text.to_ascii_lowercase()
        } else {
            idna::domain_to_ascii(text).map_err(|_| "it is no international domain name; write its xn-- form")?
        };
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        if let Ok(address) = name.parse::<Ipv4Addr>() {
            return Ok(Self::Address(address.into()));
        }
        check_name(name)?;
        Ok(Self::Name(name.to_owned()))
    }
}

fn check_name(name: &str) -> Result<(), &'static str> {
    if name.is_empty() {
        return Err("the name is empty; write one such as example.com");
    }
    if name.len() > MAX_NAME {
        return Err("a name has at most 253 characters");
    }
    if name.contains('*') {
        return Err("a wildcard stands alone or first, as in *.example.com");
    }
    if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return Err("a name holds only letters, digits, dots, hyphens and underscores; give one host an entry");
    }
    if name.split('.').any(|label| label.is_empty() || label.len() > MAX_LABEL) {
        return Err("each part between dots has 1 to 63 characters; for subdomains write *.example.com");
    }
    // Resolvers read 2130706433, 0x7f.1 and 0177.0.0.1 as addresses, so they must never pass as names.
    let last = name.rsplit('.').next().unwrap_or(name);
    let hexadecimal = last.strip_prefix("0x").is_some_and(|digits| digits.bytes().all(|b| b.is_ascii_hexdigit()));
    if hexadecimal || last.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err("write an address as four decimal numbers, as in 192.0.2.1, and a port as name:port");
    }
    Ok(())
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Self {
        Self::Address(address.to_canonical())
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Self, HostError> {
        Self::parse(text).map_err(|problem| HostError::new(text, problem))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

/// The parts of `host`, `host:port` or a URL, not yet checked.
pub(super) struct Parts<'a> {
    pub host: &'a str,
    pub port: Option<&'a str>,
    scheme: Option<&'a str>,
}

impl<'a> Parts<'a> {
    pub fn split(text: &'a str) -> Result<Self, &'static str> {
        let Some((scheme, rest)) = text.split_once("://") else {
            if text.contains('/') {
                return Err(
                    "write the host alone, or a whole URL such as https://example.com/path; an address range is no host",
                );
            }
            return Ok(Self::of_authority(text));
        };
        if scheme.is_empty() || !scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte)) {
            return Err("a URL starts with a scheme, as in https://example.com");
        }
        let authority = rest.split(['/', '\\', '?', '#']).next().unwrap_or(rest);
        let authority = authority.rsplit('@').next().unwrap_or(authority);
        Ok(Self { scheme: Some(scheme), ..Self::of_authority(authority) })
    }

    fn of_authority(text: &'a str) -> Self {
        match text.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
                Self { host, port: Some(port), scheme: None }
            }
            _ => Self { host: text, port: None, scheme: None },
        }
    }

    /// The port that is written, or else that of the URL's scheme.
    pub fn port_number(&self) -> Result<Option<u16>, &'static str> {
        if let Some(port) = self.port {
            let number = port.parse().ok().filter(|number| *number != 0 && !port.starts_with('+'));
            return number.map(Some).ok_or("a port is a number from 1 to 65535");
        }
        let Some(scheme) = self.scheme else { return Ok(None) };
        // As in git+ssh and sparse+https, the last part is the transport.
        match scheme.rsplit('+').next().unwrap_or(scheme).to_ascii_lowercase().as_str() {
            "https" | "wss" => Ok(Some(443)),
            "http" | "ws" => Ok(Some(80)),
            "ssh" | "sftp" => Ok(Some(22)),
            "git" => Ok(Some(9418)),
            "postgres" | "postgresql" => Ok(Some(5432)),
            "mysql" => Ok(Some(3306)),
            "redis" | "rediss" => Ok(Some(6379)),
            "mongodb" => Ok(Some(27017)),
            _ => Err("this scheme has no known port; write name:port"),
        }
    }
}

/// A host and port that a program wants to reach.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// Reads `host` or `host:port` as it stands in a request: no scheme, user or path.
    pub fn from_authority(text: &str, default_port: u16) -> Result<Self, HostError> {
        Self::from_parts(&Parts::of_authority(text), default_port).map_err(|problem| HostError::new(text, problem))
    }

    fn from_parts(parts: &Parts, default_port: u16) -> Result<Self, &'static str> {
        Ok(Self { host: Host::parse(parts.host)?, port: parts.port_number()?.unwrap_or(default_port) })
    }

    /// The entry that allows this destination, as a user would write it.
    pub fn as_entry(&self) -> String {
        match &self.host {
            host if host.is_localhost() => format!("localhost:{}", self.port),
            host if matches!(self.port, 80 | 443) => host.to_string(),
            _ => self.to_string(),
        }
    }
}

impl From<SocketAddr> for Destination {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().into(), port: address.port() }
    }
}

impl FromStr for Destination {
    type Err = HostError;

    /// Reads a name, `name:port` or a URL. The port defaults to 443.
    fn from_str(text: &str) -> Result<Self, HostError> {
        Parts::split(text.trim())
            .and_then(|parts| Self::from_parts(&parts, 443))
            .map_err(|problem| HostError::new(text, problem))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}
