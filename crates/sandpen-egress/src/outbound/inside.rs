//! Leads a proxy's client back to a server of the sandbox's own. `NO_PROXY` can't name every way to spell the loopback.

use std::io;
use std::net::SocketAddr;

use sandpen_policy::hosts::{Destination, Host, Listening};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::context::{Context, OwnServers, SocketMaker};
use crate::limits;

/// `None` if the destination is not inside, so that the rules decide.
pub(super) async fn connect(context: &Context, destination: &Destination) -> Option<io::Result<TcpStream>> {
    let OwnServers { socket, is_own } = context.own_servers.as_ref()?;
    let addresses = context.addresses_inside(destination);
    for &ip in &addresses {
        let address = SocketAddr::new(ip, destination.port);
        // Asked again before a byte is sent: on a shared loopback, a server of the host's could have taken its place.
        if is_own(address)
            && let Ok(stream) = connect_with(socket.clone(), address).await
            && is_own(address)
        {
            return Some(stream.set_nodelay(true).map(|()| stream));
        }
    }
    // With no server outside either, nothing is denied: the one inside may be about to start.
    let is_meant = |server: &Listening| match destination.host {
        Host::Address(ip) => server.may_take(SocketAddr::new(ip, destination.port)),
        Host::Name(_) => server.address.port() == destination.port,
    };
    let is_outside = addresses.is_empty() || Listening::all().iter().any(is_meant);
    (!is_outside).then(|| Err(io::ErrorKind::ConnectionRefused.into()))
}

pub(crate) async fn connect_with(make: SocketMaker, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = tokio::task::spawn_blocking(move || make(address)).await??;
    socket.set_nonblocking(true)?;
    timeout(limits::DIAL_TIME, TcpSocket::from_std_stream(socket).connect(address)).await?
}
