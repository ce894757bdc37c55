//! The handlers of calls on sockets, and what they remember between calls.

pub mod address;
pub mod alive;
mod messages;
mod route;
mod shared_ports;
mod sockets;
mod tethers;
mod unix;

#[derive(Default)]
pub struct Network {
    pub own: alive::Alive,
    sockets: sockets::Sockets,
    pub tethers: Vec<tethers::Tether>,
}
