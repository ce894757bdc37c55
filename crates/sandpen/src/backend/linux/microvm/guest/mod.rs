//! The guest's first process. It is the launcher of an ordinary init, and takes its own orders from the host.

mod commands;
mod machine;
mod network;

use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Gid, Uid};
use sandpen_confine::channel::Channel;
use sandpen_confine::protocol::{Event, Handles, Progress, Route};
use sandpen_confine::sys::process::SingleThreaded;
use sandpen_confine::sys::signals;
use sandpen_confine::{Doing, Failure, Step, init};

use self::commands::Commands;
use self::network::Network;
use super::link::{self, Link, apart};
use super::messages::{Boot, ToGuest, ToHost};

/// The outer sandbox shows every group but the user's own as this one. The host decides what it is really worth.
const OTHER_GROUPS: u32 = 65534;

pub struct Guest {
    link: Arc<Link>,
    owner: (Uid, Gid),
    events: Channel,
    spawner: Channel,
    commands: Commands,
    network: Network,
    routes: Mutex<mpsc::Receiver<Route>>,
}

pub fn run() {
    if let Err(failure) = serve() {
        eprintln!("sandpen: {}", failure.message);
    }
    let _ = rustix::termios::tcdrain(rustix::stdio::stderr());
    let _ = rustix::system::reboot(rustix::system::RebootCommand::Restart);
}

fn serve() -> Step {
    let single =
        SingleThreaded::as_first_process().ok_or(io::ErrorKind::InvalidInput).doing("be a VM's first process")?;
    let mut port = machine::open_port()?;
    let boot: Boot = link::ask(&mut port, &ToHost::Hello).doing("hear from the launcher")?;
    let cgroups = machine::furnish(&boot)?;
    let owner = (Uid::from_raw(boot.user), Gid::from_raw(boot.group));
    let pair = || Channel::pair().doing("make a channel");
    let ((events, their_events), (spawner, commands), (_lifeline, sockets)) = (pair()?, pair()?, pair()?);
    let handles = Handles {
        events: their_events,
        commands,
        sockets,
        streams: Vec::new(),
        cgroups,
        ports: None,
        history: None,
        caches: None,
    };
    let init = move || {
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(boot.umask));
        if become_user(owner).is_ok() {
            init::run(&boot.setup, handles, None, single)
        }
    };
    single.fork(0, init).doing("start the init")?;
    let status = match events.receive().doing("hear from the init")? {
        (Event::Failed(failure), _) => return Err(failure),
        (_, mut fds) => fds.pop().ok_or(io::ErrorKind::InvalidData).doing("hear from the init")?,
    };
    let (routed, routes) = mpsc::channel();
    let guest = Arc::new(Guest {
        link: Link::new(port.try_clone().doing("copy the port")?),
        owner,
        events,
        spawner,
        commands: Commands::default(),
        network: Network::new().doing("listen for lookups")?,
        routes: routes.into(),
    });
    let hearing = guest.clone();
    apart(move || {
        let cause = hearing.hear_init(&status).err().map(|cause| cause.to_string()).unwrap_or_default();
        if !hearing.commands.is_finishing() {
            let message = format!("a command or a lack of memory ended sandpen's own processes ({cause})");
            hearing.link.send(&ToHost::Failed(Failure { message, unavailable: false }));
        }
    });
    guest.link.send(&ToHost::Ready);
    guest.obey(port, &routed).doing("hear from the launcher")
}

fn become_user((user, group): (Uid, Gid)) -> rustix::io::Result<()> {
    rustix::thread::set_thread_groups(&[Gid::from_raw(OTHER_GROUPS)][..usize::from(!user.is_root())])?;
    rustix::thread::set_thread_res_gid(group, group, group)?;
    rustix::thread::set_thread_res_uid(user, user, user)
}

impl Guest {
    fn obey(self: &Arc<Self>, port: File, routed: &mpsc::Sender<Route>) -> io::Result<()> {
        let mut port = BufReader::new(port);
        loop {
            match self.link.receive(&mut port, usize::MAX)? {
                ToGuest::Spawn { id, spec, streams, terminal } => self.spawn(id, spec, streams, terminal),
                ToGuest::Order(order) => self.pass_order(&order),
                ToGuest::Resize { id, size } => self.commands.resize(id, size),
                ToGuest::Routed(route) => _ = routed.send(route),
                ToGuest::Dial { flow, port } => self.dial(flow, port),
                ToGuest::Answer { asker, bytes } => _ = self.network.lookups.send_to(&bytes, asker),
                ToGuest::Ping => self.link.send(&ToHost::Pong),
                ToGuest::Finish => {
                    let guest = self.clone();
                    apart(move || guest.finish());
                }
            }
        }
    }

    /// Denials come first, so that the host has them before it hears of an exit.
    fn hear_init(self: &Arc<Self>, status: &OwnedFd) -> io::Result<()> {
        loop {
            let watched = [self.events.as_fd(), self.spawner.as_fd(), status.as_fd(), self.network.lookups.as_fd()];
            let mut ready = watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            rustix::event::poll(&mut ready, None)?;
            match ready.iter().position(|fd| !fd.revents().is_empty()) {
                Some(0) => match self.events.receive()?.0 {
                    Event::Denied { denial, session } => self.link.send(&ToHost::Denied { denial, session }),
                    Event::Noticed { sign, session } => self.link.send(&ToHost::Noticed { sign, session }),
                    Event::Connecting(attempt) => self.events.send(&self.route(attempt), &[])?,
                    Event::Failed(failure) => self.link.send(&ToHost::Failed(failure)),
                    _ => {}
                },
                Some(1) => {
                    self.spawner.receive::<(u64, Progress)>().map(|((id, news), _)| self.pass_progress(id, news))?
                }
                Some(2) => self.ask_status(status),
                _ => self.pass_lookup(),
            }
        }
    }

    fn finish(&self) {
        self.commands.begin_finishing();
        let _ = signals::send(-1, libc::SIGKILL);
        while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
        rustix::fs::sync();
        // What a program sent just before its end may still be under way.
        for _ in (0..100).take_while(|_| self.link.outflows() > 0) {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.link.send(&ToHost::Finished);
    }
}
