//! The layers that hold a workspace's changes to the host's caches.
//!
//! Two overlays must not share a layer, so each run that is live has one of its own, and sees the others below it. A run
//! that finds itself alone first merges them all into one.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{AtFlags, Mode, OFlags, XattrFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::files::{children, present};
use sandpen_policy::guard::unguarded::UNGUARDED;
use sandpen_policy::link_caches::lock_soon;

use super::tree::folder_in;
use crate::paths::{by_fd, open_real};

/// An overlay's mark on a folder that was made anew, and so hides what is below it.
const OPAQUE: &str = "user.overlay.opaque";

/// The folder for the layers and the private folders, among the workspace's caches.
pub fn store_in(caches: &OwnedFd) -> Result<OwnedFd> {
    let store = folder_in(caches, &Path::new("/").join(UNGUARDED), true)?;
    // The first format had these beside it.
    for name in ["upper", "work", "private"]
        .into_iter()
        .filter(|name| rustix::fs::statat(caches, *name, AtFlags::empty()).is_ok())
    {
        let _ = rustix::fs::renameat(caches, name, &store, name);
    }
    Ok(store)
}

fn name(kind: &str, number: usize) -> String {
    if number == 0 { kind.into() } else { format!("{kind}-{number}") }
}

pub struct Layers<'a> {
    store: &'a OwnedFd,
    own: usize,
    /// Held for as long as the run has its layer.
    pub lock: File,
    /// The most recently taken first.
    others: Vec<usize>,
}

impl<'a> Layers<'a> {
    pub fn take(caches: &OwnedFd, store: &'a OwnedFd) -> Result<Self> {
        let lock_of = |number| {
            let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC;
            rustix::fs::openat(caches, name("layer", number) + ".lock", flags, Mode::RUSR | Mode::WUSR).map(File::from)
        };
        let choosing = File::from(open_real(store, ".".as_ref(), OFlags::RDONLY)?);
        let is_choosing_alone = lock_soon(&choosing);
        let has_lock =
            |number: &usize| rustix::fs::statat(caches, name("layer", *number) + ".lock", AtFlags::empty()).is_ok();
        let count = 1 + (1..).take_while(has_lock).count();
        let (mut all, mut free) = (Vec::new(), Vec::new());
        for number in 0..count {
            let lock = lock_of(number)?;
            all.push((lock.metadata().and_then(|file| file.modified()).ok(), number));
            free.extend(lock.try_lock().is_ok().then_some((number, lock)));
        }
        all.sort();
        let mut others: Vec<_> = all.into_iter().map(|(_, number)| number).collect();
        if count > 1 && free.len() == count && is_choosing_alone && merge_all(store, &others).is_ok() {
            (1..count)
                .rev()
                .for_each(|number| _ = rustix::fs::unlinkat(caches, name("layer", number) + ".lock", AtFlags::empty()));
            (others, _) = (vec![0], free.split_off(1));
        }
        others.reverse();
        let newest = free.into_iter().min_by_key(|(number, _)| others.iter().position(|other| other == number));
        let new = || {
            (count..)
                .map(|number| Ok((number, lock_of(number)?)))
                .find(|taken| taken.as_ref().map_or(true, |(_, lock): &(_, File)| lock.try_lock().is_ok()))
        };
        let (own, lock) = newest.map(Ok).or_else(new).unwrap_or(Err(Errno::BUSY))?;
        let _ = lock.set_modified(SystemTime::now());
        others.retain(|&other| other != own);
        Ok(Self { store, own, lock, others })
    }

    /// Where this run's changes to `path` go, and the folder in which that overlay may work.
    pub fn own(&self, path: &Path, overlay: usize) -> Result<(OwnedFd, OwnedFd)> {
        let work = folder_in(self.store, Path::new(&format!("/{}/{overlay}", name("work", self.own))), true)?;
        // A volatile overlay skips syncing the whole disk at its end, and leaves this mark against being mounted again.
        let _ = rustix::fs::unlinkat(&work, "work/incompat/volatile/dirty", AtFlags::empty());
        for mark in ["work/incompat/volatile", "work/incompat"] {
            let _ = rustix::fs::unlinkat(&work, mark, AtFlags::REMOVEDIR);
        }
        Ok((self.changes(self.own, path, true)?, work))
    }

    /// The other runs' changes to `path`. A mount option has room for a dozen, and the rest show once they are merged.
    pub fn others(&self, path: &Path) -> Vec<OwnedFd> {
        let changes = self.others.iter().filter_map(|&other| Some((other, self.changes(other, path, false).ok()?)));
        let filled =
            changes.filter(|(_, folder)| fs::read_dir(by_fd(folder)).is_ok_and(|mut all| all.next().is_some()));
        filled
            .enumerate()
            .filter(|(index, (number, _))| *index < 11 || *number == 0)
            .map(|(_, (_, folder))| folder)
            .collect()
    }

    fn changes(&self, number: usize, path: &Path, make: bool) -> Result<OwnedFd> {
        folder_in(&folder_in(self.store, &Path::new("/").join(name("upper", number)), make)?, path, make)
    }
}

/// No command runs on these layers, and no link in them is followed. What is interrupted here is taken up next time.
fn merge_all(store: &OwnedFd, oldest_first: &[usize]) -> io::Result<()> {
    let at = |kind, number| PathBuf::from(by_fd(store)).join(name(kind, number));
    for &number in oldest_first.iter().filter(|&&number| number != 0) {
        if present(&at("upper", number)) {
            merge(&at("upper", number), &at("upper", 0), Path::new("/"))?;
        }
        let _ = fs::remove_dir_all(at("work", number));
    }
    Ok(())
}

/// Moving an entry leaves both of these times alone, and tools set only the second.
fn changed(entry: &Metadata) -> Option<SystemTime> {
    entry.created().ok().max(entry.modified().ok())
}

/// Moves `from` onto `into`. Of two versions of a file, the later one stays. `host` is the path that both stand for.
fn merge(from: &Path, into: &Path, host: &Path) -> io::Result<()> {
    let (ours, theirs) = (from.symlink_metadata()?, into.symlink_metadata().ok());
    let is_opaque = ours.is_dir() && rustix::fs::lgetxattr(from, OPAQUE, &mut [0]).is_ok();
    match theirs {
        Some(theirs) if theirs.is_dir() && (is_opaque || !ours.is_dir()) => {
            remove_older(into, ours.created().ok().or(changed(&ours)))?
        }
        Some(theirs) if !theirs.is_dir() && (ours.is_dir() || changed(&ours) >= changed(&theirs)) => {
            fs::remove_file(into)?
        }
        _ => {}
    }
    let is_removal = ours.file_type().is_char_device() && ours.rdev() == 0;
    if !ours.is_dir() && (present(into) || is_removal && !present(host)) {
        return fs::remove_file(from);
    } else if !present(into) {
        return fs::rename(from, into);
    }
    for child in children(from) {
        let name = child.file_name().unwrap_or_default();
        merge(&child, &into.join(name), &host.join(name))?;
    }
    if is_opaque {
        rustix::fs::lsetxattr(into, OPAQUE, b"y", XattrFlags::empty())?;
    }
    fs::remove_dir(from)
}

/// A run removed this folder. What another wrote into it afterwards stays.
fn remove_older(path: &Path, time: Option<SystemTime>) -> io::Result<()> {
    let entry = path.symlink_metadata()?;
    if entry.is_dir() {
        children(path).iter().try_for_each(|child| remove_older(child, time))?;
        let _ = fs::remove_dir(path);
    } else if changed(&entry) <= time {
        fs::remove_file(path)?;
    }
    Ok(())
}
