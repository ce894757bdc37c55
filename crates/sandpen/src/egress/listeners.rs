//! Binds the gateway's sockets where the sandbox can reach them, and published ports where the host can.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::sync::Arc;

use sandpen_egress::{Gateway, Inside, Listener, OwnServers, SocketMaker};
use sandpen_policy::Backend;
use sandpen_policy::hosts::Listening;
use socket2::Socket;

use super::Served;
use crate::{Error, ErrorKind};

pub const DNS_PORT: u16 = 53;
const LOCALHOST: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// Variables name the proxy before the sandbox's network exists. This is above the ports that the kernel hands out.
pub const OWN_PROXY: SocketAddr = SocketAddr::new(LOCALHOST, 61080);
const ANY_PORT: SocketAddr = SocketAddr::new(LOCALHOST, 0);

/// What a back end's sandbox has for a network.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    /// A loopback of its own.
    Own { traps_connect: bool },
    /// The host's loopback, which other users reach too.
    Shared,
}

impl Network {
    /// Whether the gateway can reach the sandbox's servers, and tell them from all others.
    pub fn leads_back(self, backend: Backend) -> bool {
        match self {
            Self::Own { traps_connect } => traps_connect && backend != Backend::Microvm,
            Self::Shared => backend == Backend::Landlock,
        }
    }
}

pub struct Addresses {
    pub dns_udp: SocketAddr,
    pub dns_tcp: SocketAddr,
    pub proxy: Option<SocketAddr>,
    pub direct: Option<SocketAddr>,
}

/// The listeners that a gateway is going to have.
pub struct Listeners {
    network: Network,
    has_hosts: bool,
    /// On the host's loopback the port is known only once it is bound.
    shared_proxy: Option<(TcpListener, String)>,
}

impl Listeners {
    pub fn new(network: Network, has_hosts: bool, inside: &mut Inside) -> Result<Self, Error> {
        let mut shared_proxy = None;
        if has_hosts && network == Network::Shared {
            let (socket, token) = (TcpListener::bind(ANY_PORT).map_err(failed)?, sandpen_egress::proxy_token()?);
            inside.use_proxy(socket.local_addr().map_err(failed)?, Some(&token));
            shared_proxy = Some((socket, token));
        } else if has_hosts {
            inside.use_proxy(OWN_PROXY, None);
        }
        Ok(Self { network, has_hosts, shared_proxy })
    }

    #[cfg(target_os = "macos")]
    pub fn shared_proxy_port(&self) -> Option<u16> {
        Some(self.shared_proxy.as_ref()?.0.local_addr().ok()?.port())
    }

    pub fn own_servers(&self, sandbox: &Arc<dyn Served>) -> Option<OwnServers> {
        let (journal, is_shared) = (sandbox.journal().clone(), self.network == Network::Shared);
        let is_own = move |address: SocketAddr| {
            let own = journal.visit(address.port());
            let is_ours = |inode| own.iter().any(|own| own.inode == inode && !(own.only_ipv6 && address.is_ipv4()));
            // While that one listens, the kernel lets no other have the address.
            !is_shared || Listening::all().iter().any(|server| server.may_take(address) && is_ours(server.inode))
        };
        let leads_back = self.network.leads_back(sandbox.journal().plan.backend);
        leads_back.then(|| OwnServers { socket: socket_maker(sandbox), is_own: Arc::new(is_own) })
    }

    pub fn open(mut self, gateway: &Gateway, sandbox: &Arc<dyn Served>) -> Result<Addresses, Error> {
        let (addresses, mut listeners) = self.bind(&**sandbox).map_err(failed)?;
        // On the host's loopback, the sandbox's servers can be reached as they are.
        if self.network != Network::Shared {
            for &port in &sandbox.journal().plan.egress.published {
                listeners.extend(publish(port, sandbox)?);
            }
        }
        listeners.into_iter().try_for_each(|listener| gateway.serve(listener))?;
        Ok(addresses)
    }

