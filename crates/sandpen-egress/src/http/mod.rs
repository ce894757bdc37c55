//! Serves HTTP to the sandbox request by request, so that each is held to the rules and gets its secrets.

mod ask_registries;
mod drain;
mod forward;
mod hops;
mod link;
mod renewal;
pub(crate) mod reply;
mod send;
pub(crate) mod sender;

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};

use hyper::body::Incoming;
use hyper::header::{HOST, HeaderMap, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use sandpen_policy::hosts::Destination;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::context::Context;
use crate::login::is_logged_in;
use crate::outbound::Server;
use crate::{limits, lock};
pub(crate) use ask_registries::ask_registries;
use link::{Links, Origin};
use reply::Reply;
pub(crate) use sender::Body;

type Upgrade = std::pin::Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

/// Where the requests of a connection go.
pub(crate) enum Route {
    /// Each names its own destination.
    Proxy {
        token: Option<Arc<str>>,
    },
    Tunnel {
        destination: Destination,
        is_tls: bool,
    },
}

/// The state of one client's connection.
struct Connection {
    context: Arc<Context>,
    route: Route,
    links: Links,
    got_request: Notify,
    /// What carries on once the connection has switched protocols.
    upgrade: Mutex<Option<Upgrade>>,
}

pub(crate) async fn serve(
    context: Arc<Context>,
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    route: Route,
    server: Option<Server>,
) -> io::Result<()> {
    // `nc` shuts its side and awaits the reply. A TLS client that does so has gone, and its server must learn that.
    let may_half_close = !matches!(route, Route::Tunnel { is_tls: true, .. });
    let links = Links::new(server);
    let connection = Arc::new(Connection { context, route, links, got_request: Notify::new(), upgrade: None.into() });
    let service = service_fn(|request: Request<Incoming>| {
        let connection = connection.clone();
        async move {
            connection.got_request.notify_one();
            let response = match connection.origin_of(request.uri(), request.method(), request.headers()).await {
                Ok(origin) => forward::forward(&connection, origin, request).await,
                Err(reply) => Err(reply),
            };
            Ok::<_, Infallible>(response.unwrap_or_else(Reply::into_response))
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(limits::HEAD_TIME)
        .max_buf_size(limits::HEAD_BYTES)
        .max_headers(limits::HEADERS)
        .half_close(may_half_close)
        .preserve_header_case(true)
        .auto_date_header(false);
    builder.http2().max_concurrent_streams(limits::STREAMS).max_header_list_size(limits::HEAD_BYTES as u32);
    tokio::select! {
        served = builder.serve_connection_with_upgrades(TokioIo::new(client), service) => served.map_err(io::Error::other)?,
        // The server's own timer starts only once it knows the HTTP version.
        Err(elapsed) = timeout(limits::HEAD_TIME, connection.got_request.notified()) => return Err(elapsed.into()),
    }
    let upgrade = lock(&connection.upgrade).take();
    match upgrade {
        Some(upgrade) => upgrade.await,
        None => Ok(()),
    }
}

impl Connection {
    /// The allowed origin of a request, all of whose ways to name a site agree.
    async fn origin_of(&self, uri: &Uri, method: &Method, headers: &HeaderMap) -> Result<Origin, Reply> {
        let in_uri = uri.authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let origin = match &self.route {
            Route::Tunnel { destination, is_tls } => Origin { destination: destination.clone(), is_tls: *is_tls },
            Route::Proxy { token } => {
                let login = headers.get(PROXY_AUTHORIZATION).map(|value| value.as_bytes());
                if !is_logged_in(token.as_deref(), login) {
                    return Err(Reply::login_needed());
                }
                let (Some(authority), Some(scheme @ ("http" | "https"))) = (in_uri, uri.scheme_str()) else {
                    return Err(Reply::new(StatusCode::BAD_REQUEST, "this is a proxy: ask it for a whole http URL"));
                };
                let is_tls = scheme == "https";
                let destination = Destination::from_authority(authority, if is_tls { 443 } else { 80 })?;
                Origin { destination: self.context.named(destination), is_tls }
            }
        };
        // If no server inside answers, the dial goes by the rules.
        if self.context.addresses_inside(&origin.destination).is_empty() {
            ask_registries(&self.context, |rules| rules.decide(&origin.destination).allowed).await;
            self.context.authorize(&origin.destination)?;
        }
        let in_headers = headers.get_all(HOST).iter().map(|host| host.to_str().unwrap_or_default());
        for authority in in_uri.into_iter().chain(in_headers) {
            let claimed = Destination::from_authority(authority, origin.destination.port)?;
            self.context.check_claim(&origin.destination, claimed.host, "HTTP Host")?;
        }
        if method == Method::CONNECT {
            return Err(Reply::new(StatusCode::METHOD_NOT_ALLOWED, "CONNECT must be a connection's first request"));
        }
        Ok(origin)
    }
}
