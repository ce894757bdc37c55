//! Tells the launcher of the sandbox's servers and their clients, so that it can explain the two loopbacks.
//! Nothing is allowed or refused here.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::net::sockopt;
use sandpen_policy::hosts::Listening;
use sandpen_policy::{ServerSocket, Sign};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::net::address::{is_datagram, parse};
use crate::protocol::Event;
use crate::sys::net;

/// Programs listen for a moment to learn whether a port is free.
const PAST_A_PROBE: Duration = Duration::from_millis(300);
/// A script that starts a server for itself has called it by then.
const LONG: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Servers {
    /// Whether each port has had a client.
    dialled: HashMap<u16, bool>,
    /// Those that have had none: since when, and after how long they are next looked at.
    waiting: HashMap<u16, (Instant, Duration)>,
}

impl Servers {
    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }
}

impl Broker<'_> {
    pub fn note_server(&mut self, caller: Caller, socket: &OwnedFd) {
        let address = net::local_address(socket).ok().and_then(|address| parse(&address));
        let Some((address, stat)) = address.zip(rustix::fs::fstat(socket).ok()) else { return };
        let servers = &mut self.network.servers;
        servers.dialled.insert(address.port(), false);
        if !self.mediation.shared_network && (1..Listening::FIRST_PICKED_PORT).contains(&address.port()) {
            servers.waiting.insert(address.port(), (Instant::now(), PAST_A_PROBE));
        }
        let only_ipv6 = address.is_ipv6() && sockopt::ipv6_v6only(socket) != Ok(false);
        let socket = ServerSocket { inode: stat.st_ino, only_ipv6 };
        self.notice(caller, Sign::Listening { port: address.port(), socket });
    }

    /// For a connection that is not led to the gateway.
    pub fn note_client(&mut self, caller: Caller, fd: i32, to: SocketAddr) {
        let is_local = to.ip().is_loopback() || to.ip().is_unspecified();
        let is_news = self.network.servers.dialled.get(&to.port()) != Some(&true) && self.setup.proxy != Some(to);
        if is_local && is_news && self.socket(caller, fd).and_then(|socket| is_datagram(&socket)) == Ok(false) {
            self.network.servers.dialled.entry(to.port()).and_modify(|dialled| *dialled = true);
            self.network.servers.waiting.remove(&to.port());
            self.notice(caller, Sign::Dialled(to));
        }
    }

    pub fn tend_servers(&mut self) {
        let waiting = &mut self.network.servers.waiting;
        let due: Vec<_> = waiting.extract_if(|_, (since, wait)| since.elapsed() >= *wait).collect();
        let listening = if due.is_empty() { Vec::new() } else { Listening::all() };
        for (port, (since, wait)) in due {
            if listening.iter().any(|server| server.address.port() == port) {
                self.network.servers.waiting.extend((wait != LONG).then_some((port, (since, LONG))));
                self.tell(&Event::Noticed { sign: Sign::Waiting { port, for_long: wait == LONG }, session: 0 });
            }
        }
    }
}
