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

    fn is_made(&self, path: &Path) -> bool {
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

impl Broker<'_> {
    /// Whether a tool may be about to write `path` along with much else.
    pub fn may_leave_out(&self, settings: &Settings, path: &Path) -> bool {
        self.files.left_out.are_new(settings) || self.checker.guard.absent.has(path)
    }

    /// To be called before `lock` becomes a git folder's `index`.
    pub fn mark_in_index(&mut self, lock: &Place) -> Result<()> {
        let mut wanted = HashMap::new();
        for (path, is_left_out) in self.files.left_out.marks.clone() {
            let checkout = path.ancestors().find_map(Checkout::at).filter(|it| Some(&*it.git) == lock.path.parent());
            let Some((checkout, name)) = checkout.as_ref().and_then(|it| Some((it, path.strip_prefix(&it.top).ok()?)))
            else {
                continue;
            };
            let empty = Place::at(&path).ok().filter(|place| self.files.left_out.has(place));
            empty.map(|place| rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty())).transpose()?;
            let absent = &mut self.checker.guard.absent;
            // Git won't apply a stash over the mark, and the user's version may be in one.
            if is_left_out && checkout.has_stash() && absent.had_any(&path) {
                continue;
            }
            let is_marked = is_left_out && !present(&path);
            wanted.insert(name.as_os_str().as_bytes().to_vec(), is_marked);
            if is_marked {
                absent.add(&path, None);
            } else {
                self.files.left_out.marks.remove(&path);
            }
        }
        if wanted.is_empty() {
            return Ok(());
        }
        let file = File::from(open_real(&lock.folder, lock.name.as_ref(), OFlags::RDWR | OFlags::NONBLOCK)?);
        let mut old = Vec::new();
        (&file).take(LARGEST_INDEX).read_to_end(&mut old).map_err(io_errno)?;
        let Some(new) = index::with_marks(&old, &|name| wanted.get(name).copied()) else { return Ok(()) };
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
