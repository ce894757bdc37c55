//! sandbox-runtime's view of addresses: an allowed name may lead into a private network.

use std::net::{IpAddr, UdpSocket};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{AddressClass, HostError};

/// Metadata services of clouds that lie in the private range.
const METADATA: [&str; 3] = ["fd20:ce::254", "fd00:c1::a9fe:a9fe", "fd00:42::42"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Intranet {
    refused: Vec<IpNet>,
}

impl Intranet {
    /// No name may lead to these addresses or ranges, be they private or public.
    pub fn but(ranges: &[String]) -> Result<Self, HostError> {
        let range = |text: &str| {
            let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
            range.map_err(|_| HostError::new(text, "expected an address, or a range such as 10.0.0.0/8"))
        };
        Ok(Self { refused: ranges.iter().map(String::as_str).chain(METADATA).map(range).collect::<Result<_, _>>()? })
    }

    pub(super) fn refuses(&self, address: IpAddr) -> bool {
        self.refused.iter().any(|range| range.contains(&address.to_canonical()))
    }

    /// This machine's own address is the loopback by another name. Only such an address can be bound.
    pub(super) fn admits(&self, address: IpAddr) -> bool {
        AddressClass::of(address) == AddressClass::Private && UdpSocket::bind((address, 0)).is_err()
    }
}
