//! The handlers of calls on sockets, and what they remember between calls.

pub mod address;
pub mod alive;
mod messages;
mod route;
mod servers;
mod shared_ports;
mod sockets;
mod tethers;
mod unix;

#[derive(Default)]
pub struct Network {
    pub own: alive::Alive,
    servers: servers::Servers,
    sockets: sockets::Sockets,
    pub tethers: Vec<tethers::Tether>,
}

impl Network {
    /// Whether something may need the broker although no call comes.
    pub fn is_waiting(&self) -> bool {
        !self.tethers.is_empty() || self.servers.is_waiting()
    }
}
