//! Makes the launcher stand for its command, as a shell sees it: signals are passed on, and stops are mirrored.
//!
//! The command is a process group of its own, so that `kill 0` stays inside and an inner shell can hand the terminal back.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use libc::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGWINCH,
};
use rustix::io::{ioctl_fionread, retry_on_intr};
use rustix::process::getpgrp;
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use sandpen_confine::sys::exec::Attachment;
use sandpen_confine::sys::signals;

use super::relay::Relay;
use crate::backend::caught::Caught;
use crate::lock;

const PASSED_ON: [i32; 10] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGTSTP, SIGCONT];
/// A command that was stopped already gives no word of a second stop.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

/// The way to a running command.
pub trait Steer: Send + 'static {
    fn signal(&self, signal: i32, group: bool);

    fn give_terminal(&self);
}

pub struct Foreground {
    /// The launcher's terminal, if one of the command's streams is on it.
    terminal: Option<(i32, OwnedFd)>,
    /// The command gets the terminal whenever the launcher has it. In a pipeline another program may need it, so there
    /// this waits until the command is stopped for using it.
    wants_terminal: AtomicBool,
    has_terminal: AtomicBool,
    /// The launcher's own stops whose SIGCONT has not been read yet.
    own_stops: AtomicUsize,
    /// Whether a command outside the launcher's session has yet to stop.
    stopping: (Mutex<bool>, Condvar),
    /// In place of `terminal`, for a command in a container, a VM or a named sandbox.
    relay: Option<Arc<Relay>>,
    signals: PipeReader,
    catching: Mutex<Option<(Caught, PipeWriter)>>,
}

impl Foreground {
    /// With `terminals`, the command can't join the launcher's session, and gets a terminal whose leader that makes.
    pub fn new(streams: &mut [OwnedFd; 3], terminals: Option<&dyn Fn() -> io::Result<OwnedFd>>) -> io::Result<Self> {
        let is_ours = |stream: &OwnedFd| rustix::termios::isatty(stream) && rustix::termios::tcgetsid(stream).is_ok();
        let relay = terminals.filter(|_| streams[..2].iter().all(is_ours)).map(|make| Relay::new(make()?, streams));
        let terminal = streams
            .iter()
            .position(is_ours)
            .filter(|_| terminals.is_none())
            .map(|index| streams[index].try_clone().map(|fd| (index as i32, fd)));
        let (signals, writer) = io::pipe()?;
        let job = Self {
            terminal: terminal.transpose()?,
            wants_terminal: streams[..2].iter().all(is_ours).into(),
            has_terminal: false.into(),
            own_stops: 0.into(),
            stopping: Default::default(),
            relay: relay.transpose()?,
            signals,
            catching: Some((Caught::new(&PASSED_ON, writer.as_fd()), writer)).into(),
        };
        job.has_terminal.store(job.wants_terminal.load(SeqCst) && job.launcher_has_terminal(), SeqCst);
        Ok(job)
    }

    pub fn attachment(&self) -> Attachment {
        match self.terminal {
            Some((stream, _)) => Attachment::Job { stream, foreground: self.has_terminal.load(SeqCst) },
            None if self.relay.is_some() => Attachment::Job { stream: 0, foreground: true },
            None => Attachment::Detached,
        }
    }

    pub fn is_relayed(&self) -> bool {
        self.relay.is_some()
    }

    pub fn attend(self, command: impl Steer) -> io::Result<Arc<Self>> {
        self.relay.iter().try_for_each(Relay::start)?;
        let job = Arc::new(self);
        let passing = job.clone();
        std::thread::Builder::new().spawn(move || {
            let mut waiting = VecDeque::new();
            while passing.read_signals(&mut waiting) {
                while let Some(signal) = waiting.pop_front() {
                    // As in the kernel, a stop that has not been carried out yet is dropped.
                    if !(signal == SIGTSTP && waiting.contains(&SIGCONT)) {
                        passing.pass_on(signal, &command, &mut waiting);
                    }
                }
            }
        })?;
        Ok(job)
    }

