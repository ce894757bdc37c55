//! `connect`, `bind` and `listen`, and how the broker gets hold of the socket.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, Protocol, SocketFlags, SocketType, sockopt};

use crate::broker::caller::Caller;
use crate::broker::net::address::{Address, blocks, family_of, is_datagram, parse, path_in, read_address};
use crate::broker::net::alive::Own;
use crate::broker::net::route::disconnect;
use crate::broker::net::unix;
use crate::broker::reply::{Because, Given, OK, Reply};
use crate::broker::{Broker, lock};
use crate::calls::Span;
use crate::processes;
use crate::sys::net;

/// So many kept sockets, or twice as many as were left last time, call for a look at which are still open.
const SWEEP_AT: usize = 128;

/// Where the broker makes the sockets: its copies, by inode, until they connect or listen.
type Kept = Mutex<HashMap<u64, OwnedFd>>;

#[derive(Default)]
pub struct Sockets {
    kept: Arc<Kept>,
    after_sweep: usize,
    pub bound: unix::Bound,
}

/// The type and flags for a socket that the broker makes. It could not see a datagram's address, so there are none
/// where that matters: a packet socket serves for pairs, and for asking about interfaces.
fn substitute(family: i32, kind: i32, guarded_network: bool) -> (AddressFamily, SocketType, SocketFlags) {
    let flags = SocketFlags::from_bits_truncate(kind as u32) | SocketFlags::CLOEXEC;
    match (family, kind & 0xf) {
        (family @ (libc::AF_UNIX | libc::AF_INET | libc::AF_INET6), libc::SOCK_DGRAM | libc::SOCK_RAW)
            if guarded_network || family == libc::AF_UNIX =>
        {
            (AddressFamily::UNIX, SocketType::SEQPACKET, flags)
        }
        (family, kind) => (AddressFamily::from_raw(family as u16), SocketType::from_raw(kind as u32), flags),
    }
}

/// A copy that stayed would keep the connection open after the command has closed it.
fn let_go(kept: &Kept, socket: &OwnedFd) {
    if let Ok(stat) = rustix::fs::fstat(socket) {
        lock(kept).remove(&stat.st_ino);
    }
}

