//! Settings that come with a whole project, as in a clone, an archive or a package, are left out and not refused: the
//! tool that brings them would give up, and leave the rest undone. An empty file stands in until the sandbox ends.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode};
use rustix::io::Result;
use sandpen_policy::Cause;
use sandpen_policy::files::present;
use sandpen_policy::guard::moved;
use sandpen_policy::guard::settings::Settings;

use super::Broker;
use super::caller::Caller;
use super::locate::Place;
use crate::denials::Need;

const MOST_FOLDERS: usize = 100_000;

#[derive(Default)]
pub struct LeftOut {
    /// The topmost folders, and the checkouts' `.git`, that this sandbox has made.
    made: HashSet<PathBuf>,
    empty_files: HashSet<PathBuf>,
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

    pub fn forget(&mut self, path: &Path) {
        self.empty_files.remove(path);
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
    pub fn report_left_out(&self, caller: Caller, settings: &Settings) {
        let cause = Cause::settings(settings, &settings.top);
        self.report(caller, Need::Create, &settings.top, Cause { rule: format!("left out: {}", cause.rule), ..cause });
    }

    pub fn leave_link_out(&mut self, caller: Caller, place: &Place, settings: &Settings) -> Result<()> {
        rustix::fs::mknodat(&place.folder, &place.name, FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0)?;
        self.left_out.add(&place.path);
        self.report_left_out(caller, settings);
        Ok(())
    }
}