    /// False once no more can come.
    fn read_signals(&self, waiting: &mut VecDeque<i32>) -> bool {
        let mut bytes = [0; 64];
        let count = retry_on_intr(|| rustix::io::read(&self.signals, &mut bytes)).unwrap_or(0);
        waiting.extend(bytes[..count].iter().map(|&byte| i32::from(byte)));
        count > 0
    }

    fn pass_on(&self, signal: i32, command: &impl Steer, waiting: &mut VecDeque<i32>) {
        self.relay.iter().filter(|_| signal == SIGWINCH).for_each(|relay| relay.resize());
        match signal {
            SIGCONT if self.own_stops.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1)).is_ok() => {}
            SIGCONT => self.resume(command),
            // Outside the launcher's session, the kernel would drop it.
            SIGTSTP if self.terminal.is_none() && self.relay.is_none() => {
                signals::stop_if(SIGTSTP, || {
                    self.stop_detached(command);
                    while ioctl_fionread(&self.signals).is_ok_and(|count| count > 0) && self.read_signals(waiting) {}
                    !waiting.contains(&SIGCONT)
                });
                // No SIGCONT follows where the kernel has dropped the stop, as it does in an orphaned group.
                self.resume(command);
            }
            // A terminal sends these to a whole job.
            _ => command.signal(signal, matches!(signal, SIGHUP | SIGINT | SIGQUIT | SIGTSTP | SIGWINCH)),
        }
    }

    /// Until it has stopped, the command could read what is typed at the shell's prompt.
    fn stop_detached(&self, command: &impl Steer) {
        let (stopping, changed) = &self.stopping;
        *lock(stopping) = true;
        command.signal(SIGSTOP, true);
        drop(changed.wait_timeout_while(lock(stopping), TIME_TO_STOP, |stopping| *stopping));
    }

    /// The caller resumes the command. Passing the SIGCONT on as well could come late, and undo the next Ctrl-Z.
    fn stop(&self, target: i32, signal: i32) {
        self.own_stops.fetch_add(1, SeqCst);
        signals::send_uncaught(target, signal);
    }

    fn launcher_has_terminal(&self) -> bool {
        self.terminal.as_ref().is_some_and(|(_, terminal)| tcgetpgrp(terminal) == Ok(getpgrp()))
    }

    fn resume(&self, command: &impl Steer) {
        if self.wants_terminal.load(SeqCst) && self.launcher_has_terminal() {
            self.has_terminal.store(true, SeqCst);
            command.give_terminal();
        }
        command.signal(SIGCONT, true);
    }

    /// True if the command had it.
    fn take_terminal_back(&self) -> bool {
        let terminal = self.terminal.as_ref().filter(|_| self.has_terminal.swap(false, SeqCst));
        terminal.map(|(_, terminal)| signals::while_blocked(SIGTTOU, || tcsetpgrp(terminal, getpgrp()))).is_some()
    }

    pub fn stopped(&self, signal: i32, command: &impl Steer) {
        if let Some(relay) = &self.relay {
            relay.while_stopped(|| self.stop(0, SIGTSTP));
            return self.resume(command);
        } else if self.terminal.is_none() {
            *lock(&self.stopping.0) = false;
            return self.stopping.1.notify_all();
        }
        let for_terminal = matches!(signal, SIGTTIN | SIGTTOU);
        self.wants_terminal.fetch_or(for_terminal, SeqCst);
        if !(for_terminal && self.launcher_has_terminal()) {
            // If the command had the terminal, the rest of the launcher's job has not seen the Ctrl-Z.
            let target = if self.take_terminal_back() { 0 } else { std::process::id() as i32 };
            self.stop(target, if for_terminal { signal } else { SIGTSTP });
        }
        self.resume(command);
    }

    pub fn ended(&self, signal: Option<i32>) {
        let had_terminal = self.relay.as_ref().is_some_and(|relay| relay.end()) || self.take_terminal_back();
        if had_terminal && signal == Some(SIGINT) {
            // Likewise for Ctrl-C, which should also stop a script around us. We catch our own share.
            let _ = signals::send(0, SIGINT);
        }
        lock(&self.catching).take();
    }
}

impl Drop for Foreground {
    fn drop(&mut self) {
        self.relay.iter().for_each(|relay| _ = relay.end());
        self.take_terminal_back();
    }
}
