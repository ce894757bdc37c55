//! The steps that are being recorded, and when each ends.

use std::io;
use std::time::{Duration, Instant};

use rustix::io::Result;
use sandpen_history::{Act, Host, Parting, Recorder, Store};

use super::owners::{Author, Owners};
use crate::broker::caller::Caller;
use crate::channel::Channel;
use crate::processes;
use crate::protocol::Event;

/// An agent that waits for its model changes nothing for about this long.
const PAUSE: Duration = Duration::from_secs(2);
/// A command of an agent's that has changed nothing for this long is taken for a server.
const LONG_PAUSE: Duration = Duration::from_secs(30);
/// Each holds descriptors. Past this, the oldest ends.
const MOST_OPEN: usize = 128;

struct Open {
    author: Author,
    recorder: Recorder,
    last_change: Instant,
}

impl Open {
    fn is_over(&self) -> bool {
        match (self.author.job, self.author.parting) {
            (Some(job), _) => processes::look_up(job).is_none() || self.last_change.elapsed() > LONG_PAUSE,
            (None, Parting::Never) => false,
            (None, _) => self.last_change.elapsed() > PAUSE,
        }
    }
}

pub struct Steps<'a> {
    pub store: Store,
    host: Host,
    events: &'a Channel,
    owners: Owners<'a>,
    open: Vec<Open>,
    /// Those that have ended, and whose processes still have files open.
    lingering: Vec<Recorder>,
}

impl<'a> Steps<'a> {
    pub fn new(store: Store, host: Host, events: &'a Channel, spawner: i32) -> Self {
        Self { store, host, events, owners: Owners::new(events, spawner), open: Vec::new(), lingering: Vec::new() }
    }

    /// The outer error comes with the number of the command.
    pub fn record<T>(
        &mut self,
        caller: Caller,
        act: Act,
        perform: impl FnOnce() -> Result<T>,
    ) -> std::result::Result<Result<T>, (io::Error, Option<u64>)> {
        let author = self.owners.of(caller.thread);
        let is_paused = |step: &Open| step.author.job.is_none() && step.is_over();
        let index = match self.open.iter().position(|step| step.author == author && !is_paused(step)) {
            Some(index) => index,
            None => {
                // What an agent edited before it started a command is a step before that.
                let (crowded, mut oldest) = (self.open.len() >= MOST_OPEN, true);
                let is_before = |step: &Open| step.author == Author { job: None, ..author };
                self.seal(true, |step| std::mem::take(&mut oldest) && crowded || step.is_over() || is_before(step));
                let line = self.owners.line(caller.thread, author);
                let recorder = Recorder::new(self.store.clone(), self.host.clone(), &line);
                self.open.push(Open { author, recorder, last_change: Instant::now() });
                self.open.len() - 1
            }
        };
        let Open { recorder, last_change, .. } = &mut self.open[index];
        let (was_begun, done) = (recorder.id().is_some(), recorder.record(act, perform));
        if let Some(step) = recorder.id().filter(|_| !was_begun) {
            let _ = self.events.send(&Event::Began { step, command: author.command }, &[]);
        }
        *last_change = Instant::now();
        done.map_err(|cause| (cause, author.command))
    }

    /// One that can't be ended now, as on a full disk, is ended by whoever reads it next.
    fn seal(&mut self, goes_on: bool, mut is_over: impl FnMut(&Open) -> bool) {
        for mut step in self.open.extract_if(.., |step| is_over(step)) {
            if step.recorder.seal(goes_on).is_ok() && step.recorder.has_open_files() {
                self.lingering.push(step.recorder);
            }
        }
        let too_many = self.lingering.len().saturating_sub(MOST_OPEN);
        self.lingering.drain(..too_many).for_each(|mut recorder| recorder.tend(false));
    }

    pub fn tend(&mut self) {
        self.lingering.iter_mut().for_each(|recorder| recorder.tend(true));
        self.lingering.retain(Recorder::has_open_files);
        self.seal(true, Open::is_over);
    }

    pub fn end(&mut self, command: Option<u64>) {
        self.tend();
        self.seal(true, |step| step.author.command == command);
        self.owners.forget();
    }

    pub fn finish(&mut self) {
        self.lingering.drain(..).for_each(|mut recorder| recorder.tend(false));
        self.seal(false, |_| true);
    }
}
