//! Carries a connection to its destination, after looking at which protocol it opens with.

mod opening;
pub(crate) mod relay;
pub(crate) mod splice;
mod tls;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use sandpen_policy::hosts::Destination;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::context::{Context, Refusal};
use crate::http::reply::Reply;
use crate::http::{self, Route};
use crate::inbound::Client;
use crate::limits::HEAD_TIME;
use crate::lock;
use crate::outbound::upstream::Purpose;
use crate::outbound::{Server, dial};
use opening::{Opening, Protocol};

/// How long a refused client has to show that it would understand an HTTP reply.
const WAIT_FOR_REQUEST: Duration = Duration::from_millis(250);

/// Dials at once, since the server may speak first. Only port 80 behind a proxy waits for the client.
pub(crate) async fn open(context: &Arc<Context>, destination: &Destination) -> Result<Option<Server>, Refusal> {
    if context.addresses_inside(destination).is_empty() {
        Box::pin(http::ask_registries(context, |rules| rules.decide(destination).allowed)).await;
    }
    let proxy = context.upstream.proxy_for(destination, Purpose::PlainHttp);
    if destination.port == 80 && !matches!(proxy, Ok(None)) && context.addresses_inside(destination).is_empty() {
        return context.authorize(destination).map(|()| None);
    }
    dial(context, destination, Purpose::Tunnel).await.map(Some)
}

pub(crate) async fn carry(
    context: Arc<Context>,
    mut client: Client,
    destination: Destination,
    mut server: Option<Server>,
) -> io::Result<()> {
    let is_judged = context.judges_requests_to(&destination);
    let (protocol, mut sent) = match is_judged {
        // Not a byte goes out unjudged.
        true => timeout(HEAD_TIME, watch_opening(&mut client, None)).await.unwrap_or(Ok((Protocol::Other, 0)))?,
        false => watch_opening(&mut client, server.as_mut()).await?,
    };
    if protocol != Protocol::Other && sent > 0 {
        // The start of the opening went out before it could be recognised. Its checks need a fresh connection.
        (server, sent) = (None, 0);
    }
    match protocol {
        Protocol::Http => {
            let route = Route::Tunnel { destination, is_tls: false };
            return Box::pin(http::serve(context, client.into_io(), route, server)).await;
        }
        Protocol::Tls => {
            let hello = Box::pin(tls::check_hello(&context, &mut client, &destination)).await?;
            if is_judged || context.secrets.are_for(&destination) {
                return Box::pin(tls::terminate(context, client, destination, server, hello)).await;
            }
        }
        // Browsers connect ahead of need.
        Protocol::Other if is_judged && client.unread.is_empty() => return Ok(()),
        Protocol::Other if is_judged => {
            let is_whole = lock(&context.rules).allows_whole(&destination);
            let fix = (!is_whole).then(|| vec!["--allow-host".into(), destination.as_entry()]);
            let rule = "there are rules for this host's requests, so it is reached only by HTTP and HTTPS";
            return refuse(client, &context.deny(&destination, rule.to_owned(), fix)).await;
        }
        Protocol::Other if !client.unread.is_empty() && context.secrets.expect_http_at(&destination) => {
            let rule = "a secret's host is reached only by HTTP and HTTPS, in which other keys can be seen";
            return refuse(client, &context.deny(&destination, rule.to_owned(), None)).await;
        }
        Protocol::Other => {}
    }
    let mut server = match server {
        Some(server) => server,
        None => dial(&context, &destination, Purpose::Tunnel).await?,
    };
    server.stream.write_all(&std::mem::take(&mut client.unread)[sent..]).await?;
    let undelivered = (client.undelivered, context.start_sending(destination));
    relay::relay(&context.pipes, &client.stream, &server.stream, undelivered).await
}

/// Reads until the protocol is known, and returns it with how much of `client.unread` has been sent on.
/// Bytes that decide nothing are sent on at once: they may be a whole message that awaits its answer.
async fn watch_opening(client: &mut Client, mut server: Option<&mut Server>) -> io::Result<(Protocol, usize)> {
    let mut opening = Opening::default();
    let mut sent = 0;
    let mut may_answer = true;
    loop {
        if let Some(protocol) = opening.recognise(&client.unread) {
            return Ok((protocol, sent));
        }
        let Some(server) = &mut server else {
            client.need_more().await?;
            continue;
        };
        server.stream.write_all(&client.unread[sent..]).await?;
        sent = client.unread.len();
        let mut greeting = [0; 9];
        tokio::select! {
            biased;
            count = client.read_more() => if count? == 0 {
                return Ok((Protocol::Other, sent));
            },
            count = server.stream.peek(&mut greeting), if may_answer => match greeting[..count?] {
                // An HTTP/2 server may send its SETTINGS before the client has spoken.
                [0, 0, _, 4, 0, 0, 0, 0, 0] => may_answer = false,
                _ => return Ok((Protocol::Other, sent)),
            },
        }
    }
}

/// Ends a connection whose `connect` has already succeeded: with words for an HTTP client, else with a reset.
pub(crate) async fn refuse(mut client: Client, refusal: &Refusal) -> io::Result<()> {
    let _ = timeout(WAIT_FOR_REQUEST, client.read_more()).await;
    match Opening::default().recognise(&client.unread) {
        Some(Protocol::Http) => Reply::from(refusal).send(client).await,
        _ => socket2::SockRef::from(&client.stream).set_linger(Some(Duration::ZERO)),
    }
}
