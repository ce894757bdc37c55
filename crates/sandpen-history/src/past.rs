//! A workspace's steps, and which of them are undone.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use crate::record::{Host, Recorder};
use crate::span::Span;
use crate::store::Store;
use crate::store::summary::{Kind, Summary};
use crate::{Selection, Step};

/// A step whose sandbox is ending, or whose agent has paused, ends within this time.
const ENDS_WITHIN: Duration = Duration::from_secs(3);

pub struct Past {
    pub(crate) store: Store,
    pub(crate) host: Host,
    /// The oldest first.
    pub(crate) steps: Vec<Summary>,
    /// If given, only these can be chosen.
    own: Option<Vec<u64>>,
}

/// There is nothing that could be shown or taken back.
pub(crate) fn nothing(problem: impl Into<String>) -> io::Error {
    io::Error::new(ErrorKind::NotFound, problem.into())
}

/// If its recorder was killed, this ends it.
fn summary(store: &Store, host: &Host, id: u64) -> io::Result<Option<Summary>> {
    let known = store.summary(id)?;
    let log = known.as_ref().filter(|known| known.end.is_none()).and_then(|_| store.claim(id).ok()?);
    let Some(log) = log else { return Ok(known) };
    if let Some(cut_off) = store.summary(id)?.filter(|known| known.end.is_none()) {
        let failed = |cause| io::Error::other(format!("step {id} was cut off, and can't be ended: {cause}"));
        Recorder::recover(store, host, &cut_off, log).map_err(failed)?;
    }
    store.summary(id)
}

impl Past {
    pub fn read(store: Store, host: Host, own: Option<Vec<u64>>) -> io::Result<Self> {
        let mut past = Self { store, host, steps: Vec::new(), own };
        if past.store.exists() {
            past.store.drop_old(true);
        }
        past.refresh().map(|()| past)
    }

    /// With only this step, which is all that the end of a command needs. It doesn't know whether that is undone.
    pub fn of_one(store: Store, host: Host, id: u64) -> io::Result<Self> {
        Ok(Self { steps: summary(&store, &host, id)?.into_iter().collect(), store, host, own: None })
    }

    pub(crate) fn refresh(&mut self) -> io::Result<()> {
        let read = self.store.ids().into_iter().filter_map(|id| summary(&self.store, &self.host, id).transpose());
        self.steps = read.collect::<io::Result<_>>()?;
        let mut undone = HashSet::<u64>::new();
        for step in self.steps.iter_mut().rev() {
            step.is_undone = undone.contains(&step.id);
            if !(step.is_undone || step.header.is_partial || step.end.is_none() || step.is_cut_off()) {
                undone.extend(&step.header.undoes);
            }
        }
        Ok(())
    }

    /// The newest first.
    pub fn steps(&self) -> Vec<Step> {
        self.listed().map(Summary::step).collect()
    }

    fn is_own(&self, id: u64) -> bool {
        self.own.as_ref().is_none_or(|own| own.contains(&id))
    }

    fn listed(&self) -> impl Iterator<Item = &Summary> {
        self.steps.iter().rev().filter(|step| step.is_listed() && self.is_own(step.id))
    }

    pub(crate) fn newest(&self, kind: Kind) -> Option<&Summary> {
        self.listed().find(|step| step.header.kind == kind && !step.is_undone)
    }

    pub(crate) fn named(&self, id: &str) -> io::Result<&Summary> {
        let whose = if self.own.is_some() { "this sandbox" } else { "this workspace" };
        let repairs = self.steps.iter().filter(|step| step.header.kind == Kind::Repair && self.own.is_none());
        let found = self.listed().chain(repairs).find(|step| id.parse() == Ok(step.id));
        found.ok_or_else(|| nothing(format!("{whose} has no step {id}")))
    }

    fn chosen(&self, selection: &Selection) -> io::Result<Vec<Summary>> {
        let Some(since) = &selection.since else {
            let newest = || self.newest(Kind::Command).ok_or_else(|| nothing("no command has changes that stand"));
            return Ok(vec![selection.step.as_ref().map_or_else(newest, |id| self.named(id))?.clone()]);
        };
        let after = match self.store.checkpoints()?.get(since) {
            Some(&after) => after,
            None if since.parse::<u64>().is_ok() => self.named(since)?.id,
            None => return Err(nothing(format!("there is no checkpoint {since:?}"))),
        };
        let steps: Vec<_> = self.steps.iter().filter(|step| step.id > after).cloned().collect();
        if self.store.last_dropped() > after {
            Err(nothing(format!("some steps since {since} are no longer kept; name those that are, one by one")))
        } else if !steps.iter().any(Summary::is_listed) {
            Err(nothing(format!("nothing has changed since {since}")))
        } else if let Some(other) = steps.iter().find(|step| step.is_listed() && !self.is_own(step.id)) {
            Err(nothing(format!("step {} came after {since}, and is not this sandbox's", other.id)))
        } else {
            Ok(steps)
        }
    }

    /// The steps that are meant, once they have ended.
    pub(crate) fn choose(&mut self, selection: &Selection) -> io::Result<Vec<Summary>> {
        let began = Instant::now();
        loop {
            let steps = self.chosen(selection)?;
            let Some(running) = steps.iter().find(|step| step.end.is_none()) else { return Ok(steps) };
            if began.elapsed() > ENDS_WITHIN {
                let (id, command) = (running.id, &running.header.command);
                return Err(nothing(format!("step {id} is still running ({command}); end it, or name another step")));
            }
            std::thread::sleep(Duration::from_millis(30));
            self.refresh()?;
        }
    }

    pub(crate) fn span(&self, steps: Vec<Summary>, selection: &Selection) -> io::Result<Span<'_>> {
        let paths = selection.paths.iter().map(|path| self.store.workspace.join(path).components().collect()).collect();
        Span::load(&self.store, &self.steps, steps, paths)
    }
}
