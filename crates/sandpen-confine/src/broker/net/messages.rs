//! Sending for a command, where the kernel can't be trusted with the address that a message may carry.

use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, Result};
use rustix::net::{SocketType, sockopt};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::later::A_WHILE;
use crate::broker::net::address::{Address, blocks, family_of, read_address};
use crate::broker::reply::Reply;
use crate::calls::{Message, Span};
use crate::sys::{net, signals};

/// A stream takes more than this in parts.
const MOST_BYTES: u64 = 4 << 20;
const MOST_CONTROL: u64 = 64 << 10;
/// The size of a `cmsghdr`, and of a `msghdr`.
const CONTROL_HEAD: usize = 16;
const MESSAGE_HEAD: u64 = 56;

impl Broker<'_> {
    pub fn send_message(&mut self, caller: Caller, fd: i32, message: Message, flags: i32) -> Result<Reply> {
        if matches!(message, Message::Headers { count: 0, .. }) {
            return Ok(Reply::Value(0));
        }
        let socket = self.socket(caller, fd)?;
        let kind = sockopt::socket_type(&socket)?;
        let (name, pieces, mut control) = match message {
            Message::Plain { data, address } => (address, vec![[data.start, data.length]], Vec::new()),
            Message::Header(header) | Message::Headers { first: header, .. } => read_header(caller, header)?,
        };
        let name = if name.start == 0 { Vec::new() } else { read_address(caller, name)? };
        let address: Address = match family_of(&name) {
            // IPv4 would read this as one of its own.
            libc::AF_UNSPEC if kind == SocketType::DGRAM => return Err(Errno::AFNOSUPPORT),
            _ if kind != SocketType::DGRAM || name.is_empty() => name.into(),
            _ => self.destination(caller, fd, &name)?.ok_or(Errno::INVAL)?,
        };
        let mut data = Vec::new();
        for [start, length] in pieces {
            let room = MOST_BYTES - data.len() as u64;
            if length > room && kind != SocketType::STREAM {
                return Err(Errno::MSGSIZE);
            }
            data.extend(caller.read(start, length.min(room) as usize)?);
        }
        let passed = translate(caller, &mut control)?;
        let waits = blocks(&socket) && flags & libc::MSG_DONTWAIT == 0;
        let mut sent = 0;
        // The data is our own copy and gone when we return, so it can't be sent by reference.
        let our_flags = flags & !libc::MSG_ZEROCOPY | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        let mut attempt = move |patient: bool| {
            let _held = (&passed, &address);
            if patient {
                let _ =
                    rustix::event::poll(&mut [PollFd::new(&socket, PollFlags::OUT)], A_WHILE.try_into().ok().as_ref());
            }
            let result =
                net::send(&socket, &address.bytes, &data[sent..], if sent == 0 { &control } else { &[] }, our_flags);
            sent += result.unwrap_or(0) as usize;
            match (result, message) {
                (Ok(_) | Err(Errno::AGAIN), _)
                    if waits && (sent < data.len() || result.is_err()) && (sent == 0 || !caller.is_signalled()) =>
                {
                    None
                }
                (Err(errno), _) if sent == 0 => {
                    if errno == Errno::PIPE && flags & libc::MSG_NOSIGNAL == 0 {
                        let _ = signals::send(caller.process(), libc::SIGPIPE);
                    }
                    Some(Err(errno))
                }
                // Callers of `sendmmsg` must expect that only the first of their messages went.
                (_, Message::Headers { first, .. }) => {
                    Some(caller.write(first + MESSAGE_HEAD, &(sent as u32).to_ne_bytes()).map(|()| Reply::Value(1)))
                }
                _ => Some(Ok(Reply::Value(sent as i64))),
            }
        };
        attempt(false).unwrap_or_else(|| self.later(caller, move || attempt(true)))
    }
}

type Header = (Span, Vec<[u64; 2]>, Vec<u8>);

/// A `msghdr`'s address, pieces of data and control messages.
fn read_header(caller: Caller, address: u64) -> Result<Header> {
    let [name, name_length, pieces, count, control, control_length] = caller.words(address)?;
    if count > 1024 || control_length > MOST_CONTROL {
        return Err(Errno::MSGSIZE);
    }
    let table = caller.read(pieces, count as usize * 16)?;
    let words: Vec<u64> = table.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
    Ok((
        Span { start: name, length: name_length },
        words.as_chunks().0.to_vec(),
        caller.read(control, control_length as usize)?,
    ))
}

/// Makes control messages mean to the kernel, coming from the broker, what they meant coming from the caller.
/// Returns the descriptors that they now name.
fn translate(caller: Caller, mut control: &mut [u8]) -> Result<Vec<OwnedFd>> {
    let mut passed = Vec::new();
    while let Some(head) = control.first_chunk::<CONTROL_HEAD>() {
        let length = usize::from_ne_bytes(head.as_chunks().0[0]);
        let [_, _, level, kind] = std::array::from_fn(|index| i32::from_ne_bytes(head.as_chunks().0[index]));
        let values = control.get_mut(CONTROL_HEAD..length).ok_or(Errno::INVAL)?.as_chunks_mut::<4>().0;
        match (level, kind, values) {
            (libc::SOL_SOCKET, libc::SCM_RIGHTS, numbers) if numbers.len() + passed.len() > 253 => {
                return Err(Errno::INVAL);
            }
            (libc::SOL_SOCKET, libc::SCM_RIGHTS, numbers) => {
                for number in numbers {
                    let file = caller.take(i32::from_ne_bytes(*number))?;
                    *number = file.as_raw_fd().to_ne_bytes();
                    passed.push(file);
                }
            }
            (libc::SOL_SOCKET, libc::SCM_CREDENTIALS, [pid, ..]) => *pid = std::process::id().to_ne_bytes(),
            (libc::SOL_IP, libc::IP_RETOPTS, _) | (libc::SOL_IPV6, libc::IPV6_RTHDR | libc::IPV6_2292RTHDR, _) => {
                return Err(Errno::PERM);
            }
            _ => {}
        }
        let next = length.next_multiple_of(8).min(control.len());
        control = &mut control[next..];
    }
    Ok(passed)
}
