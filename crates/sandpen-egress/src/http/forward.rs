//! Sends one checked request to its server, and brings the reply back.

use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;

use super::link::{Link, Origin, Sender};
use super::reply::Reply;
use super::{Body, Connection};
use crate::context::{Context, Refusal};
use crate::lock;
use crate::outbound::upstream::{Proxy, is_this_machine};
use crate::secret::{Masks, mask_response, relay_websocket};

/// Headers about one connection, which a proxy must not pass on.
const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade", "http2-settings"];

pub(super) async fn forward(
    connection: &Connection,
    origin: Origin,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Reply> {
    let context = &connection.context;
    let destination = &origin.destination;
    let mut link = connection.links.take(context, &origin, request.version() == Version::HTTP_2).await?;
    let proxy_login = link.forwarder.as_ref().and_then(Proxy::credentials);
    // A proxy's error page may quote the request, with the proxy's password in it.
    let masks = context.secrets.masks_for(destination, proxy_login.as_deref());

    let upgrade = wanted_upgrade(request.headers(), masks.is_some());
    let client_upgrade = upgrade.is_some().then(|| hyper::upgrade::on(&mut request));
    keep_end_to_end(request.headers_mut(), upgrade);
    address(&mut request, &origin, &link).map_err(|error| Reply::new(StatusCode::BAD_REQUEST, error))?;
    if masks.is_some() {
        ask_for_readable_reply(request.headers_mut());
        swap_secrets(context, &origin, request.headers_mut());
    }
    if let Some(login) = proxy_login.and_then(|login| HeaderValue::try_from(format!("Basic {login}")).ok()) {
        request.headers_mut().insert(header::PROXY_AUTHORIZATION, login);
    }

    let sent = match &mut link.sender {
        Sender::One(sender) => sender.send_request(request).await,
        Sender::Two(sender) => sender.send_request(request).await,
    };
    let mut response = sent.map_err(|error| Refusal::unreachable(destination, error))?;
    let mut upgrade = None;
    match (response.status(), client_upgrade) {
        (StatusCode::SWITCHING_PROTOCOLS, Some(client)) => {
            upgrade = response.headers().get(header::UPGRADE).cloned();
            let carrying = carry_upgraded(client, hyper::upgrade::on(&mut response), masks.clone());
            *lock(&connection.upgrade) = Some(Box::pin(carrying));
        }
        (StatusCode::SWITCHING_PROTOCOLS, None) => {
            return Err(Refusal::unreachable(destination, "it switched protocols unasked").into());
        }
        (StatusCode::PROXY_AUTHENTICATION_REQUIRED, _) if link.forwarder.is_some() => {
            return Err(Refusal::unreachable(destination, "the upstream proxy answered 407").into());
        }
        _ => connection.links.give_back(link),
    }
    keep_end_to_end(response.headers_mut(), upgrade);
    *response.version_mut() = Version::HTTP_11;
    match masks {
        Some(masks) => mask_response(response, masks).map_err(|cause| Refusal::unreachable(destination, cause).into()),
        None => Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync())),
    }
}

/// After `h2c` no Host could be checked, and only in a WebSocket can secrets still be masked.
fn wanted_upgrade(headers: &HeaderMap, is_masked: bool) -> Option<HeaderValue> {
    let value = headers.get(header::UPGRADE)?;
    let protocols = value.to_str().ok()?.to_ascii_lowercase();
    let is_safe = if is_masked { protocols == "websocket" } else { !protocols.contains("h2") };
    is_safe.then(|| value.clone())
}

fn keep_end_to_end(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    for name in HOP_BY_HOP {
        headers.remove(name);
    }
    // With both, two parties could disagree on where the message ends.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    if let Some(protocol) = upgrade {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

/// Names the site once, in the place where the server's HTTP version wants it.
fn address(request: &mut Request<Incoming>, origin: &Origin, link: &Link) -> hyper::http::Result<()> {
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
    if headers.remove(header::TE).is_some_and(|codings| codings == "trailers") {
        headers.insert(header::TE, HeaderValue::from_static("trailers"));
    }
}

fn swap_secrets(context: &Context, origin: &Origin, headers: &mut HeaderMap) {
    let destination = &origin.destination;
    if origin.is_tls || is_this_machine(&destination.host) {
        context.secrets.swap(destination, headers);
    } else if context.secrets.swap(destination, &mut headers.clone()) {
        context.deny(destination, "a secret never goes over plain HTTP: the server got its stand-in".to_owned(), None);
    }
}

async fn carry_upgraded(client: OnUpgrade, server: OnUpgrade, masks: Option<Arc<Masks>>) -> io::Result<()> {
    let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
    let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
    match masks {
        Some(masks) => relay_websocket(client, server, masks).await,
        None => tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop),
    }
}
