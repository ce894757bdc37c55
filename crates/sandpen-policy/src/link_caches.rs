//! Private caches without overlays. One starts as links to what the host's cache holds, and the broker turns a link into
//! a copy, or into a folder of links, when something is written through it.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{CWD, Mode};

use crate::catalog::CACHE_DATABASES;
use crate::files::children;
use crate::sources::Consult;
use crate::{Access, Plan, Rules};

/// Start-up looks for news from the host this deep, and in no more folders than this.
const REFRESH_DEPTH: usize = 4;
const REFRESH_FOLDERS: usize = 64;
const PATIENCE: Duration = Duration::from_secs(5);

/// Links to what the host has added since the last run.
pub fn refresh(plan: &Plan) {
    for link_cache in plan.link_caches.iter().filter(|link_cache| link_cache.in_use) {
        let unlinked = link_cache.unlinked.as_ref().map(|name| link_cache.path.join(name));
        unlinked.iter().for_each(|folder| _ = fs::create_dir_all(folder));
        let mut pending = std::collections::VecDeque::from([(link_cache.path.clone(), link_cache.source.clone(), 0)]);
        for _ in 0..REFRESH_FOLDERS {
            let Some((folder, source, depth)) = pending.pop_front() else { break };
            let changed = |path: &Path| path.consult().metadata().and_then(|entry| entry.modified()).ok();
            let list = || folder.consult().read_dir().into_iter().flatten().flatten().collect::<Vec<_>>();
            let mut entries = list();
            let had_linked_database = entries.extract_if(.., |entry| unlink_database(entry, &source)).count() > 0;
            // A command may have left a link here, but this process is confined by now, or has removed it.
            let is_there = || !entries.is_empty() || fs::create_dir_all(&folder).is_ok();
            let has_news = depth == 0 && is_there() || had_linked_database || changed(&source) >= changed(&folder);
            if has_news && fill(&plan.rules, &folder, &source, &entries.iter().map(DirEntry::file_name).collect()) {
                entries = list();
            }
            for entry in entries.iter().filter(|_| depth < REFRESH_DEPTH) {
                let (path, source) = (entry.path(), source.join(entry.file_name()));
                if unlinked.as_ref() == Some(&path) {
                    continue;
                }
                // Without the broker nothing opens a link later, so the levels that tools add to are opened now.
                let opened = || {
                    (!plan.broker || link_cache.resolved)
                        && depth < 2
                        && source.consult().is_dir()
                        && open_up(plan, &path)
                };
                if (entry.file_type().is_ok_and(|kind| kind.is_dir()) || opened()) && source.consult().is_dir() {
                    pending.push_back((path, source, depth + 1));
                }
            }
        }
    }
}

/// A cache that was stored with a link to the host's database gets a copy in its place.
fn unlink_database(entry: &DirEntry, source: &Path) -> bool {
    let name = entry.file_name();
    database_suffix(&name).is_some()
        && entry.path().consult().read_link().is_ok_and(|target| target == source.join(&name))
        && fs::remove_file(entry.path()).is_ok()
}

/// True if it added something.
fn fill(rules: &Rules, folder: &Path, source: &Path, present: &HashSet<OsString>) -> bool {
    let leads_to_grant =
        |path: &Path| rules.below(path).any(|rule| rule.effect.shows_host() && !rule.effect.is_private());
    let granted = || {
        rules.below(source).filter_map(|rule| Some(source.join(rule.path.strip_prefix(source).ok()?.iter().next()?)))
    };
    // A folder that only leads to grants may not be listable.
    let mut entries: Vec<PathBuf> =
        if rules.allows(Access::Read, source) { children(source) } else { granted().collect() };
    entries.dedup();
    entries.retain(|entry| entry.file_name().is_some_and(|name| !present.contains(name)));
    let shown = entries.iter().filter(|entry| rules.allows(Access::Read, entry) || leads_to_grant(entry));
    let add = |entry: &&PathBuf| {
        let name = entry.file_name().unwrap_or_default();
        match database_suffix(name) {
            Some("") => copy_database(rules, entry, folder).is_ok(),
            // A later journal would not fit the copy.
            Some(_) => false,
            None => symlink(entry, folder.join(name)).is_ok(),
        }
    };
    shown.filter(add).count() > 0
}

