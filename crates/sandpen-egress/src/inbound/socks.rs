//! The server side of SOCKS5 (RFC 1928 and 1929), for CONNECT only.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use sandpen_policy::hosts::{Destination, Host};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::Client;
use crate::context::{Context, Refusal};
use crate::login::is_token;
use crate::{limits, tunnel};

pub(super) const VERSION: u8 = 5;
const NO_LOGIN: u8 = 0;
const PASSWORD: u8 = 2;
const NO_METHOD: u8 = 0xff;
const CONNECT: u8 = 1;

#[derive(Clone, Copy)]
enum Status {
    Connected = 0,
    NotAllowed = 2,
    Unreachable = 4,
    BadCommand = 7,
    BadAddress = 8,
}

pub(super) async fn serve(context: Arc<Context>, mut client: Client, token: Option<&str>) -> io::Result<()> {
    let handshake = async {
        log_in(&mut client, token).await?;
        read_request(&mut client).await
    };
    let destination = match timeout(limits::HEAD_TIME, handshake).await?? {
        Ok(destination) => context.named(destination),
        Err(status) => return answer(&mut client, status).await,
    };
    match tunnel::open(&context, &destination).await {
        Ok(server) => {
            answer(&mut client, Status::Connected).await?;
            tunnel::carry(context, client, destination, server).await
        }
        Err(Refusal::Denied(_)) => answer(&mut client, Status::NotAllowed).await,
        Err(Refusal::Unreachable(_)) => answer(&mut client, Status::Unreachable).await,
    }
}

async fn log_in(client: &mut Client, token: Option<&str>) -> io::Result<()> {
    let [_version] = take(client).await?;
    let offered = take_counted(client).await?;
    let accepted: &[u8] = if token.is_some() { &[PASSWORD] } else { &[NO_LOGIN, PASSWORD] };
    let method = accepted.iter().copied().find(|method| offered.contains(method)).unwrap_or(NO_METHOD);
    client.stream.write_all(&[VERSION, method]).await?;
    let mut is_welcome = method == NO_LOGIN;
    if method == PASSWORD {
        let [version] = take(client).await?;
        let _user = take_counted(client).await?;
        let password = take_counted(client).await?;
        is_welcome = token.is_none_or(|token| is_token(token, &password));
        client.stream.write_all(&[version, u8::from(!is_welcome)]).await?;
    }
    if is_welcome { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

async fn read_request(client: &mut Client) -> io::Result<Result<Destination, Status>> {
    let [version, command, _reserved, address_type] = take(client).await?;
    let host: Option<Host> = match address_type {
        1 => Some(IpAddr::from(take::<4>(client).await?).into()),
        3 => String::from_utf8(take_counted(client).await?).ok().and_then(|name| name.parse().ok()),
        4 => Some(IpAddr::from(take::<16>(client).await?).into()),
        _ => return Ok(Err(Status::BadAddress)),
    };
    let port = u16::from_be_bytes(take(client).await?);
    if (version, command) != (VERSION, CONNECT) {
        return Ok(Err(Status::BadCommand));
    }
    Ok(host.map(|host| Destination { host, port }).ok_or(Status::BadAddress))
}

async fn answer(client: &mut Client, status: Status) -> io::Result<()> {
    client.stream.write_all(&[VERSION, status as u8, 0, 1, 0, 0, 0, 0, 0, 0]).await
}

async fn take<const N: usize>(client: &mut Client) -> io::Result<[u8; N]> {
    take_bytes(client, N).await?.try_into().map_err(|_| io::ErrorKind::UnexpectedEof.into())
}

async fn take_counted(client: &mut Client) -> io::Result<Vec<u8>> {
    let [count] = take(client).await?;
    take_bytes(client, count.into()).await
}

async fn take_bytes(client: &mut Client, count: usize) -> io::Result<Vec<u8>> {
    while client.unread.len() < count {
        client.need_more().await?;
    }
    Ok(client.unread.drain(..count).collect())
}
