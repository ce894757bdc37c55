//! Looks a host up and connects to it. It checks no rule.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use sandpen_policy::hosts::Host;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long one address has before the next is tried alongside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);

pub(crate) async fn resolve(host: &Host) -> io::Result<Vec<IpAddr>> {
    match host {
        Host::Address(address) if !host.is_localhost() => Ok(vec![*address]),
        Host::Name(name) if !host.is_localhost() && !host.is_below_localhost() => {
            Ok(tokio::net::lookup_host((name.as_str(), 0)).await?.map(|found| found.ip().to_canonical()).collect())
        }
        // The program's connect to either has already succeeded, so it can't fall back to the other itself.
        Host::Address(IpAddr::V6(_)) => Ok(vec![Ipv6Addr::LOCALHOST.into(), Ipv4Addr::LOCALHOST.into()]),
        _ => Ok(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
    }
}

/// Races the addresses, so that a network with broken IPv6 costs a moment and not a timeout.
pub(crate) async fn connect(mut addresses: Vec<IpAddr>, port: u16) -> io::Result<TcpStream> {
    if let Some(other_family) = addresses.iter().position(|address| address.is_ipv4() != addresses[0].is_ipv4()) {
        addresses.swap(1, other_family);
    }
    let mut waiting = addresses.into_iter();
    let mut attempts = JoinSet::new();
    let mut failure = None;
    loop {
        if let Some(address) = waiting.next() {
            attempts.spawn(TcpStream::connect(SocketAddr::new(address, port)));
        }
        let outcome = match waiting.len() {
            0 => Ok(attempts.join_next().await),
            _ => timeout(HEAD_START, attempts.join_next()).await,
        };
        match outcome {
            Ok(Some(attempt)) => match attempt? {
                Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
                Err(error) => failure = failure.or(Some(error)),
            },
            Ok(None) => return Err(failure.unwrap_or_else(|| io::Error::other("the name has no address"))),
            Err(_head_start_over) => {}
        }
    }
}
