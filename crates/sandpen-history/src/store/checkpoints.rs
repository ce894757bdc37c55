//! Names for moments between steps.

use std::collections::BTreeMap;
use std::io;

use sandpen_policy::files::{Existing, write_whole};
use serde::{Deserialize, Serialize};

use super::Store;

const FILE: &str = "checkpoints.json";
const LONGEST_NAME: usize = 200;

#[derive(Serialize, Deserialize)]
struct Checkpoints {
    version: u32,
    /// The last step before each.
    after: BTreeMap<String, u64>,
}

impl Store {
    pub fn checkpoints(&self) -> io::Result<BTreeMap<String, u64>> {
        let path = self.folder.join(FILE);
        match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeMap::new()),
            bytes => serde_json::from_slice(&bytes?)
                .map(|known: Checkpoints| known.after)
                .map_err(|cause| io::Error::other(format!("{} is damaged ({cause}); remove it", path.display()))),
        }
    }

    /// A name that is in use moves here.
    pub fn set_checkpoint(&self, name: &str) -> io::Result<()> {
        if name.bytes().all(|byte| byte.is_ascii_digit()) || name.len() > LONGEST_NAME {
            let problem = "a checkpoint's name has up to 200 bytes, and not only digits, which would name a step";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        let (counters, mut after) = (self.counters()?, self.checkpoints()?);
        after.insert(name.into(), counters.values[0]);
        write_whole(
            &self.folder.join(FILE),
            &serde_json::to_vec(&Checkpoints { version: 1, after })?,
            Existing::Replace,
        )
    }
}
