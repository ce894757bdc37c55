//! What the person has allowed for good: one file for each workspace, outside it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Grant;
use crate::files::{Existing, SIZE_LIMIT, name_for, read_small, write_whole};
use crate::{Error, Machine, Mode, Plan, Policy, Request, Result};

const LAYER: &str = "always allowed (see `sandpen grants`)";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    version: u32,
    workspace: String,
    pub grants: Vec<Entry>,
    pub commands: Vec<Command>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub grant: Grant,
    /// The mode that it was given in: a write reaches `read-only` only if it was meant for that.
    pub mode: Mode,
}

/// A command that the gate need not ask about again.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Command {
    /// Of its words and its folder.
    pub sha256: String,
    /// Its beginning, without secrets.
    pub shown: String,
}

pub struct Store {
    pub file: PathBuf,
    workspace: String,
}

impl Store {
    pub fn of(machine: &Machine, workspace: &Path) -> Self {
        let file = machine.state_dir().join("grants").join(name_for(workspace) + ".json");
        Self { file, workspace: workspace.display().to_string() }
    }

    pub fn read(&self) -> Result<Record> {
        let bytes = match read_small(&self.file) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(Record { version: 1, workspace: self.workspace.clone(), ..Record::default() });
            }
            read => read.map_err(Error::io("read", &self.file))?,
        };
        let invalid = |problem| Error::invalid(self.file.display(), format!("{problem}; run `sandpen grants --clear`"));
        let record: Record = serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
            .map_err(|error| invalid(error.to_string()))?;
        if record.version != 1 {
            return Err(invalid(format!("this sandpen can't read version {}", record.version)));
        }
        Ok(record)
    }

    pub fn add_grant(&self, grant: Grant, mode: Mode) -> Result<()> {
        self.change(|record| add_once(&mut record.grants, Entry { grant, mode }))
    }

    pub fn add_command(&self, sha256: String, shown: String) -> Result<()> {
        self.change(|record| add_once(&mut record.commands, Command { sha256, shown }))
    }

    pub fn clear(&self) -> Result<()> {
        match fs::remove_file(&self.file) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io("remove", &self.file)(error)),
            _ => Ok(()),
        }
    }

    fn change(&self, change: impl FnOnce(&mut Record)) -> Result<()> {
        let folder = self.file.parent().unwrap_or(&self.file);
        let take_turn = || {
            fs::create_dir_all(folder)?;
            let turn = File::create(folder.join("lock"))?;
            turn.lock().map(|()| turn)
        };
        let _turn = take_turn().map_err(Error::io("write in", folder))?;
        let mut record = self.read()?;
        change(&mut record);
        let write = || {
            let bytes = serde_json::to_vec_pretty(&record)?;
            if bytes.len() as u64 > SIZE_LIMIT {
                return Err(io::Error::other("it would pass the limit of 1 MiB; run `sandpen grants --clear`"));
            }
            write_whole(&self.file, &bytes, Existing::Replace)
        };
        write().map_err(Error::io("write", &self.file))
    }
}

fn add_once<T: PartialEq>(list: &mut Vec<T>, entry: T) {
    if !list.contains(&entry) {
        list.push(entry);
    }
}

impl Policy {
    /// Each stored grant is vetted again, since the policy or the files may have changed.
    pub fn add_stored_grants(&mut self, machine: &Machine, request: &Request) -> Result<()> {
        let read = Store::of(machine, &self.workspace).read();
        let mut entries = read.map(|record| record.grants).unwrap_or_else(|error| {
            self.notices.push(format!("no stored grant applies: {error}"));
            Vec::new()
        });
        entries.retain(|entry| {
            !matches!(entry.grant, Grant::Write(_)) || self.mode() != Mode::ReadOnly || entry.mode == Mode::ReadOnly
        });
        if entries.is_empty() {
            return Ok(());
        }
        let plan = Plan::of(self, machine, &Request { cwd: None, ..request.clone() }, true)?;
        let mut grants = Vec::new();
        for Entry { grant, .. } in entries {
            let cause = match plan.vet(&grant) {
                Ok(None) => continue,
                Ok(Some(vetted)) if vetted == grant => {
                    grants.push(grant);
                    continue;
                }
                Ok(Some(_)) => "it now leads elsewhere".into(),
                Err(cause) => cause,
            };
            self.notices.push(format!("the stored grant of {grant} does not apply: {cause}"));
        }
        self.grant(LAYER, &grants)
    }
}
