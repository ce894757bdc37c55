//! Connections from programs that ignore proxy variables.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use sandpen_policy::hosts::{Destination, Host};

use super::Client;
use crate::context::Context;
use crate::{lock, tunnel};

/// Where the next connection from each source port goes.
#[derive(Default)]
pub(crate) struct Announced(Mutex<HashMap<u16, Destination>>);

impl Announced {
    pub fn expect(&self, context: &Context, source_port: u16, address: SocketAddr) -> bool {
        let destination = context.named(address.into());
        let is_own = matches!(destination.host, Host::Address(ip) if ip.is_loopback() || ip.is_unspecified());
        let allowed = match is_own {
            true => lock(&context.rules).takes_loopback(&destination),
            false => context.authorize(&destination).is_ok(),
        };
        if allowed {
            lock(&self.0).insert(source_port, destination);
        }
        allowed
    }
}

pub(super) async fn serve_announced(
    context: Arc<Context>,
    client: Client,
    announced: Arc<Announced>,
) -> io::Result<()> {
    let destination = lock(&announced.0).remove(&client.stream.peer_addr()?.port());
    match destination {
        Some(destination) => serve(context, client, destination).await,
        None => Ok(()),
    }
}

pub(super) async fn serve_transparent(context: Arc<Context>, client: Client) -> io::Result<()> {
    let destination = context.named(client.stream.local_addr()?.into());
    serve(context, client, destination).await
}

async fn serve(context: Arc<Context>, client: Client, destination: Destination) -> io::Result<()> {
    match tunnel::open(&context, &destination).await {
        Ok(server) => tunnel::carry(context, client, destination, server).await,
        Err(refusal) => tunnel::refuse(client, &refusal).await,
    }
}
