//! The TCP servers in this process's network, as Linux lists them. Asking costs them no connection.

use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use crate::sources::Consult;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listening {
    pub address: SocketAddr,
    pub inode: u64,
}

impl Listening {
    /// From here on the kernel picks ports, and no person is expected to know them.
    pub const FIRST_PICKED_PORT: u16 = 32768;

    /// None on other systems.
    pub fn all() -> Vec<Self> {
        let tables = ["/proc/self/net/tcp", "/proc/self/net/tcp6"]
            .into_iter()
            .flat_map(|table| Path::new(table).consult().open());
        // Servers come first, and the connections after them may be very many.
        let servers = |table| BufReader::new(table).lines().skip(1).map_while(|line| Self::parse(&line.ok()?));
        tables.flat_map(servers).collect()
    }

    /// Whether a connection to `destination` could arrive here.
    pub fn may_take(&self, destination: SocketAddr) -> bool {
        let (ip, wanted) = (self.address.ip(), destination.ip());
        let takes_any = ip.is_unspecified() && (ip.is_ipv6() || wanted.is_ipv4());
        self.address.port() == destination.port() && (takes_any || ip == wanted)
    }

    fn parse(line: &str) -> Option<Self> {
        let [_, local, _, "0A", _, _, _, _, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let (ip, port) = local.split_once(':')?;
        let word = |digits| Some(u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?.to_ne_bytes());
        let bytes = ip.as_bytes().chunks(8).map(word).collect::<Option<Vec<_>>>()?.concat();
        let four = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
        let ip = four.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
        let address = SocketAddr::new(ip.to_canonical(), u16::from_str_radix(port, 16).ok()?);
        Some(Self { address, inode: inode.parse().ok()? })
    }
}
