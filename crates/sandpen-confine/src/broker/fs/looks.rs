//! Calls that run a path or look at it. The broker can't make these for the caller, so it judges, and passes them on.

use rustix::io::Result;
use sandpen_policy::{Access, Effect, Need};

use crate::broker::caller::Caller;
use crate::broker::resolve::Target;
use crate::broker::{Broker, Reply};
use crate::calls::At;

impl Broker<'_> {
    /// A caller can change the path once it is judged, so this stops a hidden program from being run only by mistake.
    pub fn look(&mut self, caller: Caller, at: At, runs: bool) -> Result<Reply> {
        if !self.mediation.reads || !runs && !self.plan.trace_reads {
            return Ok(Reply::Pass);
        }
        let found = caller.path(at.path).and_then(|path| self.find(caller, at.folder, &path, runs, Need::Read));
        let Ok(Target::Entry(place)) = found else { return Ok(Reply::Pass) };
        let verdict = self.judge.decide(Access::Read, &place.path);
        if verdict.allowed || place.path.starts_with(self.setup.own_folder()) {
            return Ok(Reply::Pass);
        }
        let exists = place.stat().is_ok();
        if runs && exists && verdict.rule.is_some_and(|rule| rule.effect == Effect::Hide) {
            return Err(self.deny(caller, Need::Read, &place.path, verdict.cause(Access::Read, &place.path)));
        }
        // What is there to be looked at has not been denied.
        if runs || !exists {
            self.report(caller, Need::Read, &place.path, verdict.cause(Access::Read, &place.path));
        }
        Ok(Reply::Pass)
    }
}