    fn bind(&mut self, sandbox: &dyn Served) -> io::Result<(Addresses, Vec<Listener>)> {
        let is_shared = self.network == Network::Shared;
        let bound = |address: SocketAddr, datagram| {
            let socket = Socket::from(sandbox.socket(false, datagram)?);
            socket.bind(&address.into()).map(|()| socket)
        };
        // The gateway calls `listen` on each.
        let tcp = |address| if is_shared { TcpListener::bind(address) } else { bound(address, false).map(Into::into) };
        let udp = |address| if is_shared { UdpSocket::bind(address) } else { bound(address, true).map(Into::into) };
        let dns = if is_shared { ANY_PORT } else { SocketAddr::new(LOCALHOST, DNS_PORT) };
        // Where the launcher may not bind a low port, the broker still leads lookups to another.
        let dns_udp = udp(dns).or_else(|_| udp(ANY_PORT))?;
        let dns_tcp = tcp(dns).or_else(|_| tcp(ANY_PORT))?;
        let mut at =
            Addresses { dns_udp: dns_udp.local_addr()?, dns_tcp: dns_tcp.local_addr()?, proxy: None, direct: None };
        let mut listeners = vec![Listener::DnsUdp(dns_udp), Listener::DnsTcp(dns_tcp)];
        // Even with no host allowed, since one may be granted.
        let traps_connect = self.network != (Network::Own { traps_connect: false });
        if traps_connect && (self.has_hosts || cfg!(target_os = "linux")) {
            let socket = tcp(ANY_PORT)?;
            at.direct = Some(socket.local_addr()?);
            listeners.push(Listener::Direct(socket));
        }
        if !self.has_hosts {
            return Ok((at, listeners));
        }
        let (socket, token) = match self.shared_proxy.take() {
            Some((socket, token)) => (socket, Some(token)),
            None => (tcp(OWN_PROXY)?, None),
        };
        at.proxy = Some(socket.local_addr()?);
        listeners.push(Listener::Proxy { socket, token });
        if !traps_connect {
            let every_address = |port| tcp(SocketAddr::new(Ipv4Addr::UNSPECIFIED.into(), port));
            listeners.extend(allowed_ports(sandbox).into_iter().flat_map(every_address).map(Listener::Transparent));
        }
        Ok((at, listeners))
    }
}

/// The ports that entries name, but for those that the sandbox's own servers are known to need.
fn allowed_ports(sandbox: &dyn Served) -> BTreeSet<u16> {
    let egress = &sandbox.journal().plan.egress;
    let ports = egress.hosts.allowed_patterns().flat_map(|host| host.port().map_or(vec![80, 443], |port| vec![port]));
    ports.filter(|port| !egress.published.contains(port)).collect()
}

fn socket_maker(sandbox: &Arc<dyn Served>) -> SocketMaker {
    let sandbox = Arc::downgrade(sandbox);
    Arc::new(move |address| {
        let sandbox = sandbox.upgrade().ok_or(io::ErrorKind::NotConnected)?;
        sandbox.socket(address.is_ipv6(), false).map(Into::into)
    })
}

pub fn publish(port: u16, sandbox: &Arc<dyn Served>) -> Result<Vec<Listener>, Error> {
    let inside = socket_maker(sandbox);
    let socket = TcpListener::bind((LOCALHOST, port)).map_err(|cause| {
        Error::new(ErrorKind::Io, format!("cannot publish port {port} on the host's loopback: {cause}"))
    })?;
    // Not every host has IPv6.
    let sockets = [socket].into_iter().chain(TcpListener::bind((Ipv6Addr::LOCALHOST, port)));
    Ok(sockets.map(|socket| Listener::Published { socket, port, inside: inside.clone() }).collect())
}

fn failed(cause: io::Error) -> Error {
    Error::io("open the gateway's sockets")(cause)
}
