//! Hears of the `.env` files that the host, or another sandbox, makes or changes while this one runs.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::dotenv::{self, Search};
use sandpen_policy::{Backend, Hiding, Plan, Sign};

use crate::broker::{Broker, lock};

/// A watch is slow to take down, so a short run has none.
const BEGINS_AFTER: Duration = Duration::from_millis(200);
/// How long after a new folder there is a search. Without a watch, there is one at four times this interval.
const SEARCH_AFTER: Duration = Duration::from_millis(500);
/// A build that writes many files must not wake this for each.
const REST: Duration = Duration::from_millis(4);

pub struct Watch<'a> {
    plan: &'a Plan,
    notes: Option<PathBuf>,
    events: Option<OwnedFd>,
    folders: HashMap<i32, PathBuf>,
    /// Among them are files with other names than `.env`.
    known: BTreeSet<PathBuf>,
    /// Those that the broker has yet to look at.
    changed: Search,
    next_search: Option<Instant>,
    rests_until: Option<Instant>,
    has_begun: bool,
}

impl<'a> Watch<'a> {
    /// Where the broker answers each `open`, it looks then.
    pub fn new(plan: &'a Plan, notes: Option<PathBuf>) -> Self {
        let is_needed = plan.broker && plan.backend != Backend::Microvm && plan.dotenvs.hiding != Hiding::ByCalls;
        Self {
            plan,
            notes,
            events: None,
            folders: HashMap::new(),
            known: BTreeSet::new(),
            changed: Search::default(),
            next_search: is_needed.then(|| Instant::now() + BEGINS_AFTER),
            rests_until: None,
            has_begun: plan.dotenvs.hiding != Hiding::ByMounts,
        }
    }

    /// What to wait for before `tend`, and for how long at most.
    pub fn waits_for(&self) -> (Option<&OwnedFd>, Option<Duration>) {
        let next = self.next_search.into_iter().chain(self.rests_until).min();
        let events = self.events.as_ref().filter(|_| self.rests_until.is_none());
        (events, next.map(|at| at.saturating_duration_since(Instant::now())))
    }

    pub fn tend(&mut self, broker: &Mutex<Broker>) {
        self.catch_up(self.next_search.is_some_and(|at| at <= Instant::now()));
        // What can't be hidden is told to the next command.
        if self.changed.files.is_empty() || self.plan.lasts && self.plan.dotenvs.hiding == Hiding::Off {
            return;
        }
        match broker.try_lock() {
            Ok(mut broker) => _ = self.pass_on(&mut broker),
            Err(_) => self.rests_until = Some(Instant::now() + REST / 8),
        }
    }

    /// A command must not start before every file is hidden.
    pub fn prepare(&mut self, broker: &Mutex<Broker>) -> Result<()> {
        if !self.has_begun {
            lock(broker).begin_dotenvs()?;
            self.has_begun = true;
        }
        self.catch_up(false);
        self.catch_up(self.plan.lasts && self.next_search.is_some());
        let mut broker = lock(broker);
        // No watch hears when git stops tracking one.
        self.changed.files.append(&mut broker.dotenvs.tracked);
        if self.changed.files.is_empty() { Ok(()) } else { self.pass_on(&mut broker) }
    }

    fn pass_on(&mut self, broker: &mut Broker) -> Result<()> {
        let files = std::mem::take(&mut self.changed.files);
        broker.look_at_dotenvs(files.clone()).or_else(|errno| {
            // One that can't be hidden must not keep the others in sight.
            let failed = files.into_iter().filter(|file| broker.look_at_dotenvs([file.clone()].into()).is_err());
            let failed: Vec<_> = failed.collect();
            failed.iter().for_each(|file| broker.tell_once(file, Sign::SecretsInSight(file.into())));
            self.next_search = Some(Instant::now() + SEARCH_AFTER);
            if failed.is_empty() { Ok(()) } else { Err(errno) }
        })
    }

    fn catch_up(&mut self, searches: bool) {
        let (mut room, mut has_heard) = ([MaybeUninit::uninit(); 4096], false);
        let mut events = self.events.as_ref().map(|events| inotify::Reader::new(events, &mut room));
        while let Some(Ok(event)) = events.as_mut().map(inotify::Reader::next) {
            has_heard = true;
            let name = Path::new(OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes()));
            if event.events().intersects(ReadFlags::ISDIR | ReadFlags::QUEUE_OVERFLOW) {
                self.next_search.get_or_insert_with(|| Instant::now() + SEARCH_AFTER);
            } else if let Some(path) = self.folders.get(&event.wd()).map(|folder| folder.join(name)) {
                (dotenv::is_named(name) || self.known.contains(&path)).then(|| self.changed.add(path));
            }
        }
        self.rests_until = (has_heard && self.changed.files.is_empty()).then(|| Instant::now() + REST);
        if searches {
            self.search();
        }
    }

    fn search(&mut self) {
        // Without mounts, the launcher would wait for the watch to end.
        let may_watch = self.plan.lasts || self.plan.dotenvs.hiding == Hiding::ByMounts;
        if may_watch && self.events.is_none() {
            self.events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        }
        let kinds = WatchFlags::CLOSE_WRITE | WatchFlags::MOVED_TO | WatchFlags::CREATE | WatchFlags::ONLYDIR;
        let notes = dotenv::Notes::new(self.notes.as_deref());
        let Search { files, folders } = dotenv::search(self.plan, &notes);
        let (mut is_watched, mut is_new) = (self.events.is_some(), false);
        for folder in folders.iter().map(PathBuf::as_path).chain(files.iter().flat_map(|file| file.parent())) {
            match self.events.as_ref().map(|events| inotify::add_watch(events, folder, kinds)) {
                Some(Ok(watch)) => is_new |= self.folders.insert(watch, folder.into()).is_none(),
                Some(Err(Errno::NOSPC)) => is_watched = false,
                _ => {}
            }
        }
        self.next_search = (!is_watched).then(|| Instant::now() + 4 * SEARCH_AFTER);
        // A file may have come before its folder was watched.
        self.known = if is_new { dotenv::search(self.plan, &notes).files } else { files };
        self.changed.files.extend(self.known.iter().cloned());
    }
}
