//! Calls that run a path or look at it. They grant nothing, so the kernel answers unless the path stands for another.

use rustix::fs::{AtFlags, CWD};
use rustix::io::{Errno, Result};
use sandpen_policy::{Access, Effect, Need};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::reply::{Because, OK, Reply};
use crate::broker::resolve::{Place, Target};
use crate::calls::{At, Status};
use crate::paths::by_fd;

impl Broker<'_> {
    pub fn status(&mut self, caller: Caller, at: At, follows: bool, into: Status) -> Result<Reply> {
        if let Some(place) = self.shown_otherwise(caller, at, follows)
            && let Ok(Some(copy)) = self.shown_copy(&place)
        {
            caller.write_status(into, copy).map(|()| OK)
        } else if let Some(place) = self.aliased(caller, at) {
            caller.write_status(into, &place.hold()?).map(|()| OK)
        } else {
            self.look(caller, at, false)
        }
    }

    pub fn access(&mut self, caller: Caller, at: At, follows: bool, rights: u32) -> Result<Reply> {
        let rights = rustix::fs::Access::from_bits_retain(rights);
        if let Some(place) = self.aliased(caller, at) {
            return rustix::fs::accessat(CWD, by_fd(&place.hold()?), rights, AtFlags::empty()).map(|()| OK);
        } else if !rights.contains(rustix::fs::Access::WRITE_OK) {
            return self.look(caller, at, false);
        }
        // The kernel's answer ignores Landlock, and takes a link cache's link for the host's read-only file.
        let rules = &self.plan.rules;
        let is_read_only = |place: Place| {
            !rules.allows(Access::Write, &place.path)
                && rules.decide(Access::Read, &place.path).0.is_none_or(|rule| rule.effect == Effect::Read)
                && place.stat().is_ok()
        };
        match self.place_of(caller, at, follows, Need::Change).is_some_and(is_read_only) {
            true => Err(Errno::ACCESS),
            false => self.let_kernel_go_on(Because::ItOnlyLooks),
        }
    }

    /// A link cache's links stand for what they lead to, so they are followed.
    fn aliased(&mut self, caller: Caller, at: At) -> Option<Place> {
        let place = (!self.plan.aliases.is_empty()).then(|| self.place_of(caller, at, true, Need::Read))??;
        (place.redirected && self.plan.rules.allows(Access::Read, &place.path)).then_some(place)
    }

    /// A caller can change the path once it is judged, so this stops a hidden program from being run only by mistake.
    pub fn look(&mut self, caller: Caller, at: At, runs: bool) -> Result<Reply> {
        let is_watched = self.mediation.reads && (runs || self.plan.trace_reads);
        let find = || caller.path(at.path).and_then(|path| self.find(caller, at.folder, &path, runs, Need::Read));
        if let Some(Ok(Target::Entry(place))) = is_watched.then(find) {
            let (path, verdict) = (&place.path, self.checker.verdict(Access::Read, &place.path));
            let (is_denied, exists) =
                (!verdict.allowed && !path.starts_with(self.setup.own_folder()), place.stat().is_ok());
            // What is there to be looked at has not been denied.
            if is_denied && (runs || !exists) {
                self.report(caller, Need::Read, path, verdict.cause(Access::Read, path));
            }
            if is_denied && runs && exists && verdict.rule.is_some_and(|rule| rule.effect == Effect::Hide) {
                return Err(Errno::ACCESS);
            }
        }
        self.let_kernel_go_on(Because::ItOnlyLooks)
    }
}
