//! Carries the guest's connections and lookups to the gateway, which listens in the outer sandbox's network, and those to
//! published ports back. The guest names a destination; only the launcher's verdict says where that leads.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{CWD, OFlags};
use sandpen_confine::channel::Channel;
use sandpen_confine::paths::by_fd;
use sandpen_confine::protocol::{Attempt, Event, Route, Wanted};
use socket2::Socket;

use super::link::{Link, apart};
use super::messages::{DNS, GUESTS_FLOWS, HOSTS_FLOWS, ToGuest};
use super::outer::Outer;
use crate::caches::TempTree;
use crate::lock;

/// Each costs the launcher up to two threads and two descriptors.
const MOST_FLOWS: usize = 512;
const MOST_LOOKUPS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Tunnels {
    link: Arc<Link>,
    outer: Arc<Outer>,
    events: Arc<Mutex<Channel>>,
    has_ended: Arc<OwnedFd>,
    /// The launcher answers here. It has no name left, so only `status_file` leads to it.
    pub status: UnixListener,
    status_file: OwnedFd,
    /// Each lookup under way holds a copy.
    lookups: Arc<()>,
    dialled: AtomicU64,
    /// The last flow that the guest opened. Their numbers must rise, so that none is used twice.
    opened: AtomicU64,
}

impl Tunnels {
    pub fn new(
        link: Arc<Link>,
        outer: Arc<Outer>,
        events: Arc<Mutex<Channel>>,
        has_ended: Arc<OwnedFd>,
    ) -> io::Result<Self> {
        let folder = TempTree::new_in(&std::env::temp_dir()).or_else(|_| TempTree::new_in("/dev/shm".as_ref()))?;
        let held = File::open(folder.path())?;
        let path = format!("{}/status", by_fd(&held));
        let status = UnixListener::bind(&path)?;
        let status_file = rustix::fs::openat(CWD, path, OFlags::PATH | OFlags::CLOEXEC, rustix::fs::Mode::empty())?;
        Ok(Self {
            link,
            outer,
            events,
            has_ended,
            status,
            status_file,
            lookups: Arc::default(),
            dialled: HOSTS_FLOWS.into(),
            opened: GUESTS_FLOWS.into(),
        })
    }

    fn socket(&self, kind: &Wanted) -> io::Result<OwnedFd> {
        kind.ask(&lock(&self.outer.sockets))
    }

    fn bound(&self, port: u16, datagram: bool) -> io::Result<Socket> {
        let socket = Socket::from(self.socket(&Wanted::Socket { ipv6: false, datagram })?);
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).map(|()| socket)
    }

    /// Returns when the launcher ends the sandbox.
    pub fn lend_sockets(&self, launcher: &Channel) {
        while let Ok((kind, _)) = launcher.receive() {
            let socket = Wanted::ask_for_any(&kind, &lock(&self.outer.sockets));
            let errno = socket.as_ref().err().map(|cause| cause.raw_os_error().unwrap_or(libc::EIO));
            let _ = launcher.send(&errno, &socket.iter().flatten().map(AsFd::as_fd).collect::<Vec<_>>());
        }
    }

    fn route(&self, attempt: Attempt) -> Route {
        let launcher = lock(&self.events);
        let answer = launcher.send(&Event::Connecting(attempt), &[]).and_then(|()| launcher.receive());
        answer.map_or(Route::Refused, |(route, _)| route)
    }

    /// Whether there is room for it; `None` if the guest may not use this number.
    fn admit(&self, flow: u64) -> Option<bool> {
        (flow < HOSTS_FLOWS && self.opened.fetch_max(flow, Relaxed) < flow).then(|| self.link.flows() < MOST_FLOWS)
    }

    pub fn connect(&self, flow: u64, destination: SocketAddr) -> Option<()> {
        let has_room = self.admit(flow)?;
        let open = || {
            let socket = self.bound(0, false).ok()?;
            let source_port = socket.local_addr().ok()?.as_socket()?.port();
            let route = self.route(Attempt { destination, source_port, datagram: false });
            if let Route::Via(gateway) = route {
                has_room.then(|| socket.connect_timeout(&gateway.into(), PATIENCE).ok())??;
                self.link.join(self.link.expect(flow), socket);
            }
            Some(route)
        };
        self.link.send(&ToGuest::Routed(open().unwrap_or(Route::Refused)));
        Some(())
    }

    pub fn tell_status(&self, flow: u64) -> Option<()> {
        match self.admit(flow)?.then(|| UnixStream::connect(by_fd(&self.status_file))) {
            Some(Ok(launcher)) => self.link.join(self.link.expect(flow), launcher),
            _ => self.link.end(flow),
        }
        Some(())
    }

    /// A lookup that finds no room is dropped, as datagrams may be.
    pub fn look_up(self: &Arc<Self>, asker: SocketAddr, question: Vec<u8>) -> Option<()> {
        let (tunnels, slot) = (self.clone(), self.lookups.clone());
        let ask = move || {
            let Route::Via(stub) = tunnels.route(Attempt { destination: DNS, source_port: 0, datagram: true }) else {
                return Ok(());
            };
            let (socket, mut bytes) = (UdpSocket::from(tunnels.bound(0, true)?), vec![0; 4096]);
            socket.set_read_timeout(Some(PATIENCE))?;
            let length = socket.send_to(&question, stub).and_then(|_| socket.recv(&mut bytes))?;
            bytes.truncate(length);
            tunnels.link.send(&ToGuest::Answer { asker, bytes });
            io::Result::Ok(())
        };
        if Arc::strong_count(&slot) <= MOST_LOOKUPS {
            apart(move || drop((ask(), slot)));
        }
        Some(())
    }

    pub fn publish(self: &Arc<Self>, ports: &BTreeSet<u16>) -> io::Result<()> {
        for &port in ports {
            let (tunnels, listener) = (self.clone(), self.bound(port, false)?);
            listener.listen(128)?;
            apart(move || {
                loop {
                    let mut ready =
                        [PollFd::new(&tunnels.has_ended, PollFlags::IN), PollFd::new(&listener, PollFlags::IN)];
                    if rustix::event::poll(&mut ready, None).is_err() || !ready[0].revents().is_empty() {
                        return;
                    }
                    if let Some((caller, _)) = listener.accept().ok().filter(|_| tunnels.link.flows() < MOST_FLOWS) {
                        let flow = tunnels.dialled.fetch_add(1, Relaxed);
                        let inflow = tunnels.link.expect(flow);
                        tunnels.link.send(&ToGuest::Dial { flow, port });
                        tunnels.link.join(inflow, caller);
                    }
                }
            });
        }
        Ok(())
    }
}
