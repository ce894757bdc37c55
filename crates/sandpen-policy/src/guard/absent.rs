//! The settings that a command removed or that were left out, which git and `mv` will want to write again.
//! What the user had in one may come back to the same path, in a later run too.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::files::{Existing, digest, read_small, write_whole};

const MOST: usize = 2000;
const MOST_CONTENTS: usize = 32;

/// A path, and the digest of a content that it had.
type Entry = (OsString, Option<String>);

pub struct Absent {
    file: Option<PathBuf>,
    /// Not yet in the file.
    new: Vec<Entry>,
    /// Of the last that were removed in this run. Git removes a file before it writes the next version.
    contents: HashMap<PathBuf, Vec<u8>>,
}

impl Absent {
    pub fn new(notes: Option<&Path>) -> Self {
        Self { file: notes.map(|notes| notes.join("absent-settings.json")), new: Vec::new(), contents: HashMap::new() }
    }

    pub fn add(&mut self, path: &Path, content: Option<&[u8]>) {
        let entry = (path.into(), content.map(digest));
        if self.new.len() < MOST && !self.new.contains(&entry) {
            self.new.push(entry);
        }
        if let Some(content) = content.filter(|content| !content.is_empty()) {
            if self.contents.len() == MOST_CONTENTS {
                self.contents.clear();
            }
            self.contents.insert(path.into(), content.into());
        }
    }

    pub fn last_content(&self, path: &Path) -> Option<&[u8]> {
        self.contents.get(path).map(Vec::as_slice)
    }

    pub fn left_out(&self) -> impl Iterator<Item = PathBuf> {
        self.all().filter(|(_, content)| content.is_none()).map(|(path, _)| path.into())
    }

    fn all(&self) -> impl Iterator<Item = Entry> {
        let bytes = self.file.as_ref().and_then(|file| read_small(file).ok());
        let stored: Vec<Entry> = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default();
        self.new.iter().cloned().chain(stored.into_iter().filter(|entry| !self.new.contains(entry)))
    }

    pub fn has(&self, path: &Path) -> bool {
        self.all().any(|(known, _)| known == path)
    }

    pub fn was_left_out(&self, path: &Path) -> bool {
        self.all().any(|(known, content)| known == path && content.is_none())
    }

    pub fn had_any(&self, path: &Path) -> bool {
        self.all().any(|(known, content)| known == path && content.is_some())
    }

    pub fn had(&self, path: &Path, content: &[u8]) -> bool {
        let wanted = (path.into(), Some(digest(content)));
        self.all().any(|entry| entry == wanted)
    }

    pub fn store(&mut self) {
        let Some(file) = self.file.as_ref().filter(|_| !self.new.is_empty()) else { return };
        // A byte of a path takes up to four in JSON, and the file must stay small enough to be read.
        let mut room = crate::files::SIZE_LIMIT as usize;
        let fits = |(path, _): &Entry| room.checked_sub(4 * path.len() + 100).inspect(|left| room = *left).is_some();
        let kept: Vec<_> = self.all().take_while(fits).collect();
        if serde_json::to_vec(&kept).is_ok_and(|bytes| write_whole(file, &bytes, Existing::Refresh).is_ok()) {
            self.new.clear();
        }
    }
}
