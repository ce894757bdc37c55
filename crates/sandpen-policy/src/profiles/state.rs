//! An agent's state folder: a folder of sandpen's own that takes the place of the user's, furnished with their settings.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use super::lent::{self, Fields, Token};
use super::shared;
use crate::files::{children, digest, present, read_small};
use crate::sources::Consult;
use crate::{Error, Result};

const NOTE: &str = include_str!("note.md");

/// A folder that a program keeps from run to run, apart from the one that it has on the host.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct State {
    /// Where the program keeps its state on the host.
    pub folder: PathBuf,
    /// The variable that moves that folder.
    pub variable: String,
    /// The variable names the folder around it, as HOME would.
    #[serde(default)]
    pub variable_is_home: bool,
    /// What to bring along: a file is copied without its tokens, and a folder is shown read-only.
    #[serde(default)]
    pub settings: Vec<PathBuf>,
    /// The files that hold a login made inside. They alone pass from one workspace to another.
    #[serde(default)]
    pub logins: Vec<String>,
    /// They pass as copies, for a program that won't write to a file which has two names.
    #[serde(default)]
    pub copies_logins: bool,
    /// The tokens in the user's own JSON files of logins, by file and by keys joined with dots. Each becomes a secret.
    #[serde(default)]
    pub tokens: BTreeMap<String, BTreeMap<String, Token>>,
    /// Text files to put in the folder.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    /// The file of standing instructions for the model. Its copy also tells of the sandbox.
    pub instructions: Option<String>,
    /// Values to set in the copies, by the name of a JSON or TOML file.
    #[serde(default)]
    pub overrides: BTreeMap<String, serde_json::Value>,
}

/// What must be on disk before the sandbox starts.
#[derive(Clone, Debug)]
pub struct StateFolder {
    /// Commands write here, so nothing in it is followed or read. The folder around it is out of their reach.
    /// It is `AGENT/WORKSPACE/NAME`: what a command leaves in it must not be obeyed in another workspace.
    pub(crate) path: PathBuf,
    pub(crate) logins: Vec<String>,
    pub(crate) copies_logins: bool,
    pub(crate) lent: BTreeMap<String, Fields>,
    pub(crate) entries: BTreeMap<PathBuf, Entry>,
}

#[derive(Clone, Debug)]
pub(crate) enum Entry {
    /// The program's own changes to it last until this content changes.
    Copy(Vec<u8>),
    /// Written at every start.
    Instructions(Vec<u8>),
    Link(PathBuf),
    /// The host has none, so what was once brought along goes.
    Absent,
}

impl Entry {
    pub(crate) fn instructions(users: &[u8]) -> Self {
        Self::Instructions([users, if users.is_empty() { b"" } else { b"\n\n" }, NOTE.as_bytes()].concat())
    }
}

impl StateFolder {
    pub fn furnish(&self) -> Result<()> {
        let receipts = receipts_of(&self.path);
        let own = self.path.parent().unwrap_or(&self.path);
        let (agent, leaf) = (own.parent().unwrap_or(own), self.path.file_name().unwrap_or_default());
        let mut folders = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
        let common = agent.join(leaf);
        if present(&common) && !present(own) {
            shared::start_from(&[receipts_of(&common), common.clone()], own).map_err(Error::io("copy", common))?;
        }
        for folder in [&self.path, &receipts] {
            folders.recursive(true).create(folder).map_err(Error::io("make the state folder", folder))?;
        }
        let each_loan = |step: fn(&Path, &Fields, &Path) -> io::Result<()>| {
            self.lent.iter().try_for_each(|(name, shown)| {
                let path = self.path.join(name);
                step(&path, shown, &receipts.join(format!("{name}.own"))).map_err(Error::io("lend the login to", path))
            })
        };
        each_loan(lent::set_aside)?;
        // In the common folder, a command has chosen the names.
        let workspaces = children(agent).into_iter().filter(|folder| !folder.ends_with(leaf));
        let all: Vec<_> = workspaces.map(|folder| folder.join(leaf)).collect();
        for name in &self.logins {
            let (path, others) = (self.path.join(name), all.iter().map(|folder| folder.join(name)).collect::<Vec<_>>());
            shared::bring_login(&others, &path, &receipts.join(name), self.copies_logins)
                .map_err(Error::io("share the login", path))?;
        }
        each_loan(lent::set_aside)?;
        each_loan(lent::bring)?;
        self.entries.iter().try_for_each(|(name, entry)| {
            let path = self.path.join(name);
            bring(entry, &path, &receipts.join(name)).map_err(Error::io("replace", path))
        })
    }
}

fn receipts_of(folder: &Path) -> PathBuf {
    let mut receipts = folder.to_owned();
    receipts.as_mut_os_string().push(".brought");
    receipts
}

fn bring(entry: &Entry, path: &Path, receipt: &Path) -> io::Result<()> {
    let content = match entry {
        Entry::Copy(bytes) | Entry::Instructions(bytes) => bytes,
        Entry::Link(target) => target.as_os_str().as_encoded_bytes(),
        Entry::Absent if present(receipt) => return remove(path).and_then(|()| remove(receipt)),
        Entry::Absent => return Ok(()),
    };
    let mark = format!("1 {}", digest(content));
    let is_current = match entry {
        Entry::Copy(_) => present(path) && read_small(receipt).is_ok_and(|old| old == mark.as_bytes()),
        Entry::Link(target) => path.consult().read_link().is_ok_and(|old| old == *target),
        _ => false,
    };
    if is_current {
        return Ok(());
    }
    let aside = tempfile::tempdir_in(receipt.parent().unwrap_or(receipt))?;
    let draft = aside.path().join("new");
    match entry {
        Entry::Link(target) => link(target, &draft)?,
        _ => fs::File::create_new(&draft)?.write_all(content)?,
    }
    if path.consult().symlink_metadata().is_ok_and(|old| old.is_dir()) {
        // The program filled this folder before the user had one. It is kept, where no command sees it.
        fs::rename(path, aside.path().join("old"))?;
        fs::rename(&draft, path)?;
        drop(aside.keep());
    } else {
        fs::rename(&draft, path)?;
    }
    fs::write(receipt, mark)
}

/// A folder stays: it is the program's own.
fn remove(path: &Path) -> io::Result<()> {
    if path.consult().symlink_metadata().is_ok_and(|old| !old.is_dir()) { fs::remove_file(path) } else { Ok(()) }
}

#[cfg(unix)]
use std::os::unix::fs::symlink as link;
#[cfg(windows)]
use std::os::windows::fs::symlink_dir as link;
