//! Resolves a destination once, checks each address, and connects to one that passed.

pub(crate) mod inside;
pub(crate) mod tcp;
pub(crate) mod upstream;

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use sandpen_policy::hosts::Destination;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use crate::context::{Context, Refusal};
use crate::stubs::is_stub;
use crate::{Event, limits, lock};
use tcp::{connect, resolve};
use upstream::{Proxy, Purpose};

/// Behind a proxy, outside names often don't resolve here at all.
const LOOKUP_BEHIND_PROXY: Duration = Duration::from_secs(1);
/// A program's own keep-alive probes end at the gateway, and routers forget a connection that is silent for minutes.
const KEEP_ALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

/// A connection to an allowed destination.
pub(crate) struct Server {
    pub stream: TcpStream,
    /// Set when `stream` ends at this proxy, which wants whole URLs in requests.
    pub forwarder: Option<Proxy>,
    pub slot: OwnedSemaphorePermit,
}

/// The only way out for the sandbox's traffic, so it checks the rules whatever its caller has done.
pub(crate) async fn dial(context: &Context, destination: &Destination, purpose: Purpose) -> Result<Server, Refusal> {
    let Ok(slot) = context.outbound_slots.clone().try_acquire_owned() else {
        return Err(context.deny(destination, "too many connections at once".to_owned(), None));
    };
    if let Some(stream) = inside::connect(context, destination).await {
        let stream = stream.map_err(|cause| Refusal::unreachable(destination, cause))?;
        return Ok(Server { stream, forwarder: None, slot });
    }
    context.authorize(destination)?;
    let unreachable = |cause: io::Error| Refusal::unreachable(destination, cause);
    let proxy = context.upstream.proxy_for(destination, purpose).map_err(unreachable)?;
    let forwarder = proxy.filter(|proxy| purpose == Purpose::PlainHttp && proxy.forwards()).cloned();
    let pinned = lock(&context.rules).pinned(&destination.host);
    let lookup = async {
        match pinned {
            Some(address) => Ok(vec![address]),
            None => resolve(&destination.host).await,
        }
    };
    let connecting = async {
        let Some(proxy) = proxy else {
            let addresses = keep_allowed(context, destination, lookup.await.map_err(unreachable)?)?;
            return connect(addresses, destination.port).await.map_err(unreachable);
        };
        // The proxy resolves the name itself; what this host knows of the name can only refuse it.
        let mut known = timeout(LOOKUP_BEHIND_PROXY, lookup).await.ok().and_then(Result::ok).unwrap_or_default();
        // Inside another sandbox every name has a loopback address, and the outer gateway checks the real one.
        known.retain(|address| !is_stub(*address));
        keep_allowed(context, destination, known)?;
        proxy.connect(forwarder.is_none().then_some(destination)).await.map_err(unreachable)
    };
    let stream = timeout(limits::DIAL_TIME, connecting).await.map_err(|elapsed| unreachable(elapsed.into()))??;
    SockRef::from(&stream).set_tcp_keepalive(&KEEP_ALIVE).map_err(unreachable)?;
    let address = stream.peer_addr().map(|address| address.to_string()).unwrap_or_default();
    (context.observer)(Event::Connection { target: destination.to_string(), address }).map_err(unreachable)?;
    Ok(Server { stream, forwarder, slot })
}

fn keep_allowed(context: &Context, destination: &Destination, found: Vec<IpAddr>) -> Result<Vec<IpAddr>, Refusal> {
    let verdicts: Vec<_> = {
        let rules = lock(&context.rules);
        found.into_iter().map(|address| (address, rules.decide_address(destination, address))).collect()
    };
    let allowed: Vec<_> = verdicts.iter().filter(|(_, verdict)| verdict.allowed).map(|(ip, _)| *ip).collect();
    match verdicts.into_iter().next() {
        Some((_, verdict)) if allowed.is_empty() => Err(context.deny_by(destination, verdict)),
        _ => Ok(allowed),
    }
}
