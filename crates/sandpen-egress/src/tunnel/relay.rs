//! Moves bytes both ways between two sockets. An idle connection holds no buffer.

use std::io;
use std::net::Shutdown;

use tokio::net::TcpStream;

use super::splice::{Moved, Pipes};

const BUFFER_BYTES: usize = if cfg!(target_os = "linux") { 16 * 1024 } else { 128 * 1024 };

/// `undelivered` is dropped once all from inside has been passed on.
pub(crate) async fn relay(
    pipes: &Pipes,
    inside: &TcpStream,
    outside: &TcpStream,
    undelivered: impl Send,
) -> io::Result<()> {
    let outward = async {
        let result = pump(pipes, inside, outside).await;
        drop(undelivered);
        result
    };
    tokio::try_join!(outward, pump(pipes, outside, inside)).map(drop)
}

async fn pump(pipes: &Pipes, from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    loop {
        from.readable().await?;
        let moved = match pipes.splice(from, to).await {
            Some(moved) => moved,
            None => copy(from, to).await,
        };
        match moved {
            Ok(Moved::End) => break,
            // A fast stream is always ready, and would keep the thread from all other connections.
            Ok(Moved::Bytes(BUFFER_BYTES..)) => tokio::task::yield_now().await,
            Ok(Moved::Bytes(_)) => tokio::task::coop::consume_budget().await,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => return Err(error),
        }
    }
    let _ = socket2::SockRef::from(to).shutdown(Shutdown::Write);
    Ok(())
}

async fn copy(from: &TcpStream, to: &TcpStream) -> io::Result<Moved> {
    let mut buffer = Vec::with_capacity(BUFFER_BYTES);
    let count = from.try_read_buf(&mut buffer)?;
    let mut rest = &buffer[..];
    while !rest.is_empty() {
        to.writable().await?;
        match to.try_write(rest) {
            Ok(written) => rest = &rest[written..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(_) => return Ok(Moved::End),
        }
    }
    Ok(if count == 0 { Moved::End } else { Moved::Bytes(count) })
}
