//! What every back end offers, and the choice among them.

#[cfg(unix)]
mod caught;
#[cfg(target_os = "linux")]
pub mod linux;
pub mod macos;
#[cfg(any(not(target_os = "linux"), test))]
mod proof;
mod unmounted;
pub mod windows;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Instant;

use sandpen_policy::{Backend, Guarantee, Machine, Plan, Policy, Request};

#[cfg(target_os = "linux")]
pub use self::linux as platform;
#[cfg(target_os = "macos")]
pub use self::macos as platform;
#[cfg(windows)]
pub use self::windows as platform;
use crate::denials::Journal;
use crate::egress::Egress;
use crate::stdio::{Handle, SocketHandle};
use crate::{Error, ErrorKind};

/// The back ends that are used only when named.
pub const ONLY_BY_NAME: &[Backend] =
    if cfg!(target_os = "linux") { &[Backend::Container, Backend::Microvm] } else { &[] };

/// What one of those lacks on this host, with the remedy. Nothing is started.
pub fn missing_for(backend: Backend, plan: &Plan) -> Option<String> {
    #[cfg(target_os = "linux")]
    return linux::missing_for(backend, plan);
    #[cfg(not(target_os = "linux"))]
    Some(format!("{backend} needs Linux, and this is {}", plan.backend))
}

/// What a back end is started with.
pub struct Context {
    pub machine: Machine,
    pub request: Request,
    /// Back ends leave this alone, and go by the plan.
    pub policy: Policy,
    pub hooks: crate::approval::Hooks,
    /// The commands use the launcher's own streams, and may open them again by name.
    pub shares_streams: bool,
    /// Nothing will be run, so a guarantee that is missing is listed and not refused.
    pub only_looking: bool,
}

impl Context {
    pub fn wants_broker(&self) -> bool {
        self.policy.broker()
    }

    pub fn plan(&self, backend: Backend, broker: bool) -> Result<Plan, Error> {
        let mut plan = Plan::of(&self.policy, &self.machine, &self.request, broker)?;
        plan.backend = backend;
        plan.state_folders.iter().try_for_each(|folder| folder.furnish())?;
        Ok(plan)
    }
}

/// Why this host doesn't allow a back end.
pub struct Unavailable(pub String);

pub struct Running {
    pub session: Box<dyn Session>,
    pub journal: Arc<Journal>,
    pub egress: Arc<Egress>,
}

impl Running {
    /// Ends the processes, then the gateway that they used, then the record of both.
    pub fn close(&self) {
        self.session.close();
        self.egress.close();
        self.journal.recorder().close();
    }
}

pub struct Job {
    /// The command's number in the journal.
    pub entry: u64,
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    pub streams: [Handle; 3],
    /// This process stands for the command: see `Command::foreground`.
    pub foreground: bool,
    /// Its standard input is a terminal that was made for it.
    pub own_terminal: bool,
}

pub trait Session: Send + Sync {
    fn spawn(&self, job: Job) -> Result<Box<dyn Process>, Error>;

    /// A new, unbound socket in the sandbox's network.
    fn socket(&self, ipv6: bool, datagram: bool) -> std::io::Result<SocketHandle>;

    /// The leading end of a new pseudo-terminal.
    fn terminal(&self) -> std::io::Result<Handle> {
        crate::terminal::open()
    }

    /// Starts a further session under a plan with more paths, and fits the plan to the back end. It shares this one's
    /// temp folders and network, and stops with it. Only for a context whose hooks take grants.
    fn widen(&self, plan: &mut Plan) -> Result<Box<dyn Session>, Error> {
        Err(takes_no_paths(plan))
    }

    /// Ends every process in the sandbox without waiting, so that any thread may call it.
    fn stop(&self);

    /// Ends every process in the sandbox, and returns once they are gone and their denials are in.
    fn close(&self);
}

pub trait Process: Send + Sync {
    /// `None` if the deadline came first. The status is given once.
    fn wait(&self, deadline: Option<Instant>) -> Result<Option<ExitStatus>, Error>;

    fn is_running(&self) -> bool;

    fn signal(&self, signal: i32);

    /// Ends the command and what it started.
    fn kill(&self);
}

/// Starts the back end that the policy names, or the strongest that works here.
pub fn start(context: &Context) -> Result<Running, Error> {
    let asked = context.policy.backend();
    let mut reasons = Vec::new();
    let candidates = platform::BACKENDS.iter().filter(|&&backend| asked == Backend::Auto || asked == backend);
    for &backend in candidates.chain(ONLY_BY_NAME.iter().filter(|&&backend| asked == backend)) {
        match platform::start(backend, context)? {
            Ok(running) => return Ok(running),
            Err(Unavailable(reason)) => reasons.push(format!("{backend}: {reason}")),
        }
    }
    if reasons.is_empty() {
        reasons.push(format!("{asked}: not a back end of this system"));
    }
    let lead = if context.only_looking { "" } else { "nothing was run, since no back end can confine it here: " };
    Err(Error::confinement(format!("{lead}{}", reasons.join(". "))))
}

/// The policy in the back end's own terms, on any system.
pub fn native(machine: Machine, request: Request) -> Result<String, Error> {
    let policy = Policy::load(&machine, &request)?;
    let backend = if policy.backend() == Backend::Auto { platform::BACKENDS[0] } else { policy.backend() };
    let context =
        Context { machine, request, policy, hooks: Default::default(), shares_streams: false, only_looking: true };
    match backend {
        Backend::Seatbelt => macos::native(&context),
        Backend::Windows => windows::native(&context),
        _ => {
            let problem =
                format!("the {backend} back end has no native form; add --backend seatbelt or --backend windows");
            Err(Error::new(ErrorKind::Policy, problem))
        }
    }
}

/// Notes the guarantees that a back end lacks, each with its remedy, and refuses unless the policy accepts them.
pub fn accept_gaps(plan: &mut Plan, gaps: BTreeMap<Guarantee, String>, context: &Context) -> Result<(), Error> {
    plan.unenforced.extend(gaps.keys());
    let refused: Vec<_> = gaps.iter().filter(|(guarantee, _)| !plan.accepted.contains(guarantee)).collect();
    if refused.is_empty() || context.only_looking {
        plan.remedies = gaps;
        return Ok(());
    }
    let reasons: Vec<_> = refused.iter().map(|(guarantee, remedy)| format!("{guarantee} ({remedy})")).collect();
    let flags: String = refused.iter().map(|(guarantee, _)| format!(" --accept-unenforced {guarantee}")).collect();
    let message = format!(
        "the {} back end can't enforce {} here; to go on without, add{flags}",
        plan.backend,
        reasons.join(", ")
    );
    Err(Error::new(ErrorKind::Unenforced, message))
}

/// So that nobody is asked for what can't be given.
pub fn check_takes_paths(plan: &Plan) -> Result<(), Error> {
    let widens = cfg!(target_os = "linux") && platform::BACKENDS.contains(&plan.backend);
    if widens { Ok(()) } else { Err(takes_no_paths(plan)) }
}

fn takes_no_paths(plan: &Plan) -> Error {
    let message = format!("the {} back end can't be granted a path while it runs; use --read or --write", plan.backend);
    Error::new(ErrorKind::Refused, message)
}
