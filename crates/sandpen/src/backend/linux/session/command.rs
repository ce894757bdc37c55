//! One running command, as the launcher sees it.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use sandpen_confine::protocol::{Order, Progress};

use super::monitor::Shared;
use crate::backend::linux::foreground::{Foreground, Steer};
use crate::backend::{Joined, Process};
use crate::{Error, lock};

/// Sends orders about one command. They are lost if the sandbox has ended, and then so has the command.
#[derive(Clone)]
pub struct Remote {
    pub(super) shared: Arc<Shared>,
    pub(super) id: u64,
}

impl Steer for Remote {
    fn signal(&self, signal: i32, group: bool) {
        let _ = self.shared.order(&Order::Signal { id: self.id, signal, group }, &[]);
    }

    fn give_terminal(&self) {
        let _ = self.shared.order(&Order::Foreground { id: self.id }, &[]);
    }
}

pub struct Command {
    pub(super) remote: Remote,
    pub(super) heard: Mutex<mpsc::Receiver<Progress>>,
    pub(super) foreground: Option<Arc<Foreground>>,
    pub(super) joined: Option<Joined>,
}

impl Process for Command {
    fn wait(&self, deadline: Option<Instant>) -> Result<Option<ExitStatus>, Error> {
        let heard = lock(&self.heard);
        loop {
            match heard.recv_timeout(
                deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now())),
            ) {
                Ok(Progress::Stopped { signal }) => {
                    self.joined.iter().for_each(|joined| (joined.on_stop)(signal));
                    self.foreground.iter().for_each(|job| job.stopped(signal, &self.remote))
                }
                Ok(Progress::Ended { status, .. }) => {
                    let status = ExitStatus::from_raw(status);
                    self.foreground.iter().for_each(|job| job.ended(status.signal()));
                    return Ok(Some(status));
                }
                Err(mpsc::RecvTimeoutError::Timeout) => return Ok(None),
                _ => return Err(self.remote.shared.ended()),
            }
        }
    }

    fn is_running(&self) -> bool {
        self.remote.shared.is_watched(self.remote.id)
    }

    fn signal(&self, signal: i32) {
        self.remote.signal(signal, false);
    }

    fn condemn(&self) {
        let _ = self.remote.shared.order(&Order::Condemn { id: self.remote.id }, &[]);
    }

    fn signal_group(&self, signal: i32) {
        self.remote.signal(signal, true);
    }

    fn kill(&self) {
        let _ = self.remote.shared.order(&Order::Kill { id: self.remote.id }, &[]);
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        self.foreground.iter().for_each(|job| job.ended(None));
    }
}
