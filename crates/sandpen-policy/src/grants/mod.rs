//! What can be asked for while a sandbox runs, and what a grant does to its policy.

mod network;
mod store;

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
pub use store::Store;

use crate::catalog::SYSTEM_SECRETS;
use crate::layers::{Layer, Source};
use crate::pattern::wildcard;
use crate::sources::Consult;
use crate::text::printable;
use crate::{Access, Backend, Cause, Checker, Effect, Error, Found, Plan, Policy, Reason, Result, Rule, Settings};

/// The name of the layer that holds a running sandbox's grants.
pub const LIVE: &str = "live grant";

/// The keys that a grant widens, and that a lock may therefore name.
const HOST_KEYS: [&str; 4] = ["network.allow", "network.download", "network.requests", "network.push"];
const REGISTRY_KEYS: [&str; 5] =
    ["network.allow", "network.download", "network.requests", "network.registries", "secrets"];

/// Access that a running sandbox can be given.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "access", content = "target", rename_all = "lowercase")]
#[non_exhaustive]
pub enum Grant {
    /// Reading a file or folder. "~" is the home, and a relative path starts at the workspace.
    Read(PathBuf),
    /// Reading and writing it. With `/` at its end it may be a new folder, which is made once the person agrees.
    Write(PathBuf),
    /// The same for a file that may not exist yet, and is then made empty once the person agrees.
    #[serde(rename = "write-new")]
    WriteNew(PathBuf),
    /// Reaching one host: a name, an address or a URL. With no port, 80 and 443.
    Connect(String),
    /// Downloading from one host, or from below a URL.
    Download(String),
    /// Some requests to one host, as `POST https://example.com/v1/**`.
    Request(String),
    /// Pushing to some branches, as `https://example.com/me/app.git#main`.
    Push(String),
    /// Downloading from the registries of `npm`, `pip`, `cargo` or `go`.
    Registry(String),
}

impl Grant {
    /// Otherwise it is about the network.
    pub fn is_path(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Write(_) | Self::WriteNew(_))
    }

    /// Whether its path is to be made as a folder, if it is missing.
    pub fn makes_folder(&self) -> bool {
        matches!(self, Self::Write(path) | Self::WriteNew(path) if path.as_os_str().as_encoded_bytes().ends_with(b"/"))
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Read(path) => write!(to, "reading {}", printable(&path.to_string_lossy())),
            Self::Write(path) | Self::WriteNew(path) => {
                write!(to, "reading and writing {}", printable(&path.to_string_lossy()))
            }
            Self::Connect(host) => write!(to, "connecting to {}", printable(host)),
            Self::Download(site) => write!(to, "downloading from {}", printable(site)),
            Self::Request(rule) => write!(to, "sending {}", printable(rule)),
            Self::Push(rule) => write!(to, "pushing to {}", printable(rule)),
            Self::Registry(tool) => write!(to, "downloading from the registries of {}", printable(tool)),
        }
    }
}

/// Whether `held` gives all that `wanted` would.
pub fn covers(held: &Grant, wanted: &Grant) -> bool {
    match (held, wanted) {
        (Grant::Write(held), Grant::Read(wanted) | Grant::Write(wanted)) | (Grant::Read(held), Grant::Read(wanted)) => {
            wanted.starts_with(held)
        }
        _ => held == wanted,
    }
}

impl Policy {
    /// Adds a layer of grants that `Plan::vet` has passed. A path that has since become a link grants nothing.
    pub fn grant(&mut self, name: &str, grants: &[Grant]) -> Result<()> {
        let mut settings = Settings::default();
        for grant in grants {
            match grant {
                Grant::Read(path) | Grant::Write(path) | Grant::WriteNew(path)
                    if !crate::resolve(path).links.is_empty() => {}
                Grant::Read(path) => settings.files.read.push(path.clone()),
                Grant::Write(path) | Grant::WriteNew(path) => settings.files.write.push(path.clone()),
                _ => grant.add_to_network(&mut settings).map_err(|error| Error::invalid(name, error))?,
            }
        }
        self.push(Layer { name: name.into(), source: Source::Flags, base: self.workspace.clone(), settings })
    }
}

impl Plan {
    /// The grant as it is to be shown and applied, or `None` if the sandbox has that access already. The error says
    /// why it can't be asked for.
    pub fn vet(&self, grant: &Grant) -> std::result::Result<Option<Grant>, String> {
        let (vetted, keys) = match grant {
            Grant::Read(path) => (self.vet_path(Access::Read, path, false)?.map(Grant::Read), &["files.read"][..]),
            Grant::Write(path) | Grant::WriteNew(path) => {
                let may_be_new = grant.makes_folder() || matches!(grant, Grant::WriteNew(_));
                (self.vet_path(Access::Write, path, may_be_new)?.map(Grant::Write), &["files.read", "files.write"][..])
            }
            Grant::Registry(_) => (self.vet_network(grant)?, &REGISTRY_KEYS[..]),
            Grant::Download(_) => (self.vet_network(grant)?, &HOST_KEYS[..3]),
            _ => (self.vet_network(grant)?, &HOST_KEYS[..]),
        };
        match self.locked.iter().find(|lock| keys.iter().any(|key| crate::settings::keys::covers(lock, key))) {
            Some(lock) if vetted.is_some() => Err(format!("the policy locks `{lock}`")),
            _ => Ok(vetted),
        }
    }

