//! Where no broker sees each act, a step is the difference between two looks at the writable folders.
//!
//! The first look clones each file of which there is no clone yet. A clone is named for the file's number and its time of
//! change, which no program can set, so it serves every later command until the file changes.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType};
use rustix::io::Errno;
use sandpen_policy::files::private_folder;

use super::Recorder;
use crate::facts::{Facts, State};
use crate::folders::Folders;
use crate::log::{Class, Kept, Record, Seen};
use crate::places;
use crate::store::room::{BLOCK, large_from};

/// Each is looked at twice for every command.
const MOST_ENTRIES: usize = 100_000;

pub struct Scope<'a> {
    /// Real paths, none in another.
    pub roots: Vec<PathBuf>,
    /// Whether a command could change this path.
    pub covers: &'a dyn Fn(&Path) -> bool,
    /// A folder of its own, on the roots' volume.
    pub clones: PathBuf,
    /// Clones a file to a new name in a folder.
    pub clone: fn(&File, &File, &str) -> io::Result<()>,
}

pub struct Snapshot {
    before: Look,
    /// Locked, shared with the other commands that need the clones.
    clones: File,
}

#[derive(Default)]
struct Look {
    entries: BTreeMap<PathBuf, State>,
    /// What can't be seen has not gone.
    unseen: Vec<PathBuf>,
}

fn clone_name(facts: &Facts) -> String {
    format!("{}-{}-{}", facts.id.inode, facts.changed.0, facts.changed.1)
}

impl Look {
    fn at(scope: &Scope, workspace: &Path) -> io::Result<Self> {
        let (mut look, mut folders, mut count) = (Self::default(), Folders::default(), 0);
        let mut pending: Vec<_> = scope.roots.iter().map(|root| vec![root.clone()]).collect();
        while let Some(neighbours) = pending.pop() {
            count += neighbours.len();
            if count > MOST_ENTRIES {
                return Err(io::Error::other(format!("its folders hold more than {MOST_ENTRIES} files")));
            }
            for path in neighbours {
                let state = match folders.look(&path) {
                    Seen::There(state) => *state,
                    Seen::Missing => continue,
                    Seen::Unknown => {
                        look.unseen.push(path);
                        continue;
                    }
                };
                match state.facts.kind() {
                    FileType::Directory if places::is_wholly_rebuildable(&path, workspace) => continue,
                    FileType::Directory => match folders.list(&path) {
                        Ok(names) => pending.push(names.into_iter().map(|(name, ..)| path.join(name)).collect()),
                        Err(Errno::NOENT) => continue,
                        Err(_) => look.unseen.push(path.clone()),
                    },
                    FileType::RegularFile | FileType::Symlink => {}
                    _ => continue,
                }
                if (scope.covers)(&path) {
                    look.entries.insert(path, state);
                }
            }
        }
        Ok(look)
    }

    fn has_lost(&self, path: &Path, old: &Facts) -> bool {
        match self.entries.get(path) {
            Some(now) => now.facts.kind() != old.kind() || !old.is_folder() && !now.facts.id.has_number_of(old.id),
            None => !self.unseen.iter().any(|top| path.starts_with(top)),
        }
    }
}

impl Snapshot {
    pub fn take(scope: &Scope, workspace: &Path) -> io::Result<Self> {
        private_folder().recursive(true).create(&scope.clones)?;
        let clones = File::open(&scope.clones)?;
        clones.lock_shared()?;
        let (before, mut folders) = (Look::at(scope, workspace)?, Folders::default());
        let mut known =
            fs::read_dir(&scope.clones)?.map(|it| Ok(it?.file_name())).collect::<io::Result<HashSet<_>>>()?;
        for (path, State { facts, .. }) in &before.entries {
            if facts.is_file() && facts.size > 0 && known.insert(clone_name(facts).into()) {
                // One that fails makes the step incomplete, if the command then changes it.
                let _ = folders.read(path).map(|file| (scope.clone)(&file, &clones, &clone_name(facts)));
            }
        }
        Ok(Self { before, clones })
    }

    /// Records what has changed since, and returns the step's id if there is one.
    pub fn compare(self, scope: &Scope, mut recorder: Recorder) -> io::Result<Option<u64>> {
        let (before, after) = (&self.before, Look::at(scope, &recorder.store.workspace)?);
        let lost = |look: &'_ Look, other: &Look| -> Vec<(PathBuf, Facts)> {
            let entries = look.entries.iter().filter(|(path, state)| other.has_lost(path, &state.facts));
            entries.map(|(path, state)| (path.clone(), state.facts)).collect()
        };
        let (removed, made) = (lost(before, &after), lost(&after, before));
        let changed = before.entries.iter().filter(|(path, old)| {
            after.entries.get(*path).is_some_and(|now| match old.facts.is_folder() {
                true => (old.facts.mode, old.facts.owner) != (now.facts.mode, now.facts.owner),
                false => (old.facts.changed, old.facts.size) != (now.facts.changed, now.facts.size),
            })
        });
        let around = removed.iter().chain(&made).filter_map(|(path, _)| path.parent());
        let touched: BTreeSet<&Path> =
            changed.map(|(path, _)| &**path).chain(removed.iter().map(|(path, _)| &**path)).chain(around).collect();
        for (path, state) in touched.into_iter().filter_map(|path| before.entries.get_key_value(path)) {
            recorder.note(Record::Found(path.clone(), state.clone().into()));
            if state.facts.is_file() {
                recorder.keep_clone(path, &state.facts, &self.clones)?;
            }
        }
        removed.into_iter().rev().for_each(|(path, facts)| recorder.note(Record::Removed(path, facts.id)));
        made.into_iter().for_each(|(path, _)| recorder.note(Record::Made(path)));
        recorder.write(&[])?;
        recorder.seal(false)?;

        self.clones.unlock()?;
        if self.clones.try_lock().is_ok() {
            let current: HashSet<OsString> =
                after.entries.values().map(|state| clone_name(&state.facts).into()).collect();
            let old = fs::read_dir(&scope.clones)?.flatten().filter(|clone| !current.contains(&clone.file_name()));
            old.for_each(|clone| _ = fs::remove_file(clone.path()));
        }
        Ok(recorder.id().filter(|&id| recorder.store.step_folder(id).exists()))
    }
}

impl Recorder {
    /// The change has been made, so what finds no room is lost.
    fn keep_clone(&mut self, path: &Path, facts: &Facts, clones: &File) -> io::Result<()> {
        if self.tree.original_with(facts.id).is_some_and(|original| self.tree.originals[original].kept.is_some()) {
            return Ok(());
        }
        let bytes = facts.room.max(BLOCK);
        let class = match () {
            () if self.rebuildable.holds(path) => Class::Rebuildable,
            () if bytes > large_from(self.store.limits.max_size) => Class::Large,
            () => Class::Small,
        };
        self.next_number += 1;
        let kept = Kept { class, number: self.next_number, size: facts.size, modified: None };
        self.begin()?;
        if facts.size > 0 {
            let has_room = self.take_room(class, bytes, 0)?;
            let step = &self.begin()?.folder;
            if !has_room || rustix::fs::linkat(clones, clone_name(facts), step, kept.name(), AtFlags::empty()).is_err()
            {
                self.lose_content()?;
            }
        }
        self.note(Record::Kept(facts.id, kept));
        Ok(())
    }
}
