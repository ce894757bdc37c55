//! The launcher's end of the channels: it passes orders to the spawner, and listens to it and to the broker.

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use sandpen_confine::channel::Channel;
use sandpen_confine::protocol::{Attempt, Event, Order, Owner, Progress, Route, Wanted};
use sandpen_history::{Parting, line_of, shell_line};
use sandpen_policy::{Backend, FileDenial, Sign};

use super::siblings::Siblings;
use crate::backend::Job;
use crate::backend::linux::launch::Started;
use crate::backend::linux::{cores, errands, host_processes};
use crate::denials::Journal;
use crate::egress::{Egress, Way};
use crate::{Error, lock};

const NOT_STARTED: i32 = -1;
const MOST_UNPLACED: usize = 100;
const NEWS_WITHIN: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };

struct Watched {
    news: mpsc::Sender<Progress>,
    /// The command's number in the journal.
    entry: u64,
    pid: i32,
    owner: Owner,
    /// The broker has been told that changes are this command's.
    has_steps: bool,
}

pub struct Shared {
    events: Channel,
    commands: Channel,
    /// Held while an order is sent.
    ordering: Mutex<()>,
    sockets: Mutex<Channel>,
    /// `None` once the sandbox has ended.
    watched: Mutex<Option<HashMap<u64, Watched>>>,
    /// Denials, by session, whose command is not known yet.
    unplaced: Mutex<Vec<(i32, FileDenial)>>,
    pub journal: Arc<Journal>,
    pub egress: Arc<Egress>,
    pub siblings: Arc<Siblings>,
    /// Why the init gave up, if it did.
    failure: OnceLock<String>,
    is_for_one_command: bool,
}

impl Shared {
    pub fn new(
        [events, commands, sockets]: [Channel; 3],
        journal: Arc<Journal>,
        egress: Arc<Egress>,
        siblings: Arc<Siblings>,
        is_for_one_command: bool,
    ) -> Self {
        Self {
            events,
            commands,
            ordering: Mutex::new(()),
            sockets: Mutex::new(sockets),
            watched: Mutex::new(Some(HashMap::new())),
            unplaced: Mutex::default(),
            journal,
            egress,
            siblings,
            failure: OnceLock::new(),
            is_for_one_command,
        }
    }

    /// Where the news of a command that is about to be ordered will arrive.
    pub fn watch(&self, id: u64, job: &Job) -> Result<mpsc::Receiver<Progress>, Error> {
        let (entry, argv) = (job.entry, &job.argv);
        let (news, heard) = mpsc::channel();
        let is_agent =
            self.is_for_one_command && !self.journal.plan.state_folders.is_empty() && shell_line(argv).is_none();
        let parting = if is_agent { Parting::ByCommand } else { Parting::of(argv) };
        let line = line_of(job.guise.as_ref().map_or(argv, |guise| &guise.title));
        let owner = Owner { number: entry, line, parting, is_alone: self.is_for_one_command };
        let command = Watched { news, entry, pid: NOT_STARTED, owner, has_steps: false };
        lock(&self.watched).as_mut().ok_or_else(|| self.ended())?.insert(id, command);
        Ok(heard)
    }

    pub fn is_watched(&self, id: u64) -> bool {
        lock(&self.watched).as_ref().is_some_and(|watched| watched.contains_key(&id))
    }

    pub fn monitor(self: &Arc<Self>, status: &UnixListener, alive: mpsc::Sender<()>, started: Started) {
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
        // Namespaces take long to go. All else is waited for: an engine then lists nothing, and a container's first
        // process, which may reap no orphans, gets none.
        let has_namespaces = matches!(self.journal.plan.backend, Backend::Namespaces | Backend::Bubblewrap);
        // An exit may have been sent just before the end.
        let is_awaited = || !has_namespaces || lock(&self.watched).as_ref().is_some_and(|watched| !watched.is_empty());
        while spawner_lives && is_awaited() && self.hear_spawner().is_ok() {}
        lock(&self.watched).take();
        self.place_denials();
        let _alive = (!has_namespaces).then_some(alive);
        started.reap();
    }

