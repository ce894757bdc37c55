//! Finds a policy file under a name that is almost right, whose restrictions would otherwise be lost unnoticed.

use std::path::{Path, PathBuf};

use crate::files::{names_if_few, present, read_small};
use crate::layers::{PROJECT_FILE, Source};
use crate::sources::Consult;
use crate::text::is_invisible;
use crate::{Error, Machine, Policy, Result, resolve};

const MEANT_AS_TOML: [&str; 8] = ["toml", "toml.txt", "toml.toml", "toml.", "tml", "tom", "tmol", "toml.rtf"];
/// A file with one of these endings may be a report or a CI job, so its content decides.
const OTHER_FORMATS: [&str; 10] = ["yaml", "yml", "json", "jsonc", "conf", "config", "cfg", "ini", "txt", ""];
const KEYS: [&str; 6] = ["hide", "protect", "deny", "locked", "files", "network"];
/// Tried one by one in a folder that is too large to list.
const LIKELY: [&str; 9] = [
    ".sandpen.toml",
    "Sandpen.toml",
    "SandPen.toml",
    "SANDPEN.toml",
    "SANDPEN.TOML",
    "sandpen.toml.txt",
    "sandpen.yaml",
    "sandpen.yml",
    "sandpen.json",
];

impl Policy {
    /// `file` is the right name for the layer. Comes after all files have been read.
    pub(crate) fn refuse_misnamed(&self, machine: &Machine, source: Source, file: &Path) -> Result<()> {
        let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else { return Ok(()) };
        let names = names_if_few(folder).unwrap_or_else(|| LIKELY.map(Into::into).into());
        let stems: &[&str] = if source == Source::Project {
            &["sandpen"]
        } else {
            &["policy", "policies", "sandpen", "config", "settings"]
        };
        let is_listed = names.iter().any(|listed| listed == name);
        let mut candidates: Vec<_> = names
            .iter()
            .filter(|other| *other != name)
            .filter_map(|other| {
                // Where letter case doesn't count, this is the file that was read.
                let was_read = || !is_listed && other.eq_ignore_ascii_case(name) && present(file);
                let is_toml = near_miss(other.to_str()?, stems).filter(|_| !was_read())?;
                Some((folder.join(other), is_toml))
            })
            .collect();
        if !is_listed {
            candidates.extend(elsewhere(machine, source, folder).into_iter().map(|path| (path, true)));
        }
        for (path, is_toml) in candidates {
            let is_named = || self.files.iter().any(|read| resolve(read).path == resolve(&path).path);
            if path.consult().is_file() && !is_named() && (is_toml || has_policy_keys(&path)) {
                let format = if is_toml { "" } else { ", as TOML" };
                let problem = format!(
                    "sandpen reads no policy under this name, so its rules would not hold; put them in {}{format}, \
                     and remove this file or give it an unlike name",
                    file.display()
                );
                return Err(Error::invalid(path.display(), problem));
            }
        }
        Ok(())
    }

    /// A subfolder's file is a policy only for a run that names that folder as its workspace.
    pub(crate) fn mention_inner_file(&mut self, machine: &Machine) {
        let inner = machine.cwd.join(PROJECT_FILE);
        let is_named = || self.files.iter().any(|read| resolve(read).path == inner);
        if machine.cwd != self.workspace && inner.consult().is_file() && !is_named() {
            let (inner, top) = (inner.display(), self.workspace.display());
            self.notices
                .push(format!("{inner} is not read, since the workspace is {top}; to use it, add --workspace ."));
        }
    }
}

/// Where other tools keep their settings.
fn elsewhere(machine: &Machine, source: Source, folder: &Path) -> Vec<PathBuf> {
    let beside = folder.with_extension("toml");
    match source {
        Source::System => vec![beside],
        Source::User => vec![beside, machine.home.join(".sandpen.toml"), machine.home.join(".sandpen/policy.toml")],
        _ => Vec::new(),
    }
}

/// If the name is near one of the stems: whether its ending says TOML.
fn near_miss(name: &str, stems: &[&str]) -> Option<bool> {
    let plain: String = name.chars().filter(|c| !c.is_whitespace() && !is_invisible(*c)).collect();
    let plain = plain.to_ascii_lowercase();
    let bare = plain.trim_start_matches(['.', '_']);
    let (stem, ending) = bare.split_once('.').unwrap_or((bare, ""));
    let is_exact = stems.contains(&stem.strip_suffix("rc").unwrap_or(stem));
    if MEANT_AS_TOML.contains(&ending) {
        let is_slip = |right: &&str| stem.len() <= right.len() && strsim::osa_distance(stem, right) == 1;
        return (is_exact || stems.iter().any(is_slip)).then_some(true);
    }
    // That is the program's own name.
    (is_exact && OTHER_FORMATS.contains(&ending) && plain != "sandpen").then_some(false)
}

fn has_policy_keys(file: &Path) -> bool {
    let text = String::from_utf8_lossy(&read_small(file).unwrap_or_default()).into_owned();
    let is_own_output = text.contains("\"unenforced\"") || text.contains("\"$defs\"");
    let is_set = |key: &&str| {
        text.match_indices(key)
            .any(|(at, _)| text[at + key.len()..].trim_start_matches(['"', ' ']).starts_with([':', '=']))
    };
    !is_own_output && (KEYS.iter().any(is_set) || text.contains("read-only"))
}
