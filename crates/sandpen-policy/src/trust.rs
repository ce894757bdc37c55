//! Which project policies the user has approved: one small file for each, outside the workspace.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::files::{Existing, digest, name_for, read_small, write_whole};
use crate::layers::PROJECT_FILE;
use crate::{Error, Machine, Result, Settings};

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    workspace: String,
    sha256: String,
}

fn record_path(machine: &Machine, workspace: &Path) -> PathBuf {
    machine.state_dir().join("trust").join(name_for(workspace) + ".json")
}

pub(crate) fn is_trusted(machine: &Machine, workspace: &Path, policy: &[u8]) -> bool {
    let record = read_small(&record_path(machine, workspace)).ok();
    let record = record.and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
    record.is_some_and(|record| record.version == 1 && record.sha256 == digest(policy))
}

/// Approves the workspace's policy as it now reads, and returns what it says.
pub fn trust(machine: &Machine, workspace: &Path) -> Result<Settings> {
    let file = workspace.join(PROJECT_FILE);
    let bytes = read_small(&file).map_err(Error::io("read", &file))?;
    let settings = Settings::parse(&bytes, &file)?;
    let record = Record { version: 1, workspace: workspace.display().to_string(), sha256: digest(&bytes) };
    let path = record_path(machine, workspace);
    let store = || {
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        write_whole(&path, &serde_json::to_vec(&record)?, Existing::Replace)
    };
    store().map_err(Error::io("write", &path))?;
    Ok(settings)
}
