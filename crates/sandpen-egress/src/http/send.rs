//! Puts a checked request on a link to its server, with the real values of its secrets.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::{Request, Response, StatusCode, Uri, Version};

use super::hops::announce_upgrade;
use super::link::{Link, Links, Origin};
use super::reply::Reply;
use super::sender::{Body, Sender};
use crate::context::{Context, Refusal};
use crate::outbound::upstream::{Proxy, is_this_machine};
use crate::secret::{Masks, Swapped};

pub(super) struct Sent {
    pub response: Response<Incoming>,
    pub link: Link,
    /// What to take out of the reply.
    pub masks: Option<Arc<Masks>>,
    pub swapped: Swapped,
    pub asked_for_upgrade: bool,
}

pub(super) async fn send(
    context: &Arc<Context>,
    links: &Links,
    origin: &Origin,
    mut request: Request<Body>,
    upgrade: Option<HeaderValue>,
) -> Result<Sent, Reply> {
    let destination = &origin.destination;
    let mut link = links.take(context, origin, request.version() == Version::HTTP_2).await?;
    address(&mut request, origin, &link).map_err(|error| Reply::new(StatusCode::BAD_REQUEST, error))?;
    let swapped = swap_secrets(context, origin, request.headers_mut());
    let proxy_login = link.forwarder.as_ref().and_then(Proxy::credentials);
    // A proxy's error page may quote the request, with the proxy's password in it.
    let mut masks = context.secrets.masks_for(destination, proxy_login.as_deref());
    let lent = masks.iter_mut().try_for_each(|masks| context.logins.swap(destination, request.headers_mut(), masks));
    lent.map_err(|cause| Reply::new(StatusCode::UNAUTHORIZED, cause))?;
    let upgrade = upgrade.filter(|protocols| is_safe_upgrade(protocols, masks.is_some()));
    let asked_for_upgrade = upgrade.is_some();
    announce_upgrade(request.headers_mut(), upgrade);
    if masks.is_some() {
        ask_for_readable_reply(request.headers_mut());
    }
    if let Some(login) = proxy_login.and_then(|login| HeaderValue::try_from(format!("Basic {login}")).ok()) {
        request.headers_mut().insert(header::PROXY_AUTHORIZATION, login);
    }
    let response = link.sender.send(request).await.map_err(|error| Refusal::unreachable(destination, error))?;
    Ok(Sent { response, link, masks, swapped, asked_for_upgrade })
}

/// After `h2c` no Host could be checked, and only in a WebSocket can secrets still be masked.
fn is_safe_upgrade(protocols: &HeaderValue, is_masked: bool) -> bool {
    let protocols = protocols.to_str().map(str::to_ascii_lowercase);
    protocols.is_ok_and(|protocols| if is_masked { protocols == "websocket" } else { !protocols.contains("h2") })
}

/// Names the site once, in the place where the server's HTTP version wants it.
fn address(request: &mut Request<Body>, origin: &Origin, link: &Link) -> hyper::http::Result<()> {
    let in_uri = request.uri().authority().and_then(|authority| authority.as_str().rsplit('@').next());
    let in_header = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    let site = in_header.or(in_uri).map_or_else(|| origin.destination.to_string(), str::to_owned);
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let uri = Uri::builder().path_and_query(if path.starts_with('?') { format!("/{path}") } else { path.to_owned() });
    let scheme = if origin.is_tls { "https" } else { "http" };

    if let Sender::Two(_) = link.sender {
        request.headers_mut().remove(header::HOST);
        *request.uri_mut() = uri.scheme(scheme).authority(site).build()?;
        return Ok(());
    }
    // A proxy dials what the URL says, so that is the destination that was checked and not the client's words.
    let checked = origin.destination.to_string();
    let checked = checked.strip_suffix(":80").unwrap_or(&checked);
    *request.uri_mut() = if link.forwarder.is_some() { uri.scheme(scheme).authority(checked) } else { uri }.build()?;
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    headers.insert(header::HOST, site.try_into()?);
    // HTTP/2 sends each cookie in a header of its own, and HTTP/1 wants them in one.
    let cookies: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))?;
        headers.insert(header::COOKIE, joined);
    }
    Ok(())
}

/// A secret in a compressed reply could not be found.
fn ask_for_readable_reply(headers: &mut HeaderMap) {
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
    headers.remove("grpc-accept-encoding");
}

pub(super) fn is_fit_for_secrets(origin: &Origin) -> bool {
    origin.is_tls || is_this_machine(&origin.destination.host)
}

fn swap_secrets(context: &Context, origin: &Origin, headers: &mut HeaderMap) -> Swapped {
    let destination = &origin.destination;
    if is_fit_for_secrets(origin) {
        return context.secrets.swap(destination, headers);
    } else if context.secrets.are_for(destination)
        && !context.secrets.swap(destination, &mut headers.clone()).is_empty()
    {
        context.deny(destination, "a secret never goes over plain HTTP: the server got its stand-in".to_owned(), None);
    }
    Swapped::default()
}
