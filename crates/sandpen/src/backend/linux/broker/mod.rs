//! The broker: it answers the calls that the seccomp filter traps. See docs/linux.md.
//!
//! The caller's memory and descriptors can change at any moment. So each argument is read once, and the broker acts on
//! its own copy. It lets the kernel go on with a call only where the kernel's verdict is safe whatever the arguments.

mod access;
mod alive;
mod caller;
mod drafts;
mod entries;
mod guest;
mod later;
mod locate;
mod looks;
mod messages;
mod metadata;
mod network;
mod open;
mod processes;
mod shared_ports;
mod shared_temp;
mod sockets;
mod unix;

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::FlockOperation;
use rustix::io::{Errno, Result};
use sandpen_policy::{Cause, Judge, Plan, Verdict, git};

use self::caller::Caller;
pub use self::locate::leads_to;
use self::locate::{Locator, Place, Target};
use super::calls::{self, At, Call};
use super::mediation::{Mediation, is_direct};
use super::protocol::{Event, Handles, Setup};
use super::sys::seccomp::{Listener, Trapped};
use crate::denials::{FileDenial, Need};
use crate::lock;

pub enum Reply {
    Value(i64),
    /// The kernel carries the call out, under the command's own Landlock domain.
    Pass,
    File(Given),
    /// It has been answered, or another thread will.
    Done,
}

pub struct Given {
    file: OwnedFd,
    close_on_exec: bool,
    /// Nothing depends on the broker's copy being closed by the time the caller goes on.
    at_once: bool,
}

const OK: Reply = Reply::Value(0);

pub struct Broker<'a> {
    setup: &'a Setup,
    plan: &'a Plan,
    mediation: Mediation,
    handles: &'a Handles,
    listener: Arc<Listener>,
    judge: Judge<'a>,
    /// Every command descends from this process.
    spawner: i32,
    locator: Locator<'a>,
    /// The rules under which the commands may write by themselves.
    direct: HashSet<&'a Path>,
    umask: caller::Umask,
    has_turn: bool,
    changed_startup_files: HashSet<PathBuf>,
    drafts: drafts::Drafts,
    temp: shared_temp::SharedTemp,
    own: alive::Alive,
    sockets: sockets::Sockets,
}

impl<'a> Broker<'a> {
    pub fn new(setup: &'a Setup, handles: &'a Handles, listener: Listener, spawner: i32) -> Result<Self> {
        let (plan, mediation) = (&setup.plan, setup.mediation);
        let direct = plan.rules.literal().filter(|rule| is_direct(&plan.rules, rule, mediation.shared_host));
        Ok(Self {
            setup,
            plan,
            mediation,
            handles,
            listener: Arc::new(listener),
            judge: Judge::new(plan),
            spawner,
            locator: Locator::new(plan)?,
            direct: direct.map(|rule| &*rule.path).collect(),
            umask: caller::Umask::default(),
            has_turn: false,
            changed_startup_files: HashSet::new(),
            drafts: drafts::Drafts::default(),
            temp: shared_temp::SharedTemp::new(setup),
            own: alive::Alive::default(),
            sockets: sockets::Sockets::default(),
        })
    }

    /// One call at a time, so that no call of the commands' comes between a check and its act.
    pub fn serve(broker: &Mutex<Self>) {
        let listener = lock(broker).listener.clone();
        let mut has_drafts = false;
        loop {
            let soon = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
            let idle =
                has_drafts && rustix::event::poll(&mut [PollFd::new(&*listener, PollFlags::IN)], Some(&soon)) == Ok(0);
            let trapped = if idle { Err(Errno::INTR) } else { listener.receive() };
            let mut broker = lock(broker);
            broker.settle_drafts();
            match trapped {
                Ok(trapped) => broker.answer(&trapped),
                Err(Errno::NOENT) if has_no_callers(&listener) => break,
                // The caller was interrupted.
                Err(Errno::INTR | Errno::NOENT) => {}
                Err(_) => return,
            }
            broker.end_turn();
            has_drafts = !broker.drafts.is_empty();
        }
        // The init ends the process once it has cleared up.
        loop {
            std::thread::park();
        }
    }

    /// The commands have all ended.
    pub fn finish(&mut self) {
        self.settle_drafts();
        self.end_turn();
        self.temp.clear();
    }

    fn answer(&mut self, trapped: &Trapped) {
        let caller = Caller { id: trapped.id, thread: trapped.thread };
        let reply = self.carry_out(caller, trapped.number, trapped.args);
        self.temp.update_links();
        send(&self.listener, caller, reply);
    }

    fn carry_out(&mut self, caller: Caller, number: i64, args: [u64; 6]) -> Result<Reply> {
        let call = calls::decode(number, args);
        let is_guests_own = matches!(number, libc::SYS_connect | libc::SYS_prlimit64 | libc::SYS_close);
        if self.setup.is_in_guest() && call.map_or(!is_guests_own, |call| self.is_for_the_host(caller, call)) {
            return Ok(Reply::Pass);
        }
        if let Some(reply) = call.and_then(|call| self.look_past_link(caller, number, args, call)) {
            return reply;
        }
        match call {
            Some(Call::Open { at, flags, mode }) => self.open(caller, at, flags, mode),
            Some(Call::MakeFolder { at, mode }) => self.make_folder(caller, at, mode),
            Some(Call::MakeNode { at, mode, device }) => self.make_node(caller, at, mode, device),
            Some(Call::Symlink { target, at }) => self.symlink(caller, target, at),
            Some(Call::Link { from, to, flags }) => self.link(caller, from, to, flags),
            Some(Call::Remove { at, flags }) => self.remove(caller, at, flags),
            Some(Call::Rename { from, to, flags }) => self.rename(caller, from, to, flags),
            Some(Call::Change { at, flags, change }) => self.change(caller, at, flags, change),
            Some(Call::Look { at, runs }) => self.look(caller, at, runs),
            Some(Call::MayWrite { at, flags }) => self.may_write(caller, at, flags),
            None => match number {
                libc::SYS_close => self.close_draft(caller),
                libc::SYS_socket => self.make_socket(args),
                libc::SYS_socketpair => self.make_pair(caller, args),
                libc::SYS_connect => self.connect(caller, args),
                libc::SYS_bind => self.bind(caller, args),
                libc::SYS_listen => self.listen(caller, args),
                libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => self.send_message(caller, number, args),
                _ => self.reach_process(caller, number, args),
            },
        }
    }

