//! A running sandbox on macOS: one profile, and a `sandbox-exec` for each command.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use sandpen_policy::STATUS_SOCKET;

use super::super::git::clerk;
use super::super::log;
use super::super::sys::Watchdog;
use super::command::Command;
use crate::backend::{self, Job, Process};
use crate::caches::TempTree;
use crate::denials::Journal;
use crate::{Error, lock};

type Answer = fn(UnixStream, &Journal) -> io::Result<()>;

/// The sockets in the run folder.
const SERVICES: [(&str, Answer); 2] = [(STATUS_SOCKET, tell_status), (clerk::SOCKET, clerk::attend)];

fn tell_status(mut asker: UnixStream, journal: &Journal) -> io::Result<()> {
    asker.set_write_timeout(Some(Duration::from_millis(200))).and_then(|()| asker.write_all(&journal.status()))
}

pub struct Setup {
    /// What gives `sandbox-exec` the profile.
    pub arguments: Vec<OsString>,
    pub tag: String,
    pub reads_log: bool,
    pub run: TempTree,
    pub user_folders: Option<[TempTree; 2]>,
    pub in_use: Option<File>,
}

pub struct Session {
    journal: Arc<Journal>,
    next: AtomicU64,
    /// `None` once the sandbox has been closed.
    open: Mutex<Option<Open>>,
}

struct Open {
    setup: Setup,
    watchdog: Watchdog,
    log: Option<Child>,
    commands: Vec<Weak<Command>>,
    /// The threads that answer `sandpen` inside go on while this lives.
    serving: Arc<()>,
}

impl Session {
    pub fn open(setup: Setup, journal: Arc<Journal>) -> io::Result<Self> {
        let listeners = SERVICES.iter().map(|(name, _)| UnixListener::bind(setup.run.path().join(name)));
        let listeners = listeners.collect::<io::Result<Vec<_>>>()?;
        // Without the log the rules hold all the same.
        let log = setup.reads_log.then(|| read_log(&setup.tag, journal.clone()).ok()).flatten();
        let watchdog = Watchdog::start(&setup.tag, log.as_ref().map(Child::id))?;
        let serving = Arc::new(());
        let mut attend = SERVICES.into_iter().zip(listeners);
        attend.try_for_each(|((_, answer), listener)| {
            let (goes_on, told) = (Arc::downgrade(&serving), journal.clone());
            let serve = move || {
                let askers = listener.incoming().map_while(Result::ok).take_while(|_| goes_on.strong_count() > 0);
                askers.for_each(|asker| _ = answer(asker, &told));
            };
            thread::Builder::new().spawn(serve).map(drop)
        })?;
        let open = Open { setup, watchdog, log, commands: Vec::new(), serving };
        Ok(Self { journal, next: 0.into(), open: Some(open).into() })
    }
}

fn read_log(tag: &str, journal: Arc<Journal>) -> io::Result<Child> {
    let mut log = std::process::Command::new("/usr/bin/log");
    log.args(["stream", "--style", "ndjson", "--predicate", &format!("eventMessage ENDSWITH \"{tag}\"")]);
    // In a group of its own, Ctrl-C doesn't end it.
    std::os::unix::process::CommandExt::process_group(&mut log, 0);
    let (lines, output) = io::pipe()?;
    let tag = tag.to_owned();
    thread::Builder::new().spawn(move || {
        BufReader::new(lines).split(b'\n').map_while(Result::ok).for_each(|line| log::note(&journal, &tag, &line));
    })?;
    log.env_clear().current_dir("/").stdin(Stdio::null()).stdout(output).stderr(Stdio::null()).spawn()
}

impl Open {
    fn stop(&mut self) {
        self.commands.iter().filter_map(Weak::upgrade).for_each(|command| command.signal(libc::SIGKILL));
        self.watchdog.release();
    }
}

impl backend::Session for Session {
    fn spawn(&self, job: Job) -> Result<Box<dyn Process>, Error> {
        let mut open = lock(&self.open);
        let open = open.as_mut().filter(|open| open.watchdog.is_watching()).ok_or_else(Error::ended)?;
        let mark = format!("{}.{}", open.setup.tag, self.next.fetch_add(1, Ordering::Relaxed));
        let command = Command::start(&open.setup.arguments, mark, job, self.journal.clone())?;
        open.commands.retain(|command| command.strong_count() > 0);
        open.commands.push(Arc::downgrade(&command));
        Ok(Box::new(command))
    }

    fn socket(&self, _: bool, _: bool) -> io::Result<OwnedFd> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "the sandbox has the host's network"))
    }

    fn stop(&self) {
        lock(&self.open).iter_mut().for_each(Open::stop);
    }

    fn close(&self) {
        let Some(mut open) = lock(&self.open).take() else { return };
        open.stop();
        let Open { setup, watchdog, log, serving, .. } = open;
        drop((watchdog, serving));
        SERVICES.iter().for_each(|(name, _)| _ = UnixStream::connect(setup.run.path().join(name)));
        let _ = log.map(|mut log| log.kill().and_then(|()| log.wait()));
        drop((setup.user_folders, setup.in_use));
    }
}
