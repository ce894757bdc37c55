//! The settings whose value is one of a few words.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
        /// `GOPROXY` and `GOSUMDB`.
        Go = "go",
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
