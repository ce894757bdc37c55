//! The broker: it answers the calls that the seccomp filter traps. See docs/linux.md.
//!
//! The caller's memory and descriptors can change at any moment. So each argument is read once, and the broker acts on
//! its own copy. It lets the kernel go on with a call only where the kernel's verdict is safe whatever the arguments.

mod caller;
mod fs;
mod later;
mod net;
mod resolve;
mod signals;
mod surroundings;

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use sandpen_policy::{Cause, FileDenial, Judge, Need, Plan, Verdict, guard};

use self::caller::Caller;
use self::fs::{drafts, fifo_readers, left_out, open, pid_files, shown_configs, turns};
use self::net::{alive, sockets, tethers};
pub use self::resolve::leads_to;
use self::resolve::{Locator, Place, Target};
use self::surroundings::shared_temp;
use crate::calls::{self, At, Call};
use crate::compile::mediation::{Mediation, is_direct};
use crate::notes::Notes;
use crate::protocol::{Event, Handles, Setup};
use crate::sys::seccomp::{Listener, Trapped};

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
    /// It is emptied once the caller has it, so that a call that fails for want of a descriptor changes nothing.
    truncate: bool,
}

/// How often the broker looks at what it waits for: drafts, FIFOs and ports.
const TICK: Duration = Duration::from_millis(3);
/// How long the end of a sandbox waits for a call that is under way.
const LAST_CALL: Duration = Duration::from_millis(500);

const OK: Reply = Reply::Value(0);

pub struct Broker<'a> {
    setup: &'a Setup,
    plan: &'a Plan,
    mediation: Mediation,
    handles: &'a Handles,
    listener: &'static Listener,
    notes: &'a Notes,
    judge: Judge<'a>,
    /// Every command descends from this process.
    spawner: i32,
    locator: Locator<'a>,
    /// The rules under which the commands may write by themselves.
    direct: HashSet<&'a Path>,
    umask: caller::Umask,
    turns: turns::Turns<'a>,
    changed_startup_files: HashSet<PathBuf>,
    drafts: drafts::Drafts,
    /// One that the current call completes.
    new_git_folder: Option<PathBuf>,
    left_out: left_out::LeftOut,
    pid_files: pid_files::Written,
    shown_configs: shown_configs::Copies,
    fifo_readers: fifo_readers::FifoReaders,
    tethers: Vec<tethers::Tether>,
    last_tick: Instant,
    temp: shared_temp::SharedTemp,
    own: alive::Alive,
    sockets: sockets::Sockets,
}

impl<'a> Broker<'a> {
    pub fn new(
        setup: &'a Setup,
        handles: &'a Handles,
        notes: &'a Notes,
        listener: Listener,
        spawner: i32,
    ) -> Result<Self> {
        let (plan, mediation) = (&setup.plan, setup.mediation);
        let direct = plan.rules.literal().filter(|rule| is_direct(&plan.rules, rule, mediation.shared_host));
        Ok(Self {
            setup,
            plan,
            mediation,
            handles,
            listener: Box::leak(listener.into()),
            notes,
            judge: Judge::with_notes(plan, notes.path().as_deref()),
            spawner,
            locator: Locator::new(plan)?,
            direct: direct.map(|rule| &*rule.path).collect(),
            umask: caller::Umask::default(),
            turns: turns::Turns::new(notes.turns.as_ref()),
            changed_startup_files: HashSet::new(),
            drafts: drafts::Drafts::default(),
            new_git_folder: None,
            left_out: left_out::LeftOut::default(),
            pid_files: pid_files::Written::new(),
            shown_configs: shown_configs::Copies::new(),
            fifo_readers: fifo_readers::FifoReaders::default(),
            tethers: Vec::new(),
            last_tick: Instant::now(),
            temp: shared_temp::SharedTemp::new(setup),
            own: alive::Alive::default(),
            sockets: sockets::Sockets::default(),
        })
    }

    /// One call at a time, so that no call of the commands' comes between a check and its act.
    pub fn serve(broker: &Mutex<Self>) {
        let listener = lock(broker).listener;
        let mut is_waiting = false;
        loop {
            let soon = TICK.try_into().ok();
            let idle =
                is_waiting && rustix::event::poll(&mut [PollFd::new(listener, PollFlags::IN)], soon.as_ref()) == Ok(0);
            let trapped = if idle { Err(Errno::INTR) } else { listener.receive() };
            let mut broker = lock(broker);
            if is_waiting {
                broker.tend();
            }
            match trapped {
                Ok(trapped) => broker.answer(&trapped),
                Err(Errno::NOENT) if has_no_callers(listener) => break,
                // The caller was interrupted.
                Err(Errno::INTR | Errno::NOENT) => {}
                Err(_) => return,
            }
            broker.turns.end();
            is_waiting = !(broker.drafts.is_empty() && broker.fifo_readers.is_empty() && broker.tethers.is_empty());
        }
        // The init ends the process once it has cleared up.
        loop {
            std::thread::park();
        }
    }

