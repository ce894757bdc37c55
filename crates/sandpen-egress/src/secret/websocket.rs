//! Relays a WebSocket (RFC 6455), and masks secrets in what the server sends, even across fragments.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::mask::{Masker, Masks};

const FINAL: u8 = 0x80;
/// Set by extensions such as compression, none of which was offered.
const RESERVED: u8 = 0x70;
const CONTROL: u8 = 0x08;
const OPCODE: u8 = 0x0f;
/// A larger frame is passed on in fragments.
const MAX_FRAGMENT: u64 = 256 * 1024;

pub(crate) async fn relay_websocket(
    client: impl AsyncRead + AsyncWrite,
    server: impl AsyncRead + AsyncWrite,
    masks: Arc<Masks>,
) -> io::Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (from_server, mut to_server) = tokio::io::split(server);
    let outward = async {
        tokio::io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await
    };
    let ended = tokio::select! {
        Err(error) = outward => Err(error),
        ended = mask_frames(BufReader::new(from_server), &mut to_client, masks) => ended,
    };
    to_client.shutdown().await.and(ended)
}

/// Runs until the server's stream ends.
async fn mask_frames(
    mut server: impl AsyncRead + Unpin,
    client: &mut (impl AsyncWrite + Unpin),
    masks: Arc<Masks>,
) -> io::Result<()> {
    let mut masker = Masker::new(masks.clone());
    loop {
        let [flags, short_length] = server.read_u16().await?.to_be_bytes();
        let mut left = match short_length {
            _ if flags & RESERVED != 0 => return Err(io::ErrorKind::InvalidData.into()),
            0..=125 => u64::from(short_length),
            126 if flags & CONTROL == 0 => server.read_u16().await?.into(),
            127 if flags & CONTROL == 0 => server.read_u64().await?,
            // A long control frame, or a payload under a masking key: a server may send neither.
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        let mut opcode = flags & OPCODE;
        loop {
            let mut payload = vec![0; left.min(MAX_FRAGMENT) as usize];
            left -= server.read_exact(&mut payload).await? as u64;
            let final_bit = if left == 0 { flags & FINAL } else { 0 };
            if flags & CONTROL != 0 {
                masks.apply(&mut payload);
            } else {
                payload = masker.push(&payload);
                if final_bit != 0 {
                    payload.extend(masker.finish());
                }
            }
            client.write_all(&frame(final_bit | std::mem::take(&mut opcode), &payload)).await?;
            client.flush().await?;
            if left == 0 {
                break;
            }
        }
    }
}

fn frame(flags: u8, payload: &[u8]) -> Vec<u8> {
    match payload.len() {
        length @ 0..=125 => [&[flags, length as u8], payload].concat(),
        length @ 126..=0xffff => [&[flags, 126], &(length as u16).to_be_bytes(), payload].concat(),
        length => [&[flags, 127], &(length as u64).to_be_bytes()[..], payload].concat(),
    }
}
