//! Socket addresses as the kernel has them, and facts about a socket.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketType, sockopt};

use crate::broker::caller::Caller;
use crate::calls::Span;

/// An address for the kernel, and the descriptor that it may name.
pub struct Address {
    pub bytes: Vec<u8>,
    pub _held: Option<OwnedFd>,
}

impl From<Vec<u8>> for Address {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, _held: None }
    }
}

pub fn family_of(address: &[u8]) -> i32 {
    address.first_chunk().map_or(-1, |bytes| u16::from_ne_bytes(*bytes).into())
}

pub fn read_address(caller: Caller, address: Span) -> Result<Vec<u8>> {
    match address.length as u32 {
        length @ 0..=128 => caller.read(address.start, length as usize),
        _ => Err(Errno::INVAL),
    }
}

pub fn blocks(socket: &OwnedFd) -> bool {
    rustix::fs::fcntl_getfl(socket).is_ok_and(|flags| !flags.contains(OFlags::NONBLOCK))
}

pub fn is_datagram(socket: &OwnedFd) -> Result<bool> {
    Ok(sockopt::socket_type(socket)? == SocketType::DGRAM)
}

/// An IPv4 address in IPv6 form counts as what it stands for.
pub fn parse(address: &[u8]) -> Option<SocketAddr> {
    let ip: IpAddr = match family_of(address) {
        libc::AF_INET => (*address.get(4..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*address.get(8..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip.to_canonical(), u16::from_be_bytes([address[2], address[3]])))
}

pub fn encode(address: SocketAddr, family: AddressFamily) -> Vec<u8> {
    let head = [family.as_raw().to_ne_bytes(), address.port().to_be_bytes()].concat();
    match address.ip() {
        IpAddr::V4(ip) if family == AddressFamily::INET => [&head[..], &ip.octets(), &[0; 8]].concat(),
        IpAddr::V4(ip) => [&head[..], &[0; 4], &ip.to_ipv6_mapped().octets(), &[0; 4]].concat(),
        IpAddr::V6(ip) => [&head[..], &[0; 4], &ip.octets(), &[0; 4]].concat(),
    }
}

pub fn path_in(address: &[u8]) -> Option<&[u8]> {
    let path = address.get(2..).filter(|_| family_of(address) == libc::AF_UNIX)?.split(|&byte| byte == 0).next()?;
    (!path.is_empty()).then_some(path)
}

pub fn address_of(path: &[u8]) -> Vec<u8> {
    [&(libc::AF_UNIX as u16).to_ne_bytes(), path].concat()
}
