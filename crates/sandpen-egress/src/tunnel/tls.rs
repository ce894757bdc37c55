//! Checks the server name in a ClientHello, and ends TLS here where requests must be read.

use std::io;
use std::sync::Arc;

use rustls::server::{Accepted, Acceptor};
use sandpen_policy::hosts::requests::Permit;
use sandpen_policy::hosts::{Destination, Host};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::context::{Context, Refusal};
use crate::http::{self, Route};
use crate::inbound::Client;
use crate::outbound::Server;
use crate::{limits, lock};

const ACCESS_DENIED_ALERT: &[u8] = &[0x15, 3, 3, 0, 2, 2, 49];

pub(super) struct Hello {
    name: Option<Host>,
    speaks_h2: bool,
}

/// Leaves the hello's bytes in `client.unread`.
pub(super) async fn check_hello(
    context: &Context,
    client: &mut Client,
    destination: &Destination,
) -> io::Result<Hello> {
    let verdict = match timeout(limits::HEAD_TIME, read_hello(client)).await {
        Ok(Ok(accepted)) => check_name(context, destination, &accepted),
        Ok(Err(error)) if error.kind() != io::ErrorKind::InvalidData => return Err(error),
        _ => Err(context.deny(destination, "the TLS handshake is malformed, too large or too slow".to_owned(), None)),
    };
    if verdict.is_err() {
        client.stream.write_all(ACCESS_DENIED_ALERT).await?;
    }
    Ok(verdict?)
}

fn check_name(context: &Context, destination: &Destination, accepted: &Accepted) -> Result<Hello, Refusal> {
    let hello = accepted.client_hello();
    let malformed = |_| context.deny(destination, "the TLS server name is malformed".to_owned(), None);
    let name: Option<Host> = hello.server_name().map(str::parse).transpose().map_err(malformed)?;
    if let Some(name) = &name {
        context.check_claim(destination, name.clone(), "TLS server name")?;
    }
    let offers = |wanted: &[u8]| hello.alpn().is_some_and(|mut offered| offered.any(|protocol| protocol == wanted));
    // Over HTTP/2, git with curl 7.88 often hangs for good at the end of a large push.
    let is_for_pushes = |permit: &Permit| matches!(permit, Permit::Push(rule) if rule.site.hosts.allows(destination));
    let avoids_h2 = offers(b"http/1.1") && lock(&context.rules).permits().any(is_for_pushes);
    Ok(Hello { name, speaks_h2: offers(b"h2") && !avoids_h2 })
}

async fn read_hello(client: &mut Client) -> io::Result<Accepted> {
    let mut acceptor = Acceptor::default();
    let mut fed = 0;
    while fed <= limits::HEAD_BYTES {
        if fed == client.unread.len() {
            client.need_more().await?;
        }
        fed += acceptor.read_tls(&mut &client.unread[fed..])?;
        match acceptor.accept() {
            Ok(Some(accepted)) => return Ok(accepted),
            Ok(None) => {}
            Err(_) => break,
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

pub(super) async fn terminate(
    context: Arc<Context>,
    client: Client,
    mut destination: Destination,
    server: Option<Server>,
    hello: Hello,
) -> io::Result<()> {
    // A connection to localhost arrives as one to its address, while the server's certificate has the name.
    if let Some(name) = hello.name.filter(|name| name.is_same(&destination.host)) {
        destination.host = name;
    }
    let mut config = context.authority.as_ref().ok_or(io::ErrorKind::NotFound)?.server_config(&destination.host)?;
    config.alpn_protocols = vec![if hello.speaks_h2 { b"h2".to_vec() } else { b"http/1.1".to_vec() }];
    let handshake = TlsAcceptor::from(Arc::new(config)).accept(client.into_io());
    let first_bytes = async {
        let mut stream = BufReader::new(handshake.await?);
        let has_ended = stream.fill_buf().await?.is_empty();
        if has_ended { Err(io::Error::from(io::ErrorKind::UnexpectedEof)) } else { Ok(stream) }
    };
    let stream = timeout(limits::HEAD_TIME, first_bytes).await?.inspect_err(|error| {
        let is_alert =
            matches!(error.get_ref().and_then(|cause| cause.downcast_ref()), Some(rustls::Error::AlertReceived(_)));
        // Many programs just hang up on a certificate, but so does one that had connected ahead of need.
        if is_alert || !lock(&context.trusted_at).contains(&destination) {
            let rule = "the program hung up: it must trust the certificates in $SSL_CERT_FILE to reach a host that has a \
                        secret or rules for requests";
            context.deny(&destination, rule.to_owned(), None);
        }
    })?;
    lock(&context.trusted_at).insert(destination.clone());
    http::serve(context, stream, Route::Tunnel { destination, is_tls: true }, server).await
}
