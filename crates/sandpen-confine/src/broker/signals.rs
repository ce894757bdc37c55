//! Calls that name another process, which may be the host's or one of sandpen's own.

use rustix::io::{Errno, Result};

use crate::broker::Broker;
use crate::broker::caller::{Caller, field};
use crate::broker::reply::{Because, OK, Reply};
use crate::paths::by_fd;
use crate::processes;
use crate::sys::signals;

impl Broker<'_> {
    pub fn reach_process(&self, target: i32) -> Result<Reply> {
        match target {
            1.. if processes::descends_from(target, self.spawner) => self.let_kernel_go_on(Because::ArgumentsAreFixed),
            1.. if processes::look_up(target).is_none() => Err(Errno::SRCH),
            _ => Err(Errno::PERM),
        }
    }

    /// A command that swaps the descriptor meanwhile can end its own sandbox, and no more.
    pub fn signal_held(&self, caller: Caller, fd: i32) -> Result<Reply> {
        let held = caller.take(fd).map(|held| {
            let path = by_fd(&held);
            let facts = std::fs::read(path.replace("/fd/", "/fdinfo/")).unwrap_or_default();
            let folder = || std::fs::read_link(&path).ok()?.file_name()?.to_str()?.parse().ok();
            field(&facts, "Pid:").and_then(|pid| pid.parse().ok()).or_else(folder)
        });
        match held.ok().flatten().and_then(processes::look_up) {
            Some(target) if !processes::descends_from(target.pid, self.spawner) => Err(Errno::PERM),
            _ => self.let_kernel_go_on(Because::KernelKeepsSignalsInside),
        }
    }

    /// A group may have members on the host, so each of the sandbox's is signalled by itself.
    pub fn signal_group(&self, caller: Caller, target: i32, signal: i32) -> Result<Reply> {
        let own = caller.process();
        let group = if target == 0 { processes::look_up(own).ok_or(Errno::SRCH)?.group } else { target.wrapping_neg() };
        let has_spawner = processes::look_up(self.spawner).is_none_or(|spawner| spawner.group == group);
        // The kernel does it in one go, which a process that keeps forking can't outrun.
        if target != -1 && !has_spawner && !self.setup.mediation.lacks_signal_scope() {
            return self.let_kernel_go_on(Because::KernelKeepsSignalsInside);
        }
        let mut members = processes::descendants(self.spawner);
        members.retain(|member| if target == -1 { member.pid != own } else { member.group == group });
        let results: Vec<_> = members.iter().map(|member| signals::send(member.pid, signal)).collect();
        results.into_iter().reduce(Result::or).unwrap_or(Err(Errno::SRCH)).map(|()| OK)
    }
}
