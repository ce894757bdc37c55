//! Calls that name another process, which may be the host's or one of sandpen's own.

use rustix::io::{Errno, Result};

use crate::broker::caller::Caller;
use crate::broker::{Broker, OK, Reply};
use crate::processes;
use crate::sys::signals;

impl Broker<'_> {
    /// The ids are in registers, which can't change, so the kernel may go on once they are checked.
    pub fn reach_process(&mut self, caller: Caller, number: i64, args: [u64; 6]) -> Result<Reply> {
        let target = match number {
            libc::SYS_setpriority | libc::SYS_ioprio_set | libc::SYS_tgkill | libc::SYS_rt_tgsigqueueinfo => args[1],
            libc::SYS_fcntl => args[2],
            _ => args[0],
        } as i32;
        match target {
            ..=0 if number == libc::SYS_kill => self.signal_group(caller, target, args[1] as i32),
            1.. if processes::descends_from(target, self.spawner) => Ok(Reply::Pass),
            1.. if processes::look_up(target).is_none() => Err(Errno::SRCH),
            _ => Err(Errno::PERM),
        }
    }

    /// A group may have members on the host, so each of the sandbox's is signalled by itself.
    fn signal_group(&self, caller: Caller, target: i32, signal: i32) -> Result<Reply> {
        let own = caller.process();
        let group = if target == 0 { processes::look_up(own).ok_or(Errno::SRCH)?.group } else { target.wrapping_neg() };
        let mut members = processes::descendants(self.spawner);
        members.retain(|member| if target == -1 { member.pid != own } else { member.group == group });
        let results: Vec<_> = members.iter().map(|member| signals::send(member.pid, signal)).collect();
        results.into_iter().reduce(Result::or).unwrap_or(Err(Errno::SRCH)).map(|()| OK)
    }
}
