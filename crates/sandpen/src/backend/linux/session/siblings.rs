//! Carries a signal from one generation's command to another's, which Landlock keeps apart.

use std::os::fd::OwnedFd;
use std::sync::Mutex;

use rustix::io::{Errno, Result};
use rustix::process::Signal;
use sandpen_confine::processes::descends_from;

use crate::backend::linux::errands::pid_of;
use crate::lock;

/// These only end or pause a process. Others can open it up, as SIGUSR1 does Node, and it may have wider rights.
const CARRIED: [Signal; 8] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::KILL, Signal::TERM, Signal::CONT, Signal::STOP, Signal::TSTP];

/// A pidfd of each generation's spawner, once there are several.
#[derive(Default)]
pub struct Siblings(Mutex<Vec<OwnedFd>>);

impl Siblings {
    pub fn add(&self, spawner: OwnedFd) {
        lock(&self.0).push(spawner);
    }

    /// Only to a process that a command of this sandbox has started. The signal 0 just asks whether it is one.
    pub fn signal(&self, process: &OwnedFd, signal: i32) -> Result<()> {
        let pid = pid_of(process).ok_or(Errno::SRCH)?;
        // Had the spawner ended, its id could have been another's by then.
        let has_started =
            |spawner| pid_of(spawner).is_some_and(|top| descends_from(pid, top) && pid_of(spawner).is_some());
        let is_ours = lock(&self.0).iter().any(has_started);
        match CARRIED.into_iter().find(|carried| carried.as_raw() == signal) {
            Some(signal) if is_ours => rustix::process::pidfd_send_signal(process, signal),
            None if is_ours && signal == 0 => Ok(()),
            _ => Err(Errno::PERM),
        }
    }
}
