//! A DNS server that gives each allowed name a loopback address of its own. It forwards nothing.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use sandpen_policy::hosts::{Destination, Host};
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UdpSocket;
use tokio::time::timeout;

use super::{Client, PAUSE_AFTER_ERROR};
use crate::context::Context;
use crate::{limits, lock};

/// Far from the loopback addresses that people and systemd use.
const FIRST_STUB: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
const MAX_QUERY: usize = 1232;
const TTL_SECONDS: u32 = 60;

/// The names that were looked up. An address is never reused, so a cached one stays right.
#[derive(Default)]
pub(crate) struct Stubs {
    names: Vec<Host>,
    addresses: HashMap<Host, Ipv4Addr>,
    /// With a dot at its end.
    last_denied: Option<String>,
}

impl Stubs {
    pub fn name_of(&self, address: Ipv4Addr) -> Option<Host> {
        self.names.get(index_of(address.into())?).cloned()
    }

    /// Whether this is the name that was denied last, with a domain of the resolver's search list after it.
    fn is_retry(&mut self, denied: &Host) -> bool {
        let denied = denied.to_string();
        let is_retry = self.last_denied.as_ref().is_some_and(|last| denied.starts_with(last));
        if !is_retry {
            self.last_denied = Some(denied + ".");
        }
        is_retry
    }

    fn address_of(&mut self, host: &Host) -> Option<Ipv4Addr> {
        if !self.addresses.contains_key(host) && self.names.len() < limits::NAMES {
            self.addresses.insert(host.clone(), Ipv4Addr::from(FIRST_STUB.to_bits() + self.names.len() as u32));
            self.names.push(host.clone());
        }
        self.addresses.get(host).copied()
    }
}

fn index_of(address: IpAddr) -> Option<usize> {
    let IpAddr::V4(address) = address else { return None };
    Some(address.to_bits().checked_sub(FIRST_STUB.to_bits())? as usize).filter(|index| *index < limits::NAMES)
}

/// Whether this address may have come from a gateway's DNS stub.
pub(crate) fn is_stub(address: IpAddr) -> bool {
    index_of(address).is_some()
}

pub(super) async fn serve_udp(context: Arc<Context>, socket: UdpSocket) {
    let mut query = [0; MAX_QUERY];
    loop {
        let Ok((length, peer)) = socket.recv_from(&mut query).await else {
            tokio::time::sleep(PAUSE_AFTER_ERROR).await;
            continue;
        };
        if let Some(reply) = reply_to(&context, &query[..length]) {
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
            let reply = reply_to(&context, &query).ok_or(io::ErrorKind::InvalidData)?;
            stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await
        };
        timeout(limits::HEAD_TIME, exchange).await??;
    }
}

fn reply_to(context: &Context, query: &[u8]) -> Option<Vec<u8>> {
    let mut reply = Packet::new_reply(u16::from_be_bytes(*query.first_chunk()?));
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    // One question, and at most EDNS's record. The parser allocates by these counts.
    let is_plain = matches!(query.get(4..12), Some([0, 1, 0, 0, 0, 0, 0, 0 | 1]));
    match is_plain.then(|| Packet::parse(query)) {
        Some(Ok(query)) if query.has_flags(PacketFlag::RESPONSE) => return None,
        Some(Ok(query)) if query.opcode() == OPCODE::StandardQuery => {
            let question = query.questions.into_iter().next()?;
            match answer(context, &question) {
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

fn answer(context: &Context, question: &Question) -> Result<Option<RData<'static>>, RCODE> {
    let labels: Vec<_> = question.qname.as_bytes().map(String::from_utf8_lossy).collect();
    let Ok(Host::Name(name)) = labels.join(".").parse() else { return Err(RCODE::NameError) };
    let is_own = name == "localhost" || context.own_names.iter().any(|own| own.eq_ignore_ascii_case(&name));
    let host = Host::Name(name);
    let wants = |kind| question.qtype == QTYPE::TYPE(kind);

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
        context.deny_by(&host, verdict);
    }
    Err(RCODE::NameError)
}
