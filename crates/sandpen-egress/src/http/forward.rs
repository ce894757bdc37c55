//! Takes one request through its checks to its server, and brings the reply back.

use std::io;
use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;

use super::ask_registries::ask_registries;
use super::drain::Drained;
use super::hops::{Hops, announce_upgrade};
use super::link::Origin;
use super::reply::Reply;
use super::send::{Sent, is_fit_for_secrets, send};
use super::sender::body_of;
use super::{Body, Connection};
use crate::context::Refusal;
use crate::keys::{self, Screened};
use crate::secret::{Masks, mask_response, relay_websocket};
use crate::upload::LateRefusal;
use crate::{lock, requests};

pub(super) async fn forward(
    connection: &Connection,
    origin: Origin,
    mut request: Request<Incoming>,
) -> Result<Response<Body>, Reply> {
    let Connection { context, links, .. } = connection;
    let destination = &origin.destination;
    let mut upgrade = request.headers().get(header::UPGRADE).cloned();
    let client_upgrade = upgrade.is_some().then(|| hyper::upgrade::on(&mut request));
    let is_h2 = request.version() == Version::HTTP_2;
    let mut request = request.map(|body| match is_h2 {
        true => Drained::from(body).map_err(io::Error::other).boxed_unsync(),
        false => body.map_err(io::Error::other).boxed_unsync(),
    });
    let (late_refusal, mut described) = (LateRefusal::default(), None);
    if context.judges_requests_to(destination) {
        // In any other protocol, more requests could follow unseen.
        upgrade.take_if(|protocol| !protocol.as_bytes().eq_ignore_ascii_case(b"websocket"));
        let description = requests::describe(destination, origin.is_tls, &request);
        ask_registries(context, |rules| !description.only_reads() || rules.decide_request(&description).allowed).await;
        request = requests::judge(context, &description, request, &late_refusal).await?;
        context.file_hosts.ask_for_gzip(&description, request.headers_mut());
        described = Some(description);
    }
    let logins = context.logins.renewed_at(destination, request.uri().path());
    if !logins.is_empty() {
        return super::renewal::renew(context.clone(), origin, logins, request).await;
    }
    let hops = Hops::take_from(request.headers_mut());
    let (mut exchange, mut repeat) = (None, None);
    if context.secrets.are_for(destination) {
        let Screened { head, body, whole, exchange: mut screened } =
            keys::screen(context, destination, request, &late_refusal).await?;
        if !is_fit_for_secrets(&origin) {
            screened.went_without_login();
        }
        repeat = whole.map(|bytes| Request::from_parts(head.clone(), body_of(bytes)));
        (request, exchange) = (Request::from_parts(head, body), Some(screened));
    }

    let sent = send(context, links, &origin, request.map(|body| hops.take_from_trailers(body)), upgrade.clone()).await;
    if let Some(refusal) = late_refusal.get() {
        return Err(Refusal::Denied(refusal.clone()).into());
    }
    let mut sent = sent?;
    if sent.response.status() == StatusCode::UNAUTHORIZED {
        match (context.secrets.renew(&sent.swapped).await, repeat) {
            (Ok(true), Some(request)) => sent = send(context, links, &origin, request, upgrade).await?,
            (Err(problem), _) => _ = context.deny(destination, format!("it answered 401, and {problem}"), None),
            _ => {}
        }
    }

    let Sent { mut response, link, masks, asked_for_upgrade, .. } = sent;
    let mut upgrade = None;
    match (response.status(), client_upgrade.filter(|_| asked_for_upgrade)) {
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
        _ => links.give_back(link),
    }
    let hops = Hops::take_from(response.headers_mut());
    announce_upgrade(response.headers_mut(), upgrade);
    *response.version_mut() = Version::HTTP_11;
    let response = match masks {
        Some(masks) => mask_response(response, masks).map_err(|cause| Refusal::unreachable(destination, cause))?,
        None => response.map(|body| body.map_err(io::Error::other).boxed_unsync()),
    };
    let mut response = response.map(|body| hops.take_from_trailers(body));
    if let Some(request) = described {
        response = context.file_hosts.watch(&request, response, &context.rules);
    }
    Ok(match exchange {
        Some(exchange) => exchange.learn_from(response),
        None => response,
    })
}

async fn carry_upgraded(client: OnUpgrade, server: OnUpgrade, masks: Option<Arc<Masks>>) -> io::Result<()> {
    let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
    let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
    match masks {
        Some(masks) => relay_websocket(client, server, masks).await,
        None => tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop),
    }
}
