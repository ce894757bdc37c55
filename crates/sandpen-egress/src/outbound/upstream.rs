//! The launcher's own proxy, from its environment. Its password is used here and never shown inside.

use std::io;
use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use sandpen_policy::hosts::{Destination, Host, HostPattern};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::tcp;
use crate::inside::first_set;
use crate::{Variables, limits};

/// Chooses between `http_proxy` and `https_proxy`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    PlainHttp,
    Tunnel,
}

/// A variable that can't be understood fails the connections that need it: they never go round the proxy.
type Setting = Option<Result<Proxy, String>>;

pub(crate) struct Upstream {
    plain: Setting,
    tunnel: Setting,
    exempt: Vec<Exemption>,
}

enum Exemption {
    All,
    Hosts(HostPattern),
    Range(IpNet),
}

impl Upstream {
    pub fn new(launcher: &Variables) -> Self {
        let setting = |lower: &str, upper: &str| {
            let url = first_set(launcher, &[lower, upper, "all_proxy", "ALL_PROXY"])?;
            Some(Proxy::parse(url).map_err(|problem| format!("the launcher's {upper} or ALL_PROXY {problem}")))
        };
        let list = first_set(launcher, &["no_proxy", "NO_PROXY"]).unwrap_or_default();
        Self {
            plain: setting("http_proxy", "HTTP_PROXY"),
            tunnel: setting("https_proxy", "HTTPS_PROXY"),
            exempt: list.split([',', ' ', ';']).flat_map(exemptions).collect(),
        }
    }

    pub fn proxy_for(&self, destination: &Destination, purpose: Purpose) -> io::Result<Option<&Proxy>> {
        let setting = if purpose == Purpose::PlainHttp { &self.plain } else { &self.tunnel };
        let is_exempt = |exemption: &Exemption| match (exemption, &destination.host) {
            (Exemption::All, _) => true,
            (Exemption::Hosts(pattern), _) => pattern.denies(destination),
            (Exemption::Range(range), host) => matches!(host, Host::Address(address) if range.contains(address)),
        };
        match setting {
            _ if destination.host.is_below_localhost() => Ok(None),
            _ if is_this_machine(&destination.host) || self.exempt.iter().any(is_exempt) => Ok(None),
            Some(Ok(proxy)) => Ok(Some(proxy)),
            Some(Err(problem)) => Err(io::Error::other(problem.clone())),
            None => Ok(None),
        }
    }
}

/// By its spelling alone: a name that merely resolves to loopback doesn't count.
pub(crate) fn is_this_machine(host: &Host) -> bool {
    host.is_localhost() || matches!(host, Host::Address(address) if address.is_loopback())
}

/// As in curl, a name covers its subdomains, with or without a leading dot.
fn exemptions(entry: &str) -> Vec<Exemption> {
    if entry == "*" {
        return vec![Exemption::All];
    }
    if let Ok(range) = entry.parse() {
        return vec![Exemption::Range(range)];
    }
    let name = entry.trim_start_matches(['*', '.']);
    [name.parse(), format!("*.{name}").parse()].into_iter().flatten().map(Exemption::Hosts).collect()
}

#[derive(Clone)]
pub(crate) struct Proxy {
    address: Destination,
    is_socks: bool,
    login: Option<(Vec<u8>, Vec<u8>)>,
}

