//! A hard link is a second way to a file. pnpm, uv and conda link the host's own caches into projects, so a file that has
//! a name where commands can't write is replaced by a copy before it changes.

use std::collections::{HashMap, HashSet};
use std::fs::{File, FileTimes, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, FileType, OFlags};
use rustix::io::Result;
use sandpen_history::Act;
use sandpen_policy::{Access, Cause, Effect, Mode, Need};

use super::judged::{io_errno, replace_by_way_of};
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::resolve::{Held, Place, kind};
use crate::paths::{by_fd, open_real};

/// Past this, a name that has not been met counts as one elsewhere.
const MOST_ENTRIES: usize = 2_000_000;
const MOST_KNOWN: usize = 100_000;
/// Files' times are no finer than this.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Inodes' numbers are used again, so the time of birth is part of it.
type FileId = (u64, u64, Option<SystemTime>);

#[derive(Default)]
pub struct OtherNames {
    /// Files whose names could all be written, each with how many it had. No command can give them another kind.
    ours: HashMap<FileId, u64>,
    /// When the writable folders were last searched, and how many names were met of each file that has several.
    search: Option<(SystemTime, HashMap<FileId, u64>)>,
}

fn id(file: &Metadata) -> FileId {
    (file.dev(), file.ino(), file.created().ok())
}

fn look_at(file: &OwnedFd) -> Result<Metadata> {
    std::fs::metadata(by_fd(file)).map_err(io_errno)
}

/// Every link, move and removal of a name sets this time.
fn last_change(file: &Metadata) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
}

impl OtherNames {
    fn are_ours(&self, file: &Metadata) -> bool {
        self.ours.get(&id(file)).is_some_and(|&names| file.nlink() <= names)
    }

    fn note_ours(&mut self, file: &Metadata) {
        if self.ours.len() >= MOST_KNOWN {
            self.ours.clear();
        }
        self.ours.insert(id(file), file.nlink());
    }

    /// To be called when a command has given a file one more name.
    pub fn note_link(&mut self, file: &OwnedFd, was_alone: bool) {
        let had_none_elsewhere =
            |file: &Metadata| was_alone || self.ours.get(&id(file)).is_some_and(|names| file.nlink() <= names + 1);
        look_at(file).ok().filter(had_none_elsewhere).inspect(|file| self.note_ours(file));
    }
}

impl Broker<'_> {
    /// To be called before the file at `place` changes. True if a copy has taken its name.
    pub fn part_from_other_names(&mut self, caller: Caller, place: &Place) -> Result<bool> {
        if place.stat()?.st_nlink < 2 || !self.has_name_elsewhere(&place.hold()?, &place.path, 1)? {
            return Ok(false);
        }
        let old = File::from(open_real(&place.folder, place.name.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK)?);
        let model = old.metadata().map_err(io_errno)?;
        let aside = self.surroundings.aside();
        let replace = || replace_by_way_of(aside, place, model.mode(), |new| fill_like(new, &old, &model));
        self.history.record(caller, [place], |[it]| Act::Replace(it), replace).map(|()| true)
    }

    /// The same, for a write that is sure to fail if the file's mode forbids it.
    pub fn part_before_writing(&mut self, caller: Caller, place: &Place) -> Result<bool> {
        if place.stat().is_ok_and(|stat| stat.st_nlink > 1 && kind(&stat) == FileType::RegularFile) {
            rustix::fs::accessat(&place.folder, &place.name, rustix::fs::Access::WRITE_OK, AtFlags::EACCESS)?;
            return self.part_from_other_names(caller, place);
        }
        Ok(false)
    }

    /// A descriptor can't be led to a copy. One that can write was judged when it was opened.
    pub fn spare_other_names(&mut self, caller: Caller, held: &Held) -> Result<()> {
        match held.path.as_ref().filter(|_| !held.is_writable()) {
            Some(path) => self.refuse_other_names(caller, &held.file, path, (!held.has_lost_name).into()),
            None => Ok(()),
        }
    }

    /// `names` is how many it is known to have among the writable folders.
    pub fn refuse_other_names(&mut self, caller: Caller, file: &OwnedFd, path: &Path, names: u64) -> Result<()> {
        if !self.has_name_elsewhere(file, path, names)? {
            return Ok(());
        }
        let cause = Cause::fixed("it is a hard link to a file that can't be changed; use its name, not a descriptor");
        Err(self.deny(caller, if names == 0 { Need::Fill } else { Need::Change }, path, cause))
    }

    fn has_name_elsewhere(&mut self, file: &OwnedFd, path: &Path, names: u64) -> Result<bool> {
        // An assistant uses the host's own caches, and a file that was granted alone is meant itself.
        let is_in_folder = |rule: &sandpen_policy::Rule| rule.effect == Effect::Write && rule.path != path;
        let rule = self.plan.rules.decide(Access::Write, path).0;
        let mut now = look_at(file)?;
        let matters = now.is_file() && self.plan.mode != Mode::Assistant && rule.is_some_and(is_in_folder);
        if !matters || now.nlink() <= names || self.files.other_names.are_ours(&now) {
            return Ok(false);
        }
        // Another sandbox could move a name during the search, to have it counted twice.
        let count = |known: &OtherNames, file: &Metadata| {
            let (_, met) = known.search.as_ref().filter(|(began, _)| last_change(file) + CLOCK_TICK < *began)?;
            Some(met.get(&id(file)).copied().unwrap_or(0))
        };
        if count(&self.files.other_names, &now).is_none() {
            std::thread::sleep((2 * CLOCK_TICK).saturating_sub(last_change(&now).elapsed().unwrap_or_default()));
            self.files.other_names.search = Some((SystemTime::now(), self.count_names()));
            now = look_at(file)?;
        }
        let are_ours = count(&self.files.other_names, &now).is_some_and(|met| met >= now.nlink());
        are_ours.then(|| self.files.other_names.note_ours(&now));
        Ok(!are_ours)
    }

    fn count_names(&mut self) -> HashMap<FileId, u64> {
        let writable = self.plan.rules.literal().filter(|rule| rule.effect == Effect::Write);
        let mut pending: Vec<PathBuf> = writable.map(|rule| rule.path.clone()).collect();
        let (mut met, mut entered, mut room) = (HashMap::new(), HashSet::new(), MOST_ENTRIES);
        while let Some(path) = pending.pop() {
            let Ok(folder) = open_real(rustix::fs::CWD, &path, OFlags::PATH | OFlags::DIRECTORY) else { continue };
            let is_new = look_at(&folder).is_ok_and(|folder| entered.insert(id(&folder)));
            let entries = is_new.then(|| std::fs::read_dir(by_fd(&folder)).ok()).flatten();
            for entry in entries.into_iter().flatten().flatten().take(room) {
                room -= 1;
                let Ok(found) = entry.metadata() else { continue };
                let path = || path.join(entry.file_name());
                if found.is_dir() {
                    pending.push(path());
                } else if found.nlink() > 1 && self.checker.verdict(Access::Write, &path()).allowed {
                    *met.entry(id(&found)).or_default() += 1;
                }
            }
        }
        met
    }
}

/// Gives an empty file the content and the times of another.
pub fn fill_like(new: &File, old: &File, model: &Metadata) -> std::io::Result<()> {
    sandpen_history::copy_content(old, new, model.len())?;
    new.set_times(FileTimes::new().set_accessed(model.accessed()?).set_modified(model.modified()?))
}
