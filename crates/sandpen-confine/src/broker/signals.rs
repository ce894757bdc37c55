//! Calls that name another process, which may be the host's or one of sandpen's own.

use rustix::io::{Errno, Result};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::reply::{Because, OK, Reply};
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

    /// A group may have members on the host, so each of the sandbox's is signalled by itself.
    pub fn signal_group(&self, caller: Caller, target: i32, signal: i32) -> Result<Reply> {
        let own = caller.process();
        let group = if target == 0 { processes::look_up(own).ok_or(Errno::SRCH)?.group } else { target.wrapping_neg() };
        let mut members = processes::descendants(self.spawner);
        members.retain(|member| if target == -1 { member.pid != own } else { member.group == group });
        let results: Vec<_> = members.iter().map(|member| signals::send(member.pid, signal)).collect();
        results.into_iter().reduce(Result::or).unwrap_or(Err(Errno::SRCH)).map(|()| OK)
    }
}
