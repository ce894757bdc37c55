//! The flags that make the last layer of policy.

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use sandpen::inside::Status;
use sandpen::{Backend, Builder, Guarantee, Mode};
use sandpen_policy::settings::{Files, Limits};
use sandpen_policy::units::{Size, Timeout};
use sandpen_policy::{Machine, Plan, Policy, Request};

use crate::gate_options::GateOptions;
use crate::network_options::NetworkOptions;
use crate::output::say;

macro_rules! one_of {
    ($words:ty) => {
        PossibleValuesParser::new(<$words>::ALL.iter().map(|word| word.name())).try_map(|word| word.parse::<$words>())
    };
}

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Policy", args_override_self = true)]
pub struct Options {
    /// How much may be read and written before any other rule [default: workspace]
    #[arg(long, value_parser = one_of!(Mode))]
    mode: Option<Mode>,
    /// The project's folder [default: the git checkout around the current directory, or else that directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Where the program starts; it grants nothing
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// A policy file, on top of the system's, the user's and the project's
    #[arg(long, value_name = "FILE")]
    policy: Vec<PathBuf>,
    /// A named piece of policy; `sandpen profiles` lists them
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,
    /// Make a path readable
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Make a path readable and writable; with / at its end, a missing folder is made
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// The same for a file, which is made empty if it is missing
    #[arg(long, value_name = "FILE")]
    write_new: Vec<PathBuf>,
    /// Make a folder writable, with changes private to this workspace
    #[arg(long, value_name = "DIR")]
    cache: Vec<PathBuf>,
    /// Keep a path or pattern from being changed
    #[arg(long, value_name = "PATTERN")]
    protect: Vec<PathBuf>,
    /// Keep a path or pattern from being read or changed
    #[arg(long, value_name = "PATTERN")]
    hide: Vec<PathBuf>,
    /// Allow a Unix socket of the host
    #[arg(long, value_name = "PATH")]
    socket: Vec<PathBuf>,
    /// Allow a device, or "gpu" for the usual set
    #[arg(long, value_name = "PATH")]
    device: Vec<PathBuf>,

    /// Pass a variable in, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// End a command after this time: 90, 30s, 10m
    #[arg(long, value_name = "TIME")]
    timeout: Option<Timeout>,
    /// Limit memory: 512MiB, 4GiB
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Limit processes and threads
    #[arg(long, value_name = "COUNT")]
    processes: Option<NonZeroU32>,
    /// What confines the command [default: auto]
    #[arg(long, value_parser = one_of!(Backend))]
    backend: Option<Backend>,
    /// The image for --backend container [default: the host's system folders]
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// Native file speed; gives up future-paths, git-guard and history
    #[arg(long)]
    no_broker: bool,
    /// Record no history, so nothing can be undone
    #[arg(long)]
    no_history: bool,
    /// Go on although the back end lacks this guarantee
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = one_of!(Guarantee))]
    accept_unenforced: Vec<Guarantee>,
    /// Report denied reads too (slower)
    #[arg(long)]
    trace_reads: bool,
    #[command(flatten)]
    network: NetworkOptions,
    #[command(flatten)]
    gate: GateOptions,
}

impl Options {
    pub fn request(self) -> Request {
        let mut request = Request {
            workspace: self.workspace,
            cwd: self.cwd,
            policy_files: self.policy,
            binary: std::env::current_exe().ok().filter(|path| path.exists()),
            trace_reads: self.trace_reads,
            new_files: self.write_new.clone(),
            ..Request::default()
        };
        let flags = &mut request.flags;
        (flags.mode, flags.backend, flags.accept_unenforced) = (self.mode, self.backend, self.accept_unenforced);
        flags.container.image = self.image;
        flags.profiles = self.profile;
        flags.broker = self.no_broker.then_some(false);
        flags.history.enabled = self.no_history.then_some(false);
        flags.files = Files {
            read: self.read,
            write: [self.write, self.write_new].concat(),
            cache: self.cache,
            protect: self.protect,
            hide: self.hide,
            sockets: self.socket,
            devices: self.device,
        };

        flags.limits = Limits { timeout: self.timeout, memory: self.memory, processes: self.processes };
        for entry in self.env {
            match entry.split_once('=') {
                Some((name, value)) => _ = flags.env.set.insert(name.into(), value.into()),
                None => flags.env.pass.push(entry),
            }
        }
        self.network.add_to(&mut request);
        self.gate.add_to(&mut request);
        request
    }

    /// The same, for a command that runs nothing.
    pub fn question(self) -> Request {
        Request { runs_nothing: true, ..self.request() }
    }

    pub fn in_workspace(self, folder: &Path) -> Self {
        Self { workspace: Some(folder.into()), cwd: None, ..self }
    }

    /// The plan to answer questions about: that of the sandbox around us, or the one that `run` would use.
    pub fn plan(self) -> anyhow::Result<Plan> {
        self.plan_for(Vec::new())
    }

    /// The same for a command with these arguments, which can bring links with them.
    pub fn plan_for(self, argv: Vec<std::ffi::OsString>) -> anyhow::Result<Plan> {
        if let Some(status) = Status::read() {
            if self != Self::default() {
                say("inside a sandbox this answers about that sandbox, so the policy flags are ignored");
            }
            return Ok(status.context("cannot ask the sandbox around this process")?.plan);
        }
        let request = Request { argv, ..self.question() };
        let plan = match Builder::from(request.clone()).plan() {
            Ok(plan) => plan,
            Err(error) if error.kind() == sandpen::ErrorKind::Policy => return Err(error.into()),
            Err(error) => {
                say(error);
                let machine = Machine::current()?;
                let policy = Policy::load(&machine, &request)?;
                Plan::of(&policy, &machine, &request, policy.broker())?
            }
        };
        plan.notices.iter().for_each(say);
        Ok(plan)
    }
}
