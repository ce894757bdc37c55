//! What a workspace's sandboxes must remember of its `.env` files, for each other and for later runs.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::is_hideable;
use crate::Plan;
use crate::files::{append_whole, open_regular, present};
use crate::guard::moved;
use crate::sources::Consult;

/// The kernel opens none that is much longer.
const LONGEST_PATH: usize = 3800;

#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    File(OsString),
    Set(String),
    Removed(Vec<u8>),
    Had(String),
    Strayed(Vec<u8>),
}

#[derive(Default)]
pub struct Notes {
    file: Option<PathBuf>,
    length: u64,
    /// Where secrets were hidden. A search may not find these again, and a command can make git track them.
    pub files: BTreeSet<PathBuf>,
    /// A digest of each value that a command has set, with its file.
    pub(super) set: HashSet<String>,
    /// The values that were hidden. Their stand-ins may come back when no file has them any more.
    pub(super) removed: BTreeSet<Vec<u8>>,
    /// A digest of each of those, with its file.
    pub(super) had: HashSet<String>,
    /// Those that a command put where they don't look like secrets.
    pub(super) strayed: BTreeSet<Vec<u8>>,
}

impl Notes {
    pub fn new(folder: Option<&Path>) -> Self {
        let mut notes = Self { file: folder.map(|folder| folder.join("dotenv.jsonl")), ..Self::default() };
        notes.catch_up();
        notes
    }

    /// Takes in what other sandboxes have noted.
    pub fn catch_up(&mut self) {
        let (Some(mut file), mut new) = (self.file.as_ref().and_then(|file| open_regular(file).ok()), Vec::new())
        else {
            return;
        };
        let _ = file.seek(SeekFrom::Start(self.length)).and_then(|_| file.read_to_end(&mut new));
        for line in new.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            self.length += line.len() as u64;
            serde_json::from_slice(line).into_iter().for_each(|note| self.take(note));
        }
    }

    fn has(&self, note: &Note) -> bool {
        match note {
            Note::File(path) => self.files.contains(Path::new(path)),
            Note::Set(digest) => self.set.contains(digest),
            Note::Removed(value) => self.removed.contains(value),
            Note::Had(digest) => self.had.contains(digest),
            Note::Strayed(value) => self.strayed.contains(value),
        }
    }

    fn take(&mut self, note: Note) {
        match note {
            Note::File(path) => self.files.insert(path.into()),
            Note::Set(digest) => self.set.insert(digest),
            Note::Removed(value) => self.removed.insert(value),
            Note::Had(digest) => self.had.insert(digest),
            Note::Strayed(value) => self.strayed.insert(value),
        };
    }

    /// What can't be stored is not taken in either, so that asking again fails again.
    pub(super) fn add(&mut self, notes: impl IntoIterator<Item = Note>) -> io::Result<()> {
        let new: Vec<_> = notes.into_iter().filter(|note| !self.has(note)).collect();
        if new.is_empty() {
            return Ok(());
        }
        // The first line's end is for one that was cut off.
        let mut lines = vec![b'\n'];
        for note in &new {
            lines.extend(serde_json::to_vec(note)?.into_iter().chain([b'\n']));
        }
        let file = self
            .file
            .as_ref()
            .ok_or(io::ErrorKind::NotFound)?
            .consult()
            .open_with(File::options().append(true).create(true))?;
        // A broker has its last caller's umask.
        #[cfg(unix)]
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
        append_whole(&file, &lines).map(|()| new.into_iter().for_each(|note| self.take(note)))
    }

    pub fn add_file(&mut self, path: &Path) -> io::Result<()> {
        self.add([Note::File(path.into())])
    }

    /// For one that was found, and so will be again where it is.
    pub fn add_found(&mut self, path: &Path) {
        let _ = self.add_file(path);
        self.files.insert(path.into());
    }

    /// To be called before a folder moves. False if a later run would not hide a file in it.
    pub fn add_move(&mut self, plan: &Plan, from: &Path, to: &Path) -> bool {
        self.catch_up();
        let inside =
            self.files.iter().filter(|file| file.starts_with(from) && present(file) && is_hideable(plan, file));
        let new: Vec<_> = inside.map(|file| moved(file, from, to)).collect();
        new.iter().all(|file| file.as_os_str().len() < LONGEST_PATH && is_hideable(plan, file))
            && self.add(new.into_iter().map(|file| Note::File(file.into()))).is_ok()
    }
}
