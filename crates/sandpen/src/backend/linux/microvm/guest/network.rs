//! The guest has only a loopback. What the host lets out is led to a listener there, and on through the port.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::net::SocketFlags;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use sandpen_confine::protocol::{Attempt, Route};

use super::Guest;
use crate::backend::linux::microvm::link::{Inflow, apart};
use crate::backend::linux::microvm::messages::{DNS, GUESTS_FLOWS, ToHost};
use crate::lock;

const TIME_TO_CONNECT: Duration = Duration::from_secs(10);

pub struct Network {
    pub lookups: UdpSocket,
    last_flow: AtomicU64,
}

impl Network {
    pub fn new() -> io::Result<Self> {
        Ok(Self { lookups: UdpSocket::bind(DNS)?, last_flow: GUESTS_FLOWS.into() })
    }
}

impl Guest {
    fn new_flow(&self) -> (u64, Inflow) {
        let flow = self.network.last_flow.fetch_add(1, Relaxed) + 1;
        (flow, self.link.expect(flow))
    }

    /// The broker asks about no datagram but a lookup.
    pub fn route(self: &Arc<Self>, Attempt { destination, datagram, .. }: Attempt) -> Route {
        if datagram {
            return Route::Via(DNS);
        }
        let (flow, inflow) = self.new_flow();
        self.link.send(&ToHost::Connect { flow, destination });
        let route = lock(&self.routes).recv().unwrap_or(Route::Refused);
        if !matches!(route, Route::Via(_)) {
            return route;
        }
        let door = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|door| Ok((door.local_addr()?, door)));
        let Ok((address, door)) = door else {
            self.link.end(flow);
            return Route::Refused;
        };
        let _ = set_socket_timeout(&door, Timeout::Recv, Some(TIME_TO_CONNECT));
        let link = self.link.clone();
        apart(move || match door.accept() {
            Ok((caller, _)) => link.join(inflow, caller),
            Err(_) => link.end(flow),
        });
        Route::Via(address)
    }

    pub fn dial(&self, flow: u64, port: u16) {
        let (link, inflow) = (self.link.clone(), self.link.expect(flow));
        let loopbacks = [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()];
        apart(move || match loopbacks.into_iter().find_map(|address| TcpStream::connect((address, port)).ok()) {
            Some(server) => link.join(inflow, server),
            None => link.end(flow),
        });
    }

    pub fn ask_status(&self, listener: &OwnedFd) {
        if let Ok(asker) = rustix::net::accept_with(listener, SocketFlags::CLOEXEC) {
            let (flow, inflow) = self.new_flow();
            self.link.send(&ToHost::Status { flow });
            self.link.join(inflow, asker);
        }
    }

    pub fn pass_lookup(&self) {
        let mut bytes = [0; 1500];
        if let Ok((length, asker)) = self.network.lookups.recv_from(&mut bytes) {
            self.link.send(&ToHost::Lookup { asker, bytes: bytes[..length].into() });
        }
    }
}
