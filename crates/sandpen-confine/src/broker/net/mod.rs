pub mod alive;
pub mod messages;
pub mod route;
pub mod shared_ports;
pub mod sockets;
pub mod tethers;
pub mod unix;
