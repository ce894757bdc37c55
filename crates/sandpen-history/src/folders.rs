//! Looking at real paths without following any link, however long they are.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, Dir, FileType, OFlags};
use rustix::io::{Errno, Result};

use crate::facts::{self, Facts, State};
use crate::log::Seen;
use crate::system::open_folder;

/// Remembers the last folder, since paths come sorted.
#[derive(Default)]
pub struct Folders(Option<(PathBuf, Arc<OwnedFd>)>, Option<Arc<OwnedFd>>);

pub fn split(path: &Path) -> Result<(&Path, &OsStr)> {
    path.parent().zip(path.file_name()).ok_or(Errno::INVAL)
}

impl Folders {
    /// Those of the host, whose `/` this is. In a sandbox, a file may have another mounted on it.
    pub fn below(root: &Arc<OwnedFd>) -> Self {
        Self(None, Some(root.clone()))
    }

    /// To be called when a folder has moved or gone.
    pub fn forget(&mut self) {
        self.0 = None;
    }

    pub fn open(&mut self, path: &Path) -> Result<Arc<OwnedFd>> {
        if let Some((_, folder)) = self.0.as_ref().filter(|(last, _)| last.as_os_str() == path.as_os_str()) {
            return Ok(folder.clone());
        }
        let hosts = self.1.as_ref().and_then(|root| open_folder(root.as_fd(), path.strip_prefix("/").ok()?).ok());
        let folder = match hosts.map_or_else(|| open_folder(CWD, path), Ok) {
            // Moves can nest folders past the length of any path.
            Err(Errno::NAMETOOLONG) => {
                let root = open_folder(CWD, "/".as_ref())?;
                path.iter().try_fold(root, |folder, name| open_folder(folder.as_fd(), name.as_ref()))
            }
            opened => opened,
        };
        Ok(self.0.insert((path.into(), folder?.into())).1.clone())
    }

    pub fn facts(&mut self, path: &Path) -> Result<Option<Facts>> {
        let (folder, name) = split(path)?;
        match self.open(folder) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            folder => Facts::at(folder?, name),
        }
    }

    pub fn look(&mut self, path: &Path) -> Seen {
        let mut look = || {
            let (folder, name) = split(path)?;
            self.facts(path)?.map(|facts| State::read(self.open(folder)?, name, path, facts)).transpose()
        };
        look().map_or(Seen::Unknown, |state| state.map_or(Seen::Missing, |state| Seen::There(state.into())))
    }

    pub fn read(&mut self, path: &Path) -> Result<File> {
        let (folder, name) = split(path)?;
        facts::open(self.open(folder)?, name, OFlags::RDONLY)
    }

    /// Each entry's name and inode, and whether it is a folder.
    pub fn list(&mut self, path: &Path) -> Result<Vec<(OsString, u64, bool)>> {
        let folder = self.open(path)?;
        let mut found = Vec::new();
        for entry in Dir::new(facts::open(&folder, ".".as_ref(), OFlags::RDONLY)?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_folder = match entry.file_type() {
                FileType::Unknown => Facts::at(&folder, name)?.is_some_and(|facts| facts.is_folder()),
                kind => kind == FileType::Directory,
            };
            found.extend((name != "." && name != "..").then(|| (name.into(), entry.ino(), is_folder)));
        }
        Ok(found)
    }

    /// Visits all below `top` that can be listed, a folder before what is in it, until `visit` says false.
    pub fn walk(&mut self, top: &Path, mut visit: impl FnMut(&mut Self, &Path, u64, bool) -> bool) {
        let mut pending = vec![top.to_owned()];
        while let Some(folder) = pending.pop() {
            for (name, inode, is_folder) in self.list(&folder).unwrap_or_default() {
                let path = folder.join(name);
                if !visit(self, &path, inode, is_folder) {
                    return;
                }
                pending.extend(is_folder.then_some(path));
            }
        }
    }
}