    fn vet_path(&self, access: Access, named: &Path, may_be_new: bool) -> std::result::Result<Option<PathBuf>, String> {
        let bytes = named.as_os_str().as_encoded_bytes();
        if bytes.is_empty() || bytes.len() > 4096 || bytes.contains(&0) {
            return Err("a path has 1 to 4,096 bytes, and no NUL".into());
        }
        let named = named.strip_prefix("~").map_or_else(|_| self.workspace.join(named), |rest| self.home.join(rest));
        let crate::Resolved { path, found, .. } = crate::resolve(&named);
        let mut checker = Checker::new(self, None);
        let verdict = checker.verdict(access, &path);
        // The host's file in a temp folder is not the one that the sandbox has at that name.
        let behind_temp = |rule: &Rule| rule.effect == Effect::Temp && rule.path != path && found != Found::Nothing;
        let is_behind_temp = verdict.rule.is_some_and(behind_temp);
        if verdict.allowed && !is_behind_temp {
            return Ok(None);
        }
        // `protect` says nothing against reading, but a built-in guard does.
        let forbids = |rule: &&Rule| {
            let only_protects = rule.effect == Effect::Protect && rule.reason == Reason::Asked;
            rule.effect.denies() && !(only_protects && access == Access::Read)
        };
        let rules = [access, Access::Write].map(|access| self.rules.decide(access, &path).0);
        if let Some(Cause { rule, layer, .. }) = rules.into_iter().flatten().find(forbids).map(Cause::of) {
            return Err(format!("it is hidden or guarded on purpose: {rule} ({layer})"));
        }
        if path.ancestors().any(is_system_secret) {
            return Err("it is hidden or guarded on purpose: a credential store".into());
        }
        let around = Rule::built_in(PathBuf::new(), Found::Folder, Effect::Write, Reason::Asked);
        if access == Access::Write && checker.guard.classify(&path, &around).is_some() {
            return Err("it is hidden or guarded on purpose: what it says runs outside the sandbox".into());
        }
        let is_plain = path.consult().metadata().is_ok_and(|entry| entry.is_dir() || entry.is_file());
        if path.parent().is_none() || ["/proc", "/dev"].iter().any(|own| path.starts_with(own)) || path == *"/tmp" {
            Err("only a flag at the start grants that".into())
        } else if found == Found::Nothing {
            let nearest = path.ancestors().find(|folder| folder.consult().exists()).unwrap_or(&path);
            let can_be_made = access == Access::Write && Some(nearest) == path.parent() && nearest.consult().is_dir();
            if can_be_made && may_be_new && path.to_str().is_some() {
                return Ok(Some(path));
            }
            let hint = if can_be_made {
                ". To ask for it as a new folder, end it with /; for a new file, use write-new"
            } else {
                ""
            };
            Err(format!("it does not exist; the nearest that does is {}{hint}", printable(&nearest.to_string_lossy())))
        } else if !is_plain || path.to_str().is_none() {
            Err("only a file or a folder with a UTF-8 name can be asked for".into())
        } else if is_behind_temp && self.backend == Backend::Bubblewrap {
            // bwrap follows links where it makes mount points, and a command could put one there.
            Err("the bubblewrap back end can't add to a temp folder that is in use".into())
        } else {
            Ok(Some(path))
        }
    }

    /// Makes this plan, which has the live `grants`, go on where `first` began: with its variables, shown files and
    /// denials.
    pub fn continue_from(&mut self, first: &Self, grants: &[Grant]) -> Result<()> {
        let is_granted = |path: &PathBuf| {
            grants.iter().any(|grant| matches!(grant, Grant::Read(named) | Grant::Write(named) if named == path))
        };
        if let Some(rule) = self.rules.literal().find(|rule| rule.layer == LIVE && !is_granted(&rule.path)) {
            return Err(Error::invalid(rule.path.display(), "a granted path has just become a link to this"));
        }
        (self.env, self.cwd, self.egress) = (first.env.clone(), first.cwd.clone(), first.egress.clone());
        (self.accepted, self.unenforced) = (first.accepted.clone(), first.unenforced.clone());
        (self.backend, self.remedies) = (first.backend, first.remedies.clone());
        for file in first.shown_files.iter().filter(|file| file.differs) {
            if !self.shown_files.iter().any(|known| known.path == file.path && known.content == file.content) {
                self.show_instead(&file.path, file.content.clone());
            }
        }
        for rule in first.rules.literal().filter(|rule| rule.effect.denies() && rule.reason != Reason::Dotfile) {
            let now = crate::resolve(&rule.path);
            self.rules
                .add(Rule { found: if now.links.is_empty() { now.found } else { Found::Nothing }, ..rule.clone() });
        }
        Ok(())
    }
}

/// A plan hides these only where it would otherwise show them.
fn is_system_secret(path: &Path) -> bool {
    SYSTEM_SECRETS.iter().any(|entry| wildcard(entry.as_bytes(), path.as_os_str().as_encoded_bytes(), false))
}
