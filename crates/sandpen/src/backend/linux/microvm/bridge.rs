//! The launcher's side of a VM: it carries orders in and news out, and ends a VM that hangs or misbehaves.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use sandpen_confine::Failure;
use sandpen_confine::channel::Channel;
use sandpen_confine::protocol::{Event, Order, Owner, Progress, Route, Spec};
use sandpen_confine::sys::exec::Attachment;
use sandpen_confine::sys::signals;

use super::link::{Link, apart};
use super::messages::{Boot, Size, TERMINAL, Terminal, ToGuest, ToHost, flow};
use super::outer::Outer;
use super::tunnels::Tunnels;
use crate::backend::linux::relay::make_raw;
use crate::lock;

/// Time is counted in ticks, so that the time for which the launcher was stopped doesn't count.
const TICK: Duration = Duration::from_millis(250);
const TICKS_A_SECOND: u32 = 4;
const SECONDS_TO_BOOT: u32 = 120;
const SECONDS_TO_ANSWER: u32 = 20;
const SECONDS_TO_FINISH: u32 = 3;
const LONGEST_MESSAGE: usize = 64 << 10;

struct Bridge {
    link: Arc<Link>,
    outer: Arc<Outer>,
    tunnels: Arc<Tunnels>,
    /// The launcher's ends.
    events: Arc<Mutex<Channel>>,
    commands: Channel,
    running: Mutex<HashMap<u64, Command>>,
    is_ready: AtomicBool,
    /// The ticks since the guest last spoke, or since it was told to finish.
    waited: AtomicU32,
    is_finishing: AtomicBool,
    end: OnceLock<End>,
    has_ended: Arc<OwnedFd>,
}

enum End {
    Finished,
    Stopped,
    Fault(String),
}

#[derive(Default)]
struct Command {
    terminal: Option<(Arc<OwnedFd>, Size)>,
    /// The ticks since it was to be killed.
    doomed: Option<u32>,
}

/// Returns what ends the VM, if it still runs, and waits until it and its outer sandbox are gone.
pub fn start(
    boot: Boot,
    outer: Outer,
    [events, commands, sockets]: [Channel; 3],
) -> io::Result<impl FnOnce() + Send + use<>> {
    let port = || outer.port.try_clone().map(|port| File::from(OwnedFd::from(port)));
    let (link, port) = (Link::new(port()?), port()?);
    let (outer, events) = (Arc::new(outer), Arc::new(Mutex::new(events)));
    let has_ended = Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?);
    let tunnels = Arc::new(Tunnels::new(link.clone(), outer.clone(), events.clone(), has_ended.clone())?);
    let bridge = Arc::new(Bridge {
        link,
        outer,
        tunnels,
        events,
        commands,
        running: Mutex::default(),
        is_ready: false.into(),
        waited: 0.into(),
        is_finishing: false.into(),
        end: OnceLock::new(),
        has_ended,
    });
    bridge.tunnels.publish(&boot.setup.plan.egress.published)?;
    let (hearing, lending) = (bridge.clone(), bridge.clone());
    apart(move || hearing.end(hearing.hear_guest(port, boot)));
    apart(move || {
        lending.tunnels.lend_sockets(&sockets);
        lending.waited.store(0, Relaxed);
        lending.is_finishing.store(true, Relaxed);
        lending.link.send(&ToGuest::Finish);
    });
    let watching = bridge.clone();
    let watch = std::thread::Builder::new().spawn(move || {
        signals::block_all();
        watching.watch()
    })?;
    Ok(move || {
        bridge.end(End::Finished);
        let _ = watch.join();
    })
}

impl Bridge {
    fn end(&self, end: End) {
        let _ = self.end.set(end);
        let _ = rustix::io::write(&self.has_ended, &1u64.to_ne_bytes());
    }

    fn tell(&self, event: &Event) {
        let _ = lock(&self.events).send(event, &[]);
    }

    fn watch(&self) {
        let (mut ticked, mut ticks, mut qemu) = (Instant::now(), 0, None);
        let Ok(wall_events) = lock(&self.outer.events).as_fd().try_clone_to_owned() else { return };
        while self.end.get().is_none() {
            let watched =
                [self.commands.as_fd(), wall_events.as_fd(), self.outer.commands.as_fd(), self.has_ended.as_fd()];
            let mut ready = watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let _ = rustix::event::poll(&mut ready, Timespec::try_from(TICK).ok().as_ref());
            let [ordered, denied, changed, _] = ready.map(|fd| !fd.revents().is_empty());
            if ordered && self.commands.receive().map(|(order, fds)| self.pass_order(order, fds)).is_err() {
                self.end(End::Finished);
            }
            if changed {
                qemu = self.hear_of_qemu();
            }
            if qemu.is_some() || denied && self.pass_denials().is_err() {
                self.end(End::Stopped);
            }
            if ticked.elapsed() >= TICK {
                (ticked, ticks) = (Instant::now(), ticks + 1u32);
                self.tick(ticks).into_iter().for_each(|end| self.end(end));
            }
        }
        let cause = match self.end.get() {
            Some(End::Stopped) => Some(self.why_stopped(qemu)),
            Some(End::Fault(cause)) => Some(cause.clone()),
            _ => None,
        };
        self.link.close();
        lock(&self.outer.sockets).finish();
        lock(&self.outer.init).take().map(|init| init.reap());
        let _ = self.pass_denials();
        cause.into_iter().for_each(|message| self.tell(&Event::Failed(Failure { message, unavailable: false })));
        self.commands.finish();
        lock(&self.events).finish();
    }

