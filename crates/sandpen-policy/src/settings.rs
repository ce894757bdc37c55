//! One layer of policy, as a file or the flags give it.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::network::{Audit, Network, Secret};
use crate::text::closest;
use crate::units::{Size, Timeout};
use crate::{Error, Result};

/// The most rules that one policy may have, over all its layers.
pub const RULE_LIMIT: usize = 10_000;

/// An enum that is written as one of a few words.
macro_rules! words {
    ($(#[$meta:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* #[serde(rename = $word)] $variant,)*
        }

        impl $name {
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word for it in policies, flags and reports.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
                to.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(word: &str) -> std::result::Result<Self, String> {
                let found = Self::ALL.iter().copied().find(|known| known.name() == word);
                found.ok_or_else(|| format!("expected one of: {}", [$($word),*].join(", ")))
            }
        }
    };
}

words! {
    /// How much a command may read and write before any other rule.
    Mode {
        /// Reads as `workspace` does; writes only private temp folders and caches.
        ReadOnly = "read-only",
        /// Reads the system, toolchains and the workspace; writes the workspace.
        Workspace = "workspace",
        /// Reads and writes what the user may, but for credentials, system folders and what runs later.
        Assistant = "assistant",
    }
}

words! {
    /// What confines the command.
    Backend {
        /// The strongest back end that works on this host.
        Auto = "auto",
        /// Linux user, mount, PID, IPC and network namespaces.
        Namespaces = "namespaces",
        /// The same namespaces, made by the system's `bwrap`.
        Bubblewrap = "bubblewrap",
        /// Landlock and seccomp alone, for hosts that allow no namespaces.
        Landlock = "landlock",
        /// A Podman or Docker container. Never chosen by `auto`.
        Container = "container",
        /// A Seatbelt profile, on macOS.
        Seatbelt = "seatbelt",
        /// A write-restricted token and a job object, on Windows.
        Windows = "windows",
        /// A QEMU virtual machine with a kernel of its own. Never chosen by `auto`.
        Microvm = "microvm",
    }
}

words! {
    /// A promise that a back end keeps, or is refused for lacking.
    Guarantee {
        /// Nothing is changed outside the writable folders.
        Writes = "writes",
        /// Only granted paths can be read.
        PrivateHome = "private-home",
        /// Hidden paths inside granted folders can't be read.
        HiddenFiles = "hidden-files",
        /// Rules also hold for paths that don't exist at start.
        FuturePaths = "future-paths",
        /// No git hook or executing config can be planted, in any checkout.
        GitGuard = "git-guard",
        /// Only allowed hosts can be reached.
        Network = "network",
        /// Only granted Unix sockets of the host can be reached.
        HostSockets = "host-sockets",
        /// The host's processes can't be touched, and nothing outlives the run.
        Processes = "processes",
        /// The memory and process limits hold.
        Limits = "limits",
    }
}

words! {
    /// A package manager whose configuration sandpen can read.
    Registry {
        /// `~/.npmrc`.
        Npm = "npm",
        /// `pip.conf` and `~/.netrc`.
        Pip = "pip",
        /// Cargo's `config.toml` and `credentials.toml`.
        Cargo = "cargo",
    }
}

words! {
    /// What runs a container.
    Engine {
        Podman = "podman",
        Docker = "docker",
    }
}

words! {
    /// What the gate does with a command that no deny rule stops.
    Approval {
        /// Every command that isn't plainly read-only goes to the person.
        Ask = "ask",
        /// A flagged command goes to the judge, or with no judge to the person.
        Auto = "auto",
        /// A flagged command is denied.
        Never = "never",
        /// A flagged command runs.
        Bypass = "bypass",
    }
}

words! {
    /// The protocol that the judge's server speaks.
    JudgeApi {
        /// Chat completions, as OpenAI, llama.cpp, vLLM and Ollama serve them.
        OpenAi = "openai",
        /// Anthropic's Messages.
        Anthropic = "anthropic",
    }
}

/// A sandpen policy. Every key is optional.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "sandpen policy")]
pub struct Settings {
    /// The version of this format. Without it, 1.
    #[schemars(range(min = 1, max = 1))]
    pub version: Option<u32>,
    pub mode: Option<Mode>,
    pub backend: Option<Backend>,
    /// False gives native file speed, and gives up `future-paths` and `git-guard`.
    pub broker: Option<bool>,
    /// Guarantees to go on without, where the back end lacks them.
    pub accept_unenforced: Vec<Guarantee>,
    /// Named pieces of policy, which come just before this layer.
    pub profiles: Vec<String>,
    /// Keys or tables that no later layer may widen.
    pub locked: Vec<String>,
    pub files: Files,
    pub network: Network,
    pub env: Env,
    /// By the name of the variable.
    pub secrets: BTreeMap<String, Secret>,
    pub limits: Limits,
    pub container: crate::isolation::Container,
    pub microvm: crate::isolation::Microvm,
    pub gate: crate::gate::Gate,
    pub audit: Audit,
    /// Folders that agents keep from run to run, by a name for each.
    pub state: BTreeMap<String, crate::profiles::State>,
}

