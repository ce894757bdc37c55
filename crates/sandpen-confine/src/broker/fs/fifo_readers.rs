//! Callers that wait for a FIFO to get a writer.
//!
//! The broker holds the reading end meanwhile, as the kernel would. It looks at them before it answers any other call,
//! so that no writer finds the end of a reader that has died.

use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use rustix::pipe::SpliceFlags;

use crate::broker::caller::Caller;
use crate::broker::fs::open::Open;
use crate::broker::later::RESTART;
use crate::broker::{Reply, send};
use crate::sys::seccomp::Listener;

#[derive(Default)]
pub struct FifoReaders(Vec<(Caller, OwnedFd, Open)>);

/// A writer that has written, or gone again, wakes the end. One that is only there shows when the end is peeked at.
fn has_met_writer(end: &OwnedFd) -> bool {
    let is_woken = rustix::event::poll(&mut [PollFd::new(end, PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
    let peek = |(_unread, copy)| rustix::pipe::tee(end, copy, 1, SpliceFlags::NONBLOCK) == Err(Errno::AGAIN);
    is_woken || rustix::pipe::pipe().is_ok_and(peek)
}

impl FifoReaders {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, caller: Caller, end: OwnedFd, open: Open) -> Result<Reply> {
        self.0.push((caller, end, open));
        Ok(Reply::Done)
    }

    /// Without `thorough`, only lets go for those that have died.
    pub fn tend(&mut self, listener: &Listener, thorough: bool) {
        self.0.retain(|(caller, ..)| caller.is_waiting());
        for (caller, end, open) in if thorough { std::mem::take(&mut self.0) } else { Vec::new() } {
            if has_met_writer(&end) {
                let blocking = rustix::fs::fcntl_setfl(&end, open.flags);
                send(listener, caller, blocking.map(|()| Reply::File(open.given(end, false))));
            } else if caller.is_signalled() {
                drop(end);
                send(listener, caller, Err(RESTART));
            } else {
                self.0.push((caller, end, open));
            }
        }
    }
}