/// Empty for a database itself, and else the kind of its journal.
fn database_suffix(name: &OsStr) -> Option<&str> {
    let suffix = CACHE_DATABASES.iter().find_map(|database| name.to_str()?.strip_prefix(database));
    suffix.filter(|suffix| ["", "-wal", "-shm", "-journal"].contains(suffix))
}

fn copy_database(rules: &Rules, source: &Path, folder: &Path) -> io::Result<()> {
    let copy = |source: &Path| {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        io::copy(&mut open_real(source)?, &mut draft)?;
        draft.persist_noclobber(folder.join(source.file_name().unwrap_or_default())).map(drop).map_err(io::Error::from)
    };
    let mut journal = source.as_os_str().to_owned();
    journal.push("-wal");
    // There is one only while the host has the database open, or after a crash.
    let _ = rules.allows(Access::Read, journal.as_ref()).then(|| copy(journal.as_ref()));
    if rules.allows(Access::Read, source) { copy(source) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// If `link` is one of a link cache's own links, puts a private version of its target in its place. True if it changed.
pub fn open_up(plan: &Plan, link: &Path) -> bool {
    let Some(link_cache) = plan.link_caches.iter().find(|link_cache| link.starts_with(&link_cache.path)) else {
        return false;
    };
    let in_place = link.strip_prefix(&link_cache.path).ok().map(|rest| link_cache.source.join(rest));
    // One that a tool has renamed still stands for what it leads to.
    let is_moved = |target: &PathBuf| {
        Some(target) != in_place.as_ref()
            && target.starts_with(&link_cache.source)
            && plan.rules.allows(Access::Read, target)
            && crate::resolve(target).path == *target
    };
    let source = link.consult().read_link().ok().filter(is_moved).or(in_place);
    let is_ours = |source: &PathBuf| link.consult().read_link().is_ok_and(|target| target == *source);
    // What the command may write is meant to change on the host, or has an overlay.
    let Some(source) = source.filter(is_ours).filter(|source| !plan.rules.allows(Access::Write, source)) else {
        return false;
    };
    // Another sandbox of this workspace may be at the same link, and its version must not be swapped out again.
    let turn = plan.link_cache_folder().consult().open().ok().filter(lock_soon);
    turn.is_some() && (!is_ours(&source) || replace(plan, link, &source).is_ok())
}

/// Whoever has the lock may have been stopped, or be a command that keeps it.
pub fn lock_soon(file: &fs::File) -> bool {
    let began = Instant::now();
    while file.try_lock().is_err() {
        if began.elapsed() > PATIENCE {
            return false;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    true
}

/// The new entry is made aside and swapped in, so that a reader never finds the name missing.
fn replace(plan: &Plan, link: &Path, source: &Path) -> io::Result<()> {
    let aside = tempfile::tempdir_in(link.parent().unwrap_or(link))?;
    let draft = aside.path().join("new");
    if source.consult().is_dir() {
        fs::create_dir(&draft)?;
        fill(&plan.rules, &draft, source, &HashSet::new());
    } else if plan.rules.allows(Access::Read, source) && !plan.shown_files.iter().any(|file| file.path == source) {
        let (mut original, mut copy) = (open_real(source)?, fs::File::create_new(&draft)?);
        io::copy(&mut original, &mut copy)?;
        copy.set_permissions(original.metadata()?.permissions())?;
    } else {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    // A guest's file system can't swap.
    if plan.backend == crate::Backend::Microvm {
        return fs::remove_file(link).and_then(|()| fs::rename(&draft, link));
    }
    Ok(rustix::fs::renameat_with(CWD, &draft, CWD, link, rustix::fs::RenameFlags::EXCHANGE)?)
}

/// Fails if any name on the way is a link, so that the path that was judged is the one that is read.
fn open_real(path: &Path) -> io::Result<fs::File> {
    let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NONBLOCK;
    let flags = flags | rustix::fs::OFlags::CLOEXEC;
    #[cfg(target_os = "linux")]
    let opened = rustix::fs::openat2(CWD, path, flags, Mode::empty(), rustix::fs::ResolveFlags::NO_SYMLINKS);
    #[cfg(target_os = "macos")]
    let opened = rustix::fs::open(path, flags | rustix::fs::OFlags::NOFOLLOW_ANY, Mode::empty());
    Ok(opened?.into())
}
