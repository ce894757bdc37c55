//! The launcher's side of a running sandbox: it passes orders to the spawner, and listens to it and to the broker.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::fs::FileType;
use sandpen_policy::{Backend, Plan};

use super::cgroup::Cgroups;
use super::channel::Channel;
use super::foreground::Foreground;
use super::launch::{self, Started};
use super::lineage::Lineage;
use super::protocol::{Attempt, Event, Failure, Handles, Order, Progress, Route, Setup, Spec, Wanted};
use super::run_folder::RunFolder;
use super::sys::exec::Attachment;
use crate::backend::{self, Job, Process, Running, Unavailable};
use crate::denials::{FileDenial, Journal};
use crate::egress::{Egress, Way};
use crate::{Error, lock};

/// How long the init gets to end the commands and clear up.
const PATIENCE: Duration = Duration::from_secs(5);
const NOT_STARTED: i32 = -1;
const MOST_UNPLACED: usize = 100;

pub struct Resources {
    pub streams: Vec<OwnedFd>,
    pub doors: Vec<OwnedFd>,
    pub lock: Option<OwnedFd>,
    pub held: Held,
    pub ports: Option<OwnedFd>,
    /// A socket in the network to join.
    pub network: Option<OwnedFd>,
}

/// What the launcher holds while the sandbox runs: its cgroups, its run folder, and its claim on the caches.
type Held = (Cgroups, Option<RunFolder>, Option<std::fs::File>);

struct Watched {
    news: mpsc::Sender<Progress>,
    /// The command's number in the journal.
    entry: u64,
    pid: i32,
}

struct Shared {
    events: Channel,
    commands: Channel,
    /// Held while an order is sent.
    ordering: Mutex<()>,
    sockets: Mutex<Channel>,
    /// `None` once the sandbox has ended.
    watched: Mutex<Option<HashMap<u64, Watched>>>,
    /// Denials, by session, whose command is not known yet.
    unplaced: Mutex<Vec<(i32, FileDenial)>>,
    journal: Arc<Journal>,
    egress: Arc<Egress>,
    /// Why the init gave up, if it did.
    failure: OnceLock<String>,
}

struct Session {
    shared: Arc<Shared>,
    next_id: AtomicU64,
    /// Where a foreground command gets a terminal, if it can't have the launcher's.
    terminals: Option<OwnedFd>,
    /// Disconnects when the init has cleared up.
    ended: Mutex<mpsc::Receiver<()>>,
    held: Mutex<Option<Held>>,
    lineage: Mutex<Option<Lineage>>,
    /// The generations that followed this one.
    later: Mutex<Vec<Arc<Shared>>>,
}

pub fn open(
    setup: Setup,
    context: &backend::Context,
    egress: Arc<Egress>,
    resources: Resources,
    lineage: Option<Lineage>,
) -> Result<Result<Running, Unavailable>, Error> {
    Ok(start(setup, egress.clone(), resources, Origin::First(context))?.map(|session| {
        let journal = session.shared.journal.clone();
        Running { journal, egress, session: Box::new(Session { lineage: lineage.into(), ..session }) }
    }))
}

enum Origin<'a> {
    First(&'a backend::Context),
    /// A later generation writes in the first one's journal.
    Later(Arc<Journal>),
}