    /// Finds what a path leads to. A path that leads nowhere inside may still be a denial: the host may have it.
    fn find(&mut self, caller: Caller, folder: i32, path: &[u8], follow: bool, need: Need) -> Result<Target> {
        let found = self.locate(caller, folder, path, follow, need).map_err(|lost| {
            if let Some(path) = &lost.path {
                let verdict = self.judge.decide(need.access(), path);
                if !verdict.allowed && verdict.git.is_none() {
                    self.report(caller, need, path, verdict.cause(need.access()));
                }
            }
            lost.errno
        })?;
        let bears_on_git = |place: &Place| git::is_marker(&place.path) || place.path.iter().any(|name| name == "hooks");
        match &found {
            Target::Entry(place) if need != Need::Read && bears_on_git(place) && self.take_turn() => {
                self.find(caller, folder, path, follow, need)
            }
            _ => Ok(found),
        }
    }

    /// The entry itself, for calls that never follow its link.
    fn entry(&mut self, caller: Caller, at: At, need: Need) -> Result<Place> {
        match self.find(caller, at.folder, &caller.path(at.path)?, false, need)? {
            Target::Entry(place) => Ok(place),
            Target::Held(_) => Err(Errno::NOENT),
        }
    }

    /// Two sandboxes on one folder could each take a harmless half of a step that plants a hook, so such steps take
    /// turns. True if the turn is new, and what was looked at before it is stale.
    fn take_turn(&mut self) -> bool {
        let locks = |file| rustix::io::retry_on_intr(|| rustix::fs::flock(file, FlockOperation::LockExclusive)).is_ok();
        let new = !self.has_turn && self.handles.lock.as_ref().is_some_and(locks);
        self.has_turn |= new;
        new
    }

    fn end_turn(&mut self) {
        if let Some(file) = self.handles.lock.as_ref().filter(|_| std::mem::take(&mut self.has_turn)) {
            let _ = rustix::fs::flock(file, FlockOperation::Unlock);
        }
    }

    /// Whether the kernel would itself do what this verdict allows.
    fn is_direct(&self, verdict: &Verdict, place: &Place) -> bool {
        verdict.allowed && !place.redirected && verdict.rule.is_some_and(|rule| self.direct.contains(&*rule.path))
    }

    fn deny(&self, caller: Caller, need: Need, path: &Path, cause: Cause) -> Errno {
        self.report(caller, need, path, cause);
        Errno::ACCESS
    }

    fn report(&self, caller: Caller, need: Need, path: &Path, cause: Cause) {
        if need != Need::Read || self.plan.trace_reads {
            let cause = cause.grantable.then(|| self.temp.cause(path)).flatten().unwrap_or(cause);
            let denial = FileDenial { need, path: path.into(), cause };
            self.tell(&Event::Denied { denial, session: caller.session() });
        }
    }

    /// If the launcher is gone, the init is about to end everything.
    fn tell(&self, event: &Event) {
        let _ = self.handles.events.send(event, &[]);
    }

    fn note_change(&mut self, path: &Path) {
        let is_startup = |file: &OsString| path.starts_with(file) || Path::new(file).starts_with(path) && path.is_dir();
        if self.plan.startup_files.iter().any(is_startup)
            && self.changed_startup_files.len() < 100
            && self.changed_startup_files.insert(path.into())
        {
            self.tell(&Event::StartupFileChanged(path.into()));
        }
    }
}

fn has_no_callers(listener: &Listener) -> bool {
    let mut ready = [PollFd::new(listener, PollFlags::IN)];
    rustix::event::poll(&mut ready, Some(&Timespec::default())).is_ok() && ready[0].revents().contains(PollFlags::HUP)
}

fn send(listener: &Listener, caller: Caller, reply: Result<Reply>) {
    match reply {
        Ok(Reply::Value(value)) => listener.answer(caller.id, Ok(value)),
        Ok(Reply::Pass) => listener.pass(caller.id),
        Ok(Reply::File(given)) => _ = give(listener, caller, given, None),
        Ok(Reply::Done) => {}
        Err(errno) => listener.answer(caller.id, Err(errno)),
    }
}

/// Answers with a descriptor. False if the caller did not get it.
fn give(listener: &Listener, caller: Caller, given: Given, number: Option<u32>) -> bool {
    let Given { file, close_on_exec, at_once } = given;
    let result = listener.give(caller.id, &file, close_on_exec, number, at_once);
    // While our copy is open for writing, running the file fails with ETXTBSY.
    drop(file);
    if !at_once || result.is_err() {
        listener.answer(caller.id, result);
    }
    result.is_ok()
}