    /// How QEMU ended, if it has.
    fn hear_of_qemu(&self) -> Option<String> {
        match self.outer.commands.receive::<(u64, Progress)>().map(|(news, _)| news.1) {
            Ok(Progress::Started { .. } | Progress::Stopped { .. }) => None,
            Ok(Progress::Ended { status: 0, .. }) => Some("the guest shut down".into()),
            Ok(Progress::Ended { status, .. }) => {
                Some(format!("QEMU ended with {}", std::process::ExitStatus::from_raw(status)))
            }
            Ok(Progress::NotStarted { errno }) => {
                Some(format!("cannot run QEMU: {}", io::Error::from_raw_os_error(errno)))
            }
            Ok(Progress::NoFolder) | Err(_) => Some("QEMU's sandbox has ended".into()),
        }
    }

    fn why_stopped(&self, qemu: Option<String>) -> String {
        let words = lock(&self.outer.last_words).recv_timeout(Duration::from_secs(1)).unwrap_or_default();
        let has_news = || is_readable(&self.outer.commands, Timespec { tv_sec: 1, tv_nsec: 0 });
        let qemu = qemu.or_else(|| std::iter::from_fn(|| has_news().then(|| self.hear_of_qemu())).flatten().next());
        let words = if words.is_empty() { words } else { format!(" ({})", sandpen_policy::text::printable(&words)) };
        format!("the VM stopped: {}{words}", qemu.as_deref().unwrap_or("QEMU closed its channel"))
    }

    fn tick(&self, ticks: u32) -> Option<End> {
        let waited = self.waited.fetch_add(1, Relaxed) / TICKS_A_SECOND;
        let fault = |what: &str, seconds| Some(End::Fault(format!("the VM {what} in {seconds} s, and was ended")));
        if self.is_finishing.load(Relaxed) {
            return (waited >= SECONDS_TO_FINISH).then_some(End::Finished);
        } else if !self.is_ready.load(Relaxed) {
            return fault("did not boot", SECONDS_TO_BOOT).filter(|_| waited >= SECONDS_TO_BOOT);
        } else if waited >= SECONDS_TO_ANSWER || self.link.is_closed() {
            return fault("hangs: it gave no answer", SECONDS_TO_ANSWER);
        } else if ticks.is_multiple_of(2 * TICKS_A_SECOND) {
            self.link.send(&ToGuest::Ping);
        }
        for (&id, command) in lock(&self.running).iter_mut() {
            self.follow_size(id, command);
            command.doomed = command.doomed.map(|ticks| ticks + 1);
            // A guest may well answer and yet ignore a time limit.
            if command.doomed > Some(SECONDS_TO_ANSWER * TICKS_A_SECOND) {
                return fault("did not kill a command", SECONDS_TO_ANSWER);
            }
        }
        None
    }

    fn follow_size(&self, id: u64, command: &mut Command) {
        if let Some((terminal, size)) = command.terminal.as_mut().filter(|(terminal, size)| Size::of(terminal) != *size)
        {
            *size = Size::of(terminal);
            self.link.send(&ToGuest::Resize { id, size: *size });
        }
    }

    fn pass_order(&self, order: Order, fds: Vec<OwnedFd>) {
        let mut running = lock(&self.running);
        match order {
            Order::Spawn { id, spec } => return drop(running.insert(id, self.spawn(id, spec, fds))),
            Order::Signal { id, signal: libc::SIGWINCH, .. } => {
                if let Some(command) = running.get_mut(&id).filter(|command| command.terminal.is_some()) {
                    return self.follow_size(id, command);
                }
            }
            Order::Kill { id } => {
                running.get_mut(&id).into_iter().for_each(|command| _ = command.doomed.get_or_insert(0))
            }
            _ => {}
        }
        self.link.send(&ToGuest::Order(order));
    }