    /// Sees to what may have happened without a call.
    fn tend(&mut self) {
        let is_due = self.last_tick.elapsed() >= TICK;
        self.settle_drafts();
        self.fifo_readers.tend(self.listener, is_due);
        if is_due {
            self.tend_tethers();
            self.last_tick = Instant::now();
        }
    }

    /// The commands have all ended. A broker that is stuck in a call, as on a disk that doesn't answer, is left to it.
    pub fn finish(broker: &Mutex<Self>) -> Option<MutexGuard<'_, Self>> {
        let began = Instant::now();
        let mut broker = loop {
            match broker.try_lock() {
                Err(TryLockError::WouldBlock) if began.elapsed() < LAST_CALL => std::thread::sleep(TICK / 30),
                taken => break taken.ok()?,
            }
        };
        broker.settle_drafts();
        broker.turns.end();
        broker.left_out.clear();
        broker.judge.guard.absent.store();
        broker.remember_pid_files();
        broker.temp.clear();
        Some(broker)
    }

    fn answer(&mut self, trapped: &Trapped) {
        let caller = Caller { id: trapped.id, thread: trapped.thread, listener: Some(self.listener) };
        self.keep_spare_fd(caller, trapped.number, trapped.args[0]);
        let reply = self.carry_out(caller, trapped.number, trapped.args);
        self.temp.update_links();
        if let Some(git) = self.new_git_folder.take() {
            self.judge.guard.note_git_folder(&git);
        }
        send(self.listener, caller, reply);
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
        if let Some(Call::Look { at, .. }) = call
            && let Some(reply) = self.look_at_shown_config(caller, at, number, args)
        {
            return reply;
        }
        if let Some(Call::Look { at, .. } | Call::MayWrite { at, .. }) = call
            && let Some(reply) = self.look_at_alias(caller, at, number, args)
        {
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
                libc::SYS_close if args[0] as u32 == crate::compile::filter::DRAFT_FD => self.close_draft(caller),
                libc::SYS_close | libc::SYS_close_range => Ok(Reply::Pass),
                libc::SYS_setsockopt => self.reuse_address(caller, args),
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
                if !verdict.allowed && verdict.part.is_none() {
                    self.report(caller, need, path, verdict.cause(need.access(), path));
                }
            }
            lost.errno
        })?;
        if let Target::Entry(place) = &found
            && need.access() == sandpen_policy::Access::Write
            && let Some(at_stake) = guard::folder_at_stake(&place.path)
            && self.take_turn(caller, &place.path, at_stake)?
        {
            return self.find(caller, folder, path, follow, need);
        }
        Ok(found)
    }

    /// The entry itself, for calls that never follow its link.
    fn entry(&mut self, caller: Caller, at: At, need: Need) -> Result<Place> {
        match self.find(caller, at.folder, &caller.path(at.path)?, false, need)? {
            Target::Entry(place) => Ok(place),
            Target::Held(_) => Err(Errno::NOENT),
        }
    }

    /// For a change to `path`. True if the turn is new, and what was looked at before it is stale.
    fn take_turn(&mut self, caller: Caller, path: &Path, folder: &Path) -> Result<bool> {
        if !self.plan.rules.around(path).any(|rule| rule.is_guarded()) {
            return Ok(false);
        }
        let stopped = "another sandbox is stopped in the middle of a change to this folder; continue or end that one";
        self.turns.take(folder).map_err(|_| self.deny(caller, Need::Create, path, Cause::fixed(stopped)))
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
        self.note_pid_file(path);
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
    let Given { file, close_on_exec, at_once, truncate } = given;
    let mut result = listener.give(caller.id, &file, close_on_exec, number, at_once);
    if truncate && result.is_ok() {
        // The caller's own descriptor may be one that can't write.
        let anew = |_| open::Open::new(libc::O_WRONLY | libc::O_TRUNC | libc::O_NONBLOCK, 0).again(&file).map(drop);
        result = rustix::fs::ftruncate(&file, 0).or_else(anew).and(result);
    }
    // While our copy is open for writing, running the file fails with ETXTBSY.
    drop(file);
    if !at_once || result.is_err() {
        listener.answer(caller.id, result);
    }
    result.is_ok()
}

/// No state behind a lock here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