fn start(
    mut setup: Setup,
    egress: Arc<Egress>,
    resources: Resources,
    origin: Origin,
) -> Result<Result<Session, Unavailable>, Error> {
    let Resources { streams, doors, lock, held, ports, network } = resources;
    let pair = || Channel::pair().map_err(Error::io("make a channel"));
    let ((events, their_events), (commands, their_commands), (sockets, their_sockets)) = (pair()?, pair()?, pair()?);
    let handles = Handles {
        events: their_events,
        commands: their_commands,
        sockets: their_sockets,
        streams,
        cgroups: doors,
        ports,
        lock,
    };
    let started = match (setup.plan.backend, &origin) {
        (Backend::Container, Origin::First(context)) => super::container::start(&mut setup, handles, context),
        (Backend::Microvm, _) => super::microvm::start(&setup, handles),
        _ => launch::start(&setup, handles, network),
    };
    let ready = started.and_then(|started| match events.receive() {
        Ok((Event::Ready { notices }, mut fds)) if !fds.is_empty() => {
            // Only the launcher has the right to, where bwrap made the network. Without it, few programs are the worse.
            let _ = fds.get(1).map(super::sys::net::add_loopback_alias);
            Ok((started, notices, UnixListener::from(fds.remove(0))))
        }
        answer => {
            let last_words = started.reap();
            Err(match answer {
                Ok((Event::Failed(failure), _)) => failure,
                Err(cause) if last_words.is_empty() => {
                    Failure { message: format!("the sandbox's init is gone: {cause}"), unavailable: false }
                }
                _ => Failure { unavailable: last_words.starts_with("bwrap:"), message: last_words },
            })
        }
    });
    let (started, notices, status) = match ready {
        Ok(ready) => ready,
        Err(Failure { message, unavailable: true }) => return Ok(Err(Unavailable(message))),
        Err(Failure { message, .. }) => return Err(Error::confinement(message)),
    };
    let mut plan = setup.plan;
    plan.notices.extend(notices);
    let journal = if let Origin::Later(journal) = origin { journal } else { Arc::new(Journal::new(plan)) };
    let watched = Mutex::new(Some(HashMap::new()));
    let shared = Arc::new(Shared {
        events,
        commands,
        ordering: Mutex::new(()),
        sockets: Mutex::new(sockets),
        watched,
        unplaced: Mutex::default(),
        journal,
        egress,
        failure: OnceLock::new(),
    });
    let terminals = match &started {
        Started::Apart { terminals, .. } => Some(terminals.try_clone().map_err(Error::io("copy a descriptor"))?),
        _ => None,
    };
    let (alive, ended) = mpsc::channel();
    let session = Session {
        shared: shared.clone(),
        next_id: 0.into(),
        terminals,
        ended: ended.into(),
        held: Some(held).into(),
        lineage: Mutex::default(),
        later: Mutex::default(),
    };
    let monitor = move || shared.monitor(&status, alive, started);
    std::thread::Builder::new().name("sandpen".into()).spawn(monitor).map_err(Error::io("start a thread"))?;
    Ok(Ok(session))
}

