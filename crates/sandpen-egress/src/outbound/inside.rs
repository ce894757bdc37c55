//! Leads a proxy's client back to a server of the sandbox's own. `NO_PROXY` can't name every way to spell the loopback.

use std::io;
use std::net::SocketAddr;

use sandpen_policy::hosts::Destination;
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::context::{Context, OwnServers, SocketMaker};
use crate::limits;

pub(super) async fn connect(context: &Context, destination: &Destination) -> Option<TcpStream> {
    let OwnServers { socket, is_own } = context.own_servers.as_ref()?;
    for address in context.addresses_inside(destination).into_iter().map(|ip| SocketAddr::new(ip, destination.port)) {
        // Asked again before a byte is sent: on a shared loopback, a server of the host's could have taken its place.
        if is_own(address)
            && let Ok(stream) = connect_with(socket.clone(), address).await
            && is_own(address)
        {
            return stream.set_nodelay(true).ok().map(|()| stream);
        }
    }
    None
}

pub(crate) async fn connect_with(make: SocketMaker, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = tokio::task::spawn_blocking(move || make(address)).await??;
    socket.set_nonblocking(true)?;
    timeout(limits::DIAL_TIME, TcpSocket::from_std_stream(socket).connect(address)).await?
}
