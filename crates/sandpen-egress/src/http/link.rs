//! The HTTP connections to servers that one client's requests travel on.

use std::sync::Arc;

use sandpen_policy::hosts::Destination;
use tokio::sync::Mutex;

use super::sender::{Sender, handshake};
use crate::context::{Context, Refusal};
use crate::lock;
use crate::outbound::upstream::{Proxy, Purpose};
use crate::outbound::{Server, dial};

const KEPT_LINKS: usize = 8;

#[derive(Clone, PartialEq)]
pub(super) struct Origin {
    pub destination: Destination,
    pub is_tls: bool,
}

pub(super) struct Link {
    origin: Origin,
    pub sender: Sender,
    pub forwarder: Option<Proxy>,
}

pub(super) struct Links {
    /// The tunnel's own connection, for its first request.
    dialled: std::sync::Mutex<Option<Server>>,
    kept: std::sync::Mutex<Vec<Link>>,
    /// Makes the streams of an HTTP/2 client wait for one connection, which they may be able to share.
    turn: Mutex<()>,
}

impl Links {
    pub fn new(dialled: Option<Server>) -> Self {
        Self { dialled: dialled.into(), kept: Default::default(), turn: Mutex::new(()) }
    }

    pub async fn take(&self, context: &Arc<Context>, origin: &Origin, client_is_h2: bool) -> Result<Link, Refusal> {
        let _turn = self.turn.lock().await;
        while let Some(mut link) = self.take_kept(origin, client_is_h2) {
            let is_open = match &mut link.sender {
                Sender::One(sender) => sender.ready().await.is_ok(),
                Sender::Two(sender) => !sender.is_closed(),
            };
            if is_open {
                return Ok(self.share(link));
            }
        }
        let dialled = lock(&self.dialled).take().filter(is_still_open);
        let purpose = if origin.is_tls { Purpose::Tunnel } else { Purpose::PlainHttp };
        let server = match dialled {
            Some(server) => server,
            None => dial(context, &origin.destination, purpose).await?,
        };
        Ok(self.share(connect(context, origin, server, client_is_h2).await?))
    }

    /// Keeps an HTTP/1 link for the next request, once this one's reply has begun.
    pub fn give_back(&self, link: Link) {
        if matches!(link.sender, Sender::One(_)) {
            self.keep(link);
        }
    }

    fn take_kept(&self, origin: &Origin, client_is_h2: bool) -> Option<Link> {
        let mut kept = lock(&self.kept);
        // An HTTP/1 client has read its last reply by now. Another stream's reply may go on for ever.
        let is_busy = |link: &Link| client_is_h2 && matches!(&link.sender, Sender::One(sender) if !sender.is_ready());
        let index = kept.iter().position(|link| link.origin == *origin && !is_busy(link))?;
        Some(kept.remove(index))
    }

    fn share(&self, link: Link) -> Link {
        if let Sender::Two(sender) = &link.sender {
            self.keep(Link { origin: link.origin.clone(), sender: Sender::Two(sender.clone()), forwarder: None });
        }
        link
    }

    fn keep(&self, link: Link) {
        let mut kept = lock(&self.kept);
        if kept.len() == KEPT_LINKS {
            kept.remove(0);
        }
        kept.push(link);
    }
}

fn is_still_open(server: &Server) -> bool {
    !matches!(socket2::SockRef::from(&server.stream).peek(&mut [std::mem::MaybeUninit::uninit()]), Ok(0))
}

async fn connect(context: &Context, origin: &Origin, server: Server, client_is_h2: bool) -> Result<Link, Refusal> {
    let Server { stream, forwarder, slot } = server;
    let destination = &origin.destination;
    let sender = if origin.is_tls {
        let stream =
            context.trust.connect(stream, &destination.host, client_is_h2).await.map_err(|error| {
                match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                    Some(rustls::Error::InvalidCertificate(_)) => {
                        let rule = format!("the launcher doesn't trust the server ({error}); see its SSL_CERT_FILE");
                        Refusal::Unreachable(context.deny(destination, rule, None).to_string())
                    }
                    _ => Refusal::unreachable(destination, error),
                }
            })?;
        let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        handshake(stream, is_h2, Some(slot)).await
    } else {
        handshake(stream, client_is_h2 && forwarder.is_none(), Some(slot)).await
    };
    let sender = sender.map_err(|error| Refusal::unreachable(destination, error))?;
    Ok(Link { origin: origin.clone(), sender, forwarder })
}
