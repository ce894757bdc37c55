//! Making a folder's entries, other than by opening a file.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode};
use rustix::io::{Errno, Result};
use sandpen_history::Act;
use sandpen_policy::guard::{Guard, Part, settings};
use sandpen_policy::{Access, Arrival, Effect, Need, Verdict, link_caches};

use super::judged::vet_git_folder;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::reply::{Because, OK, Reply};
use crate::broker::resolve::Place;
use crate::calls::At;

/// The target of the link that has this name in a folder, or that the descriptor itself holds.
pub fn target_of(folder: impl AsFd, name: &std::ffi::OsStr) -> Result<PathBuf> {
    Ok(OsString::from_vec(rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes()).into())
}

impl<'a> Broker<'a> {
    /// Whether `arrival` may take this name.
    pub fn admit(&mut self, caller: Caller, place: &Place, verdict: &Verdict, arrival: Arrival) -> Result<()> {
        let vet =
            |guard: &Guard, place: &Path, content: &Path| vet_git_folder(&self.history, caller, guard, place, content);
        let need = if arrival == Arrival::NewFolder { Need::MakeFolder } else { Need::Replace };
        match self.checker.refuses_arrival(verdict, &place.path, arrival, vet) {
            Some(cause) => Err(self.deny(caller, need, &place.path, cause)),
            None => self.admit_shape(caller, place),
        }
    }

    pub fn make<T>(&self, caller: Caller, place: &Place, perform: impl FnOnce() -> Result<T>) -> Result<T> {
        self.history.record(caller, [place], |[it]| Act::Make(it), perform)
    }

    /// The place for a new entry, or `None` if the kernel can make it.
    fn vacancy(&mut self, caller: Caller, at: At, is_folder: bool) -> Result<Option<(Place, Verdict<'a>)>> {
        let place = self.entry(caller, at, if is_folder { Need::MakeFolder } else { Need::Create })?;
        let verdict = self.checker.verdict(Access::Write, &place.path);
        if is_folder && verdict.rule.is_some_and(|rule| rule.effect == Effect::Scratch) {
            // `mkdir -p` enters each folder that exists, and a link cache's link would lead it out of the link cache.
            link_caches::open_up(self.plan, &place.path);
        }
        if self.is_direct(&verdict, &place) {
            return Ok(None);
        }
        // Tools make folders that may be there already, and go on if they are.
        if (!verdict.allowed || !is_folder) && place.stat().is_ok() {
            return Err(Errno::EXIST);
        }
        self.before_change(caller, &place, &verdict, false)?;
        Ok(Some((place, verdict)))
    }

    pub fn make_folder(&mut self, caller: Caller, at: At, mode: u32) -> Result<Reply> {
        // The launcher has made it in the command's place, since only what exists can be granted.
        let plan = self.plan;
        let is_waiting = |place: Place| {
            plan.new_folders.iter().any(|new| *new == place.path)
                && place.path.read_dir().is_ok_and(|mut entries| entries.next().is_none())
        };
        if !plan.new_folders.is_empty() && self.place_of(caller, at, false, Need::MakeFolder).is_some_and(is_waiting) {
            return Ok(OK);
        }
        let Some((place, verdict)) = self.vacancy(caller, at, true)? else {
            return self.let_kernel_go_on(Because::LandlockJudgesTheWrite);
        };
        self.admit(caller, &place, &verdict, Arrival::NewFolder)?;
        self.files.umask.adopt(caller)?;
        self.make(caller, &place, || rustix::fs::mkdirat(&place.folder, &place.name, Mode::from_raw_mode(mode)))?;
        if !verdict.is_private() {
            self.files.left_out.note_made(&place.path);
        }
        Ok(OK)
    }

    pub fn make_node(&mut self, caller: Caller, at: At, mode: u32, device: u64) -> Result<Reply> {
        let kind = match FileType::from_raw_mode(mode) {
            _ if mode & libc::S_IFMT == 0 => FileType::RegularFile,
            FileType::CharacterDevice | FileType::BlockDevice | FileType::Directory => return Err(Errno::PERM),
            FileType::Symlink | FileType::Unknown => return Err(Errno::INVAL),
            other => other,
        };
        let Some((place, verdict)) = self.vacancy(caller, at, false)? else {
            return self.let_kernel_go_on(Because::LandlockJudgesTheWrite);
        };
        self.admit(caller, &place, &verdict, Arrival::File)?;
        self.files.umask.adopt(caller)?;
        let make = || rustix::fs::mknodat(&place.folder, &place.name, kind, Mode::from_raw_mode(mode), device);
        self.make(caller, &place, make).map(|()| OK)
    }

    pub fn symlink(&mut self, caller: Caller, target: u64, at: At) -> Result<Reply> {
        let mut target = PathBuf::from(OsString::from_vec(caller.path(target.max(1))?));
        let Some((place, verdict)) = self.vacancy(caller, at, false)? else {
            return self.let_kernel_go_on(Because::LandlockJudgesTheWrite);
        };
        let (path, rule) = (&place.path, verdict.rule.filter(|rule| rule.is_guarded()));
        if rule.is_some() {
            target = self.temp.link_target(path, target);
        }
        let settings = match &verdict.part {
            Some(Part::Settings(settings)) => Some(settings.clone()),
            None if rule.is_some_and(|rule| rule.effect == Effect::Write && rule.path != *path) => {
                settings::supplied(path, None)
            }
            _ => None,
        };
        match &settings {
            Some(settings) if self.checker.guard.is_copied_link(settings, path, &target) => {}
            Some(settings) if self.may_leave_out(caller, settings, path) => {
                return self.leave_link_out(caller, &place, settings).map(|()| OK);
            }
            _ => self.admit(caller, &place, &verdict, Arrival::Link(&target))?,
        }
        self.make(caller, &place, || rustix::fs::symlinkat(target, &place.folder, &place.name))?;
        settings.inspect(|settings| self.checker.guard.note_settings(&settings.project));
        self.note_change(path);
        Ok(OK)
    }
}
