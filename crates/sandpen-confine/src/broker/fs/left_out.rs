//! Settings that come with a whole project, as in a clone, an archive or a package, are left out and not refused: the
//! tool that brings them would give up, and leave the rest undone. An empty file stands in until the sandbox ends.
//!
//! Git would take such a file for deleted, and commit that. So it gets the mark that git has for files that a checkout
//! lacks on purpose.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::Result;
use sandpen_policy::files::present;
use sandpen_policy::git::{Checkout, index};
use sandpen_policy::guard::moved;
use sandpen_policy::guard::settings::Settings;
use sandpen_policy::{Cause, Need};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::judged::io_errno;
use crate::broker::resolve::Place;
use crate::paths::open_real;
use crate::processes::program_of;

const MOST_FOLDERS: usize = 100_000;
const LARGEST_INDEX: u64 = 1 << 28;

#[derive(Default)]
pub struct LeftOut {
    /// The topmost folders, and the checkouts' `.git`, that this sandbox has made.
    made: HashSet<PathBuf>,
    empty_files: HashSet<PathBuf>,
    /// True for a file that was left out. False for one that has come since, until its mark is cleared.
    marks: HashMap<PathBuf, bool>,
}

impl LeftOut {
    pub fn note_made(&mut self, path: &Path) {
        if self.made.len() < MOST_FOLDERS && !self.is_made(path) {
            self.made.insert(path.into());
        }
    }

    pub fn is_made(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.made.contains(folder))
    }

    pub fn note_move(&mut self, from: &Path, to: &Path) {
        if self.is_made(from) {
            self.made.remove(from);
            self.note_made(to);
        }
        if self.empty_files.iter().any(|file| file.starts_with(from)) {
            self.empty_files = self.empty_files.iter().map(|file| moved(file, from, to)).collect();
        }
        if self.marks.keys().any(|file| file.starts_with(from)) {
            self.marks = self.marks.drain().map(|(file, mark)| (moved(&file, from, to), mark)).collect();
        }
    }

    /// Whether their project came with this sandbox.
    pub fn are_new(&self, settings: &Settings) -> bool {
        let mut entries = settings.project.ancestors().map(|top| top.join(".git"));
        self.is_made(&settings.project) || entries.find(|git| present(git)).is_some_and(|git| self.made.contains(&git))
    }

    pub fn add(&mut self, path: &Path) {
        self.empty_files.insert(path.into());
    }

    pub fn forget_mark(&mut self, path: &Path) {
        self.marks.remove(path);
    }

    pub fn has(&self, place: &Place) -> bool {
        self.empty_files.contains(&place.path) && is_empty_file(place)
    }

    pub fn clear(&mut self) {
        for place in self.empty_files.drain().filter_map(|path| Place::at(&path).ok()).filter(is_empty_file) {
            let _ = rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty());
        }
    }
}

fn is_empty_file(place: &Place) -> bool {
    place.kind() == Some(FileType::RegularFile) && place.stat().is_ok_and(|stat| stat.st_size == 0)
}

/// The checkout of this file, and its name there, if `lock` is that checkout's next index.
fn name_in(lock: &Place, path: &Path) -> Option<(Checkout, Vec<u8>)> {
    let checkout = path.ancestors().find_map(Checkout::at).filter(|it| Some(&*it.git) == lock.path.parent())?;
    let name = path.strip_prefix(&checkout.top).ok()?.as_os_str().as_bytes().into();
    Some((checkout, name))
}

fn read_index(file: &File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(LARGEST_INDEX).read_to_end(&mut bytes).map(|_| bytes).map_err(io_errno)
}

