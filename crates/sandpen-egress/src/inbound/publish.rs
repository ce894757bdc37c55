//! Carries a connection from the host's loopback to a server inside.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use super::Client;
use crate::context::Context;
use crate::tunnel::relay::relay;
use crate::{SocketMaker, limits};

pub(super) async fn serve(context: Arc<Context>, visitor: Client, port: u16, inside: SocketMaker) -> io::Result<()> {
    // A dev server told to use "localhost" may listen on ::1 alone.
    let server = match connect(inside.clone(), (Ipv4Addr::LOCALHOST, port).into()).await {
        Ok(server) => server,
        Err(_) => connect(inside, (Ipv6Addr::LOCALHOST, port).into()).await?,
    };
    server.set_nodelay(true)?;
    relay(&context.pipes, &server, &visitor.stream, visitor.undelivered).await
}

async fn connect(inside: SocketMaker, address: SocketAddr) -> io::Result<TcpStream> {
    let socket = tokio::task::spawn_blocking(move || inside(address)).await??;
    socket.set_nonblocking(true)?;
    timeout(limits::DIAL_TIME, TcpSocket::from_std_stream(socket).connect(address)).await?
}