impl Broker<'_> {
    pub fn socket(&mut self, caller: Caller, fd: i32) -> Result<OwnedFd> {
        if !self.mediation.makes_sockets() {
            return caller.take(fd);
        }
        let stat = rustix::fs::fstat(self.held(caller, fd)?.file)?;
        if crate::broker::resolve::kind(&stat) != rustix::fs::FileType::Socket {
            return Err(Errno::NOTSOCK);
        }
        match lock(&self.network.sockets.kept).get(&stat.st_ino) {
            Some(kept) => rustix::io::fcntl_dupfd_cloexec(kept, 0),
            None => Err(Errno::ISCONN),
        }
    }

    fn sweep(&mut self) {
        let tables = processes::descendants(self.spawner)
            .into_iter()
            .flat_map(|member| std::fs::read_dir(format!("/proc/{}/fd", member.pid)));
        let open: HashSet<u64> =
            tables.flatten().flatten().filter_map(|fd| Some(rustix::fs::stat(fd.path()).ok()?.st_ino)).collect();
        let mut kept = lock(&self.network.sockets.kept);
        kept.retain(|inode, _| open.contains(inode));
        self.network.sockets.after_sweep = kept.len();
    }

    pub fn make_socket(&mut self, family: i32, kind: i32, protocol: u32) -> Result<Reply> {
        if lock(&self.network.sockets.kept).len() >= SWEEP_AT.max(2 * self.network.sockets.after_sweep) {
            self.sweep();
        }
        let (made_family, made_kind, flags) = substitute(family, kind, self.mediation.guarded_network);
        let protocol =
            std::num::NonZeroU32::new(protocol).filter(|_| made_family != AddressFamily::UNIX).map(Protocol::from_raw);
        let file = rustix::net::socket_with(made_family, made_kind, flags, protocol)?;
        lock(&self.network.sockets.kept)
            .insert(rustix::fs::fstat(&file)?.st_ino, rustix::io::fcntl_dupfd_cloexec(&file, 0)?);
        Ok(Reply::File(Given { file, close_on_exec: kind & libc::SOCK_CLOEXEC != 0, at_once: true, truncate: false }))
    }

    pub fn make_pair(&mut self, caller: Caller, family: i32, kind: i32, numbers: u64) -> Result<Reply> {
        let (family, made_kind, flags) = substitute(family, kind, self.mediation.guarded_network);
        let (one, other) = rustix::net::socketpair(family, made_kind, flags, None)?;
        let give = |end| self.listener.give(caller.id, end, kind & libc::SOCK_CLOEXEC != 0, None, false);
        let given = [give(one)?, give(other)?].map(|number| (number as i32).to_ne_bytes());
        caller.write(numbers, given.as_flattened()).map(|()| OK)
    }

    pub fn connect(&mut self, caller: Caller, fd: i32, address: Span) -> Result<Reply> {
        let asked = read_address(caller, address)?;
        let destination = self.destination(caller, fd, &asked);
        let stays_inside = match &destination {
            Ok(address) if !self.mediation.shared_network => address.as_ref().is_none_or(|it| it.bytes == asked),
            other => matches!(other, Err(Errno::CONNREFUSED)),
        };
        parse(&asked).filter(|_| stays_inside).into_iter().for_each(|to| self.note_client(caller, fd, to));
        let Some(address) = destination? else {
            return self.let_kernel_go_on(Because::KernelJudgesAddresses);
        };
        let socket = self.socket(caller, fd)?;
        if self.mediation.guarded_network {
            self.untether(&socket)?;
            if family_of(&asked) == libc::AF_UNSPEC {
                // It would stop listening unnoticed.
                if sockopt::socket_acceptconn(&socket)? {
                    return Err(Errno::ISCONN);
                } else if is_datagram(&socket)? && sockopt::socket_domain(&socket)? != AddressFamily::UNIX {
                    return disconnect(&socket, &address.bytes).map(|()| OK);
                }
            }
            self.note_stopped_servers();
        }
        // A connection that was led to the gateway's port is accepted at once, and needs no thread to wait on.
        let port = |address: &[u8]| parse(address).map(|address| address.port());
        let is_led = port(&address.bytes) != port(&asked) && self.surroundings.has_gateway();
        let on_loopback = parse(&address.bytes).filter(|_| self.mediation.guarded_network && !is_led);
        if let Some(own) = on_loopback.filter(|&to| is_datagram(&socket).is_ok_and(|kind| self.is_served(to, kind))) {
            let begun = self.connect_to_own((caller, fd), &socket, (own, &address.bytes));
            if matches!(begun, Ok(Some(_)) | Err(Errno::INPROGRESS)) {
                let_go(&self.network.sockets.kept, &socket);
            }
            if let Some(result) = begun? {
                return Ok(Reply::Value(result));
            }
        }
        let (waits, kept) = (!is_led && blocks(&socket) && !is_datagram(&socket)?, self.network.sockets.kept.clone());
        let connect = move || {
            let address = address;
            let connected = net::connect(&socket, &address.bytes);
            // After a failure, the command may try the same socket again.
            if matches!(connected, Ok(_) | Err(Errno::INPROGRESS)) {
                let_go(&kept, &socket);
            }
            connected.map(Reply::Value)
        };
        if waits { self.blocking(caller, connect) } else { connect() }
    }

    /// Where a connection or a message really goes, or `None` if the kernel can be left to it.
    pub fn destination(&mut self, caller: Caller, fd: i32, asked: &[u8]) -> Result<Option<Address>> {
        let unchanged = self.mediation.sockets.then(|| asked.to_vec().into());
        match (family_of(asked), path_in(asked)) {
            (libc::AF_UNIX, Some(path)) => self.unix_destination(caller, path),
            (libc::AF_UNIX, None) => {
                let kernel_holds = !self.mediation.shared_network || self.mediation.kernel.landlock >= 6;
                let is_own =
                    kernel_holds || self.network.own.has(&|own| matches!(own, Own::Abstract(name) if name == asked));
                if is_own { Ok(unchanged) } else { Err(Errno::CONNREFUSED) }
            }
            (libc::AF_INET | libc::AF_INET6, _) if !self.plan.open_network => {
                Ok(self.route(caller, fd, parse(asked).ok_or(Errno::INVAL)?)?.map(Into::into).or(unchanged))
            }
            _ => Ok(unchanged),
        }
    }

    pub fn bind(&mut self, caller: Caller, fd: i32, address: Span) -> Result<Reply> {
        let address = read_address(caller, address)?;
        if let Some(path) = path_in(&address) {
            return self.bind_path(caller, fd, path);
        }
        if !self.mediation.sockets {
            return self.let_kernel_go_on(Because::KernelJudgesAddresses);
        }
        let socket =
            self.socket(caller, fd).map_err(|errno| if errno == Errno::ISCONN { Errno::INVAL } else { errno })?;
        let domain = sockopt::socket_domain(&socket)?;
        let guarded = self.mediation.guarded_network && [AddressFamily::INET, AddressFamily::INET6].contains(&domain);
        if guarded {
            net::keep_on_loopback(&socket)?;
        }
        let mut bound = net::bind(&socket, &address);
        if bound == Err(Errno::ADDRINUSE) && (self.mediation.makes_sockets() || !self.network.tethers.is_empty()) {
            // Our own copy of a socket that was closed may be what holds the address.
            self.sweep();
            self.tend_tethers();
            bound = net::bind(&socket, &address);
        }
        bound?;
        if domain == AddressFamily::UNIX {
            self.network.own.add(&socket, Own::Abstract(net::local_address(&socket)?))?;
        } else if guarded && is_datagram(&socket)? {
            self.own_port(&socket)?;
            // Its last server's clients may send at once.
            self.tend_tethers();
        }
        Ok(OK)
    }

    pub fn listen(&mut self, caller: Caller, fd: i32, backlog: i32) -> Result<Reply> {
        if !self.mediation.guarded_network && !self.mediation.makes_sockets() {
            self.socket(caller, fd).iter().for_each(|socket| self.note_server(caller, socket));
            return self.let_kernel_go_on(Because::ItOnlyListens);
        }
        let socket = match self.socket(caller, fd) {
            // It listens already, or is connected.
            Err(Errno::ISCONN) => return Ok(OK),
            socket => socket?,
        };
        let guarded = self.mediation.guarded_network && sockopt::socket_domain(&socket)? != AddressFamily::UNIX;
        if guarded {
            net::keep_on_loopback(&socket)?;
            self.note_stopped_servers();
        }
        rustix::net::listen(&socket, backlog)?;
        self.note_server(caller, &socket);
        if guarded {
            self.own_port(&socket)?;
        }
        let_go(&self.network.sockets.kept, &socket);
        Ok(OK)
    }
}