/// "~" is the home, and a relative path starts at the workspace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    /// Readable. "/" opens all but what is hidden.
    pub read: Vec<PathBuf>,
    /// Readable and writable.
    pub write: Vec<PathBuf>,
    /// Writable, but changes stay private to this workspace.
    pub cache: Vec<PathBuf>,
    /// Never changed. Takes `*` and `**`, and grants no reading.
    pub protect: Vec<PathBuf>,
    /// Neither read nor changed. Takes `*` and `**`.
    pub hide: Vec<PathBuf>,
    /// Unix sockets of the host, by path or as "$VARIABLE".
    pub sockets: Vec<PathBuf>,
    /// Device files, or "gpu" for the usual set.
    pub devices: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Env {
    /// Variables to pass in. A name with `*` never passes what looks like a secret; an exact name does.
    pub pass: Vec<String>,
    /// Variables to set.
    pub set: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// How long a command may run, as "10m" or in seconds.
    pub timeout: Option<Timeout>,
    /// Memory for the whole sandbox, as "4GiB" or in bytes.
    pub memory: Option<Size>,
    /// Processes and threads at one time.
    pub processes: Option<std::num::NonZeroU32>,
}

impl Settings {
    pub fn parse(bytes: &[u8], file: &Path) -> Result<Self> {
        let place = |before: &[u8]| format!("{}:{}", file.display(), before.split(|&byte| byte == b'\n').count());
        let text = str::from_utf8(bytes).map_err(|error| {
            Error::invalid(place(&bytes[..error.valid_up_to()]), "not UTF-8 text; save the file as UTF-8")
        })?;
        // A string that spans lines would keep its carriage returns.
        let text = &text.replace("\r\n", "\n");
        let too_new = |version| Error::invalid(file.display(), format!("version {version} needs a newer sandpen"));
        let settings: Self = toml::from_str(text).map_err(|error| {
            let table = text.parse::<toml::Table>().unwrap_or_default();
            if let Some(version @ 2..) = table.get("version").and_then(toml::Value::as_integer) {
                return too_new(version);
            }
            let offset = error.span().map_or(0, |span| span.start);
            let start = text[..offset].rfind('\n').map_or(0, |newline| newline + 1);
            let line: String = text[start..].lines().next().unwrap_or_default().trim().chars().take(120).collect();
            Error::invalid(
                place(&text.as_bytes()[..offset]),
                format!("{}, in `{line}`", with_hint(error.message().trim())),
            )
        })?;
        match settings.version {
            None | Some(1) => Ok(settings),
            Some(other) => Err(too_new(other.into())),
        }
    }

    pub fn schema() -> String {
        format!("{:#}", schemars::schema_for!(Self).as_value())
    }

    pub fn rule_count(&self) -> usize {
        let Files { read, write, cache, protect, hide, sockets, devices } = &self.files;
        let paths: usize = [read, write, cache, protect, hide, sockets, devices].iter().map(|list| list.len()).sum();
        let hosts = self.network.rule_count() + self.secrets.values().map(|secret| secret.hosts.len()).sum::<usize>();
        let commands = self.gate.deny.len() + self.gate.ask.len();
        let state: usize = self.state.values().map(|state| 1 + state.settings.len() + state.overrides.len()).sum();
        paths
            + hosts
            + commands
            + state
            + self.profiles.len()
            + self.env.pass.len()
            + self.env.set.len()
            + self.locked.len()
    }
}

/// serde's messages quote the wrong word first, and then the right ones.
fn with_hint(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let wrong = quoted.next().filter(|_| message.starts_with("unknown"));
    let head = message.split(", expected").next().unwrap_or(message);
    let mut keys = crate::locks::keys().copied().chain(["locked", "version"]);
    let misplaced = wrong.filter(|_| message.starts_with("unknown field"));
    let home = misplaced.and_then(|wrong| keys.find(|key| key.rsplit('.').next() == Some(wrong)));
    match (home.map(|key| key.rsplit_once('.')), wrong.and_then(|wrong| closest(wrong, quoted))) {
        (Some(Some((table, _))), _) => format!("{head} (it belongs under `[{table}]`)"),
        (Some(None), _) => format!("{head} (it belongs at the top, before any table)"),
        (None, Some(likely)) => format!("{head} (did you mean `{likely}`?)"),
        (None, None) => {
            message.replace("a sequence", "a list such as [\"…\"]").replace("a nonzero u32", "a number above zero")
        }
    }
}
