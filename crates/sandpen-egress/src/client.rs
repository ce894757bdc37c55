//! The HTTP client for the launcher's own requests: to a collector of spans, and to the gate's judge.
//!
//! It follows no redirect, which would take a key to a server that the user didn't name. It keeps no connection.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::header::{AUTHORIZATION, HOST, RETRY_AFTER};
use hyper::{Request, Uri};
use sandpen_policy::hosts::Destination;

use crate::http::sender::{Body, Sender, body_of, handshake};
use crate::outbound::tcp::{connect, resolve};
use crate::outbound::upstream::{Purpose, Upstream};
use crate::{Trust, Variables, block_sigpipe};

const LONGEST_REPLY: usize = 1 << 20;

type Cause = Box<dyn Error + Send + Sync>;

/// An `http` or `https` URL.
pub struct Endpoint {
    url: Uri,
    /// The URL's host and port, as written.
    host: String,
    /// Its `user:password`, if it has one.
    login: Option<String>,
    destination: Destination,
    is_tls: bool,
}

impl Endpoint {
    pub fn parse(url: &str) -> Option<Self> {
        let url: Uri = url.parse().ok()?;
        let is_tls = url.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"))? == "https";
        let authority = url.authority()?.as_str();
        let (login, host) = authority.rsplit_once('@').map_or((None, authority), |(login, host)| (Some(login), host));
        let destination = Destination::from_authority(host, if is_tls { 443 } else { 80 }).ok()?;
        Some(Self { host: host.into(), login: login.map(Into::into), url, destination, is_tls })
    }
}

/// A request. It has no `Debug`, as a header may hold a key.
pub struct Post<'a> {
    pub to: &'a Endpoint,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    /// The server is known to speak HTTP/2.
    pub is_h2: bool,
}

pub struct Response {
    pub status: u16,
    /// The header of that name.
    pub retry_after: Option<String>,
    pub body: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("no answer in time")]
    Timeout,
    #[error("the reply is longer than 1 MiB")]
    TooLong,
    #[error("the request failed: {0}")]
    Other(Cause),
}

pub struct Client {
    upstream: Upstream,
    trust: Arc<Trust>,
}

impl Client {
    /// `launcher` may name a proxy, which is used for all but this machine.
    pub fn new(launcher: &Variables, trust: Arc<Trust>) -> Self {
        Self { upstream: Upstream::new(launcher), trust }
    }

    /// Blocks. The work gets a thread of its own, since the caller's may already run a tokio runtime.
    pub fn send_within(&self, post: Post, time: Duration) -> Result<Response, Failure> {
        let failed = |cause: std::io::Error| Failure::Other(cause.into());
        let work = || {
            block_sigpipe();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
            let done = runtime.block_on(async { tokio::time::timeout(time, self.send(post)).await });
            // A lookup that hangs must not outlast the time.
            runtime.shutdown_background();
            done.unwrap_or(Err(Failure::Timeout))
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, work).map_err(failed)?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Reads the reply to its end: a gRPC call that is dropped before its trailers counts as cancelled.
    pub(crate) async fn send(&self, post: Post<'_>) -> Result<Response, Failure> {
        let exchange = async {
            let mut sender = self.connect(post.to, post.is_h2).await?;
            let (head, body) = sender.send(request(post)?).await?.into_parts();
            let body = Limited::new(body, LONGEST_REPLY).collect().await?.to_bytes().into();
            let retry_after = head.headers.get(RETRY_AFTER).and_then(|value| Some(value.to_str().ok()?.into()));
            Ok(Response { status: head.status.as_u16(), retry_after, body })
        };
        exchange.await.map_err(
            |cause: Cause| if cause.is::<LengthLimitError>() { Failure::TooLong } else { Failure::Other(cause) },
        )
    }

    async fn connect(&self, to: &Endpoint, is_h2: bool) -> Result<Sender, Cause> {
        let Endpoint { destination, is_tls, .. } = to;
        let purpose = if *is_tls { Purpose::Tunnel } else { Purpose::PlainHttp };
        let stream = match self.upstream.proxy_for(destination, purpose)? {
            Some(proxy) => proxy.connect(Some(destination)).await?,
            None => connect(resolve(&destination.host).await?, destination.port).await?,
        };
        Ok(match is_tls {
            true => handshake(self.trust.connect(stream, &destination.host, is_h2).await?, is_h2, None).await?,
            false => handshake(stream, is_h2, None).await?,
        })
    }
}

fn request(Post { to, headers, body, is_h2 }: Post) -> hyper::http::Result<Request<Body>> {
    let mut request = match is_h2 {
        true => Request::post(&to.url),
        false => Request::post(to.url.path_and_query().map_or("/", |path| path.as_str())).header(HOST, &to.host),
    };
    if let Some(login) = to.login.as_ref().filter(|_| headers.iter().all(|(name, _)| AUTHORIZATION != **name)) {
        request = request.header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(login)));
    }
    let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    request.body(body_of(body))
}
