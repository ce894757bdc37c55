//! Starts HTTP on a connection to a server.

use std::io;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;

use crate::limits;

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

pub(crate) fn body_of(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub(crate) enum Sender {
    One(http1::SendRequest<Body>),
    Two(http2::SendRequest<Body>),
}

impl Sender {
    pub async fn send(&mut self, request: Request<Body>) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::One(sender) => sender.send_request(request).await,
            Self::Two(sender) => sender.send_request(request).await,
        }
    }
}

/// `slot` is held until the connection ends.
pub(crate) async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    is_h2: bool,
    slot: Option<OwnedSemaphorePermit>,
) -> hyper::Result<Sender> {
    let stream = TokioIo::new(stream);
    if is_h2 {
        let (sender, connection) = http2::Builder::new(TokioExecutor::new()).handshake(stream).await?;
        tokio::spawn(async move { (connection.await, drop(slot)) });
        return Ok(Sender::Two(sender));
    }
    let mut builder = http1::Builder::new();
    builder.preserve_header_case(true).max_headers(limits::HEADERS).allow_obsolete_multiline_headers_in_responses(true);
    let (sender, connection) = builder.handshake(stream).await?;
    tokio::spawn(async move { (connection.with_upgrades().await, drop(slot)) });
    Ok(Sender::One(sender))
}
