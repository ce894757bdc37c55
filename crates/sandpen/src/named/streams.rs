//! Stands in for the caller's terminal where only some streams are on it.
//!
//! The terminal itself must never go into a sandbox that lasts: a process left there could read all that is typed later.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::termios::{self, OptionalActions, OutputModes};
use sandpen_confine::sys::signals;

use crate::backend::linux::relay::{LAST_READS, follower_of, write_all};
use crate::lock;

pub struct Copiers {
    /// The caller's terminal, and the pipe that the command reads.
    keys: Option<(OwnedFd, io::PipeWriter)>,
    /// The leader of the command's terminal, and the caller's.
    screen: Option<Arc<(OwnedFd, Mutex<OwnedFd>)>>,
    /// While it is open, reading the leader never fails.
    _follower: OwnedFd,
}

/// False if there was nothing to show.
fn show((leader, screen): &(OwnedFd, Mutex<OwnedFd>)) -> bool {
    let (screen, mut bytes) = (lock(screen), [0; 4096]);
    let count = rustix::io::read(leader, &mut bytes).unwrap_or(0);
    let _ = write_all(&*screen, &bytes[..count]);
    count > 0
}

impl Copiers {
    pub fn replace(leader: OwnedFd, streams: &mut [OwnedFd; 3]) -> io::Result<Self> {
        let (follower, mut keys, mut screen) = (follower_of(&leader)?, None, None);
        // The caller's own terminal turns line ends into what it needs.
        let mut modes = termios::tcgetattr(&follower)?;
        modes.output_modes.remove(OutputModes::OPOST);
        termios::tcsetattr(&follower, OptionalActions::Now, &modes)?;
        for (number, stream) in streams.iter_mut().enumerate().filter(|(_, stream)| termios::isatty(stream)) {
            if number == 0 {
                let (reader, writer) = io::pipe()?;
                keys = Some((std::mem::replace(stream, reader.into()), writer));
            } else {
                let _ = termios::tcgetwinsize(&*stream).and_then(|size| termios::tcsetwinsize(&leader, size));
                screen = Some(std::mem::replace(stream, follower.try_clone()?));
            }
        }
        Ok(Self { keys, screen: screen.map(|screen| (leader, screen.into()).into()), _follower: follower })
    }

    pub fn start(&mut self) -> io::Result<()> {
        let apart = |work: Box<dyn FnOnce() + Send>| {
            std::thread::Builder::new().spawn(move || {
                signals::block_all();
                work()
            })
        };
        self.keys.take().map(|(keys, pipe)| apart(Box::new(move || copy_keys(&keys, &pipe)))).transpose()?;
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
    }
}

fn copy_keys(keys: &OwnedFd, pipe: &io::PipeWriter) {
    let mut bytes = [0; 4096];
    // The pipe fails once the command has closed its input.
    let mut ready = [PollFd::new(keys, PollFlags::IN), PollFd::new(pipe, PollFlags::empty())];
    while rustix::event::poll(&mut ready, None).is_ok() && ready[1].revents().is_empty() {
        if termios::tcgetpgrp(keys).is_ok_and(|front| front != rustix::process::getpgrp()) {
            // What is typed is for the shell.
            std::thread::sleep(Duration::from_millis(100));
        } else if !rustix::io::read(keys, &mut bytes)
            .is_ok_and(|count| count > 0 && write_all(pipe, &bytes[..count]).is_ok())
        {
            return;
        }
    }
}
