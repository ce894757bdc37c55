//! Calls that name another process, which may be the host's, another generation's, or one of sandpen's own.

use std::os::fd::AsFd;

use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags};

use crate::broker::Broker;
use crate::broker::caller::{Caller, field};
use crate::broker::reply::{Because, OK, Reply};
use crate::paths::by_fd;
use crate::processes::{self, Member};
use crate::protocol::Event;
use crate::sys::signals;

impl Broker<'_> {
    pub fn reach_process(&self, target: i32) -> Result<Reply> {
        match target {
            1.. if processes::descends_from(target, self.spawner) => self.let_kernel_go_on(Because::ArgumentsAreFixed),
            1.. if processes::look_up(target).is_none() => Err(Errno::SRCH),
            _ => Err(Errno::PERM),
        }
    }

    pub fn signal(&self, target: i32, signal: i32) -> Result<Reply> {
        match self.reach_process(target) {
            // Programs ask whether their parent still lives.
            Err(Errno::PERM) if target == self.spawner && signal == 0 => Ok(OK),
            Err(Errno::PERM) => self.signal_sibling(target, signal).map(|()| OK),
            reply => reply,
        }
    }

    /// The launcher knows whether it is a command of another generation, and can reach it.
    fn signal_sibling(&self, target: i32, signal: i32) -> Result<()> {
        let target = Pid::from_raw(target).filter(|_| self.mediation.shares_processes).ok_or(Errno::PERM)?;
        let process = rustix::process::pidfd_open(target, PidfdFlags::empty())
            .map_err(|errno| if errno == Errno::SRCH { errno } else { Errno::PERM })?;
        let events = &self.handles.events;
        let answer = events.send(&Event::Signalling(signal), &[process.as_fd()]).and_then(|()| events.receive());
        let (errno, _): (Option<i32>, _) = answer.or(Err(Errno::IO))?;
        errno.map_or(Ok(()), |errno| Err(Errno::from_raw_os_error(errno)))
    }

    /// A command that swaps the descriptor meanwhile can end its own sandbox, and no more.
    pub fn signal_held(&self, caller: Caller, fd: i32, signal: i32) -> Result<Reply> {
        let held = caller.take(fd).map(|held| {
            let path = by_fd(&held);
            let facts = std::fs::read(path.replace("/fd/", "/fdinfo/")).unwrap_or_default();
            let folder = || std::fs::read_link(&path).ok()?.file_name()?.to_str()?.parse().ok();
            field(&facts, "Pid:").and_then(|pid| pid.parse().ok()).or_else(folder)
        });
        match held.ok().flatten().and_then(processes::look_up) {
            Some(target) if !processes::descends_from(target.pid, self.spawner) => {
                self.signal_sibling(target.pid, signal).map(|()| OK)
            }
            _ => self.let_kernel_go_on(Because::KernelKeepsSignalsInside),
        }
    }

    /// A group may have members on the host, so each of the sandbox's is signalled by itself.
    pub fn signal_group(&self, caller: Caller, target: i32, signal: i32) -> Result<Reply> {
        let own = caller.process();
        let group = if target == 0 { processes::look_up(own).ok_or(Errno::SRCH)?.group } else { target.wrapping_neg() };
        let is_meant = |member: &Member| if target == -1 { member.pid != own } else { member.group == group };
        let mut others = if self.mediation.shares_processes && target != 0 { processes::all() } else { Vec::new() };
        others.retain(|member| is_meant(member) && !processes::descends_from(member.pid, self.spawner));
        let has_spawner = processes::look_up(self.spawner).is_none_or(|spawner| spawner.group == group);
        // The kernel does it in one go, which a process that keeps forking can't outrun.
        if target != -1 && !has_spawner && others.is_empty() && !self.mediation.lacks_signal_scope() {
            return self.let_kernel_go_on(Because::KernelKeepsSignalsInside);
        }
        let members = processes::descendants(self.spawner).into_iter().filter(is_meant);
        let results = members.map(|member| signals::send(member.pid, signal));
        let results = results.chain(others.iter().map(|member| self.signal_sibling(member.pid, signal)));
        results.reduce(Result::or).unwrap_or(Err(Errno::SRCH)).map(|()| OK)
    }
}
