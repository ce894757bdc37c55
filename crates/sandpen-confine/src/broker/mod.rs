//! The broker: it answers the calls that the seccomp filter traps. `dispatch` has the way that each takes.
//!
//! The caller's memory and descriptors can change at any moment. So each argument is read once, and the broker acts on
//! its own copy.

mod caller;
mod dispatch;
mod fs;
mod history;
mod later;
mod net;
mod refusals;
mod reply;
mod report;
mod resolve;
mod signals;
mod surroundings;

use std::sync::{Mutex, MutexGuard, TryLockError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use sandpen_policy::{Checker, Plan};

pub use self::fs::dotenv::Watch;
use self::resolve::Locator;
pub use self::resolve::leads_to;
use self::surroundings::{SharedTemp, Surroundings};
use crate::calls::table::{self, Row};
use crate::compile::filter::Action;
use crate::compile::mediation::Mediation;
use crate::notes::Notes;
use crate::protocol::{Handles, Setup};
use crate::sys::seccomp::Listener;

/// How often the broker looks at what it waits for: drafts, FIFOs and ports.
const TICK: Duration = Duration::from_millis(3);
/// How long the end of a sandbox waits for a call that is under way.
const LAST_CALL: Duration = Duration::from_millis(500);

pub struct Broker<'a> {
    setup: &'a Setup,
    plan: &'a Plan,
    mediation: Mediation,
    handles: &'a Handles,
    listener: &'static Listener,
    refusing: Vec<(&'static Row, Action)>,
    checker: Checker<'a>,
    locator: Locator<'a>,
    surroundings: &'static dyn Surroundings,
    /// Every command descends from this process.
    spawner: i32,
    files: fs::Files<'a>,
    dotenvs: fs::dotenv::Dotenvs,
    history: history::History<'a>,
    network: net::Network,
    /// A connection to the loopback may be the gateway's.
    has_gateway: bool,
    temp: SharedTemp,
    last_tick: Instant,
}

impl<'a> Broker<'a> {
    pub fn new(
        setup: &'a Setup,
        handles: &'a Handles,
        notes: &'a Notes,
        listener: Listener,
        spawner: i32,
    ) -> Result<Self> {
        Ok(Self {
            setup,
            plan: &setup.plan,
            mediation: setup.mediation,
            handles,
            listener: Box::leak(listener.into()),
            refusing: table::refusing(&setup.mediation),
            checker: Checker::new(&setup.plan, notes.path().as_deref()),
            locator: Locator::new(&setup.plan)?,
            surroundings: surroundings::of(setup),
            spawner,
            files: fs::Files::new(setup, notes),
            dotenvs: fs::dotenv::Dotenvs::new(&setup.plan, notes.path().as_deref()),
            history: history::History::new(setup, handles, spawner)?,
            network: net::Network::default(),
            has_gateway: setup.gateway,
            temp: SharedTemp::new(setup),
            last_tick: Instant::now(),
        })
    }

    /// One call at a time, so that no call of the commands' comes between a check and its act.
    pub fn serve(broker: &Mutex<Self>) {
        let listener = lock(broker).listener;
        let mut is_waiting = false;
        // A copy that was made in an earlier run may have the stand-ins of any of them.
        let _ = Some(lock(broker)).filter(|it| it.dotenvs.are_answered()).map(|mut broker| broker.begin_dotenvs());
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
            broker.files.turns.end();
            is_waiting = broker.files.is_waiting() || broker.dotenvs.is_waiting() || broker.network.is_waiting();
        }
        // The init ends the process once it has cleared up.
        loop {
            std::thread::park();
        }
    }

    /// Sees to what may have happened without a call.
    fn tend(&mut self) {
        let is_due = self.last_tick.elapsed() >= TICK;
        self.tend_drafts();
        self.tend_dotenvs(false);
        self.tend_git_commands();
        self.files.fifo_readers.tend(self.listener, is_due);
        if is_due {
            self.tend_tethers();
            self.tend_servers();
            self.last_tick = Instant::now();
        }
    }

    /// Ends the steps that have come to a pause. A busy broker is asked again later.
    pub fn tend_steps(broker: &Mutex<Self>) {
        broker.try_lock().into_iter().for_each(|broker| broker.history.tend());
    }

    pub fn use_gateway(broker: &Mutex<Self>) {
        lock(broker).has_gateway = true;
    }

    pub fn end_steps(broker: &Mutex<Self>, command: Option<u64>) {
        let mut broker = lock(broker);
        broker.tend_drafts();
        broker.tend_git_commands();
        broker.tend_dotenvs(true);
        broker.files.turns.end();
        broker.history.end(command);
    }

    /// The host may have done anything since the last one.
    pub fn await_command(broker: &Mutex<Self>) {
        let mut broker = lock(broker);
        broker.checker.guard.begin_anew();
        broker.forget_other_names();
    }

    pub fn settle_dotenvs(broker: &Mutex<Self>) {
        let mut broker = lock(broker);
        broker.tend_dotenvs(true);
        let _ = broker.send_on(crate::protocol::Errand::CatchUp, &[]);
    }

    pub fn has_read(broker: &Mutex<Self>, dotenv: &std::path::Path) -> bool {
        lock(broker).was_dotenv_read(dotenv)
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
        broker.tend_drafts();
        broker.tend_git_commands();
        broker.finish_dotenvs();
        broker.files.turns.end();
        broker.files.left_out.clear();
        broker.history.finish();
        broker.checker.guard.absent.store();
        broker.surroundings.finish(&broker);
        broker.temp.clear();
        Some(broker)
    }
}

fn has_no_callers(listener: &Listener) -> bool {
    let mut ready = [PollFd::new(listener, PollFlags::IN)];
    rustix::event::poll(&mut ready, Some(&Timespec::default())).is_ok() && ready[0].revents().contains(PollFlags::HUP)
}

/// No state behind a lock here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