impl Broker<'_> {
    /// Whether a tool may be about to write `path` along with much else.
    pub fn may_leave_out(&self, caller: Caller, settings: &Settings, path: &Path) -> bool {
        let (left_out, absent) = (&self.files.left_out, &self.checker.guard.absent);
        let checkout = || path.ancestors().find_map(Checkout::at);
        match self.files.git_commands.has(caller).then(checkout).flatten() {
            // The user's own checkout gets no hidden state, and git won't apply a stash over the mark.
            Some(it) if !left_out.is_made(&it.top.join(".git")) && self.plan.workspace.starts_with(&it.top) => {
                absent.was_left_out(path) && !absent.had_any(path)
            }
            Some(it) if it.has_stash() && absent.had_any(path) => false,
            _ => {
                let is_unpacked =
                    || !self.plan.workspace.starts_with(&settings.project) && program_of(caller.thread).unpacks();
                left_out.are_new(settings) || absent.has(path) || is_unpacked()
            }
        }
    }

    /// To be called before `lock` becomes a git folder's `index`.
    pub fn amend_index(&mut self, caller: Caller, lock: &Place) -> Result<()> {
        // Some of git's commands make the index anew, without its marks.
        let earlier = self.checker.guard.absent.left_out().filter(|path| !present(path));
        let mut wanted: HashMap<_, _> = earlier.filter_map(|path| Some((name_in(lock, &path)?.1, true))).collect();
        if !wanted.is_empty() {
            let old = open_real(&lock.folder, "index".as_ref(), OFlags::RDONLY | OFlags::NONBLOCK).map(File::from);
            let marked =
                old.and_then(|file| read_index(&file)).ok().and_then(|old| index::marked(&old)).unwrap_or_default();
            wanted.retain(|name, _| marked.contains(name));
        }
        for (path, is_left_out) in self.files.left_out.marks.clone() {
            let Some((checkout, name)) = name_in(lock, &path) else { continue };
            let empty = Place::at(&path).ok().filter(|place| self.files.left_out.has(place));
            empty.map(|place| rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty())).transpose()?;
            let absent = &mut self.checker.guard.absent;
            // Git won't apply a stash over the mark, and the user's version may be in one.
            if is_left_out && checkout.has_stash() && absent.had_any(&path) {
                continue;
            }
            let is_marked = is_left_out && !present(&path);
            wanted.insert(name, is_marked);
            if is_marked {
                absent.add(&path, None);
            } else {
                self.files.left_out.marks.remove(&path);
            }
        }
        let drafted = self.files.git_commands.drafted(caller).iter();
        let drafted: HashMap<_, _> = drafted.filter_map(|it| Some((name_in(lock, &it.path)?.1, it))).collect();
        if wanted.is_empty() && drafted.is_empty() {
            return Ok(());
        }
        let status = |name: &[u8], inode: u32| {
            let real = drafted.get(name).filter(|it| it.draft.st_ino as u32 == inode)?.real;
            let [changed, modified] = [(real.st_ctime, real.st_ctime_nsec), (real.st_mtime, real.st_mtime_nsec)]
                .map(|(seconds, nanoseconds)| [seconds as u32, nanoseconds as u32]);
            Some(index::Status {
                changed,
                modified,
                file: [real.st_dev as u32, real.st_ino as u32],
                owner: [real.st_uid, real.st_gid],
            })
        };
        let file = File::from(open_real(&lock.folder, lock.name.as_ref(), OFlags::RDWR | OFlags::NONBLOCK)?);
        let Some(new) = index::amended(&read_index(&file)?, &|name| wanted.get(name).copied(), &status) else {
            return Ok(());
        };
        file.write_all_at(&new, 0).and_then(|()| file.set_len(new.len() as u64)).map_err(io_errno)
    }

    /// To be called when a file has got content that was accepted.
    pub fn note_written(&mut self, path: &Path) {
        let left_out = &mut self.files.left_out;
        left_out.marks.remove(path);
        if left_out.empty_files.remove(path) && self.checker.guard.absent.was_left_out(path) {
            left_out.marks.insert(path.into(), false);
        }
    }

    pub fn leave_out(&mut self, caller: Caller, path: &Path, settings: &Settings) {
        self.files.left_out.marks.insert(path.into(), true);
        let cause = Cause::settings(settings, &settings.top);
        let rule =
            match path.ancestors().find_map(Checkout::at).is_some_and(|it| !self.plan.workspace.starts_with(it.top)) {
                true => format!(
                    "left out, and git skips it until `git sparse-checkout disable` on the host: {}",
                    cause.rule
                ),
                false => format!("left out: {}", cause.rule),
            };
        self.report(caller, Need::Create, &settings.top, Cause { rule, ..cause });
    }

    pub fn leave_link_out(&mut self, caller: Caller, place: &Place, settings: &Settings) -> Result<()> {
        let mode = Mode::RUSR | Mode::WUSR;
        self.make(caller, place, || rustix::fs::mknodat(&place.folder, &place.name, FileType::RegularFile, mode, 0))?;
        self.files.left_out.add(&place.path);
        self.leave_out(caller, &place.path, settings);
        Ok(())
    }
}
