//! A hard link is a second way to a file. pnpm, uv and conda link the host's own caches into projects, so a file that has
//! a name where commands can't write is replaced by a copy before it changes.

use std::collections::{HashMap, HashSet};
use std::fs::{File, FileTimes, Metadata};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use rustix::fs::{AtFlags, FileType, OFlags, XattrFlags};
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
/// Files' times are no finer than this.
const CLOCK_TICK: Duration = Duration::from_millis(10);
/// Or than this, on a file system that keeps no fractions of a second.
const COARSE_TICK: Duration = Duration::from_secs(2);
/// The host links and moves files unseen. So what is known lasts only this long, or this many times as long as its search.
const LIFE: (Duration, u32) = (Duration::from_secs(2), 20);
const LONGEST_ATTRIBUTE: usize = 1 << 16;

/// Inodes' numbers are used again, so the time of birth is part of it.
type FileId = (u64, u64, Option<SystemTime>);

#[derive(Default)]
pub struct OtherNames {
    /// Files whose names could all be written, each with how many it had. No command can give them another kind.
    ours: HashMap<FileId, u64>,
    /// When the writable folders were last searched, and what was met of each file that has several names.
    search: Option<(SystemTime, HashMap<FileId, Names>)>,
    until: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Names {
    met: u64,
    all: u64,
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

fn tick(file: &Metadata) -> Duration {
    if file.ctime_nsec() == 0 { COARSE_TICK } else { CLOCK_TICK }
}

impl OtherNames {
    fn forget_if_old(&mut self) {
        if self.until.is_none_or(|until| until < Instant::now()) {
            *self = Self { until: Some(Instant::now() + LIFE.0), ..Self::default() };
        }
    }

    /// `None` if it takes a search to tell.
    fn are_ours(&mut self, file: &Metadata) -> Option<bool> {
        if self.ours.get(&id(file)).is_some_and(|&names| file.nlink() <= names) {
            return Some(true);
        }
        let (began, found) = self.search.as_ref()?;
        let names = found.get(&id(file));
        if names.is_some_and(|names| names.met < names.all) {
            return Some(false);
        }
        // Another sandbox could move a name during the search, to have it counted twice.
        let is_settled = last_change(file) + tick(file) < *began;
        let are_ours = is_settled.then(|| names.is_some_and(|names| names.met >= file.nlink()))?;
        self.ours.extend(are_ours.then(|| (id(file), file.nlink())));
        Some(are_ours)
    }

    /// To be called when a command has given a file one more name.
    pub fn note_link(&mut self, file: &OwnedFd, was_alone: bool) {
        self.forget_if_old();
        let had_none_elsewhere =
            |file: &Metadata| was_alone || self.ours.get(&id(file)).is_some_and(|names| file.nlink() <= names + 1);
        let file = look_at(file).ok().filter(had_none_elsewhere);
        self.ours.extend(file.map(|file| (id(&file), file.nlink())));
    }
}

impl Broker<'_> {
    pub fn forget_other_names(&mut self) {
        self.files.other_names = OtherNames::default();
    }

    /// To be called before the file at `place` changes. True if a copy has taken its name.
    pub fn part_from_other_names(&mut self, caller: Caller, place: &Place) -> Result<bool> {
        if place.stat()?.st_nlink < 2 || !self.has_name_elsewhere(&place.hold()?, &place.path, 1)? {
            return Ok(false);
        }
        let old = File::from(open_real(&place.folder, place.name.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK)?);
        let model = old.metadata().map_err(io_errno)?;
        if rustix::fs::accessat(&place.folder, ".", rustix::fs::Access::WRITE_OK, AtFlags::EACCESS).is_err() {
            let cause = "it is a hard link to a file that can't be changed, and its folder's mode allows no copy";
            return Err(self.deny(caller, Need::Change, &place.path, Cause::fixed(cause)));
        }
        let fill = |new: &mut File| {
            // Only a member may give a file a group, and the system decides on its own labels.
            let _ = std::os::unix::fs::fchown(&*new, None, Some(model.gid()));
            let _ = copy_attributes(&old, new);
            fill_like(new, &old, &model)
        };
        let replace = || replace_by_way_of(self.surroundings.aside(), place, model.mode(), fill);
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
        let now = look_at(file)?;
        let matters = now.is_file() && self.plan.mode != Mode::Assistant && rule.is_some_and(is_in_folder);
        if !matters || now.nlink() <= names {
            return Ok(false);
        }
        self.files.other_names.forget_if_old();
        if let Some(are_ours) = self.files.other_names.are_ours(&now) {
            return Ok(!are_ours);
        }
        std::thread::sleep((tick(&now) + CLOCK_TICK).saturating_sub(last_change(&now).elapsed().unwrap_or_default()));
        let (began, search) = (Instant::now(), Some((SystemTime::now(), self.count_names())));
        let until = Some(Instant::now() + LIFE.0.max(began.elapsed() * LIFE.1));
        self.files.other_names = OtherNames { ours: HashMap::new(), search, until };
        Ok(self.files.other_names.are_ours(&look_at(file)?) != Some(true))
    }

    fn count_names(&mut self) -> HashMap<FileId, Names> {
        let writable = self.plan.rules.literal().filter(|rule| rule.effect == Effect::Write);
        let mut pending: Vec<PathBuf> = writable.map(|rule| rule.path.clone()).collect();
        let (mut met, mut entered, mut room) = (HashMap::new(), HashSet::new(), MOST_ENTRIES);
        let mut meet = |file: &Metadata| met.entry(id(file)).or_insert(Names { met: 0, all: file.nlink() }).met += 1;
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
                    meet(&found);
                }
            }
        }
        // A name that history has kept of a build's file must not part its others.
        self.history.for_each_exposed(|entry| {
            if let Some(names) = entry.metadata().ok().and_then(|kept| met.get_mut(&id(&kept))) {
                names.met += 1;
            }
        });
        met
    }
}

fn copy_attributes(old: &File, new: &File) -> Result<()> {
    let (mut names, mut value) = (vec![0; LONGEST_ATTRIBUTE], vec![0; LONGEST_ATTRIBUTE]);
    let length = rustix::fs::flistxattr(old, &mut names)?;
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let length = rustix::fs::fgetxattr(old, name, &mut value)?;
        let _ = rustix::fs::fsetxattr(new, name, &value[..length], XattrFlags::empty());
    }
    Ok(())
}

/// Gives an empty file the content and the times of another.
pub fn fill_like(new: &File, old: &File, model: &Metadata) -> std::io::Result<()> {
    sandpen_history::copy_content(old, new, model.len())?;
    new.set_times(FileTimes::new().set_accessed(model.accessed()?).set_modified(model.modified()?))
}
