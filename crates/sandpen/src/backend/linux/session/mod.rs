//! The launcher's side of a running sandbox: starting it, starting commands in it, and ending it.

mod command;
mod monitor;
mod siblings;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use rustix::fs::FileType;
use sandpen_confine::Failure;
use sandpen_confine::channel::Channel;
use sandpen_confine::protocol::{Event, Handles, Order, Progress, Setup, Spec, Wanted};
use sandpen_confine::sys::exec::Attachment;
use sandpen_policy::Plan;

use self::command::{Command, Remote};
use self::monitor::Shared;
use super::fit::{Held, Resources};
use super::foreground::Foreground;
use super::generations::Generations;
use super::launch::{self, Started};
use super::relay::new_terminal;
use crate::backend::{self, Job, Process, Running, Unavailable};
use crate::denials::Journal;
use crate::egress::Egress;
use crate::{Error, lock};

/// How long the init gets to end the commands and clear up.
const PATIENCE: Duration = Duration::from_secs(5);

struct Session {
    shared: Arc<Shared>,
    next_id: AtomicU64,
    /// Before each command the broker hides the `.env` files, and forgets what the host may have changed.
    prepares_for_commands: bool,
    /// Where a foreground command gets a terminal, if it can't have the launcher's.
    terminals: Option<OwnedFd>,
    /// Disconnects when the init has cleared up.
    ended: Mutex<mpsc::Receiver<()>>,
    held: Mutex<Option<Held>>,
    generations: Mutex<Option<Generations>>,
    /// The generations that followed this one.
    later: Mutex<Vec<Arc<Shared>>>,
}

pub fn open(
    setup: Setup,
    context: &backend::Context,
    egress: Arc<Egress>,
    resources: Resources,
    generations: Option<Generations>,
) -> Result<Result<Running, Unavailable>, Error> {
    Ok(start(setup, egress.clone(), resources, Origin::First(context))?.map(|session| {
        let journal = session.shared.journal.clone();
        Running { journal, egress, session: Box::new(Session { generations: generations.into(), ..session }) }
    }))
}

enum Origin<'a> {
    First(&'a backend::Context<'a>),
    /// A later generation writes in the journal of this, the first one.
    Later(&'a Shared),
}

