//! Keeps other people's keys away from a secret's host, where one would let a command upload to an account of its own.
//!
//! `names` knows where keys go, and `screen` checks a request. `exchange` reads the reply, and `issued`
//! keeps what the host handed out.

mod exchange;
mod issued;
mod names;
mod screen;

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::http::request::Parts;
use sandpen_policy::hosts::Destination;

use crate::context::{Context, Refusal};
use crate::http::Body;
use crate::upload::{LateRefusal, Upload, is_form};
pub(crate) use exchange::Exchange;
pub(crate) use issued::Issued;
use screen::Screen;

/// A request to a secret's host in which no other key has been found so far.
pub(crate) struct Screened {
    pub head: Parts,
    pub body: Body,
    /// The body's bytes, if they are few.
    pub whole: Option<Bytes>,
    pub exchange: Exchange,
}

pub(crate) async fn screen(
    context: &Arc<Context>,
    destination: &Destination,
    request: Request<Body>,
    late_refusal: &LateRefusal,
) -> Result<Screened, Refusal> {
    let (mut head, body) = request.into_parts();
    let mut screen = Screen::new(context.clone(), destination.clone());
    screen.head(&mut head, !hyper::body::Body::is_end_stream(&body))?;
    let mut upload = Upload::new(screen.clone(), body, is_form(&head.headers), late_refusal.clone());
    upload.read_start(&head.headers).await?;
    let whole = upload.whole().map(Bytes::copy_from_slice);
    let exchange = Exchange::new(screen, &head, whole.as_deref());
    Ok(Screened { head, body: upload.boxed_unsync(), whole, exchange })
}
