//! One layer of policy, as a file or the flags give it.

mod gate;
mod isolation;
pub(crate) mod keys;
mod network;
mod words;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

pub use self::gate::{Gate, Judge};
pub use self::isolation::{Container, Microvm};
use self::keys::KEYS;
pub use self::network::{Audit, Network, Secret};
pub use self::words::{Approval, Backend, Engine, Guarantee, JudgeApi, Mode, Registry};
use crate::text::closest;
use crate::units::{Size, Timeout};
use crate::{Error, Result};

/// The most rules that one policy may have, over all its layers.
pub const RULE_LIMIT: usize = 10_000;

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
    pub history: History,
    pub container: Container,
    pub microvm: Microvm,
    pub gate: Gate,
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
    /// Unix sockets of the host, by path or as "$VARIABLE"; or "signer", which signs commits.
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

/// What commands change is kept, so that it can be seen and undone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct History {
    pub enabled: Option<bool>,
    /// The room for all workspaces together, as "2GiB" or in bytes.
    pub max_size: Option<Size>,
    /// How long a step is kept, as "7d" or in seconds.
    pub max_age: Option<Timeout>,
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
        let hosts = self.network.rule_count()
            + self
                .secrets
                .values()
                .map(|secret| secret.hosts.len() + secret.requests.iter().flatten().count())
                .sum::<usize>();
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
    let mut keys = KEYS.iter().copied().chain(["locked", "version"]);
    let misplaced = wrong.filter(|_| message.starts_with("unknown field"));
    // Among the keys of `[files]`, these words are about paths, and not the network's in the wrong place.
    match misplaced.filter(|_| message.contains("`hide`")) {
        Some("deny") => return format!("{head} (`hide` denies reading, and `protect` denies writing)"),
        Some("allow") => return format!("{head} (`read` and `write` allow a path)"),
        _ => {}
    }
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
