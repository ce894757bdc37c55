//! On the host's loopback, a client must not outlast the sandbox's server that it was connected to: a server of the
//! host's may take the port next, and would get its datagrams, or its connection that was still waiting.
//!
//! So the broker cuts such a client off when its server has gone. A datagram can be sent at any moment, so until then
//! the broker also keeps that server's port taken.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::net::Shutdown;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};
use sandpen_policy::files::children;

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::net::address::is_datagram;
use crate::broker::net::route::disconnect;
use crate::processes;
use crate::sys::net;

const NO_ADDRESS: [u8; 16] = [0; 16];

/// The broker's copy of a command's socket, and the process and descriptor at which that was last seen.
struct Copy {
    socket: OwnedFd,
    inode: u64,
    seen: (i32, i32),
}

pub struct Tether {
    client: Copy,
    destination: SocketAddr,
    /// `None` for a stream.
    datagrams: Option<Datagrams>,
}

struct Datagrams {
    address: Vec<u8>,
    is_connected: bool,
    /// Another generation's can't be had.
    server: Option<Copy>,
}

fn is_at(inode: u64, (pid, fd): (i32, i32)) -> bool {
    std::fs::read_link(format!("/proc/{pid}/fd/{fd}"))
        .is_ok_and(|name| name.as_os_str() == &*format!("socket:[{inode}]"))
}

fn search(inode: u64, spawner: i32) -> Option<(i32, i32)> {
    processes::descendants(spawner).into_iter().find_map(|member| {
        let fds = children(format!("/proc/{}/fd", member.pid).as_ref());
        let mut places = fds.iter().filter_map(|fd| Some((member.pid, fd.file_name()?.to_str()?.parse().ok()?)));
        places.find(|&place| is_at(inode, place))
    })
}

impl Copy {
    fn of(inode: u64, spawner: i32, likely: impl IntoIterator<Item = (i32, i32)>) -> Option<Self> {
        let seen = likely.into_iter().find(|&place| is_at(inode, place)).or_else(|| search(inode, spawner))?;
        let process = rustix::process::pidfd_open(Pid::from_raw(seen.0)?, PidfdFlags::empty()).ok()?;
        let socket = rustix::process::pidfd_getfd(process, seen.1, PidfdGetfdFlags::empty()).ok()?;
        rustix::fs::fstat(&socket).is_ok_and(|stat| stat.st_ino == inode).then_some(Self { socket, inode, seen })
    }

    fn is_still_open(&mut self, spawner: i32) -> bool {
        is_at(self.inode, self.seen) || search(self.inode, spawner).map(|seen| self.seen = seen).is_some()
    }
}

fn is_settled(socket: &OwnedFd) -> bool {
    rustix::event::poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1)
}

impl Broker<'_> {
    /// To be called before a socket connects anew.
    pub fn untether(&mut self, socket: &OwnedFd) -> Result<()> {
        let inode = rustix::fs::fstat(socket)?.st_ino;
        self.network.tethers.retain(|tether| tether.client.inode != inode || tether.datagrams.is_none());
        Ok(())
    }

    /// Connects to a server of the sandbox's own, without waiting. `None` if the caller must wait for the rest.
    pub fn connect_to_own(
        &mut self,
        (caller, fd): (Caller, i32),
        socket: &OwnedFd,
        (destination, address): (SocketAddr, &[u8]),
    ) -> Result<Option<i64>> {
        let (inode, copy) = (rustix::fs::fstat(socket)?.st_ino, rustix::io::fcntl_dupfd_cloexec(socket, 0)?);
        let client = Copy { socket: copy, inode, seen: (caller.thread, fd) };
        if is_datagram(socket)? {
            let mut datagrams = Datagrams { address: address.into(), is_connected: false, server: None };
            self.join(socket, destination, &mut datagrams)?;
            self.network.tethers.push(Tether { client, destination, datagrams: Some(datagrams) });
            return Ok(Some(0));
        }
        let flags = rustix::fs::fcntl_getfl(socket)?;
        rustix::fs::fcntl_setfl(socket, flags | OFlags::NONBLOCK)?;
        let begun = net::connect(socket, address);
        let is_waiting = matches!(begun, Err(Errno::INPROGRESS | Errno::ALREADY)) && !is_settled(socket);
        self.network.tethers.extend(is_waiting.then_some(Tether { client, destination, datagrams: None }));
        rustix::fs::fcntl_setfl(socket, flags)?;
        match begun {
            Err(Errno::INPROGRESS | Errno::ALREADY) if !flags.contains(OFlags::NONBLOCK) => {
                (!is_waiting).then(|| net::connect(socket, address)).transpose()
            }
            other => other.map(Some),
        }
    }

    fn join(&mut self, client: &OwnedFd, destination: SocketAddr, datagrams: &mut Datagrams) -> Result<()> {
        if let Some(inode) = self.datagram_server(destination) {
            let servers = self.network.tethers.iter().filter_map(|tether| tether.datagrams.as_ref()?.server.as_ref());
            let likely = servers.filter(|server| server.inode == inode).map(|server| server.seen);
            datagrams.server = Some(Copy::of(inode, self.spawner, likely).ok_or(Errno::CONNREFUSED)?);
        }
        net::connect(client, &datagrams.address).map(|_| datagrams.is_connected = true)
    }

    pub fn tend_tethers(&mut self) {
        let mut tethers = std::mem::take(&mut self.network.tethers);
        tethers.retain_mut(|tether| self.tend_tether(tether));
        self.network.tethers = tethers;
    }

    /// False once it is needed no more.
    fn tend_tether(&mut self, Tether { client, destination, datagrams }: &mut Tether) -> bool {
        let Some(datagrams) = datagrams else {
            let is_waiting = !is_settled(&client.socket);
            if is_waiting && !self.is_served(*destination, false) {
                let _ = rustix::net::shutdown(&client.socket, Shutdown::Both);
            }
            return is_waiting;
        };
        // A socket on its way from one process to another is in neither, so even one that seems closed is cut off.
        let is_used = client.is_still_open(self.spawner);
        let is_served = match &mut datagrams.server {
            Some(server) => server.is_still_open(self.spawner),
            None => self.is_served(*destination, true),
        };
        if datagrams.is_connected && !(is_used && is_served) {
            let _ = disconnect(&client.socket, &NO_ADDRESS);
            (datagrams.is_connected, datagrams.server) = (false, None);
        } else if !datagrams.is_connected && is_used && is_served {
            // The server has been started again.
            let _ = self.join(&client.socket, *destination, datagrams);
        }
        is_used
    }
}