    fn spawn(&self, id: u64, spec: Spec, fds: Vec<OwnedFd>) -> Command {
        let fds: Vec<_> = fds.into_iter().map(Arc::new).collect();
        let identity = |stream: usize| rustix::fs::fstat(fds.get(stream)?).ok().map(|stat| (stat.st_dev, stat.st_ino));
        // That terminal was made for the command, and the guest's own takes over its work.
        let modes = fds.first().filter(|_| spec.attachment != Attachment::Detached).and_then(|fd| make_raw(fd).ok());
        let streams = [0, 1, 2].map(|stream| match stream {
            _ if modes.is_some() && identity(stream) == identity(0) => TERMINAL,
            // On one flow, they stay in order.
            2 if identity(2) == identity(1) => 1,
            own => own,
        });
        let command = Command { terminal: modes.as_ref().map(|_| (fds[0].clone(), Size::of(&fds[0]))), doomed: None };
        for (stream, fd) in fds
            .iter()
            .enumerate()
            .filter(|&(stream, _)| stream > 0 && streams[stream] == stream)
            .chain(command.terminal.iter().map(|(fd, _)| (TERMINAL, fd)))
        {
            let (inflow, fd) = (self.link.expect(flow(id, stream)), fd.clone());
            apart(move || inflow.write_to(fd));
        }
        let terminal = modes.map(|modes| Terminal::new(&modes, Size::of(&fds[0])));
        self.link.send(&ToGuest::Spawn { id, spec, streams, terminal });
        fds.first().map(|input| self.link.pour(flow(id, streams[0]), input.clone()));
        command
    }

    /// Passes on what the broker around QEMU has said so far.
    fn pass_denials(&self) -> io::Result<()> {
        let outer = lock(&self.outer.events);
        while is_readable(&*outer, Timespec::default()) {
            let (event, fds) = outer.receive()?;
            match event {
                Event::Errand(errand) => crate::backend::linux::errands::answer(&outer, errand, &fds)?,
                Event::Connecting(_) => outer.send(&Route::Refused, &[])?,
                Event::Replacing(file) => outer.send(&crate::backend::linux::host_processes::is_running(&file), &[])?,
                Event::Failed(failure) => self.end(End::Fault(failure.message)),
                Event::Changing(_) => outer.send(&self.owner_of_changes(), &[])?,
                // What QEMU tries as it starts is no command's doing.
                _ if !self.is_ready.load(Relaxed) => {}
                Event::Noticed { .. } => {}
                // It can't know for which command QEMU asked.
                Event::Denied { denial, .. } => self.tell(&Event::Denied { denial, session: 0 }),
                event => self.tell(&event),
            }
        }
        Ok(())
    }

    /// The broker sees only QEMU, so the launcher has no ids to go by.
    fn owner_of_changes(&self) -> Option<Owner> {
        let launcher = self.is_ready.load(Relaxed).then(|| lock(&self.events))?;
        launcher.send(&Event::Changing([0; 3]), &[]).and_then(|()| launcher.receive()).ok()?.0
    }

    fn hear_guest(&self, port: File, boot: Boot) -> End {
        let (mut port, mut boot) = (BufReader::new(port), Some(boot));
        let nonsense = || End::Fault("the VM broke sandpen's protocol, and was ended".into());
        loop {
            let message = match self.link.receive(&mut port, LONGEST_MESSAGE) {
                Ok(message) => message,
                Err(cause) if cause.kind() == io::ErrorKind::InvalidData => return nonsense(),
                Err(_) => return End::Stopped,
            };
            let is_ready = self.is_ready.load(Relaxed);
            if is_ready && !self.is_finishing.load(Relaxed) {
                self.waited.store(0, Relaxed);
            }
            let understood = match message {
                ToHost::Hello => boot.take().map(|boot| {
                    self.link.send(&Boot { time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(), ..boot })
                }),
                ToHost::Failed(failure) => {
                    return End::Fault(format!("in the VM: {}", sandpen_policy::text::printable(&failure.message)));
                }
                ToHost::Ready if !is_ready => {
                    self.waited.store(0, Relaxed);
                    let _ = self.pass_denials();
                    let launcher = lock(&self.events);
                    self.is_ready.store(true, Relaxed);
                    launcher
                        .send(&Event::Ready { notices: self.outer.notices.clone() }, &[self.tunnels.status.as_fd()])
                        .ok()
                }
                _ if !is_ready => None,
                ToHost::Ready => None,
                ToHost::Progress(id, progress) => self.pass_progress(id, progress),
                ToHost::Denied { denial, session } => {
                    lock(&self.events).send(&Event::Denied { denial, session }, &[]).ok()
                }
                ToHost::Noticed { sign, session } => {
                    lock(&self.events).send(&Event::Noticed { sign, session }, &[]).ok()
                }
                ToHost::Connect { flow, destination } => self.tunnels.connect(flow, destination),
                ToHost::Lookup { asker, bytes } => self.tunnels.look_up(asker, bytes),
                ToHost::Status { flow } => self.tunnels.tell_status(flow),
                ToHost::Pong => Some(()),
                ToHost::Finished if self.is_finishing.load(Relaxed) => return End::Finished,
                ToHost::Finished => None,
            };
            if understood.is_none() {
                return nonsense();
            }
        }
    }

    fn pass_progress(&self, id: u64, progress: Progress) -> Option<()> {
        match progress {
            Progress::Started { .. } | Progress::Stopped { .. } => lock(&self.running).get(&id).map(drop)?,
            _ => lock(&self.running).remove(&id).map(drop)?,
        }
        let _ = self.pass_denials();
        self.commands.send(&(id, progress), &[]).ok()
    }
}

fn is_readable(fd: impl AsFd, within: Timespec) -> bool {
    rustix::event::poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&within)) == Ok(1)
}
