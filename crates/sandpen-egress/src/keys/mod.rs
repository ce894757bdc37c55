//! Keeps other people's keys away from a secret's host, where one would let a command upload to an account of its own.
//!
//! `names` knows where keys go, `screen` checks a request and `upload` its body. `exchange` reads the reply, and `issued`
//! keeps what the host handed out.

mod exchange;
mod issued;
mod names;
mod screen;
mod upload;

use std::sync::{Arc, OnceLock};

use hyper::Request;
use hyper::body::Incoming;
use sandpen_policy::hosts::Destination;

use crate::context::{Context, Refusal};
use crate::http::Body;
pub(crate) use exchange::Exchange;
pub(crate) use issued::Issued;
use screen::Screen;

/// A request to a secret's host in which no other key has been found so far.
pub(crate) struct Screened {
    pub request: Request<Body>,
    pub exchange: Exchange,
    /// Set when a key turns up in the rest of the body, which is then cut off.
    pub late_refusal: Arc<OnceLock<String>>,
}

pub(crate) async fn screen(
    context: &Arc<Context>,
    destination: &Destination,
    request: Request<Incoming>,
) -> Result<Screened, Refusal> {
    let (mut head, body) = request.into_parts();
    let mut screen = Screen::new(context.clone(), destination.clone());
    screen.head(&mut head, !hyper::body::Body::is_end_stream(&body))?;
    let late_refusal = Arc::default();
    let (body, whole) = upload::watch(screen.clone(), &head.headers, body, Arc::clone(&late_refusal)).await?;
    let exchange = Exchange::new(screen, &head, whole.as_deref());
    Ok(Screened { request: Request::from_parts(head, body), exchange, late_refusal })
}
