//! Named pieces of policy: the user's, the system's and the built-in ones. See docs/profiles.md.

pub(crate) mod copy;
pub(crate) mod lent;
pub(crate) mod named;
mod shared;
mod state;

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use self::lent::{Lent, Renewal, Token};
pub(crate) use self::state::Entry;
pub use self::state::{State, StateFolder};
use crate::files::{children, read_small};
use crate::layers::{Layer, Source};
use crate::text::closest;
use crate::{BUILT_IN, Error, Machine, Policy, Result, Settings};

/// How many profiles one policy may use.
const LIMIT: usize = 64;

macro_rules! shipped {
    ($($name:literal),*) => {
        &[$(($name, include_str!(concat!("../../profiles/", $name, ".toml")))),*]
    };
}

const SHIPPED: &[(&str, &str)] =
    shipped!["claude", "codex", "copilot", "flutter", "gemini", "opencode", "pi", "sign", "ssh"];

#[derive(Clone, Debug)]
pub struct Profile {
    pub name: String,
    /// `None` for a built-in one.
    pub file: Option<PathBuf>,
    pub bytes: Vec<u8>,
}

impl Profile {
    /// The one that this name stands for.
    pub fn find(machine: &Machine, name: &str) -> Result<Self> {
        Ok(Self::all_named(machine, name, &folders(machine))?.swap_remove(0))
    }

    /// Every name in use, sorted.
    pub fn names(machine: &Machine) -> BTreeSet<String> {
        let name = |file: PathBuf| Some(file.file_name()?.to_str()?.strip_suffix(".toml")?.to_owned());
        let own = folders(machine).into_iter().flat_map(|folder| children(&folder)).filter_map(name);
        own.filter(|name| is_name(name)).chain(SHIPPED.iter().map(|(name, _)| name.to_string())).collect()
    }

    /// Its first line, if that is a comment.
    pub fn summary(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        let first = text.trim_start_matches('\u{feff}').lines().next();
        first.and_then(|line| line.strip_prefix('#')).unwrap_or_default().trim().to_owned()
    }

    pub fn origin(&self) -> String {
        self.file.as_ref().map_or(BUILT_IN.into(), |file| file.display().to_string())
    }

    /// Nearest first, and never none.
    fn all_named(machine: &Machine, name: &str, folders: &[PathBuf]) -> Result<Vec<Self>> {
        let refuse = |problem: &str| Err(Error::invalid(format!("profile `{name}`"), problem));
        if !is_name(name) {
            return refuse("a profile's name has only letters, digits, `-` and `_`; for a file use --policy");
        }
        let mut found = Vec::new();
        for file in folders.iter().map(|folder| folder.join(format!("{name}.toml"))) {
            match read_small(&file) {
                Ok(bytes) => found.push(Self { name: name.into(), file: Some(file), bytes }),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(error) => return Err(Error::io("read the profile", file)(error)),
            }
        }
        let shipped = SHIPPED.iter().filter(|(known, _)| *known == name);
        found.extend(shipped.map(|(_, text)| Self { name: name.into(), file: None, bytes: text.as_bytes().into() }));
        if found.is_empty() {
            let names = Self::names(machine);
            let likely = closest(name, names.iter().map(String::as_str)).filter(|likely| *likely != name);
            let hint = likely.map(|likely| format!(" (did you mean `{likely}`?)")).unwrap_or_default();
            return refuse(&format!("there is none of that name{hint}; `sandpen profiles` lists them"));
        }
        Ok(found)
    }
}

pub(crate) fn is_name(name: &str) -> bool {
    (1..=100).contains(&name.len()) && name.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_')
}

/// The user's, then the system's.
fn folders(machine: &Machine) -> [PathBuf; 2] {
    [machine.config_dir().join("profiles"), machine.system_policy.with_file_name("profiles")]
}

impl Policy {
    /// Adds the profiles that a layer names, and then the layer. So its own values win, and earlier locks bind both.
    pub(crate) fn push_with_profiles(&mut self, machine: &Machine, layer: Layer) -> Result<()> {
        for name in &layer.settings.profiles {
            self.push_profile(machine, name, layer.source, &mut Vec::new())?;
        }
        self.push(layer)
    }

    /// `open` holds the layer names of the profiles that led here.
    fn push_profile(&mut self, machine: &Machine, name: &str, asker: Source, open: &mut Vec<String>) -> Result<()> {
        // Through a profile of the user's, the user would write ahead of the system's locks.
        let folders = &folders(machine)[usize::from(asker == Source::System)..];
        let title = |profile: &Profile| format!("profile {name} ({})", profile.origin());
        // One that names itself means the one that it hides.
        let candidates = Profile::all_named(machine, name, folders)?;
        let Some(profile) = candidates.into_iter().find(|profile| !open.contains(&title(profile))) else {
            return Err(Error::invalid(format!("profile `{name}`"), format!("it names itself: {}", open.join(", "))));
        };
        let title = title(&profile);
        let used = || self.layers.iter().filter(|layer| layer.source == Source::Profile);
        if used().any(|layer| layer.name == title) {
            return Ok(());
        }
        if used().count() + open.len() >= LIMIT {
            return Err(Error::invalid(title, format!("a policy may use at most {LIMIT} profiles")));
        }
        let mut settings = Settings::parse(&profile.bytes, profile.file.as_deref().unwrap_or(Path::new(name)))?;
        // An agent can log in without a key.
        settings
            .secrets
            .retain(|name, secret| secret.file.is_some() || secret.command.is_some() || machine.var(name).is_some());
        if asker == Source::Project {
            settings.network.allow.extend(settings.network.base.drain(..).map(Into::into));
        }
        open.push(title.clone());
        for inner in &settings.profiles {
            self.push_profile(machine, inner, asker, open)?;
        }
        open.pop();
        self.files.extend(profile.file);
        self.push(Layer { name: title, source: Source::Profile, base: self.workspace.clone(), settings })
    }
}
