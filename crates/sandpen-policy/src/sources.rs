//! What a plan was made from, so that it can be checked more cheaply than it is made.
//!
//! This crate looks at files only through [`Consult`]; its `clippy.toml` forbids the other ways.

#![allow(clippy::disallowed_methods, reason = "this is the one place for them")]

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::{DirEntry, File, Metadata, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

/// A folder with more is not listed again to see whether a change matters.
const MOST_NAMES: usize = 4096;

thread_local! {
    static NOTED: RefCell<Option<Sources>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub struct Sources {
    /// By path, and whether a link there was followed.
    entries: HashMap<(OsString, bool), Seen>,
    folders: HashMap<OsString, Folder>,
    /// Something was consulted whose next change might not show.
    is_unsure: bool,
}

type Seen = Result<Stamp, ErrorKind>;

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    /// Which entry it is, its mode and its owner.
    identity: [u64; 4],
    /// Of its content. No program can set this time.
    changed: Duration,
}

/// Which names are in it. While its time stays the same, so do they.
struct Folder {
    settled: Option<Stamp>,
    listing: Option<u64>,
    lacks: Vec<PathBuf>,
}

impl Stamp {
    #[cfg(unix)]
    fn of(entry: &Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        let changed = Duration::new(entry.ctime().max(0) as u64, entry.ctime_nsec() as u32);
        Self { identity: [entry.dev(), entry.ino(), entry.mode().into(), entry.uid().into()], changed }
    }

    /// It never counts as settled.
    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Self {
        Self { identity: [0; 4], changed: Duration::MAX }
    }

    /// Whether a change from now on gets another time. Some file systems keep only every other second.
    fn is_settled(&self) -> bool {
        let tick = Duration::from_millis(if self.changed.subsec_nanos() == 0 { 2000 } else { 12 });
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now.saturating_sub(self.changed) > tick)
    }
}

fn look(path: &Path, follows: bool) -> io::Result<Metadata> {
    if follows { path.metadata() } else { path.symlink_metadata() }
}

/// A folder is the same whatever comes and goes in it.
fn seen(found: &io::Result<Metadata>) -> Seen {
    let stamp = |entry: &Metadata| match entry.is_dir() {
        true => Stamp { changed: Duration::ZERO, ..Stamp::of(entry) },
        false => Stamp::of(entry),
    };
    found.as_ref().map(stamp).map_err(io::Error::kind)
}

fn settled(folder: &Path) -> Option<Stamp> {
    folder.metadata().ok().as_ref().map(Stamp::of).filter(Stamp::is_settled)
}

/// Of a folder's names and their kinds, in any order.
fn digest(entries: &[io::Result<DirEntry>]) -> Option<u64> {
    let sum = entries.iter().try_fold(0, |sum: u64, entry| {
        let (entry, mut hasher) = (entry.as_ref().ok()?, DefaultHasher::new());
        let kind = entry.file_type().ok()?;
        (entry.file_name(), kind.is_dir(), kind.is_symlink()).hash(&mut hasher);
        Some(sum.wrapping_add(hasher.finish()))
    });
    sum.filter(|_| entries.len() < MOST_NAMES)
}

fn listing(folder: &Path) -> Option<u64> {
    digest(&folder.read_dir().ok()?.take(MOST_NAMES).collect::<Vec<_>>())
}

fn is_missing(path: &Path) -> bool {
    path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
}

impl Sources {
    /// Notes what `work` consults on this thread.
    pub fn of<T>(work: impl FnOnce() -> T) -> (T, Self) {
        NOTED.set(Some(Self::default()));
        (work(), NOTED.take().unwrap_or(Self { is_unsure: true, ..Self::default() }))
    }

    /// Whether the same work would find all as it did.
    pub fn are_unchanged(&mut self) -> bool {
        let is_same =
            |((path, follows), then): (&(OsString, bool), &Seen)| seen(&look(path.as_ref(), *follows)) == *then;
        !self.is_unsure
            && self.folders.iter_mut().all(|(path, folder)| folder.is_unchanged(path.as_ref()))
            && self.entries.iter().all(is_same)
    }

    fn folder(&mut self, path: &Path) -> &mut Folder {
        // What is noted of it comes after this time was read.
        self.folders.entry(path.into()).or_insert_with(|| Folder {
            settled: settled(path),
            listing: None,
            lacks: Vec::new(),
        })
    }

    fn note(&mut self, path: &Path, follows: bool, found: &io::Result<Metadata>) {
        let now = seen(found);
        if let Some(parent) = path.parent().filter(|_| now == Err(ErrorKind::NotFound) && path.file_name().is_some()) {
            let folder = self.folder(parent);
            if is_missing(path) {
                return folder.lacks.push(path.into());
            }
        }
        let is_steady = |entry: &Metadata| entry.is_dir() || Stamp::of(entry).is_settled();
        self.is_unsure |= !found.as_ref().map_or(true, is_steady);
        self.is_unsure |= *self.entries.entry((path.into(), follows)).or_insert(now) != now;
    }
}