impl Shared {
    fn monitor(&self, status: &UnixListener, alive: mpsc::Sender<()>, started: Started) {
        let mut spawner_lives = true;
        loop {
            let mut ready = [self.events.as_fd(), status.as_fd(), self.commands.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            let watched = if spawner_lives { 3 } else { 2 };
            let polled = rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready[..watched], None));
            // Denials come first, so that they are in before anyone hears of an exit or asks for them.
            match ready.iter().position(|fd| !fd.revents().is_empty()) {
                Some(0) if self.hear_broker().is_ok() => {}
                Some(1) => self.tell_status(status),
                Some(2) => spawner_lives = self.hear_spawner().is_ok(),
                _ if polled.is_ok() && ready[0].revents().is_empty() => {}
                _ => break,
            }
        }
        self.finish();
        // An exit may have been sent just before the end.
        while spawner_lives && self.hear_spawner().is_ok() {}
        lock(&self.watched).take();
        self.place_denials();
        // Namespaces take long to go. All else is waited for: an engine then lists nothing, and a container's first
        // process, which may reap no orphans, gets none.
        let has_namespaces = matches!(self.journal.plan.backend, Backend::Namespaces | Backend::Bubblewrap);
        let _alive = (!has_namespaces).then_some(alive);
        started.reap();
    }

    fn hear_broker(&self) -> io::Result<()> {
        match self.events.receive()?.0 {
            Event::Denied { denial, session } => {
                lock(&self.unplaced).push((session, denial));
                self.place_denials();
            }
            Event::StartupFileChanged(path) => self.journal.startup_file_changed(path.into()),
            Event::Connecting(attempt) => self.events.send(&self.route(attempt), &[])?,
            Event::Failed(failure) => _ = self.failure.set(failure.message),
            Event::Ready { .. } => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(())
    }

    /// Writes each denial on its command's page. One can arrive before the news of that command's start, and then waits.
    fn place_denials(&self) {
        let mut unplaced = lock(&self.unplaced);
        for (session, denial) in std::mem::take(&mut *unplaced) {
            let watched = lock(&self.watched);
            let commands = || watched.iter().flat_map(HashMap::values);
            let command = commands().find(|command| command.pid == session).map(|command| command.entry);
            let may_come = commands().count() > 1 && commands().any(|command| command.pid == NOT_STARTED);
            drop(watched);
            if command.is_none() && may_come && unplaced.len() < MOST_UNPLACED {
                unplaced.push((session, denial));
            } else {
                self.journal.file_denied(denial, command);
            }
        }
    }

    fn route(&self, attempt: Attempt) -> Route {
        match self.egress.route(attempt.destination, attempt.source_port, attempt.datagram) {
            Way::Inside => Route::Inside,
            Way::Refused => Route::Refused,
            Way::Via(gateway) => Route::Via(gateway),
        }
    }

    fn hear_spawner(&self) -> io::Result<()> {
        let ((id, progress), _) = self.commands.receive::<(u64, Progress)>()?;
        if let Some(watched) = lock(&self.watched).as_mut() {
            let command = watched.get_mut(&id).ok_or(io::ErrorKind::InvalidData)?;
            let _ = command.news.send(progress.clone());
            match progress {
                Progress::Started { pid } => command.pid = pid,
                Progress::Stopped { .. } => {}
                _ => drop(watched.remove(&id)),
            }
        }
        self.place_denials();
        Ok(())
    }

    /// Nothing is read from the command's side, and one that doesn't listen holds us up only briefly.
    fn tell_status(&self, listener: &UnixListener) {
        if let Ok((mut asker, _)) = listener.accept() {
            let _ = asker
                .set_write_timeout(Some(Duration::from_millis(200)))
                .and_then(|()| asker.write(&self.journal.status()));
        }
    }

    fn order(&self, order: &Order, fds: &[OwnedFd]) -> io::Result<()> {
        let _turn = lock(&self.ordering);
        self.commands.send(order, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())
    }

    fn ended(&self) -> Error {
        self.failure.get().map_or_else(Error::ended, Error::confinement)
    }

    fn fetch(&self, wanted: &Wanted) -> io::Result<OwnedFd> {
        wanted.ask(&lock(&self.sockets))
    }

    fn finish(&self) {
        lock(&self.sockets).finish();
    }
}

