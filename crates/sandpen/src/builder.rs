//! The last layer of policy, given in code.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use sandpen_policy::units::{Size, Timeout};
use sandpen_policy::{Machine, Policy, Request};

use crate::approval::Hooks;
use crate::self_test::first_run;
use crate::terms::Terms;
use crate::{Backend, Error, ErrorKind, Guarantee, Mode, Sandbox};

/// Describes a [`Sandbox`]. Each method does what the flag of that name does, on top of the system's, the user's and the
/// workspace's policy files. A relative path starts at the current directory.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    pub(crate) request: Request,
    /// The first value that could not be read.
    pub(crate) mistake: Option<String>,
    pub(crate) hooks: Hooks,
    pub(crate) is_for_one_command: bool,
}

/// Starts from settings that are held as a value, such as parsed flags.
impl From<Request> for Builder {
    fn from(request: Request) -> Self {
        Self { request, ..Self::default() }
    }
}

impl Sandbox {
    /// Starts a sandbox with the default policy, for the project around the current directory.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Describes a sandbox.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

macro_rules! path_lists {
    ($($(#[$doc:meta])* $method:ident => $list:ident,)*) => {$(
        $(#[$doc])*
        pub fn $method(mut self, path: impl Into<PathBuf>) -> Self {
            self.request.flags.files.$list.push(path.into());
            self
        }
    )*};
}

impl Builder {
    /// The project's folder. Without it, the git checkout around the current directory, or else that directory.
    /// The home, a folder above it or a shared one such as `/tmp` is the workspace only if it is named here.
    pub fn workspace(mut self, folder: impl Into<PathBuf>) -> Self {
        self.request.workspace = Some(folder.into());
        self
    }

    /// Adds a policy file, after the workspace's and before this builder's own settings.
    pub fn policy_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.request.policy_files.push(file.into());
        self
    }

    /// Adds a named piece of policy, such as `"claude"` or `"ssh"`, before this builder's own settings.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.request.flags.profiles.push(name.into());
        self
    }

    /// How much may be read and written before any other rule.
    pub fn mode(mut self, mode: Mode) -> Self {
        self.request.flags.mode = Some(mode);
        self
    }

    /// What confines the commands.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.request.flags.backend = Some(backend);
        self
    }

    /// The image for [`Backend::Container`]. Without one, the host's system folders.
    pub fn image(mut self, name: impl Into<String>) -> Self {
        self.request.flags.container.image = Some(name.into());
        self
    }

    /// False gives native file speed, and gives up [`Guarantee::FuturePaths`] and [`Guarantee::GitGuard`].
    pub fn broker(mut self, on: bool) -> Self {
        self.request.flags.broker = Some(on);
        self
    }

    /// False records no history, so nothing can be undone.
    pub fn record_history(mut self, on: bool) -> Self {
        self.request.flags.history.enabled = Some(on);
        self
    }

    /// Goes on although the back end lacks this guarantee.
    pub fn accept_unenforced(mut self, guarantee: Guarantee) -> Self {
        self.request.flags.accept_unenforced.push(guarantee);
        self
    }

    path_lists! {
        /// Makes a path readable.
        read => read,
        /// Makes a path readable and writable.
        write => write,
        /// Makes a folder writable, with changes private to this workspace.
        cache => cache,
        /// Keeps a path, or all that a pattern matches, from being changed.
        protect => protect,
        /// Keeps a path, or all that a pattern matches, from being read or changed.
        hide => hide,
        /// Lets commands connect to a Unix socket of the host.
        socket => sockets,
        /// Lets commands use a device, or with `"gpu"` the usual set.
        device => devices,
    }

    /// Gives commands the host's network, unfiltered.
    pub fn open_network(mut self, open: bool) -> Self {
        self.request.flags.network.open = Some(open);
        self
    }

    /// Passes this process's variable in. A name with `*` never passes what looks like a secret.
    pub fn pass_env(mut self, name: impl Into<String>) -> Self {
        self.request.flags.env.pass.push(name.into());
        self
    }

    /// Sets a variable for every command.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.request.flags.env.set.insert(name.into(), value.into());
        self
    }

    /// How long each command may run.
    pub fn timeout(mut self, time: Duration) -> Self {
        self.request.flags.limits.timeout = Some(Timeout(time));
        self
    }

    /// The memory of all commands together, in bytes.
    pub fn memory(mut self, bytes: u64) -> Self {
        self.request.flags.limits.memory = Some(Size(bytes));
        self
    }

    /// How many processes and threads there may be at one time.
    pub fn processes(mut self, count: NonZeroU32) -> Self {
        self.request.flags.limits.processes = Some(count);
        self
    }

    /// Reports denied reads too. Every open then goes through the broker, which is slower.
    pub fn trace_reads(mut self, on: bool) -> Self {
        self.request.trace_reads = on;
        self
    }

    /// Starts the sandbox. It fails rather than enforce less than the policy asks.
    pub fn build(self) -> Result<Sandbox, Error> {
        self.start(false)
    }

    /// See `Terms` for `only_looking`.
    pub(crate) fn start(self, only_looking: bool) -> Result<Sandbox, Error> {
        #[cfg(target_os = "linux")]
        self.is_for_one_command.then(crate::backend::linux::use_one_heap);
        let (machine, mut policy) = self.load()?;
        let Self { request, hooks, is_for_one_command: shares_streams, .. } = self;
        policy.add_stored_grants(&machine, &request)?;
        let terms = Terms::new(machine, request, policy, crate::apart::run);
        first_run::start(Terms { hooks, shares_streams, only_looking, ..terms })
    }

    pub(crate) fn load(&self) -> Result<(Machine, Policy), Error> {
        self.check_values()?;
        let mut machine = Machine::current()?;
        for (name, value) in &self.request.launcher_env {
            machine.env.remove(std::ffi::OsStr::new(name));
            machine.env.extend(value.iter().map(|value| (name.into(), value.into())));
        }
        let policy = Policy::load(&machine, &self.request)?;
        if !cfg!(feature = "gate") && policy.has_gate() {
            let cause = if policy.sets_gate() { "a `gate` setting" } else { "the mode `assistant`" };
            let problem =
                format!("{cause} needs the gate, and this sandpen was built without the cargo feature `gate`");
            return Err(Error::new(ErrorKind::Policy, problem));
        }
        Ok((machine, policy))
    }

    pub(crate) fn check_values(&self) -> Result<(), Error> {
        self.mistake.as_ref().map_or(Ok(()), |mistake| Err(Error::new(ErrorKind::Policy, mistake)))
    }
}
