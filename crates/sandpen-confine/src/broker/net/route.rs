//! Where an IP connection may go: to a server of the sandbox's own, or through the gateway.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, sockopt};
use sandpen_policy::Sign;

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::net::address::{encode, is_datagram, parse};
use crate::broker::net::alive::{self, Own};
use crate::broker::net::shared_ports;
use crate::broker::reply::{OK, Reply};
use crate::calls::Span;
use crate::processes;
use crate::protocol::{Attempt, Event, Route};
use crate::sys::net;

const DNS_PORT: u16 = 53;
const LONGEST_LINE: usize = 500;

/// The socket's port. One is picked if it has none yet.
fn local_port(socket: &OwnedFd, family: AddressFamily) -> Result<u16> {
    let port = || net::local_address(socket).map(|address| parse(&address).map_or(0, |address| address.port()));
    if port()? == 0 {
        let any: IpAddr =
            if family == AddressFamily::INET { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        net::bind(socket, &encode(SocketAddr::new(any, 0), family))?;
    }
    port()
}

/// For a datagram socket. The kernel would take it off the loopback, and free a port that counts as the sandbox's own.
pub fn disconnect(socket: &OwnedFd, no_address: &[u8]) -> Result<()> {
    let address = || parse(&net::local_address(socket)?).ok_or(Errno::INVAL);
    let port = address()?.port();
    net::connect(socket, no_address)?;
    net::keep_on_loopback(socket)?;
    match address()? {
        now if now.port() == port => Ok(()),
        now => net::bind(socket, &encode(SocketAddr::new(now.ip(), port), sockopt::socket_domain(socket)?)).map(drop),
    }
}

impl Broker<'_> {
    /// The address to use in place of `destination`, if it must be another, or must be pinned down.
    pub fn route(&mut self, caller: Caller, fd: i32, mut destination: SocketAddr) -> Result<Option<Vec<u8>>> {
        if destination.ip().is_unspecified() {
            destination.set_ip(if destination.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let (guarded, local) = (self.mediation.guarded_network, destination.ip().is_loopback());
        let needs_no_route =
            self.setup.proxy == Some(destination) || !self.has_gateway && destination.port() != DNS_PORT;
        if !guarded && local && needs_no_route {
            if self.setup.proxy == Some(destination) {
                self.name_client(caller);
                // Else the gateway could deny the request before it knows whose that is.
                let _ = self.send_on(crate::protocol::Errand::CatchUp, &[]);
            }
            return Ok(None);
        }
        let socket = self.socket(caller, fd)?;
        let (family, datagram) = (sockopt::socket_domain(&socket)?, is_datagram(&socket)?);
        if family != AddressFamily::INET6 && (family != AddressFamily::INET || destination.is_ipv6()) {
            return Err(Errno::AFNOSUPPORT);
        }
        if guarded {
            net::keep_on_loopback(&socket)?;
            if datagram {
                local_port(&socket, family)?;
                self.own_port(&socket)?;
            }
            if local && self.is_served(destination, datagram) {
                return Ok(Some(encode(destination, family)));
            }
        }
        // On the host's loopback, only the launcher knows which port is the proxy's.
        let may_be_for_proxy = !datagram && guarded && local && self.setup.gateway;
        if may_be_for_proxy || datagram && destination.port() == DNS_PORT {
            self.name_client(caller);
        }
        let route = match datagram && destination.port() != DNS_PORT {
            // Programs connect datagram sockets just to learn their own address, so this is no denial.
            true => Route::Inside,
            false => self.ask(&socket, family, destination, datagram)?,
        };
        match route {
            Route::Via(gateway) => Ok(Some(encode(gateway, family))),
            Route::Refused => Err(Errno::ACCESS),
            Route::Inside if guarded => Err(if local { Errno::CONNREFUSED } else { Errno::NETUNREACH }),
            Route::Inside => Ok(None),
        }
    }

    fn name_client(&mut self, caller: Caller) {
        let line = processes::arguments(caller.thread).join(" ".as_ref());
        self.notice(caller, Sign::LookingUp(line.to_string_lossy().chars().take(LONGEST_LINE).collect()));
    }

    fn ask(
        &mut self,
        socket: &OwnedFd,
        family: AddressFamily,
        destination: SocketAddr,
        datagram: bool,
    ) -> Result<Route> {
        if family == AddressFamily::INET6
            && destination != SocketAddr::new(Ipv6Addr::LOCALHOST.into(), destination.port())
        {
            // The gateway listens on IPv4. This fails if the socket is bound already, and then so does the connection.
            let _ = sockopt::set_ipv6_v6only(socket, false);
        }
        let source_port = if datagram { 0 } else { local_port(socket, family)? };
        self.tell(&Event::Connecting(Attempt { destination, source_port, datagram }));
        self.handles.events.receive().map(|(route, _)| route).or(Err(Errno::NETDOWN))
    }

    /// Notes that a socket's address is the sandbox's own.
    pub fn own_port(&mut self, socket: &OwnedFd) -> Result<()> {
        let inode = rustix::fs::fstat(socket)?.st_ino;
        let address = parse(&net::local_address(socket)?).ok_or(Errno::INVAL)?;
        let datagram = is_datagram(socket)?;
        if self.has_port(inode) {
            return Ok(());
        }
        // An IPv6 socket that is bound to an IPv4 address takes only that.
        let both = address.is_ipv6() && sockopt::ipv6_v6only(socket) == Ok(false);
        let own = Own::Port { address, datagram, both, inode };
        self.handles.ports.iter().for_each(|set| shared_ports::add(set, socket, &own));
        self.network.own.add(socket, own)
    }

    /// With this option a datagram socket could share its port with a server of the host's, so there it does nothing.
    pub fn reuse_address(&mut self, caller: Caller, fd: i32, value: Span) -> Result<Reply> {
        let socket = self.socket(caller, fd)?;
        let on = if (value.length as i32) < 4 { Err(Errno::INVAL) } else { caller.read(value.start, 4) }? != [0; 4];
        if is_datagram(&socket)? { Ok(OK) } else { sockopt::set_socket_reuseaddr(&socket, on).map(|()| OK) }
    }

    /// Whether a server of the sandbox's own has this address.
    pub fn is_served(&mut self, destination: SocketAddr, datagram: bool) -> bool {
        let serves = |own: &Own| serves(own, destination, datagram);
        self.network.own.has(&serves) || self.handles.ports.iter().flat_map(shared_ports::all).any(|own| serves(&own))
    }

    /// The inode of the datagram socket that has this address, if this broker has seen it bound.
    pub fn datagram_server(&mut self, destination: SocketAddr) -> Option<u64> {
        match self.network.own.find(&|own| serves(own, destination, true)) {
            Some(Own::Port { inode, .. }) => Some(*inode),
            _ => None,
        }
    }

    fn has_port(&mut self, socket: u64) -> bool {
        self.network.own.has(&|own| matches!(own, Own::Port { inode, .. } if *inode == socket))
    }

    /// To be called before a socket may listen or connect anew, which would hide that it had stopped listening.
    pub fn note_stopped_servers(&mut self) {
        self.network.own.note_hang_ups();
        self.handles.ports.iter().for_each(alive::note_hang_ups);
    }
}

fn serves(own: &Own, destination: SocketAddr, wanted: bool) -> bool {
    let Own::Port { address, datagram, both, .. } = *own else { return false };
    let any = address.ip().is_unspecified() && (both || address.is_ipv4() == destination.is_ipv4());
    datagram == wanted && address.port() == destination.port() && (any || address.ip() == destination.ip())
}