impl backend::Session for Session {
    fn spawn(&self, mut job: Job) -> Result<Box<dyn Process>, Error> {
        // A folder's descriptor would be a way out of the sandbox's view of the files.
        if job.streams.iter().any(|stream| {
            rustix::fs::fstat(stream).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Directory)
        }) {
            return Err(Error::confinement("a standard stream is a folder; give it a file, a pipe or a terminal"));
        }
        let foreground = job
            .foreground
            .then(|| Foreground::new(&mut job.streams, self.terminals.as_ref()))
            .transpose()
            .map_err(Error::io("take over signals and the terminal"))?;
        let attachment = match &foreground {
            Some(foreground) => foreground.attachment(),
            None if job.own_terminal => Attachment::OwnTerminal,
            None => Attachment::Detached,
        };
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let (news, heard) = mpsc::channel();
        lock(&self.shared.watched)
            .as_mut()
            .ok_or_else(|| self.shared.ended())?
            .insert(id, Watched { news, entry: job.entry, pid: NOT_STARTED });
        let program = job.argv.first().cloned().unwrap_or_default();
        let spec = Spec { argv: job.argv, env: job.env.into_iter().collect(), cwd: job.cwd.clone().into(), attachment };
        // Unless the order itself is at fault, the sandbox is ending, and the wait below says why.
        let ordered = self.shared.order(&Order::Spawn { id, spec }, &job.streams);
        if let Some(cause) = ordered
            .err()
            .filter(|cause| ![io::ErrorKind::BrokenPipe, io::ErrorKind::ConnectionReset].contains(&cause.kind()))
        {
            return Err(Error::io("pass the command to the sandbox")(cause));
        }
        drop(job.streams);
        let remote = Remote { shared: self.shared.clone(), id };
        match heard.recv() {
            Ok(Progress::Started { .. }) => {
                let foreground = foreground
                    .map(|foreground| foreground.attend(remote.clone()))
                    .transpose()
                    .map_err(Error::io("start a thread"))?;
                Ok(Box::new(Command { remote, heard: heard.into(), foreground }))
            }
            Ok(Progress::NotStarted { errno }) => {
                Err(Error::not_started(&program, io::Error::from_raw_os_error(errno)))
            }
            Ok(Progress::NoFolder) => {
                Err(Error::confinement(format!("the sandbox has no folder {} to start in", job.cwd.display())))
            }
            _ => Err(self.shared.ended()),
        }
    }

    fn socket(&self, ipv6: bool, datagram: bool) -> io::Result<OwnedFd> {
        self.shared.fetch(&Wanted::Socket { ipv6, datagram })
    }

    fn terminal(&self) -> io::Result<OwnedFd> {
        self.shared.fetch(&Wanted::Terminal)
    }

    fn widen(&self, plan: &mut Plan) -> Result<Box<dyn backend::Session>, Error> {
        backend::check_takes_paths(plan)?;
        let (lineage, number) = (lock(&self.lineage), lock(&self.later).len() + 1);
        let next = lineage.as_ref().ok_or_else(Error::ended)?.next(number, plan, self);
        let (setup, resources) = next.map_err(Error::io("prepare for a granted path"))?;
        let session = start(setup, self.shared.egress.clone(), resources, Origin::Later(self.shared.journal.clone()))?;
        let session = session.map_err(|Unavailable(cause)| Error::confinement(cause))?;
        lock(&self.later).push(session.shared.clone());
        Ok(Box::new(session))
    }

    fn stop(&self) {
        lock(&self.later).iter().for_each(|later| later.finish());
        self.shared.finish();
    }

    fn close(&self) {
        self.stop();
        let _ = lock(&self.ended).recv_timeout(PATIENCE);
        lock(&self.lineage).take();
        lock(&self.held).take();
    }
}

/// Sends orders about one command. They are lost if the sandbox has ended, and then so has the command.
#[derive(Clone)]
pub struct Remote {
    shared: Arc<Shared>,
    id: u64,
}

impl Remote {
    pub fn signal(&self, signal: i32, group: bool) {
        let _ = self.shared.order(&Order::Signal { id: self.id, signal, group }, &[]);
    }

    pub fn give_terminal(&self) {
        let _ = self.shared.order(&Order::Foreground { id: self.id }, &[]);
    }
}

struct Command {
    remote: Remote,
    heard: Mutex<mpsc::Receiver<Progress>>,
    foreground: Option<Arc<Foreground>>,
}

impl Process for Command {
    fn wait(&self, deadline: Option<Instant>) -> Result<Option<ExitStatus>, Error> {
        let heard = lock(&self.heard);
        loop {
            match heard.recv_timeout(
                deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now())),
            ) {
                Ok(Progress::Stopped { signal }) => {
                    self.foreground.iter().for_each(|job| job.stopped(signal, &self.remote))
                }
                Ok(Progress::Ended { status }) => {
                    let status = ExitStatus::from_raw(status);
                    self.foreground.iter().for_each(|job| job.ended(status.signal()));
                    return Ok(Some(status));
                }
                Err(mpsc::RecvTimeoutError::Timeout) => return Ok(None),
                _ => return Err(self.remote.shared.ended()),
            }
        }
    }

    fn is_running(&self) -> bool {
        lock(&self.remote.shared.watched).as_ref().is_some_and(|watched| watched.contains_key(&self.remote.id))
    }

    fn signal(&self, signal: i32) {
        self.remote.signal(signal, false);
    }

    fn kill(&self) {
        let _ = self.remote.shared.order(&Order::Kill { id: self.remote.id }, &[]);
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        self.foreground.iter().for_each(|job| job.ended(None));
    }
}
