//! The listener that proxy variables name: it tells SOCKS5, CONNECT and plain requests apart.

use std::io;
use std::sync::Arc;

use hyper::StatusCode;
use sandpen_policy::hosts::Destination;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::{Client, socks};
use crate::context::Context;
use crate::http::reply::Reply;
use crate::http::{self, Route};
use crate::login::is_logged_in;
use crate::{limits, tunnel};

pub(super) async fn serve(context: Arc<Context>, mut client: Client, token: Option<Arc<str>>) -> io::Result<()> {
    let request = match timeout(limits::HEAD_TIME, read_request(&mut client, token.as_deref())).await {
        Ok(request) => request?,
        Err(_) => Request::Bad(Reply::new(StatusCode::REQUEST_TIMEOUT, "the request did not arrive within 10 seconds")),
    };
    match request {
        Request::Socks => socks::serve(context, client, token.as_deref()).await,
        Request::Plain => Box::pin(http::serve(context, client.into_io(), Route::Proxy { token }, None)).await,
        Request::Bad(reply) => reply.send(client).await,
        Request::Connect(destination) => {
            let destination = context.named(destination);
            match tunnel::open(&context, &destination).await {
                Ok(server) => {
                    client.stream.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
                    tunnel::carry(context, client, destination, server).await
                }
                Err(refusal) => Reply::from(&refusal).send(client).await,
            }
        }
    }
}

enum Request {
    Socks,
    Connect(Destination),
    Plain,
    Bad(Reply),
}

/// CONNECT is read here and not by the HTTP server, so that its tunnel keeps the bare socket.
async fn read_request(client: &mut Client, token: Option<&str>) -> io::Result<Request> {
    const CONNECT: &[u8] = b"CONNECT ";
    while client.unread.len() < CONNECT.len() && CONNECT.starts_with(&client.unread) {
        client.need_more().await?;
    }
    if client.unread.first() == Some(&socks::VERSION) {
        return Ok(Request::Socks);
    }
    if !client.unread.starts_with(CONNECT) {
        return Ok(Request::Plain);
    }
    let mut searched = 0;
    loop {
        let fresh = &client.unread[searched..client.unread.len().min(limits::HEAD_BYTES)];
        if fresh.windows(2).any(|end| end == b"\n\n") || fresh.windows(3).any(|end| end == b"\n\r\n") {
            return Ok(parse_connect(&mut client.unread, token).map_or_else(Request::Bad, Request::Connect));
        }
        if client.unread.len() >= limits::HEAD_BYTES {
            let status = StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE;
            return Ok(Request::Bad(Reply::new(status, "the request's head is larger than 64 KiB")));
        }
        searched = client.unread.len() - 2;
        client.need_more().await?;
    }
}

fn parse_connect(unread: &mut Vec<u8>, token: Option<&str>) -> Result<Destination, Reply> {
    let mut headers = [httparse::EMPTY_HEADER; limits::HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let Ok(httparse::Status::Complete(length)) = request.parse(unread) else {
        return Err(Reply::new(StatusCode::BAD_REQUEST, "the CONNECT request is malformed"));
    };
    let login = request.headers.iter().find(|header| header.name.eq_ignore_ascii_case("proxy-authorization"));
    if !is_logged_in(token, login.map(|header| header.value)) {
        return Err(Reply::login_needed());
    }
    let destination = Destination::from_authority(request.path.unwrap_or_default(), 443)?;
    unread.drain(..length);
    Ok(destination)
}
