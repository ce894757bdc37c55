//! The loopback addresses that the DNS server has given to names.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use sandpen_policy::hosts::Host;

use crate::limits;

/// Far from the loopback addresses that people and systemd use.
const FIRST_STUB: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);

/// The names that were looked up. An address is never reused, so a cached one stays right.
#[derive(Default)]
pub(crate) struct Stubs {
    names: Vec<Host>,
    addresses: HashMap<Host, Ipv4Addr>,
    /// With a dot at its end.
    last_denied: Option<String>,
}

impl Stubs {
    pub fn name_of(&self, address: Ipv4Addr) -> Option<Host> {
        self.names.get(index_of(address.into())?).cloned()
    }

    /// Whether this is the name that was denied last, with a domain of the resolver's search list after it.
    pub fn is_retry(&mut self, denied: &Host) -> bool {
        let denied = denied.to_string();
        let is_retry = self.last_denied.as_ref().is_some_and(|last| denied.starts_with(last));
        if !is_retry {
            self.last_denied = Some(denied + ".");
        }
        is_retry
    }

    pub fn address_of(&mut self, host: &Host) -> Option<Ipv4Addr> {
        if !self.addresses.contains_key(host) && self.names.len() < limits::NAMES {
            self.addresses.insert(host.clone(), Ipv4Addr::from(FIRST_STUB.to_bits() + self.names.len() as u32));
            self.names.push(host.clone());
        }
        self.addresses.get(host).copied()
    }
}

fn index_of(address: IpAddr) -> Option<usize> {
    let IpAddr::V4(address) = address else { return None };
    Some(address.to_bits().checked_sub(FIRST_STUB.to_bits())? as usize).filter(|index| *index < limits::NAMES)
}

/// Whether this address may have come from a gateway's DNS stub.
pub(crate) fn is_stub(address: IpAddr) -> bool {
    index_of(address).is_some()
}
