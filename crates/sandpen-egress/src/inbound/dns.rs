//! A DNS server that gives each allowed name a loopback address of its own. It forwards nothing.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use sandpen_policy::hosts::{Destination, Host};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;
use tokio::time::timeout;

use super::{Client, PAUSE_AFTER_ERROR};
use crate::context::Context;
use crate::http::ask_registries;
use crate::{limits, lock};

const MAX_QUERY: usize = 1232;
const TTL_SECONDS: u32 = 60;

pub(super) async fn serve_udp(context: Arc<Context>, socket: UdpSocket) {
    let mut query = [0; MAX_QUERY];
    loop {
        let Ok((length, peer)) = socket.recv_from(&mut query).await else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        if let Some(reply) = reply_to(&context, &query[..length]).await {
            let _ = socket.send_to(&reply, peer).await;
        }
    }
}

pub(super) async fn serve_tcp(context: Arc<Context>, client: Client) -> io::Result<()> {
    let mut stream = client.stream;
    loop {
        let exchange = async {
            let length = usize::from(stream.read_u16().await?);
            if length > MAX_QUERY {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let mut query = vec![0; length];
            stream.read_exact(&mut query).await?;
            let reply = reply_to(&context, &query).await.ok_or(io::ErrorKind::InvalidData)?;
            stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await
        };
        timeout(limits::HEAD_TIME, exchange).await??;
    }
}

async fn reply_to(context: &Arc<Context>, query: &[u8]) -> Option<Vec<u8>> {
    let mut reply = Packet::new_reply(u16::from_be_bytes(*query.first_chunk()?));
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    // One question, and at most EDNS's record. The parser allocates by these counts.
    let is_plain = matches!(query.get(4..12), Some([0, 1, 0, 0, 0, 0, 0, 0 | 1]));
    match is_plain.then(|| Packet::parse(query)) {
        Some(Ok(query)) if query.has_flags(PacketFlag::RESPONSE) => return None,
        Some(Ok(query)) if query.opcode() == OPCODE::StandardQuery => {
            let question = query.questions.into_iter().next()?;
            match answer(context, &question).await {
                Ok(data) => {
                    let record = |data| ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECONDS, data);
                    reply.answers.extend(data.map(record));
                }
                Err(code) => *reply.rcode_mut() = code,
            }
            reply.questions.push(question);
        }
        _ => *reply.rcode_mut() = RCODE::FormatError,
    }
    reply.build_bytes_vec_compressed().ok()
}

async fn answer(context: &Arc<Context>, question: &Question<'_>) -> Result<Option<RData<'static>>, RCODE> {
    let labels: Vec<_> = question.qname.as_bytes().map(String::from_utf8_lossy).collect();
    let Ok(Host::Name(name)) = labels.join(".").parse() else { return Err(RCODE::NameError) };
    let is_own = name == "localhost" || context.own_names.iter().any(|own| own.eq_ignore_ascii_case(&name));
    let host = Host::Name(name);
    let wants = |kind| question.qtype == QTYPE::TYPE(kind);

    if !(is_own || host.is_below_localhost()) {
        ask_registries(context, |rules| rules.may_reach(&host)).await;
    }
    if !host.is_localhost() && lock(&context.rules).may_reach(&host) {
        let address = lock(&context.stubs).address_of(&host).ok_or(RCODE::ServerFailure)?;
        return Ok(wants(TYPE::A).then(|| RData::A(address.into())));
    }
    if is_own || host.is_below_localhost() {
        let six = wants(TYPE::AAAA).then(|| RData::AAAA(Ipv6Addr::LOCALHOST.into()));
        return Ok(wants(TYPE::A).then(|| RData::A(Ipv4Addr::LOCALHOST.into())).or(six));
    }
    // Resolvers ask for A and AAAA together: that is one attempt.
    if wants(TYPE::A) && !(context.has_search_list && lock(&context.stubs).is_retry(&host)) {
        let verdict = lock(&context.rules).decide(&Destination { host: host.clone(), port: 443 });
        context.deny_host(&host, &host, verdict);
    }
    Err(RCODE::NameError)
}
