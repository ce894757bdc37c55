//! The ways into the gateway, and the loop that accepts on each.

pub(crate) mod direct;
pub(crate) mod dns;
mod proxy;
mod publish;
mod socks;

use std::sync::Arc;
use std::time::Duration;
use std::{io, net};

use tokio::net::{TcpListener, TcpStream, UdpSocket};

use crate::context::{Context, SocketMaker, Undelivered};
use direct::Announced;

/// An error such as EMFILE comes back at once, and would spin the loop.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(20);
const BACKLOG: i32 = 4096;

/// A socket that the back end bound where the sandbox can reach it, and what to serve on it. It need not listen yet.
pub enum Listener {
    /// HTTP, CONNECT and SOCKS5. A token must come as the password.
    Proxy {
        socket: net::TcpListener,
        token: Option<String>,
    },
    DnsUdp(net::UdpSocket),
    DnsTcp(net::TcpListener),
    /// Takes the connections that [`Gateway::expect`](crate::Gateway::expect) announced, and drops all others.
    Direct(net::TcpListener),
    /// Without a broker: each connection goes to what the address that it dialled stands for.
    Transparent(net::TcpListener),
    /// Bound on the host: each connection goes to `port` on the sandbox's loopback.
    Published {
        socket: net::TcpListener,
        port: u16,
        inside: SocketMaker,
    },
}

/// A connection that a listener accepted.
pub(crate) struct Client {
    pub stream: TcpStream,
    /// Bytes that were read from it and belong to the next stage.
    pub unread: Vec<u8>,
    pub undelivered: Undelivered,
}

pub(crate) fn spawn(listener: Listener, context: Arc<Context>, announced: Arc<Announced>) -> io::Result<()> {
    match listener {
        Listener::Proxy { socket, token } => {
            let token: Option<Arc<str>> = token.map(Into::into);
            accept(socket, context, move |context, client| proxy::serve(context, client, token.clone()))
        }
        Listener::Direct(socket) => {
            accept(socket, context, move |context, client| direct::serve_announced(context, client, announced.clone()))
        }
        Listener::Transparent(socket) => accept(socket, context, direct::serve_transparent),
        Listener::Published { socket, port, inside } => {
            accept(socket, context, move |context, client| publish::serve(context, client, port, inside.clone()))
        }
        Listener::DnsTcp(socket) => accept(socket, context, dns::serve_tcp),
        Listener::DnsUdp(socket) => {
            socket.set_nonblocking(true)?;
            tokio::spawn(dns::serve_udp(context, UdpSocket::from_std(socket)?));
            Ok(())
        }
    }
}

fn accept<F>(
    socket: net::TcpListener,
    context: Arc<Context>,
    serve: impl Fn(Arc<Context>, Client) -> F + Send + 'static,
) -> io::Result<()>
where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    socket.set_nonblocking(true)?;
    // Past the usual 128, a burst of connections waits a second for its retry.
    socket2::SockRef::from(&socket).listen(BACKLOG)?;
    let listener = TcpListener::from_std(socket)?;
    tokio::spawn(async move {
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            let Ok(slot) = context.inbound_slots.clone().try_acquire_owned() else {
                context.deny("the gateway", "too many connections at once".to_owned(), None);
                continue;
            };
            let _ = stream.set_nodelay(true);
            let client = Client { stream, unread: Vec::new(), undelivered: context.undelivered.clone() };
            let connection = serve(context.clone(), client);
            tokio::spawn(async move {
                // A connection's failure is its own: the client sees it closed.
                let _ = connection.await;
                drop(slot);
            });
        }
    });
    Ok(())
}

impl Client {
    /// Adds to `unread`, and returns how much: 0 at the end of the stream. Safe to cancel.
    pub async fn read_more(&mut self) -> io::Result<usize> {
        loop {
            // Waiting comes first, so that an idle connection holds no buffer.
            self.stream.readable().await?;
            self.unread.reserve(2048);
            match self.stream.try_read_buf(&mut self.unread) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                result => return result,
            }
        }
    }

    /// Like `read_more`, where the end of the stream is an error.
    pub async fn need_more(&mut self) -> io::Result<()> {
        if self.read_more().await? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
    }

    /// The stream, with what is unread put back in front.
    pub fn into_io(self) -> impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send {
        let (reader, writer) = self.stream.into_split();
        tokio::io::join(tokio::io::AsyncReadExt::chain(io::Cursor::new(self.unread), reader), writer)
    }
}