impl Proxy {
    fn parse(url: &str) -> Result<Self, &'static str> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let is_socks = match scheme.to_ascii_lowercase().as_str() {
            "http" => false,
            "socks5" | "socks5h" => true,
            _ => return Err("names a kind of proxy that sandpen can't use; it knows http:// and socks5://"),
        };
        let (login, place) = rest.rsplit_once('@').map_or((None, rest), |(login, place)| (Some(login), place));
        let authority = place.split('/').next().unwrap_or(place);
        let address = Destination::from_authority(authority, if is_socks { 1080 } else { 80 })
            .map_err(|_| "is not a URL such as http://proxy.example.com:3128")?;
        let login = login.map(|login| {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            (percent_decode_str(user).collect(), percent_decode_str(password).collect())
        });
        Ok(Self { address, is_socks, login })
    }

    /// Whether it takes plain HTTP requests. Such proxies often refuse CONNECT to port 80.
    pub fn forwards(&self) -> bool {
        !self.is_socks
    }

    /// The user and password as Basic authentication encodes them.
    pub fn credentials(&self) -> Option<String> {
        let (user, password) = self.login.as_ref()?;
        Some(BASE64_STANDARD.encode([&user[..], b":", password].concat()))
    }

    /// Connects to the proxy, and through it if there is a destination.
    pub async fn connect(&self, through_to: Option<&Destination>) -> io::Result<TcpStream> {
        let connecting = async {
            let mut stream = tcp::connect(tcp::resolve(&self.address.host).await?, self.address.port).await?;
            match through_to {
                Some(destination) if self.is_socks => self.ask_socks(&mut stream, destination).await?,
                Some(destination) => self.ask_http(&mut stream, destination).await?,
                None => {}
            }
            Ok(stream)
        };
        let named = |error: io::Error| io::Error::other(format!("the upstream proxy {}: {error}", self.address));
        connecting.await.map_err(named)
    }

    async fn ask_http(&self, stream: &mut TcpStream, destination: &Destination) -> io::Result<()> {
        let login = self.credentials().map(|basic| format!("Proxy-Authorization: Basic {basic}\r\n"));
        let login = login.unwrap_or_default();
        let request = format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{login}\r\n");
        stream.write_all(request.as_bytes()).await?;
        // Byte by byte, since what follows the head is the server's and must stay in the socket.
        let mut head = Vec::new();
        while !(head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n") || head.len() == limits::HEAD_BYTES) {
            head.push(stream.read_u8().await?);
        }
        let mut headers = [httparse::EMPTY_HEADER; limits::HEADERS];
        let mut response = httparse::Response::new(&mut headers);
        match (response.parse(&head), response.code) {
            (Ok(httparse::Status::Complete(_)), Some(200..=299)) => Ok(()),
            (Ok(httparse::Status::Complete(_)), Some(code)) => Err(io::Error::other(format!("it answered {code}"))),
            _ => Err(io::Error::other("its answer is not HTTP")),
        }
    }

    async fn ask_socks(&self, stream: &mut TcpStream, destination: &Destination) -> io::Result<()> {
        let counted = |bytes: &[u8]| match u8::try_from(bytes.len()) {
            Ok(count) => Ok([&[count], bytes].concat()),
            Err(_) => Err(io::Error::other("SOCKS5 takes a login of at most 255 bytes")),
        };
        stream.write_all(if self.login.is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] }).await?;
        let is_welcome = match (stream.read_u16().await?, &self.login) {
            (0x0502, Some((user, password))) => {
                stream.write_all(&[vec![1], counted(user)?, counted(password)?].concat()).await?;
                stream.read_u16().await? & 0xff == 0
            }
            (method, _) => method == 0x0500,
        };
        if !is_welcome {
            return Err(io::Error::other("it refused the login"));
        }
        let (address_type, address) = match &destination.host {
            Host::Address(IpAddr::V4(address)) => (1, address.octets().to_vec()),
            Host::Name(name) => (3, counted(name.as_bytes())?),
            Host::Address(IpAddr::V6(address)) => (4, address.octets().to_vec()),
        };
        stream.write_all(&[&[5, 1, 0, address_type], &address[..], &destination.port.to_be_bytes()].concat()).await?;
        let bound_address = match stream.read_u32().await?.to_be_bytes() {
            [5, 0, _, 1] => 4,
            [5, 0, _, 3] => stream.read_u8().await?.into(),
            [5, 0, _, 4] => 16,
            [_, status, ..] => return Err(io::Error::other(format!("it answered with SOCKS5 status {status}"))),
        };
        stream.read_exact(&mut vec![0; bound_address + 2]).await.map(drop)
    }
}
