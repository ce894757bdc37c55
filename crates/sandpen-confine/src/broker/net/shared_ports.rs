//! The ports of all of a sandbox's generations, where they share the host's loopback.
//!
//! As in `alive`, an epoll set lists the sockets while they are open. Every broker has the set, and each entry's 64
//! bits of data say what the socket serves.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use crate::broker::net::alive::{Entry, Own, enter, entries_of};

const DATAGRAM: u64 = 1 << 48;
const BOTH: u64 = 1 << 49;
const IPV6: u64 = 1 << 50;

/// A socket that can't be listed is only out of the other generations' reach.
pub fn add(set: &OwnedFd, socket: &OwnedFd, own: &Own) {
    let Own::Port { address, datagram, both, .. } = *own else { return };
    let (ip, family) = match address.ip() {
        IpAddr::V4(ip) => (ip.to_bits(), 0),
        IpAddr::V6(ip) if ip.is_loopback() || ip.is_unspecified() => (ip.is_loopback().into(), IPV6),
        IpAddr::V6(_) => return,
    };
    let flags = family | (u64::from(datagram) * DATAGRAM) | (u64::from(both) * BOTH);
    let data = flags | u64::from(address.port()) << 32 | u64::from(ip);
    let _ = enter(set, socket, data);
}

pub fn all(set: &OwnedFd) -> impl Iterator<Item = Own> {
    entries_of(set).into_iter().filter_map(|Entry { data, hung_up }| {
        let ip: IpAddr = match data & IPV6 {
            0 => Ipv4Addr::from_bits(data as u32).into(),
            _ => Ipv6Addr::from_bits((data as u32).into()).into(),
        };
        let address = SocketAddr::new(ip, (data >> 32) as u16);
        let own = Own::Port { address, datagram: data & DATAGRAM != 0, both: data & BOTH != 0, inode: 0 };
        own.lasts(hung_up).then_some(own)
    })
}
