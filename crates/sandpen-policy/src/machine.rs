//! Facts about the launcher: its home, directory and environment.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::sources::Consult;
use crate::{Error, Result};

const XDG: [(&str, &str); 4] = [
    ("~/.config", "XDG_CONFIG_HOME"),
    ("~/.cache", "XDG_CACHE_HOME"),
    ("~/.local/share", "XDG_DATA_HOME"),
    ("~/.local/state", "XDG_STATE_HOME"),
];

/// Credential stores and agents' folders that a tool's own variable moves.
const MOVABLE: [(&str, &str); 22] = [
    ("~/.cargo", "CARGO_HOME"),
    ("~/.pub-cache", "PUB_CACHE"),
    ("~/.composer", "COMPOSER_HOME"),
    ("~/.cache/huggingface", "HF_HOME"),
    ("~/.gnupg", "GNUPGHOME"),
    ("~/.password-store", "PASSWORD_STORE_DIR"),
    ("~/.netrc", "NETRC"),
    ("~/.pgpass", "PGPASSFILE"),
    ("~/.Xauthority", "XAUTHORITY"),
    ("~/.docker", "DOCKER_CONFIG"),
    ("~/.kube", "KUBECONFIG"),
    ("~/.aws", "AWS_SHARED_CREDENTIALS_FILE"),
    ("~/.azure", "AZURE_CONFIG_DIR"),
    ("~/.config/gcloud", "CLOUDSDK_CONFIG"),
    ("~/.config/gh", "GH_CONFIG_DIR"),
    ("~/.claude", "CLAUDE_CONFIG_DIR"),
    ("~/.codex", "CODEX_HOME"),
    ("~/.copilot", "COPILOT_HOME"),
    ("~/.cursor", "CURSOR_CONFIG_DIR"),
    ("~/.pi/agent", "PI_CODING_AGENT_DIR"),
    ("~/.config/anthropic", "ANTHROPIC_CONFIG_DIR"),
    ("~/.config/opencode", "OPENCODE_CONFIG_DIR"),
];

/// On Windows any user may make a folder at a drive's root or in ProgramData.
const SYSTEM_POLICY: &str =
    if cfg!(windows) { r"C:\Program Files\sandpen\policy.toml" } else { "/etc/sandpen/policy.toml" };

/// Windows ignores letter case in these names, and has `Path` for PATH.
fn variable_name(name: &OsStr) -> Cow<'_, OsStr> {
    if cfg!(windows) { name.to_ascii_uppercase().into() } else { name.into() }
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub home: PathBuf,
    pub cwd: PathBuf,
    pub env: BTreeMap<OsString, OsString>,
    pub system_policy: PathBuf,
    /// The effective user id, where the system has one.
    pub user: Option<u32>,
}

impl Machine {
    /// Facts about this process.
    pub fn current() -> Result<Self> {
        #[cfg(unix)]
        let user = Some(rustix::process::geteuid().as_raw());
        #[cfg(not(unix))]
        let user = None;
        let home = env::home_dir().filter(|home| home.is_absolute());
        Ok(Self {
            home: home.ok_or_else(|| Error::invalid("HOME", "not an absolute path; set it to your home folder"))?,
            cwd: env::current_dir().map_err(Error::io("find the current directory", "."))?,
            env: env::vars_os().map(|(name, value)| (variable_name(&name).into_owned(), value)).collect(),
            system_policy: PathBuf::from(SYSTEM_POLICY),
            user,
        })
    }

    pub fn var(&self, name: &str) -> Option<&OsStr> {
        self.env.get(&*variable_name(name.as_ref())).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The absolute paths in a variable that holds a list of them.
    pub fn paths(&self, name: &str) -> Vec<PathBuf> {
        let entries = self.var(name).into_iter().flat_map(env::split_paths);
        entries.map(|entry| self.expand(&entry)).filter(|entry| entry.is_absolute()).collect()
    }

    /// Replaces a leading `~` by the home.
    pub fn expand(&self, path: &Path) -> PathBuf {
        path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| self.home.join(rest))
    }

    /// Where a catalog's path is on this machine.
    pub fn place(&self, name: &str) -> PathBuf {
        self.moved(name).unwrap_or_else(|| self.usual(name))
    }

    /// Every place where it may be: not every program heeds the variables.
    pub fn places(&self, name: &str) -> impl Iterator<Item = PathBuf> + use<> {
        let mut by_tool = Vec::new();
        for (usual, variable) in &MOVABLE {
            if let Some(rest) = below(name, usual) {
                let named = self.paths(variable).into_iter().filter(|path| !path.starts_with("/dev"));
                by_tool.extend(named.map(|path| if rest.is_empty() { path } else { path.join(rest) }));
            }
        }
        // This one stands for the home.
        if below(name, "~/.gemini").is_some() {
            by_tool.extend(self.paths("GEMINI_CLI_HOME").into_iter().map(|home| home.join(&name[2..])));
        }
        self.moved(name).into_iter().chain([self.usual(name)]).chain(by_tool)
    }

    fn usual(&self, name: &str) -> PathBuf {
        let Some(rest) = name.strip_prefix("~/") else { return name.into() };
        // Growing it twice, for each of some hundred names, shows in the start-up time.
        let mut path = PathBuf::with_capacity(self.home.as_os_str().len() + name.len());
        path.as_mut_os_string().push(&self.home);
        path.push(rest);
        path
    }

    fn moved(&self, name: &str) -> Option<PathBuf> {
        XDG.iter().find_map(|(usual, variable)| {
            let rest = below(name, usual)?;
            let folder = Path::new(self.var(variable)?);
            folder.is_absolute().then(|| folder.join(rest))
        })
    }

    pub fn config_dir(&self) -> PathBuf {
        self.place(CONFIG_DIR)
    }

    pub fn state_dir(&self) -> PathBuf {
        self.place(STATE_DIR)
    }

    pub fn history_dir(&self) -> PathBuf {
        self.place(HISTORY_DIR)
    }

    /// Where running sandboxes are reached.
    pub fn running_dir(&self) -> PathBuf {
        self.state_dir().join("running")
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.place(CACHE_DIR)
    }

    pub(crate) fn owns(&self, path: &Path) -> bool {
        path.consult().symlink_metadata().is_ok_and(|found| owner(&found) == self.user)
    }
}

/// What is left of a catalog's path after `folder`.
fn below<'a>(name: &'a str, folder: &str) -> Option<&'a str> {
    match name.as_bytes().get(folder.len()) {
        Some(b'/') => name.starts_with(folder).then(|| &name[folder.len() + 1..]),
        None => (name == folder).then_some(""),
        _ => None,
    }
}

pub(crate) const CONFIG_DIR: &str = "~/.config/sandpen";
pub(crate) const STATE_DIR: &str = "~/.local/state/sandpen";
pub(crate) const HISTORY_DIR: &str = "~/.local/state/sandpen/history";
pub(crate) const CACHE_DIR: &str = "~/.cache/sandpen";

#[cfg(unix)]
fn owner(file: &fs::Metadata) -> Option<u32> {
    Some(std::os::unix::fs::MetadataExt::uid(file))
}

#[cfg(not(unix))]
fn owner(_: &fs::Metadata) -> Option<u32> {
    None
}
