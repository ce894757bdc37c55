//! A terminal for a command outside the launcher's session, and the thread that joins it to the launcher's own.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::pty::OpenptFlags;
use rustix::termios::{self, OptionalActions, Termios};
use sandpen_confine::sys::signals;

use crate::lock;

/// A shell's `fg` sends no signal to a job that is running, so the relay looks this often.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// More reads than it takes to empty a terminal's buffer.
pub const LAST_READS: usize = 64;

/// The leader, which doesn't block, and the follower of a new terminal in this `/dev/pts`.
pub fn new_terminal(terminals: impl AsFd) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK;
    // Most hosts let only root open the node in the folder.
    let leader = rustix::fs::openat(&terminals, "ptmx", flags, Mode::empty())
        .or_else(|_| rustix::fs::openat(&terminals, "../ptmx", flags, Mode::empty()))?;
    follower_of(&leader).map(|follower| (leader, follower))
}

pub fn follower_of(leader: &OwnedFd) -> io::Result<OwnedFd> {
    rustix::pty::unlockpt(leader)?;
    Ok(rustix::pty::ioctl_tiocgptpeer(leader, OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?)
}

pub fn make_raw(terminal: impl AsFd) -> io::Result<Termios> {
    let before = termios::tcgetattr(&terminal)?;
    let mut raw = before.clone();
    raw.make_raw();
    termios::tcsetattr(terminal, OptionalActions::Now, &raw)?;
    Ok(before)
}

/// Writes all of it, whether or not the descriptor blocks.
pub fn write_all(to: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&to, bytes) {
            Ok(count) => bytes = &bytes[count..],
            Err(Errno::AGAIN | Errno::INTR) => _ = rustix::event::poll(&mut [PollFd::new(&to, PollFlags::OUT)], None),
            Err(errno) => return Err(errno.into()),
        }
    }
    Ok(())
}

pub struct Relay {
    keys: OwnedFd,
    screen: OwnedFd,
    leader: OwnedFd,
    /// While it is open, reading the leader never fails.
    _follower: OwnedFd,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The modes to put back, while the launcher's terminal is raw.
    modes: Option<Termios>,
    /// Keys that the command's terminal had no room for.
    typed: Vec<u8>,
    ended: bool,
}

impl Relay {
    /// Puts a new terminal in place of the launcher's among the streams. The first two must be on the launcher's.
    pub fn new(leader: OwnedFd, streams: &mut [OwnedFd; 3]) -> io::Result<Arc<Self>> {
        let follower = follower_of(&leader)?;
        termios::tcsetattr(&follower, OptionalActions::Now, &termios::tcgetattr(&streams[0])?)?;
        let (keys, screen) = (streams[0].try_clone()?, streams[1].try_clone()?);
        for stream in streams.iter_mut().filter(|stream| termios::isatty(stream)) {
            *stream = follower.try_clone()?;
        }
        let relay = Arc::new(Self { keys, screen, leader, _follower: follower, state: Mutex::default() });
        relay.resize();
        Ok(relay)
    }

    /// Until now, the launcher's terminal is free for a question.
    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let running = self.clone();
        std::thread::Builder::new().spawn(move || {
            signals::block_all();
            while running.step() {}
        })?;
        Ok(())
    }

    pub fn resize(&self) {
        let _ = termios::tcgetwinsize(&self.screen).and_then(|size| termios::tcsetwinsize(&self.leader, size));
    }

    /// Leaves the launcher's terminal as it was for as long as `stop` takes.
    pub fn while_stopped(&self, stop: impl FnOnce()) {
        let mut state = lock(&self.state);
        self.let_go(&mut state);
        stop();
        self.resize();
    }

    /// True if the keys went to the command until now.
    pub fn end(&self) -> bool {
        let mut state = lock(&self.state);
        let had_keys = state.modes.is_some();
        self.let_go(&mut state);
        state.ended = true;
        had_keys
    }

    fn let_go(&self, state: &mut State) {
        (0..LAST_READS).find(|_| !self.show());
        if let Some(modes) = state.modes.take() {
            let _ =
                signals::while_blocked(libc::SIGTTOU, || termios::tcsetattr(&self.keys, OptionalActions::Now, &modes));
        }
    }

    /// False if there was nothing to show.
    fn show(&self) -> bool {
        let mut bytes = [0; 4096];
        let count = rustix::io::read(&self.leader, &mut bytes).unwrap_or(0);
        let _ = write_all(&self.screen, &bytes[..count]);
        count > 0
    }

    fn step(&self) -> bool {
        let mut state = lock(&self.state);
        if state.ended {
            return false;
        }
        let in_front = termios::tcgetpgrp(&self.keys) == Ok(rustix::process::getpgrp());
        if in_front && state.modes.is_none() {
            state.modes = make_raw(&self.keys).ok();
        }
        self.show();
        let mut ready = [PollFd::new(&self.leader, PollFlags::IN), PollFd::new(&self.keys, PollFlags::IN)];
        let listens = in_front && state.typed.is_empty();
        if listens && rustix::event::poll(&mut ready[1..], Some(&Timespec::default())) == Ok(1) {
            let mut bytes = [0; 4096];
            let count = rustix::io::read(&self.keys, &mut bytes).unwrap_or(0);
            state.typed.extend(&bytes[..count]);
        }
        let written = rustix::io::write(&self.leader, &state.typed).unwrap_or(0);
        state.typed.drain(..written);
        drop(state);
        let _ = rustix::event::poll(&mut ready[..1 + usize::from(listens)], Some(&TICK));
        true
    }
}
