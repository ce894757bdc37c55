//! What only the `landlock` back end needs: its commands share the host's file tree, terminals and process ids.

mod links;
mod temp;

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::Stat;
use rustix::io::{Errno, Result};
use sandpen_policy::{Access, Plan, Verdict};

pub use self::temp::SharedTemp;
use super::Surroundings;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::open_flags::Open;
use crate::broker::net::alive::Own;
use crate::broker::reply::Reply;
use crate::broker::resolve::Place;
use crate::calls::Call;
use crate::compile::mediation::is_terminal;
use crate::processes;

pub struct NoNamespaces;

impl Surroundings for NoNamespaces {
    fn intercept(&self, broker: &mut Broker, caller: Caller, call: Call) -> Option<Result<Reply>> {
        broker.keep_spare_fd(caller, call);
        broker.look_past_link(caller, call)
    }

    fn open_terminal(&self, broker: &mut Broker, caller: Caller, place: &Place, open: Open) -> Option<Result<Reply>> {
        let is_usable = || !open.changes() || broker.plan.rules.allows(Access::Write, &place.path);
        (is_terminal(&place.path) && is_usable()).then(|| broker.open_made_terminal(caller, place, open))
    }

    fn owns_device(&self, _: &Path) -> bool {
        false
    }

    fn shows_whole_tree(&self) -> bool {
        true
    }

    fn is_mask_on_the_way(&self, _: &Plan, _: &Place) -> bool {
        false
    }

    fn is_namesake(&self, _: &OwnedFd, _: &Verdict) -> Result<bool> {
        Ok(false)
    }

    fn is_own_pid_file(&self, broker: &Broker, _: &Path, pid: i32, _: &Stat) -> bool {
        processes::descends_from(pid, broker.spawner)
    }

    fn finish(&self, _: &Broker) {}
}

impl Broker<'_> {
    /// Without a /dev/pts of its own, the sandbox may open only the terminals that it made.
    fn open_made_terminal(&mut self, caller: Caller, place: &Place, open: Open) -> Result<Reply> {
        if place.name == "ptmx" {
            let leader = open.at(place)?;
            let name = rustix::pty::ptsname(&leader, Vec::new())?;
            self.network.own.add(&leader, Own::Terminal(name.to_string_lossy().into_owned().into()))?;
            return Ok(Reply::File(open.given(leader, false)));
        }
        if self.granted_terminal(place, open).is_some() {
            return self.open_existing(caller, place, open);
        }
        let device = place.stat()?.st_rdev;
        if processes::look_up(caller.thread).is_some_and(|member| member.terminal == device)
            && !self.network.own.has(&|own| *own == Own::Terminal(place.path.clone()))
        {
            return self.open_own_terminal(caller, open);
        }
        match self.network.own.has(&|own| *own == Own::Terminal(place.path.clone())) {
            true => self.open_existing(caller, place, open),
            false => Err(Errno::ACCESS),
        }
    }
}
