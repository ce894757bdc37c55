//! Sends one checked request to its server, and brings the reply back.

use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;

use super::hops::{Hops, announce_upgrade};
use super::link::{Link, Origin};
use super::reply::Reply;
use super::sender::Sender;
use super::{Body, Connection};
use crate::context::{Context, Refusal};
use crate::keys::{self, Exchange, Screened};
use crate::lock;
use crate::outbound::upstream::{Proxy, is_this_machine};
use crate::secret::{Masks, mask_response, relay_websocket};

pub(super) async fn forward(
    connection: &Connection,
    origin: Origin,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Reply> {
    let context = &connection.context;
    let destination = &origin.destination;
    let asked_upgrade = request.headers().get(header::UPGRADE).cloned();
    let hops = Hops::take_from(request.headers_mut());
    let (request, mut exchange, late_refusal) = if context.secrets.are_for(destination) {
        let Screened { request, exchange, late_refusal } = keys::screen(context, destination, request).await?;
        (request, Some(exchange), Some(late_refusal))
    } else {
        (request.map(|body| body.map_err(io::Error::other).boxed_unsync()), None, None)
    };
    let mut request = request.map(|body| hops.take_from_trailers(body));
    let mut link = connection.links.take(context, &origin, request.version() == Version::HTTP_2).await?;
    let proxy_login = link.forwarder.as_ref().and_then(Proxy::credentials);
    // A proxy's error page may quote the request, with the proxy's password in it.
    let masks = context.secrets.masks_for(destination, proxy_login.as_deref());

    let upgrade = asked_upgrade.filter(|protocols| is_safe_upgrade(protocols, masks.is_some()));
    let client_upgrade = upgrade.is_some().then(|| hyper::upgrade::on(&mut request));
    announce_upgrade(request.headers_mut(), upgrade);
    address(&mut request, &origin, &link).map_err(|error| Reply::new(StatusCode::BAD_REQUEST, error))?;
    if masks.is_some() {
        ask_for_readable_reply(request.headers_mut());
        if !swap_secrets(context, &origin, request.headers_mut()) {
            exchange.iter_mut().for_each(Exchange::went_without_login);
        }
    }
    if let Some(login) = proxy_login.and_then(|login| HeaderValue::try_from(format!("Basic {login}")).ok()) {
        request.headers_mut().insert(header::PROXY_AUTHORIZATION, login);
    }

    let sent = link.sender.send(request).await;
    if let Some(refusal) = late_refusal.as_ref().and_then(|late| late.get()) {
        return Err(Refusal::Denied(refusal.clone()).into());
    }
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
    let hops = Hops::take_from(response.headers_mut());
    announce_upgrade(response.headers_mut(), upgrade);
    *response.version_mut() = Version::HTTP_11;
    let response = match masks {
        Some(masks) => mask_response(response, masks).map_err(|cause| Refusal::unreachable(destination, cause))?,
        None => response.map(|body| body.map_err(io::Error::other).boxed_unsync()),
    };
    let response = response.map(|body| hops.take_from_trailers(body));
    Ok(match exchange {
        Some(exchange) => exchange.learn_from(response),
        None => response,
    })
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

/// False if this way is no fit one for a secret.
fn swap_secrets(context: &Context, origin: &Origin, headers: &mut HeaderMap) -> bool {
    let destination = &origin.destination;
    let is_private = origin.is_tls || is_this_machine(&destination.host);
    if is_private {
        context.secrets.swap(destination, headers);
    } else if context.secrets.swap(destination, &mut headers.clone()) {
        context.deny(destination, "a secret never goes over plain HTTP: the server got its stand-in".to_owned(), None);
    }
    is_private
}

async fn carry_upgraded(client: OnUpgrade, server: OnUpgrade, masks: Option<Arc<Masks>>) -> io::Result<()> {
    let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
    let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
    match masks {
        Some(masks) => relay_websocket(client, server, masks).await,
        None => tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop),
    }
}
