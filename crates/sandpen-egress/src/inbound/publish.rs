//! Carries a connection from the host's loopback to a server inside.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use super::Client;
use crate::SocketMaker;
use crate::context::Context;
use crate::outbound::inside::connect_with;
use crate::tunnel::relay::relay;

pub(super) async fn serve(context: Arc<Context>, visitor: Client, port: u16, inside: SocketMaker) -> io::Result<()> {
    // A dev server told to use "localhost" may listen on ::1 alone.
    let server = match connect_with(inside.clone(), (Ipv4Addr::LOCALHOST, port).into()).await {
        Ok(server) => server,
        Err(_) => connect_with(inside, (Ipv6Addr::LOCALHOST, port).into()).await?,
    };
    server.set_nodelay(true)?;
    relay(&context.pipes, &server, &visitor.stream, visitor.undelivered).await
}
