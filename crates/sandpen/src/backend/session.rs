//! What every back end offers once it has started: running commands, and ending them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Instant;

use sandpen_policy::Plan;

use crate::stdio::{Handle, SocketHandle};
use crate::{Error, ErrorKind};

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
    pub joined: Option<Joined>,
    pub guise: Option<Guise>,
}

/// For a command of sandpen's own, whose words would mean nothing to the user.
#[derive(Clone)]
pub struct Guise {
    /// What the history and the audit log call it.
    pub title: Vec<OsString>,
    /// A command that does the same, for the gate and for hints.
    pub like: Vec<OsString>,
}

/// For a command that another process stands for.
#[derive(Clone)]
pub struct Joined {
    #[cfg(target_os = "linux")]
    pub inherited: sandpen_confine::inherited::Inherited,
    /// Its standard input is a terminal that was made for it.
    pub has_terminal: bool,
    /// Gets the signal that has stopped it.
    pub on_stop: Arc<dyn Fn(i32) + Send + Sync>,
}

pub trait Session: Send + Sync {
    fn spawn(&self, job: Job) -> Result<Box<dyn Process>, Error>;

    /// A new, unbound socket in the sandbox's network.
    fn socket(&self, ipv6: bool, datagram: bool) -> std::io::Result<SocketHandle>;

    /// The leading end of a new pseudo-terminal.
    fn terminal(&self) -> std::io::Result<Handle> {
        crate::terminal::open()
    }

    /// Whether any process that a command has started is left.
    fn has_processes(&self) -> bool {
        true
    }

    /// For a sandbox that began with no host: leads its connections to the gateway from now on.
    fn use_gateway(&self) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    /// Ends the steps of what commands have left in the background.
    fn end_background_steps(&self) {}

    /// Whether one of the sandbox's own folders, which lie over the host's, has this path.
    fn has_entry(&self, _: &std::path::Path) -> bool {
        false
    }

    /// Whether a command has read this `.env` file's stand-ins since it was last asked.
    fn has_read_dotenv(&self, _: &std::path::Path) -> bool {
        false
    }

    /// Starts a further session under a plan with more paths, and fits the plan to the back end. It shares this one's
    /// temp folders and network, and stops with it. Only for a context that takes grants.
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

    /// When it ends, so does what it started.
    fn condemn(&self) {}

    fn signal_group(&self, signal: i32) {
        self.signal(signal);
    }

    /// Ends the command and what it started.
    fn kill(&self);
}

pub(super) fn takes_no_paths(plan: &Plan) -> Error {
    let message = format!("the {} back end can't be granted a path while it runs; use --read or --write", plan.backend);
    Error::new(ErrorKind::Refused, message)
}
