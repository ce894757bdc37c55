//! The answers to a trapped call.

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Broker;
use super::caller::Caller;
use crate::paths::by_fd;
use crate::sys::seccomp::Listener;

const TRUNCATING: OFlags = OFlags::WRONLY.union(OFlags::TRUNC).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);

pub const OK: Reply = Reply::Value(0);

pub enum Reply {
    Value(i64),
    File(Given),
    /// The kernel carries the call out.
    Kernel(Permit),
    /// It has been answered, or another thread will.
    Done,
}

/// Only `let_kernel_go_on` can make one.
pub struct Permit(());

pub struct Given {
    pub file: OwnedFd,
    pub close_on_exec: bool,
    /// Nothing depends on the broker's copy being closed by the time the caller goes on.
    pub at_once: bool,
    /// It is emptied once the caller has it, so that a call that fails for want of a descriptor changes nothing.
    pub truncate: bool,
}

#[derive(Clone, Copy)]
pub enum Because {
    LandlockJudgesTheWrite,
    KernelJudgesReads,
    KernelJudgesAddresses,
    KernelKeepsSignalsInside,
    ItOnlyLooks,
    ItOnlyListens,
    ArgumentsAreFixed,
    TheHostJudges,
}

impl Broker<'_> {
    /// The one dangerous answer. The kernel reads the call's arguments anew, and another thread of the caller's may have
    /// changed the memory or the descriptors that they name. So what the broker saw counts for nothing, and the call must
    /// be safe with *any* path or address. It is in these cases:
    ///
    /// - `LandlockJudgesTheWrite`: the call makes, removes or moves an entry, or opens a file for writing. The commands'
    ///   Landlock domain sees all of those, and allows them only on devices, the launcher's streams, and in private
    ///   folders that have nothing guarded or denied in them (`mediation::is_direct`). It doesn't see modes, owners,
    ///   times, attributes or a truncation without a write, so those never come here.
    /// - `KernelJudgesReads`: it opens for reading, and mounts or Landlock hold every rule on reading.
    /// - `KernelJudgesAddresses`: it binds or connects, and the network namespace and Landlock hold every rule on sockets.
    /// - `ItOnlyLooks`: it tells of a path or runs it, and changes nothing. The threat model promises neither that a
    ///   hidden file's status is secret, nor that a hidden program can't be run on purpose.
    /// - `ItOnlyListens`: it listens, in a network that is the sandbox's own. The call is trapped just to be reported.
    /// - `ArgumentsAreFixed`: what was checked is a number in a register. For a process id, that process would have to end,
    ///   and the id go to another, in the moment between.
    /// - `TheHostJudges`: this is a VM's guest. What reaches beyond the VM is judged again by the broker outside it.
    pub fn let_kernel_go_on(&self, because: Because) -> Result<Reply> {
        let is_left_to_kernel = match because {
            Because::KernelJudgesReads => !self.mediation.reads,
            Because::KernelJudgesAddresses => !self.mediation.sockets,
            Because::ItOnlyListens => !self.mediation.guarded_network,
            _ => true,
        };
        if is_left_to_kernel { Ok(Reply::Kernel(Permit(()))) } else { Err(Errno::ACCESS) }
    }
}

pub fn send(listener: &Listener, caller: Caller, reply: Result<Reply>) {
    match reply {
        Ok(Reply::Value(value)) => listener.answer(caller.id, Ok(value)),
        Ok(Reply::Kernel(Permit(()))) => listener.pass(caller.id),
        Ok(Reply::File(given)) => _ = give(listener, caller, given, None),
        Ok(Reply::Done) => {}
        Err(errno) => listener.answer(caller.id, Err(errno)),
    }
}

/// Answers with a descriptor. False if the caller did not get it.
pub fn give(listener: &Listener, caller: Caller, given: Given, number: Option<u32>) -> bool {
    let Given { file, close_on_exec, at_once, truncate } = given;
    let mut result = listener.give(caller.id, &file, close_on_exec, number, at_once);
    if truncate && result.is_ok() {
        // The caller's own descriptor may be one that can't write.
        let anew = |_| rustix::fs::open(by_fd(&file), TRUNCATING, Mode::empty()).map(drop);
        result = rustix::fs::ftruncate(&file, 0).or_else(anew).and(result);
    }
    // While our copy is open for writing, running the file fails with ETXTBSY.
    drop(file);
    if !at_once || result.is_err() {
        listener.answer(caller.id, result);
    }
    result.is_ok()
}
