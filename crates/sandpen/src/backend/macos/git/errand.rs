//! What the stand-in asks of the clerk. The answer is `Result<(), String>`.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use sandpen_policy::files::raw_path;
use serde::{Deserialize, Serialize};

/// Names the clerk's socket inside.
pub const VARIABLE: &str = "SANDPEN_GIT_CLERK";

#[derive(Debug, Serialize, Deserialize)]
pub struct Errand {
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    pub deed: Deed,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Deed {
    /// Changes nothing, and succeeds if only the guard keeps commands from this path, or from one below it.
    Ask,
    /// A git folder with this config, and no hooks.
    Repository(Vec<u8>),
    /// An empty one, where a command may not make it since it could as well move a full one there.
    Folder,
    /// A submodule's `.git`.
    Pointer(Vec<u8>),
    Config {
        old: Vec<u8>,
        new: Vec<u8>,
    },
}

pub fn send(clerk: &Path, path: &Path, deed: Deed) -> io::Result<()> {
    let (mut clerk, mut answer) = (UnixStream::connect(clerk)?, Vec::new());
    clerk.write_all(&postcard::to_stdvec(&Errand { path: path.into(), deed }).map_err(io::Error::other)?)?;
    clerk.shutdown(std::net::Shutdown::Write)?;
    clerk.read_to_end(&mut answer)?;
    let answer: Result<(), String> = postcard::from_bytes(&answer).map_err(io::Error::other)?;
    answer.map_err(|why| io::Error::new(io::ErrorKind::PermissionDenied, why))
}
