//! What a process sets about itself: its name and the like in /proc, and whether it wants core dumps.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags};

use super::open_flags::Open;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::reply::{Because, Reply};
use crate::broker::resolve::Place;
use crate::processes;
use crate::protocol::{Errand, Event, PROCESS_SETTINGS};

impl Broker<'_> {
    /// `None` unless this is such a setting of one of the commands. The launcher opens it, so that nothing in the
    /// sandbox needs a right to write in /proc, where root could set up the whole machine.
    pub fn open_process_setting(&self, place: &Place, open: Open) -> Option<Result<OwnedFd>> {
        let names: Vec<_> = place.path.to_str()?.strip_prefix("/proc/")?.split('/').collect();
        let (process, thread, name) = match names[..] {
            [process, name] => (process, None, name),
            [process, "task", thread, name] => (process, Some(thread.parse().ok()?), name),
            _ => return None,
        };
        if !PROCESS_SETTINGS.contains(&name) || open.is_exclusive() || self.setup.is_in_guest() {
            return None;
        }
        let pid = Pid::from_raw(process.parse().ok().filter(|&pid| pid > 0)?)?;
        // Opened first, so that the check is of the same process.
        let process = rustix::process::pidfd_open(pid, PidfdFlags::empty()).ok()?;
        processes::descends_from(pid.as_raw_pid(), self.spawner).then(|| {
            let errand =
                Errand::OpenProcessSetting { thread, name: name.into(), reads: open.flags.contains(OFlags::RDWR) };
            self.send_on(errand, &[process.as_fd()])?.1.ok_or(Errno::IO)
        })
    }

    pub fn limit_cores(&self, caller: Caller, limit: u64) -> Result<Reply> {
        // The kernel writes no dump that is smaller than a page.
        if caller.words(limit).is_ok_and(|[soft]| soft >= 4096)
            && let Some(folder) = self.held(caller, libc::AT_FDCWD).ok().and_then(|held| held.path)
        {
            self.tell(&Event::WantsCores(folder.into()));
        }
        self.let_kernel_go_on(Because::ArgumentsAreFixed)
    }
}