    fn hear_broker(self: &Arc<Self>) -> io::Result<()> {
        let (event, fds) = self.events.receive()?;
        match event {
            Event::Denied { denial, session } => {
                lock(&self.unplaced).push((session, denial));
                self.place_denials();
            }
            Event::Noticed { sign, session } => {
                let is_it = |command: &&Watched| command.pid == session;
                let command = lock(&self.watched).iter().flat_map(HashMap::values).find(is_it).map(|it| it.entry);
                self.journal.noticed(sign, command);
            }
            Event::StartupFileChanged(path) => self.journal.startup_file_changed(path.into()),
            Event::Connecting(attempt) => self.events.send(&self.route(attempt), &[])?,
            Event::Replacing(file) => self.events.send(&host_processes::is_running(&file), &[])?,
            Event::Errand(errand) => errands::answer(&self.events, errand, &fds)?,
            Event::Signalling(signal) => {
                let sent = self.siblings.signal(fds.first().ok_or(io::ErrorKind::InvalidData)?, signal);
                self.events.send(&sent.err().map(rustix::io::Errno::raw_os_error), &[])?;
            }
            Event::WantsCores(folder) => self.deny_cores(folder.as_ref(), None),
            Event::Changing(ids) => self.events.send(&self.owner(ids), &[])?,
            Event::Began { step, command } => self.journal.steps.add(step, command),
            Event::Unsaved { path, why, command } => self.journal.change_unsaved(path.as_ref(), &why, command),
            Event::Failed(failure) => _ = self.failure.set(failure.message),
            Event::Ready { .. } => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(())
    }

    fn deny_cores(&self, folder: &Path, command: Option<u64>) {
        cores::denial(&self.journal.plan, folder)
            .into_iter()
            .for_each(|denial| self.journal.file_denied(denial, command));
    }

    /// The running command whose process has one of these ids. With none given, the oldest.
    fn owner(self: &Arc<Self>, ids: [i32; 3]) -> Option<Owner> {
        loop {
            let mut watched = lock(&self.watched);
            let is_any = self.is_for_one_command || ids == [0; 3];
            let commands = watched.as_mut()?.values_mut().filter(|command| is_any || ids.contains(&command.pid));
            if let Some(command) = commands.min_by_key(|command| command.entry) {
                command.has_steps = true;
                return Some(command.owner.clone());
            }
            // A command can make a change before the news of its start is in. The wait is short, since one that is
            // only starting may need the broker first.
            let may_come = watched.as_ref()?.values().any(|command| command.pid == NOT_STARTED);
            drop(watched);
            let has_news =
                || rustix::event::poll(&mut [PollFd::new(&self.commands, PollFlags::IN)], Some(&NEWS_WITHIN));
            (may_come && has_news() == Ok(1)).then(|| self.hear_spawner().ok())??;
        }
    }

    pub fn end_steps(&self, command: Option<u64>) {
        let _ = self.ask(&Wanted::EndOfSteps(command));
    }

    /// Writes each denial on its command's page. One can arrive before the news of that command's start, and then waits.
    fn place_denials(&self) {
        let mut unplaced = lock(&self.unplaced);
        for (session, denial) in std::mem::take(&mut *unplaced) {
            let watched = lock(&self.watched);
            let commands = || watched.iter().flat_map(HashMap::values);
            // Without a command it would go on every open page, also those of commands that have just ended.
            let is_alone = commands().count() == 1;
            let is_it = |command: &&Watched| command.pid == session || is_alone && command.pid == NOT_STARTED;
            let command = commands().find(is_it).map(|command| command.entry);
            let may_come = commands().any(|command| command.pid == NOT_STARTED);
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

    fn hear_spawner(self: &Arc<Self>) -> io::Result<()> {
        let ((id, progress), _) = self.commands.receive::<(u64, Progress)>()?;
        if let Some(watched) = lock(&self.watched).as_mut() {
            let command = watched.get_mut(&id).ok_or(io::ErrorKind::InvalidData)?;
            if let Progress::Ended { left_running, .. } = &progress {
                self.journal.noticed(Sign::LeftRunning(left_running.clone()), Some(command.entry));
            }
            if matches!(progress, Progress::Ended { status, .. } if cores::is_missing(status)) {
                self.deny_cores(&self.journal.plan.cwd, Some(command.entry));
            }
            let (shared, entry, news, told) = (self.clone(), command.entry, command.news.clone(), progress.clone());
            // One command's steps end with its sandbox. But what became of its last edit must be told with its exit.
            let (plan, has_steps) = (&self.journal.plan, command.has_steps && !self.is_for_one_command);
            let has_dotenvs = plan.dotenvs.are_in_use() && plan.broker && plan.backend != Backend::Microvm;
            // Apart, since the broker may be waiting for this thread.
            let conclude = move || {
                if has_dotenvs {
                    let _ = shared.ask(&Wanted::SettledDotenvs);
                }
                if has_steps {
                    shared.end_steps(Some(entry));
                }
                news.send(told)
            };
            let is_due = (has_steps || has_dotenvs) && matches!(progress, Progress::Ended { .. });
            if !is_due || std::thread::Builder::new().spawn(conclude).is_err() {
                let _ = command.news.send(progress.clone());
            }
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

    pub fn order(&self, order: &Order, fds: &[OwnedFd]) -> io::Result<()> {
        let _turn = lock(&self.ordering);
        self.commands.send(order, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())
    }

    pub fn ended(&self) -> Error {
        self.failure.get().map_or_else(Error::ended, Error::confinement)
    }

    pub fn ask(&self, wanted: &Wanted) -> io::Result<()> {
        wanted.ask_for_any(&lock(&self.sockets)).map(drop)
    }

    pub fn fetch(&self, wanted: &Wanted) -> io::Result<OwnedFd> {
        wanted.ask(&lock(&self.sockets))
    }

    pub fn finish(&self) {
        lock(&self.sockets).finish();
    }
}
