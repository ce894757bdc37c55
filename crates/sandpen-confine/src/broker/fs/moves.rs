//! Renames that are allowed, but that the kernel would answer with `EXDEV`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags, RenameFlags, Timespec, Timestamps};
use rustix::io::{Errno, Result};
use sandpen_policy::{Effect, Verdict};

use super::judged::{content_of, io_errno};
use crate::broker::Broker;
use crate::broker::resolve::Place;
use crate::paths::{by_fd, open_real};

const ASIDE: &str = ".sandpen-moving";
const DEEPEST: usize = 200;

impl Broker<'_> {
    /// `None` for any other rename.
    pub(super) fn move_by_copying(
        &self,
        [from, to]: [&Place; 2],
        [leaving, arriving]: [&Verdict; 2],
        flags: RenameFlags,
    ) -> Option<Result<()>> {
        let is_lock = from.redirected && self.plan.lock_for(&to.path).is_some_and(|lock| lock == from.path);
        if is_lock && arriving.allowed && flags.is_empty() {
            return Some(write_in_place(from, to));
        }
        let is_in_cache = leaving.rule.is_some_and(|rule| rule.effect == Effect::Cache && rule.path != from.path);
        let is_folder = is_in_cache && from.path.ends_with(&from.name) && from.kind() == Some(FileType::Directory);
        if !is_folder || !self.is_direct(leaving, from) || !self.is_direct(arriving, to) {
            return None;
        }
        let mount = |place: &Place| {
            let found = rustix::fs::statx(&place.folder, "", AtFlags::EMPTY_PATH, rustix::fs::StatxFlags::MNT_ID);
            found.map(|it| it.stx_mnt_id).ok()
        };
        let is_plain = [from, to].iter().all(|place| self.plan.rules.below(&place.path).next().is_none());
        let rename = || rustix::fs::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags);
        (is_plain && mount(from) == mount(to)).then(|| match rename() {
            Err(Errno::XDEV) => {
                lift(&from.folder, from.path.file_name().unwrap_or_default(), 0).and_then(|()| rename())
            }
            done => done,
        })
    }
}

/// A file that was granted alone can't be replaced, since its folder is not the command's to change.
fn write_in_place(lock: &Place, config: &Place) -> Result<()> {
    let content = content_of(lock)?;
    let mut file = File::from(open_real(&config.folder, config.name.as_ref(), OFlags::WRONLY | OFlags::NONBLOCK)?);
    file.write_all(&content).and_then(|()| file.set_len(content.len() as u64)).map_err(io_errno)?;
    rustix::fs::unlinkat(&lock.folder, &lock.name, AtFlags::empty())
}

/// An overlay moves no folder that its lower layer has. This puts an equal one in its place that only the upper has.
fn lift(parent: &OwnedFd, name: &OsStr, depth: usize) -> Result<()> {
    let open = |name: &OsStr| open_real(parent, name.as_ref(), OFlags::RDONLY | OFlags::DIRECTORY);
    let old = open(name).and_then(|old| if depth < DEEPEST { Ok(old) } else { Err(Errno::XDEV) })?;
    let stat = rustix::fs::fstat(&old)?;
    let mode = Mode::from_raw_mode(stat.st_mode);
    rustix::fs::mkdirat(parent, ASIDE, Mode::RWXU)?;
    let new = open(ASIDE.as_ref())?;
    let moved = rustix::fs::fchmod(&old, mode | Mode::RWXU)
        .and_then(|()| move_entries(&old, &new, depth))
        .and_then(|()| rustix::fs::renameat(parent, ASIDE, parent, name));
    if moved.is_err() {
        let _ = move_entries(&new, &old, depth);
        let _ = rustix::fs::unlinkat(parent, ASIDE, AtFlags::REMOVEDIR);
    }
    let time = |seconds, nanoseconds| Timespec { tv_sec: seconds, tv_nsec: nanoseconds as _ };
    let times = Timestamps {
        last_access: time(stat.st_atime as _, stat.st_atime_nsec),
        last_modification: time(stat.st_mtime as _, stat.st_mtime_nsec),
    };
    let kept = if moved.is_ok() { &new } else { &old };
    moved.and(rustix::fs::futimens(kept, &times)).and(rustix::fs::fchmod(kept, mode))
}

fn move_entries(from: &OwnedFd, to: &OwnedFd, depth: usize) -> Result<()> {
    for entry in Dir::read_from(from)?.collect::<Result<Vec<_>>>()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name == "." || name == ".." {
            continue;
        }
        let rename = || rustix::fs::renameat(from, name, to, name);
        let Ok(folder) = open_real(from, name.as_ref(), OFlags::PATH | OFlags::DIRECTORY) else {
            rename()?;
            continue;
        };
        // A folder gets a new parent only if it can be written, and Go's modules can't.
        let mode = Mode::from_raw_mode(rustix::fs::fstat(&folder)?.st_mode);
        rustix::fs::chmod(by_fd(&folder), mode | Mode::RWXU)?;
        let moved = match rename() {
            Err(Errno::XDEV) => lift(from, name, depth + 1).and_then(|()| rename()),
            moved => moved,
        };
        let folder = open_real(if moved.is_ok() { to } else { from }, name.as_ref(), OFlags::PATH | OFlags::DIRECTORY)?;
        moved.and(rustix::fs::chmod(by_fd(&folder), mode))?;
    }
    Ok(())
}