fn start(
    #[cfg_attr(not(feature = "container"), allow(unused_mut))] mut setup: Setup,
    egress: Arc<Egress>,
    resources: Resources,
    origin: Origin,
) -> Result<Result<Session, Unavailable>, Error> {
    let Resources { streams, member_lists, caches, history, held, ports, given } = resources;
    let pair = || Channel::pair().map_err(Error::io("make a channel"));
    let ((events, their_events), (commands, their_commands), (sockets, their_sockets)) = (pair()?, pair()?, pair()?);
    let handles = Handles {
        events: their_events,
        commands: their_commands,
        sockets: their_sockets,
        streams,
        cgroups: member_lists,
        ports,
        history,
        caches,
    };
    let started = match (setup.plan.backend, &origin) {
        #[cfg(feature = "container")]
        (sandpen_policy::Backend::Container, Origin::First(context)) => {
            super::container::start(&mut setup, handles, context)
        }
        #[cfg(feature = "microvm")]
        (sandpen_policy::Backend::Microvm, _) => super::microvm::start(&setup, handles),
        _ => launch::start(&setup, handles, given),
    };
    let ready = started.and_then(|started| match events.receive() {
        Ok((Event::Ready { notices }, mut fds)) if !fds.is_empty() => {
            // Only the launcher has the right to, where bwrap made the network. Without it, few programs are the worse.
            let _ = fds.get(1).map(sandpen_confine::sys::net::add_loopback_alias);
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
    let mut plan = setup.plan.into_draft();
    plan.notices.extend(notices);
    let prepares_for_commands = plan.broker
        && plan.backend != sandpen_policy::Backend::Microvm
        && (plan.lasts || !plan.dotenvs.files.is_empty());
    let is_for_one_command = matches!(origin, Origin::First(context) if context.shares_streams);
    let (journal, siblings) = match origin {
        Origin::Later(first) => (first.journal.clone(), first.siblings.clone()),
        Origin::First(_) => (Arc::new(Journal::new(plan)), Arc::default()),
    };
    let shared = Arc::new(Shared::new([events, commands, sockets], journal, egress, siblings, is_for_one_command));
    let terminals = match &started {
        Started::Apart { terminals, .. } => Some(terminals.try_clone().map_err(Error::io("copy a descriptor"))?),
        _ => None,
    };
    let (alive, ended) = mpsc::channel();
    let session = Session {
        shared: shared.clone(),
        next_id: 0.into(),
        prepares_for_commands,
        terminals,
        ended: ended.into(),
        held: Some(held).into(),
        generations: Mutex::default(),
        later: Mutex::default(),
    };
    let monitor = move || shared.monitor(&status, alive, started);
    std::thread::Builder::new().name("sandpen".into()).spawn(monitor).map_err(Error::io("start a thread"))?;
    Ok(Ok(session))
}

impl backend::Session for Session {
    fn spawn(&self, mut job: Job) -> Result<Box<dyn Process>, Error> {
        // A folder's descriptor would be a way out of the sandbox's view of the files.
        if job.streams.iter().any(|stream| {
            rustix::fs::fstat(stream).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::Directory)
        }) {
            return Err(Error::confinement("a standard stream is a folder; give it a file, a pipe or a terminal"));
        }
        // If the init is gone, the wait below says why.
        if let Some(cause) = self.prepares_for_commands.then(|| self.shared.ask(&Wanted::Readiness).err()).flatten()
            && cause.raw_os_error().is_some_and(|errno| ![libc::EPIPE, libc::ECONNRESET].contains(&errno))
        {
            return Err(Error::confinement(format!(
                "cannot hide the secrets in the .env files: {cause}; add --backend landlock, or --read for each file"
            )));
        }
        let maker = self.terminals.as_ref().map(|folder| move || new_terminal(folder).map(|(leader, _)| leader));
        let is_led = job.joined.as_ref().is_some_and(|joined| joined.has_terminal);
        let foreground = job
            .foreground
            .then(|| Foreground::new(&mut job.streams, maker.as_ref().map(|maker| maker as _)))
            .transpose()
            .map_err(Error::io("take over signals and the terminal"))?;
        let attachment = match &foreground {
            Some(foreground) => foreground.attachment(),
            None if job.own_terminal || is_led => Attachment::OwnTerminal,
            None => Attachment::Detached,
        };
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let heard = self.shared.watch(id, &job)?;
        let program = job.argv.first().cloned().unwrap_or_default();
        let spec = Spec {
            argv: job.argv,
            env: job.env.into_iter().collect(),
            cwd: job.cwd.clone().into(),
            attachment,
            is_last: job.foreground,
            inherited: job.joined.as_ref().map(|joined| joined.inherited.into()),
            is_led: is_led && self.terminals.is_none(),
        };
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
                Ok(Box::new(Command { remote, heard: heard.into(), foreground, joined: job.joined }))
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

    fn has_processes(&self) -> bool {
        let is_empty = |shared: &Arc<Shared>| {
            shared.fetch(&Wanted::Idleness).is_err_and(|cause| cause.raw_os_error() != Some(libc::EBUSY))
        };
        !lock(&self.later).iter().chain([&self.shared]).all(is_empty)
    }

    fn use_gateway(&self) -> io::Result<()> {
        self.shared.ask(&Wanted::Gateway)
    }

    fn end_background_steps(&self) {
        lock(&self.later).iter().chain([&self.shared]).for_each(|shared| shared.end_steps(None));
    }

    fn has_entry(&self, path: &std::path::Path) -> bool {
        self.shared.fetch(&Wanted::Entry(path.into())).is_ok()
    }

    fn has_read_dotenv(&self, path: &std::path::Path) -> bool {
        self.prepares_for_commands && self.shared.ask(&Wanted::ReadDotenv(path.into())).is_ok()
    }

    fn widen(&self, plan: &mut Plan) -> Result<Box<dyn backend::Session>, Error> {
        backend::check_takes_paths(plan)?;
        let (generations, number) = (lock(&self.generations), lock(&self.later).len() + 1);
        let next = generations.as_ref().ok_or_else(Error::ended)?.next(number, plan, self);
        let (setup, mut resources) = next.map_err(Error::io("prepare for a granted path"))?;
        if setup.has_mounts() && !setup.has_own_processes() {
            let found = self.shared.fetch(&Wanted::Entry("/proc/self/ns/pid".into()));
            let opened = found.and_then(|found| std::fs::File::open(sandpen_confine::paths::by_fd(&found)));
            resources.given.joins.processes = Some(opened.map_err(Error::io("find the sandbox's processes"))?.into());
        }
        let session = start(setup, self.shared.egress.clone(), resources, Origin::Later(&self.shared))?;
        let session = session.map_err(|Unavailable(cause)| Error::confinement(cause))?;
        for shared in [&session.shared].into_iter().chain((number == 1).then_some(&self.shared)) {
            // Without a spawner there is no process to signal.
            shared.fetch(&Wanted::Spawner).into_iter().for_each(|spawner| shared.siblings.add(spawner));
        }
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
        lock(&self.generations).take();
        lock(&self.held).take();
    }
}
