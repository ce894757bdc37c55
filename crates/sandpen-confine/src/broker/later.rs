//! Calls that wait. They get a thread of their own, so that the broker goes on answering.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::io::{Errno, Result};

use crate::broker::caller::Caller;
use crate::broker::{Broker, Reply, send};

/// The kernel's own answer for an interrupted call: it becomes EINTR or a restart, as the signal's handler asks.
pub const RESTART: Errno = Errno::from_raw_os_error(512);

/// How long an attempt should wait, at most, before it gives signals a chance.
pub const A_WHILE: Duration = Duration::from_millis(20);

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().stack_size(256 << 10).spawn(work).map(drop).or(Err(Errno::AGAIN))
}

impl Broker<'_> {
    /// Repeats `attempt` until it has an answer, or the caller has a signal to handle.
    pub fn later(
        &self,
        caller: Caller,
        mut attempt: impl FnMut() -> Option<Result<Reply>> + Send + 'static,
    ) -> Result<Reply> {
        let listener = self.listener;
        spawn(move || {
            while caller.is_waiting() {
                if let Some(reply) = attempt().or_else(|| caller.is_signalled().then_some(Err(RESTART))) {
                    // The attempt holds copies of the caller's descriptors, which must be gone before it goes on.
                    drop(attempt);
                    return send(listener, caller, reply);
                }
            }
        })?;
        Ok(Reply::Done)
    }

    /// For an open that fails with this error until someone else has acted: a FIFO's reader, or a lease's holder.
    pub fn until_not(
        &self,
        caller: Caller,
        waits: Errno,
        mut attempt: impl FnMut() -> Result<Reply> + Send + 'static,
    ) -> Result<Reply> {
        self.later(caller, move || match attempt() {
            Err(errno) if errno == waits => {
                thread::sleep(Duration::from_millis(2));
                None
            }
            reply => Some(reply),
        })
    }

    /// For work that can't be tried without waiting. It goes on even if the caller is interrupted.
    pub fn blocking(&self, caller: Caller, work: impl FnOnce() -> Result<Reply> + Send + 'static) -> Result<Reply> {
        let (done, result) = mpsc::channel();
        spawn(move || _ = done.send(work()))?;
        self.later(caller, move || result.recv_timeout(A_WHILE).ok())
    }
}