impl Folder {
    fn is_unchanged(&mut self, path: &Path) -> bool {
        let now = settled(path);
        let is_unchanged = now.is_some() && now == self.settled
            || (self.listing.is_none() || listing(path) == self.listing) && self.lacks.iter().all(|it| is_missing(it));
        self.settled = now.filter(|_| is_unchanged);
        is_unchanged
    }
}

fn with_sources(note: impl FnOnce(&mut Sources)) {
    NOTED.with_borrow_mut(|sources| sources.as_mut().map(note));
}

/// For what can't be checked again.
pub(crate) fn note_unknown() {
    with_sources(|sources| sources.is_unsure = true);
}

pub(crate) trait Consult {
    fn consult(&self) -> Consulted<'_>;
}

impl Consult for Path {
    fn consult(&self) -> Consulted<'_> {
        Consulted(self)
    }
}

/// Each method does what `Path`'s of that name does.
#[derive(Clone, Copy)]
pub(crate) struct Consulted<'a>(&'a Path);

impl Consulted<'_> {
    fn look(self, follows: bool) -> io::Result<Metadata> {
        let found = look(self.0, follows);
        with_sources(|sources| sources.note(self.0, follows, &found));
        found
    }

    /// Before its content is read, so that a change in between shows.
    fn note(self, follows: bool) {
        with_sources(|sources| sources.note(self.0, follows, &look(self.0, follows)));
    }

    pub fn metadata(self) -> io::Result<Metadata> {
        self.look(true)
    }

    pub fn symlink_metadata(self) -> io::Result<Metadata> {
        self.look(false)
    }

    pub fn exists(self) -> bool {
        self.metadata().is_ok()
    }

    pub fn is_dir(self) -> bool {
        self.metadata().is_ok_and(|entry| entry.is_dir())
    }

    pub fn is_file(self) -> bool {
        self.metadata().is_ok_and(|entry| entry.is_file())
    }

    pub fn is_symlink(self) -> bool {
        self.symlink_metadata().is_ok_and(|entry| entry.is_symlink())
    }

    pub fn read_link(self) -> io::Result<PathBuf> {
        self.note(false);
        self.0.read_link()
    }

    pub fn canonicalize(self) -> io::Result<PathBuf> {
        note_unknown();
        self.0.canonicalize()
    }

    pub fn read_dir(self) -> io::Result<impl Iterator<Item = io::Result<DirEntry>> + use<>> {
        self.note(true);
        with_sources(|sources| _ = sources.folder(self.0));
        let (mut rest, mut first) = (self.0.read_dir()?, Vec::new());
        with_sources(|sources| {
            first.extend(rest.by_ref().take(MOST_NAMES));
            // One that can't be listed whole is known only by its time.
            let now = digest(&first).unwrap_or(0);
            sources.is_unsure |= *sources.folder(self.0).listing.get_or_insert(now) != now;
        });
        Ok(first.into_iter().chain(rest))
    }

    pub fn open(self) -> io::Result<File> {
        self.open_with(File::options().read(true))
    }

    pub fn open_with(self, options: &OpenOptions) -> io::Result<File> {
        self.note(true);
        options.open(self.0)
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    /// Whether `change` is noticed after `work`, both in a folder with a file, a link to it and a subfolder.
    fn is_noticed(work: impl Fn(&Path), change: impl Fn(&Path) -> io::Result<()>) -> bool {
        let top = tempfile::tempdir().unwrap();
        let top = top.path();
        fs::write(top.join("file"), "old").unwrap();
        fs::create_dir(top.join("folder")).unwrap();
        symlink("file", top.join("link")).unwrap();
        while !["", "file", "folder", "link"]
            .iter()
            .all(|it| Stamp::of(&look(&top.join(it), false).unwrap()).is_settled())
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        let ((), mut sources) = Sources::of(|| work(top));
        assert!(sources.are_unchanged());
        change(top).unwrap();
        !sources.are_unchanged()
    }

    #[test]
    fn a_change_to_what_was_consulted_is_noticed() {
        let exists = |name: &'static str| move |top: &Path| _ = top.join(name).consult().exists();
        let write = |name: &'static str| move |top: &Path| fs::write(top.join(name), "new");
        assert!(is_noticed(|top| _ = top.join("link").consult().open(), write("file")));
        assert!(is_noticed(exists("missing"), write("missing")));
        assert!(is_noticed(exists("link"), |top| fs::remove_file(top.join("file"))));
        assert!(is_noticed(exists("a/b/c"), |top| fs::create_dir_all(top.join("a/b/c"))));
        assert!(is_noticed(|top| _ = top.join("folder").consult().read_dir(), write("folder/new")));
        let point_elsewhere =
            |top: &Path| symlink("folder", top.join("new")).and(fs::rename(top.join("new"), top.join("link")));
        assert!(is_noticed(|top| _ = top.join("link").consult().read_link(), point_elsewhere));
    }

    #[test]
    fn other_changes_are_not() {
        let work = |top: &Path| ["file", "folder", "missing"].iter().for_each(|it| _ = top.join(it).consult().exists());
        assert!(!is_noticed(work, |top| fs::write(top.join("other"), "").and(fs::write(top.join("folder/new"), ""))));
    }
}
