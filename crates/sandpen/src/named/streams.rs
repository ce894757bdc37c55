//! Stands in for the caller's terminal where only some streams are on it.
//!
//! The terminal itself must never go into a sandbox that lasts: a process left there could read all that is typed later.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::termios::{self, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios};
use sandpen_confine::sys::signals;

use crate::backend::linux::relay::{LAST_READS, follower_of, write_all};
use crate::lock;

/// A command that asks for a password, or for one key, changes these. The caller's terminal follows within a tick.
const FOLLOWED: LocalModes = LocalModes::ECHO.union(LocalModes::ICANON);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

pub struct Copiers {
    keys: Option<Arc<Keys>>,
    /// The leader of the command's terminal, and the caller's.
    screen: Option<Arc<(OwnedFd, Mutex<OwnedFd>)>>,
    /// While they are open, reading a leader never fails.
    _followers: Vec<OwnedFd>,
}

/// The caller's terminal edits and echoes lines, for it may be shared with the rest of a pipeline.
struct Keys {
    callers: OwnedFd,
    leader: OwnedFd,
    /// As the caller had them.
    modes: Termios,
    /// Those of `FOLLOWED` that the caller's terminal should have now. `None` once the command has ended.
    set: Mutex<Option<LocalModes>>,
}

/// False if there was nothing to show.
fn show((leader, screen): &(OwnedFd, Mutex<OwnedFd>)) -> bool {
    let (screen, mut bytes) = (lock(screen), [0; 4096]);
    let count = rustix::io::read(leader, &mut bytes).unwrap_or(0);
    let _ = write_all(&*screen, &bytes[..count]);
    count > 0
}

impl Copiers {
    pub fn replace(mut leaders: Vec<OwnedFd>, streams: &mut [OwnedFd; 3]) -> io::Result<Self> {
        let (mut keys, mut screen, mut followers) = (None, None, Vec::new());
        if let Some(leader) = termios::isatty(&streams[0]).then(|| leaders.pop()).flatten() {
            let (follower, modes) = (follower_of(&leader)?, termios::tcgetattr(&streams[0])?);
            termios::tcsetattr(&follower, OptionalActions::Now, &modes)?;
            let callers = std::mem::replace(&mut streams[0], follower.try_clone()?);
            keys = Some(Keys { callers, leader, set: Some(modes.local_modes & FOLLOWED).into(), modes }.into());
            followers.push(follower);
        }
        if let Some(leader) = leaders.pop() {
            let (follower, mut callers) = (follower_of(&leader)?, None);
            // The caller's own terminal turns line ends into what it needs.
            let mut modes = termios::tcgetattr(&follower)?;
            modes.output_modes.remove(OutputModes::OPOST);
            termios::tcsetattr(&follower, OptionalActions::Now, &modes)?;
            for stream in streams[1..].iter_mut().filter(|stream| termios::isatty(stream)) {
                let _ = termios::tcgetwinsize(&*stream).and_then(|size| termios::tcsetwinsize(&leader, size));
                callers = Some(std::mem::replace(stream, follower.try_clone()?));
            }
            screen = callers.map(|callers| (leader, callers.into()).into());
            followers.push(follower);
        }
        Ok(Self { keys, screen, _followers: followers })
    }

    pub fn start(&mut self) -> io::Result<()> {
        let apart = |work: Box<dyn FnOnce() + Send>| {
            std::thread::Builder::new().spawn(move || {
                signals::block_all();
                work()
            })
        };
        self.keys.clone().map(|keys| apart(Box::new(move || while keys.step().is_some() {}))).transpose()?;
        let follow = |screen: Arc<(OwnedFd, _)>| {
            let mut ready = [PollFd::new(&screen.0, PollFlags::IN)];
            while rustix::event::poll(&mut ready, None).is_ok()
                && (show(&screen) || ready[0].revents() == PollFlags::IN)
            {}
        };
        self.screen.clone().map(|screen| apart(Box::new(move || follow(screen)))).transpose().map(drop)
    }

    pub fn finish(self) {
        self.screen.map(|screen| (0..LAST_READS).find(|_| !show(&screen)));
        if let Some(keys) = self.keys
            && lock(&keys.set).take().is_some_and(|set| set != keys.modes.local_modes & FOLLOWED)
        {
            let restore = || termios::tcsetattr(&keys.callers, OptionalActions::Now, &keys.modes);
            let _ = signals::while_blocked(libc::SIGTTOU, restore);
        }
    }
}

impl Keys {
    /// `None` once there is no more to do.
    fn step(&self) -> Option<()> {
        let mut ready = [PollFd::new(&self.callers, PollFlags::IN)];
        let is_typed = rustix::event::poll(&mut ready, Some(&TICK)) == Ok(1);
        let (mut held, mut bytes) = (lock(&self.set), [0; 4096]);
        let (set, mut outer) = (held.as_mut()?, termios::tcgetattr(&self.callers).ok()?);
        // What is typed may be for the shell, or for a pager that has set modes of its own.
        let is_behind = termios::tcgetpgrp(&self.callers).is_ok_and(|front| front != rustix::process::getpgrp());
        if is_behind || outer.local_modes & FOLLOWED != *set {
            drop(held);
            std::thread::sleep(TICK.try_into().ok()?);
            return Some(());
        }
        let inner = termios::tcgetattr(&self.leader).ok()?;
        if inner.local_modes & FOLLOWED != *set {
            *set = inner.local_modes & FOLLOWED;
            outer.local_modes = outer.local_modes.difference(FOLLOWED) | *set;
            termios::tcsetattr(&self.callers, OptionalActions::Now, &outer).ok()?;
        }
        // The inner terminal's own echo.
        let _ = rustix::io::read(&self.leader, &mut bytes);
        drop(held);
        match is_typed.then(|| rustix::io::read(&self.callers, &mut bytes)).transpose().ok()? {
            Some(0) => write_all(&self.leader, &[inner.special_codes[SpecialCodeIndex::VEOF]]).ok(),
            count => write_all(&self.leader, &bytes[..count.unwrap_or(0)]).ok(),
        }
    }
}
