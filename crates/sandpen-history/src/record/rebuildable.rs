//! Which files can be made again by a build or an install, and so are the first to be dropped.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::places::is_rebuildable;
use crate::store::room::SAFE_FOR;
use crate::store::{Store, open_file};

/// In a workspace's folder: such folders into which a command has moved other files, each with a NUL after it.
const EXCEPTIONS: &str = "not-rebuildable";
const MOST_BYTES: u64 = 1 << 20;

pub struct Rebuildable {
    workspace: PathBuf,
    file: PathBuf,
    /// `None` if there are too many to list, and then nothing counts as rebuildable.
    exceptions: OnceCell<Option<HashSet<PathBuf>>>,
}

impl Rebuildable {
    pub fn new(store: &Store) -> Self {
        Self { workspace: store.workspace.clone(), file: store.folder.join(EXCEPTIONS), exceptions: OnceCell::new() }
    }

    fn exceptions(&self) -> Option<&HashSet<PathBuf>> {
        let read = || {
            let age = self.file.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > SAFE_FOR) {
                let _ = std::fs::remove_file(&self.file);
            }
            let bytes = std::fs::read(&self.file).unwrap_or_default();
            let paths = bytes.split(|&byte| byte == 0).map(|path| OsStr::from_bytes(path).into());
            ((bytes.len() as u64) < MOST_BYTES).then(|| paths.collect())
        };
        self.exceptions.get_or_init(read).as_ref()
    }

    /// A plain file may have such a name too.
    pub fn holds(&self, path: &Path) -> bool {
        is_rebuildable(path, &self.workspace)
            && self.exceptions().is_some_and(|known| !path.ancestors().any(|at| known.contains(at)))
    }

    /// Whether this move would make files cheap to drop that were not, as `mv src node_modules/` would.
    pub fn is_cheapened(&self, from: &Path, to: &Path) -> bool {
        let is_cheap = |path: &Path| self.holds(&path.join("file"));
        is_cheap(to) && !is_cheap(from)
            || self.exceptions().is_some_and(|known| known.iter().any(|at| at.starts_with(from)))
    }

    pub fn except(&mut self, to: &Path) -> io::Result<()> {
        open_file(&self.file, true)?.write_all(&[to.as_os_str().as_bytes(), b"\0"].concat())?;
        self.exceptions.get_mut().and_then(Option::as_mut).map(|known| known.insert(to.into()));
        Ok(())
    }
}
