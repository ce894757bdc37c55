//! The store on disk: a folder for each workspace, and in that one for each step.

mod checkpoints;
mod numbers;
pub mod room;
pub mod summary;

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirEntryExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{CWD, OFlags};
use sandpen_policy::files::{children, name_for, private_folder};
use sandpen_policy::layers::HistoryLimits;

use self::numbers::Numbers;
use self::summary::{Header, Summary};
use crate::facts::Facts;
use crate::log::{Class, Kept};

pub const LOG: &str = "log";
/// In a workspace's folder: the last id that was given, and the last that was dropped whole.
const COUNTERS: &str = "counters";
/// There too: an undo locks it, and brokers share it while they make a change.
const TURN: &str = "turn";

/// One workspace's part of the store.
#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) root: PathBuf,
    pub(crate) folder: PathBuf,
    pub workspace: PathBuf,
    pub(crate) limits: HistoryLimits,
}

/// A broker has its last caller's umask, so modes are set apart.
pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    private_folder().create(path).and_then(|()| fs::set_permissions(path, PermissionsExt::from_mode(0o700)))
}

/// Makes it if need be.
pub(crate) fn open_file(path: &Path, appends: bool) -> io::Result<File> {
    let file = File::options().read(true).write(true).append(appends).create(true).mode(0o600).open(path)?;
    file.set_permissions(PermissionsExt::from_mode(0o600)).map(|()| file)
}

/// The steps in a workspace's folder, the oldest first.
fn ids_in(folder: &Path) -> Vec<u64> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut ids: Vec<u64> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    ids.sort_unstable();
    ids
}

/// The log of the step in this folder, locked. `None` while its recorder lives.
fn claim(step: &Path) -> io::Result<Option<File>> {
    let log = open_file(&step.join(LOG), true)?;
    Ok(log.try_lock().is_ok().then_some(log))
}

/// False if the step is running. Its summary goes first, so that no part of it passes for a step.
fn drop_step(workspace: &Path, id: u64) -> io::Result<bool> {
    let step = workspace.join(id.to_string());
    let log = File::open(step.join(LOG)).ok();
    if log.as_ref().is_some_and(|log| log.try_lock().is_err()) {
        return Ok(false);
    }
    // On a full disk, dropping is what makes room.
    if let Ok(mut counters) = Numbers::lock(&workspace.join(COUNTERS)) {
        let _ = counters.store([counters.values[0], counters.values[1].max(id)]);
    }
    let _ = fs::remove_file(step.join(summary::FILE));
    fs::remove_dir_all(step).map(|()| true)
}

impl Store {
    /// Nothing is read or made yet.
    pub fn new(root: PathBuf, workspace: &Path, limits: HistoryLimits) -> Self {
        Self { folder: root.join(name_for(workspace)), root, workspace: workspace.into(), limits }
    }

    pub fn exists(&self) -> bool {
        self.folder.is_dir()
    }

    pub(crate) fn ids(&self) -> Vec<u64> {
        ids_in(&self.folder)
    }

    pub(crate) fn step_folder(&self, id: u64) -> PathBuf {
        self.folder.join(id.to_string())
    }

    pub(crate) fn summary(&self, id: u64) -> io::Result<Option<Summary>> {
        Summary::read(&self.step_folder(id), id)
    }

    pub(crate) fn claim(&self, id: u64) -> io::Result<Option<File>> {
        claim(&self.step_folder(id))
    }

    /// `None` if this workspace has no history yet.
    pub fn turn(&self) -> Option<File> {
        File::open(self.folder.join(TURN)).ok()
    }

    fn counters(&self) -> io::Result<Numbers> {
        if !self.folder.join(TURN).exists() {
            make_folder(&self.folder).or_else(|error| if self.exists() { Ok(()) } else { Err(error) })?;
            open_file(&self.folder.join(TURN), false)?;
        }
        Numbers::lock(&self.folder.join(COUNTERS))
    }

    /// The newest step that was dropped whole.
    pub(crate) fn last_dropped(&self) -> u64 {
        self.counters().map_or(0, |counters| counters.values[1])
    }

    /// Makes a step's folder, and returns its id and its log, locked.
    pub(crate) fn begin(&self, header: &Header) -> io::Result<(u64, File)> {
        let mut counters = self.counters()?;
        let [last, dropped] = counters.values;
        let id = (last + 1..).find(|&id| !self.step_folder(id).exists()).unwrap_or(last);
        counters.store([id, dropped])?;
        let folder = self.step_folder(id);
        let make = || {
            make_folder(&folder)?;
            let log = claim(&folder)?.ok_or(io::ErrorKind::WouldBlock)?;
            header.write(&folder).map(|()| (id, log))
        };
        make().inspect_err(|_| _ = fs::remove_dir_all(&folder))
    }

    /// What a step has kept, unless it is lost. An empty file needs none, and has none.
    pub(crate) fn content(&self, step: u64, kept: &Kept) -> Option<File> {
        let (folder, name) = (self.step_folder(step), kept.name());
        let open = || crate::facts::open(CWD, folder.join(&name).as_ref(), OFlags::RDONLY);
        let file = crate::facts::as_owner(CWD, folder.join(&name).as_ref(), open).ok()?;
        Facts::of(&file).is_ok_and(|facts| is_intact(&facts, kept)).then_some(file)
    }

    pub(crate) fn has_content(&self, step: u64, kept: &Kept) -> bool {
        let facts = || Facts::at(CWD, self.step_folder(step).join(kept.name()).as_ref()).ok()?;
        kept.size == 0 || facts().is_some_and(|facts| is_intact(&facts, kept))
    }

    /// Whether a step that has changed since this time keeps this very file.
    pub fn keeps(&self, file: impl AsFd, since: SystemTime) -> bool {
        let Ok(Facts { id, .. }) = Facts::of(file) else { return true };
        let steps = room::workspaces(&self.root).flat_map(|workspace| children(&workspace));
        let is_recent = |step: &PathBuf| step.metadata().and_then(|it| it.modified()).is_ok_and(|time| time >= since);
        let mut kept = steps.filter(is_recent).flat_map(|step| step.read_dir().into_iter().flatten().flatten());
        kept.any(|entry| {
            entry.ino() == id.inode
                && Facts::at(CWD, entry.path().as_ref()).is_ok_and(|it| it.is_some_and(|it| it.id == id))
        })
    }

    /// What is kept of files that may still have other names. A change under those only makes it count as lost.
    pub fn exposed(&self) -> impl Iterator<Item = fs::DirEntry> {
        let kept = ids_in(&self.folder).into_iter().flat_map(|id| self.step_folder(id).read_dir()).flatten().flatten();
        kept.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(Class::Rebuildable.prefix().as_bytes()))
    }

    /// Drops this workspace's steps, or those of all. Returns how many were running, and stay.
    pub fn clear(&self, everywhere: bool) -> io::Result<usize> {
        let mut running = 0;
        for workspace in room::workspaces(&self.root).filter(|folder| everywhere || *folder == self.folder) {
            for id in ids_in(&workspace) {
                running += usize::from(!drop_step(&workspace, id)?);
            }
        }
        Ok(running)
    }
}

fn is_intact(facts: &Facts, kept: &Kept) -> bool {
    facts.size == kept.size && kept.modified.is_none_or(|time| time == facts.modified)
}
