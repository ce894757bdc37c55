//! What a gateway needs of the sandbox that it serves.

use std::io;
use std::sync::Arc;

use crate::denials::Journal;
use crate::stdio::SocketHandle;

pub trait Served: Send + Sync {
    fn journal(&self) -> &Arc<Journal>;

    /// A new, unbound socket in the sandbox's network.
    fn socket(&self, ipv6: bool, datagram: bool) -> io::Result<SocketHandle>;
}
