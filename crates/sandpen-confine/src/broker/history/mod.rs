//! Every change to the host's files goes through here, into the step that it belongs to.

mod ids;
mod owners;
mod steps;

use std::cell::RefCell;
use std::fs::File;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rustix::io::{Errno, Result};
use sandpen_history::{Act, Entry, Host, Store};
use sandpen_policy::{Effect, Plan};

use self::steps::Steps;
use super::caller::Caller;
use super::resolve::{Held, Place};
use crate::calls::Call;
use crate::channel::Channel;
use crate::paths::by_fd;
use crate::protocol::{Event, Handles, Recording, Setup};
use crate::sys;

/// An undo takes seconds at most, unless it has been stopped.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct History<'a> {
    plan: &'a Plan,
    events: &'a Channel,
    recording: &'a Recording,
    steps: Option<RefCell<Steps<'a>>>,
    /// Files' times are coarse, so a little before the sandbox did.
    began: SystemTime,
    /// What an undo locks, and whether we share that lock now.
    turn: (Option<File>, bool),
}

impl<'a> History<'a> {
    pub fn new(setup: &'a Setup, handles: &'a Handles, spawner: i32) -> Result<Self> {
        let (plan, events) = (&*setup.plan, &handles.events);
        let steps = handles.history.as_ref().map(|[store, root]| {
            let root = rustix::io::fcntl_dupfd_cloexec(root, 0)?.into();
            let true_ids = setup.mediation.own_ids_only.then(|| ids::from_launcher(events)).transpose()?;
            let host = Host { root, is_alone: sys::is_alone, has_writers: sys::has_writers, true_ids };
            Ok(Steps::new(Store::new(by_fd(store).into(), &plan.workspace, plan.history), host, events, spawner).into())
        });
        let began = SystemTime::now() - Duration::from_secs(2);
        Ok(Self { plan, events, began, recording: &setup.recording, steps: steps.transpose()?, turn: (None, false) })
    }

    /// Temp folders and private caches have no history.
    fn covers(&self, path: &Path) -> bool {
        let writable = || self.plan.rules.around(path).find(|rule| rule.effect.writable());
        *self.recording != Recording::Off && writable().is_some_and(|rule| rule.effect == Effect::Write)
    }

    /// Calls `perform` once what it does to these places can be undone, and otherwise denies it.
    pub fn record<'p, const N: usize, T>(
        &self,
        caller: Caller,
        places: [&'p Place; N],
        act: impl FnOnce([Entry<'p>; N]) -> Act<'p>,
        perform: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        // The kernel lets no entry be changed by the name `.` or `..`.
        if places.iter().any(|place| place.is_dots()) || !places.iter().any(|place| self.covers(&place.path)) {
            return perform();
        }
        let (why, command) = match (&self.steps, self.recording) {
            (Some(steps), _) => match steps.borrow_mut().record(caller, act(places.map(Place::entry)), perform) {
                Ok(done) => return done,
                Err((cause, command)) => (cause.to_string(), command),
            },
            (None, Recording::Impossible(why)) => (why.clone(), None),
            (None, _) => return perform(),
        };
        Err(self.refuse(&places[N - 1].path, why, command))
    }

    /// For a change to the file itself, which the caller then makes.
    pub fn before(&self, caller: Caller, path: &Path, act: impl for<'p> FnOnce(Entry<'p>) -> Act<'p>) -> Result<()> {
        match self.covers(path).then(|| Place::at(path)) {
            // It has lost its name meanwhile.
            None | Some(Err(Errno::NOENT)) => Ok(()),
            Some(place) => self.record(caller, [&place?], |[it]| act(it), || Ok(())),
        }
    }

    /// A removed file may live on in the store. None is put there while it is open for writing.
    pub fn spare_kept(&self, held: &Held) -> Result<()> {
        let is_kept =
            |steps: &RefCell<Steps>| !held.is_writable() && steps.borrow().store.keeps(&held.file, self.began);
        match held.path.as_ref().filter(|_| held.has_lost_name && self.steps.as_ref().is_some_and(is_kept)) {
            Some(path) => Err(self.refuse(path, "it has been removed, and is kept as it was".into(), None)),
            None => Ok(()),
        }
    }

    /// See [`Store::exposed`].
    pub fn for_each_exposed(&self, mut visit: impl FnMut(std::fs::DirEntry)) {
        self.steps.iter().for_each(|steps| steps.borrow().store.exposed().for_each(&mut visit));
    }

    fn refuse(&self, path: &Path, why: String, command: Option<u64>) -> Errno {
        let _ = self.events.send(&Event::Unsaved { path: path.into(), why, command }, &[]);
        Errno::ACCESS
    }

    /// An undo checks the files and then changes them, and no call may come between.
    pub fn wait_for_undo(&mut self, call: Call) -> Result<()> {
        let Some(steps) = self.steps.as_ref().filter(|_| call.may_change_files()) else { return Ok(()) };
        self.turn.0 = self.turn.0.take().or_else(|| steps.borrow().store.turn());
        let began = Instant::now();
        while let Some(Err(std::fs::TryLockError::WouldBlock)) = self.turn.0.as_ref().map(File::try_lock_shared) {
            if began.elapsed() > PATIENCE {
                let why = "an undo is stopped halfway; continue or end it".into();
                return Err(self.refuse(&self.plan.workspace, why, None));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        self.turn.1 = true;
        Ok(())
    }

    pub fn let_undo_go_on(&mut self) {
        if let (Some(turn), true) = (&self.turn.0, std::mem::take(&mut self.turn.1)) {
            let _ = turn.unlock();
        }
    }

    pub fn tend(&self) {
        self.steps.iter().for_each(|steps| steps.borrow_mut().tend());
    }

    /// Ends this command's steps, or else those of no running command.
    pub fn end(&self, command: Option<u64>) {
        self.steps.iter().for_each(|steps| steps.borrow_mut().end(command));
    }

    pub fn finish(&self) {
        self.steps.iter().for_each(|steps| steps.borrow_mut().finish());
    }
}
