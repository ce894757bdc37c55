//! Making, moving and removing a folder's entries.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, RenameFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::guard::{self, Part, settings};
use sandpen_policy::{Access, Cause, Effect, Need, Verdict, git, shadows};

use crate::broker::caller::Caller;
use crate::broker::fs::judged::content_of;
use crate::broker::fs::pid_files::Taking;
use crate::broker::resolve::{Place, Target, kind};
use crate::broker::{Broker, OK, Reply};
use crate::calls::At;
use crate::paths::by_fd;

/// What is about to get a name.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival<'a> {
    File,
    /// To this target.
    Link(&'a Path),
    NewFolder,
    /// With what is in it, from this path.
    Folder(&'a Path),
}

/// The target of the link that has this name in a folder, or that the descriptor itself holds.
fn target_of(folder: impl AsFd, name: &std::ffi::OsStr) -> Result<PathBuf> {
    Ok(OsString::from_vec(rustix::fs::readlinkat(folder, name, Vec::new())?.into_bytes()).into())
}

/// What was made under one of these has not been judged for another. Tools answer EXDEV with a copy, which is.
fn are_apart(one: &Verdict, other: &Verdict) -> bool {
    let sort = |verdict: &Verdict| (is_private(verdict), verdict.rule.is_some_and(|rule| rule.is_guarded()));
    sort(one).0 != sort(other).0 || is_private(one) && sort(one) != sort(other)
}

fn is_private(verdict: &Verdict) -> bool {
    verdict.rule.is_some_and(|rule| rule.effect.is_private())
}

/// pnpm links an empty file into its store, and unless that works, starts a cold store in the project. A separate empty
/// file satisfies it, and it then copies what it can't link.
fn is_link_probe(path: &Path, file: &std::os::fd::OwnedFd) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"_tmp_"))
        && rustix::fs::fstat(file).is_ok_and(|stat| kind(&stat) == FileType::RegularFile && stat.st_size == 0)
}

impl<'a> Broker<'a> {
    /// Whether `arrival` may take this name.
    pub fn admit(&mut self, caller: Caller, place: &Place, verdict: &Verdict, arrival: Arrival) -> Result<()> {
        let (path, rules) = (&place.path, &self.plan.rules);
        let guarded = verdict.rule.filter(|rule| rule.is_guarded());
        let guarded = guarded.filter(|rule| rule.path != *path || rule.layer == sandpen_policy::BUILT_IN);
        let refusal = match (arrival, &verdict.part) {
            (Arrival::NewFolder, Some(Part::Pointer)) => {
                self.judge.guard.refuses_folder(path, path).map(|what| Cause::git(&what))
            }
            // An empty folder runs nothing.
            (Arrival::NewFolder, Some(Part::Runs { .. } | Part::Settings(_))) => None,
            (Arrival::Folder(content), None | Some(Part::Pointer)) if guarded.is_some() && git::is_dot_git(path) => {
                self.vet_git_folder(path, content)
            }
            _ if !verdict.allowed => Some(verdict.cause(Access::Write, path)),
            _ => None,
        };
        let guard = &mut self.judge.guard;
        let refusal = refusal.or_else(|| match arrival {
            Arrival::Link(target) => {
                rules.upset_by_link(path).map(Cause::of).or_else(|| guard.refuses_link(path, target, guarded?))
            }
            Arrival::Folder(content) => {
                let upset = rules.upset_by_folder(path, content);
                upset.map(Cause::of).or_else(|| guard.refuses_move(path, content, guarded?))
            }
            Arrival::File | Arrival::NewFolder => None,
        });
        let need = if arrival == Arrival::NewFolder { Need::Create } else { Need::Replace };
        match refusal {
            Some(cause) => Err(self.deny(caller, need, path, cause)),
            None => self.admit_shape(caller, place),
        }
    }

    /// The place for a new entry, or `None` if the kernel can make it.
    fn vacancy(&mut self, caller: Caller, at: At, is_folder: bool) -> Result<Option<(Place, Verdict<'a>)>> {
        let place = self.entry(caller, at, Need::Create)?;
        let verdict = self.judge.decide(Access::Write, &place.path);
        if is_folder && verdict.rule.is_some_and(|rule| rule.effect == Effect::Scratch) {
            // `mkdir -p` enters each folder that exists, and a shadow's link would lead it out of the shadow.
            shadows::open_up(self.plan, &place.path);
        }
        if self.is_direct(&verdict, &place) {
            return Ok(None);
        }
        // Tools make folders that may be there already, and go on if they are.
        if (!verdict.allowed || !is_folder) && place.stat().is_ok() {
            return Err(Errno::EXIST);
        }
        Ok(Some((place, verdict)))
    }

    pub fn make_folder(&mut self, caller: Caller, at: At, mode: u32) -> Result<Reply> {
        let Some((place, verdict)) = self.vacancy(caller, at, true)? else { return Ok(Reply::Pass) };
        self.admit(caller, &place, &verdict, Arrival::NewFolder)?;
        self.umask.adopt(caller)?;
        rustix::fs::mkdirat(&place.folder, &place.name, Mode::from_raw_mode(mode))?;
        if !is_private(&verdict) {
            self.left_out.note_made(&place.path);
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
        let Some((place, verdict)) = self.vacancy(caller, at, false)? else { return Ok(Reply::Pass) };
        self.admit(caller, &place, &verdict, Arrival::File)?;
        self.umask.adopt(caller)?;
        rustix::fs::mknodat(&place.folder, &place.name, kind, Mode::from_raw_mode(mode), device).map(|()| OK)
    }

    pub fn symlink(&mut self, caller: Caller, target: u64, at: At) -> Result<Reply> {
        let mut target = PathBuf::from(OsString::from_vec(caller.path(target.max(1))?));
        let Some((place, verdict)) = self.vacancy(caller, at, false)? else { return Ok(Reply::Pass) };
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
            Some(settings) if self.judge.guard.is_copied_link(settings, path, &target) => {}
            Some(settings) if self.may_leave_out(settings, path) => {
                return self.leave_link_out(caller, &place, settings).map(|()| OK);
            }
            _ => self.admit(caller, &place, &verdict, Arrival::Link(&target))?,
        }
        rustix::fs::symlinkat(target, &place.folder, &place.name)?;
        settings.inspect(|settings| self.judge.guard.note_settings(&settings.project));
        self.note_change(path);
        Ok(OK)
    }

    pub fn link(&mut self, caller: Caller, from: At, to: At, flags: i32) -> Result<Reply> {
        if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        let (file, source) = self.subject(caller, from, flags & libc::AT_SYMLINK_FOLLOW != 0, flags, Need::Read)?;
        let place = self.entry(caller, to, Need::Create)?;
        if place.stat().is_ok() {
            return Err(Errno::EXIST);
        }
        let verdict = self.judge.decide(Access::Write, &place.path);
        // A second name would be a way to change the file. Tools answer EXDEV with a copy, which is harmless.
        if let Some(source) = &source {
            let origin = self.judge.decide(Access::Write, source);
            if verdict.allowed && is_private(&verdict) && origin.allowed && is_link_probe(source, &file) {
                let empty = rustix::fs::mknodat(&place.folder, &place.name, FileType::RegularFile, Mode::RUSR, 0);
                return empty.map(|()| OK);
            }
            if verdict.allowed && (!origin.allowed || are_apart(&origin, &verdict) || self.holds_token(source)) {
                return Err(Errno::XDEV);
            }
        }
        if matches!(&verdict.part, Some(Part::Settings(settings)) if self.left_out.are_new(settings)) {
            return Err(Errno::XDEV);
        }
        if let Some(source) = source.and_then(|source| Place::at(&source).ok()) {
            self.spare_pid_file(caller, &source, Taking::Replacing)?;
        }
        let target = target_of(&file, "".as_ref()).ok();
        self.admit(caller, &place, &verdict, target.as_deref().map_or(Arrival::File, Arrival::Link))?;
        rustix::fs::linkat(CWD, by_fd(&file), &place.folder, &place.name, AtFlags::SYMLINK_FOLLOW)?;
        self.note_change(&place.path);
        Ok(OK)
    }

    /// The file that a call acts on, held open, and its path if it has one.
    pub fn subject(
        &mut self,
        caller: Caller,
        at: At,
        follow: bool,
        flags: i32,
        need: Need,
    ) -> Result<(std::os::fd::OwnedFd, Option<PathBuf>)> {
        let path = caller.path(at.path)?;
        let target = match &path[..] {
            [] if flags & libc::AT_EMPTY_PATH != 0 => Target::Held(self.held(caller, at.folder)?),
            _ => self.find(caller, at.folder, &path, follow || path.ends_with(b"/"), need)?,
        };
        match target {
            Target::Held(held) => Ok((held.file, held.path)),
            Target::Entry(place) => {
                Ok((place.hold().inspect_err(|_| self.report_unseen(caller, need, &place))?, Some(place.path)))
            }
        }
    }

    /// Nothing has this name inside, but the host may have a file there that a grant would show.
    fn report_unseen(&mut self, caller: Caller, need: Need, place: &Place) {
        let verdict = self.judge.decide(need.access(), &place.path);
        if !verdict.allowed && !self.plan.rules.allows(Access::Read, &place.path) {
            self.report(caller, need, &place.path, verdict.cause(need.access(), &place.path));
        }
    }

    /// Whether an entry may leave its place.
    fn release(&mut self, caller: Caller, place: &Place, verdict: &Verdict) -> Result<()> {
        if verdict.removable() || self.left_out.has(place) {
            if matches!(verdict.part, Some(Part::Settings(_))) && !self.left_out.has(place) {
                self.judge.guard.absent.add(&place.path, content_of(place).ok().as_deref());
            }
            return self.spare_pid_file(caller, place, Taking::Replacing);
        }
        place.stat().inspect_err(|_| self.report_unseen(caller, Need::Remove, place))?;
        Err(self.deny(caller, Need::Remove, &place.path, verdict.cause(Access::Write, &place.path)))
    }

    pub fn remove(&mut self, caller: Caller, at: At, flags: i32) -> Result<Reply> {
        if flags & !libc::AT_REMOVEDIR != 0 {
            return Err(Errno::INVAL);
        }
        let place = self.entry(caller, at, Need::Remove)?;
        let verdict = self.judge.decide(Access::Write, &place.path);
        if self.is_direct(&verdict, &place) {
            return Ok(Reply::Pass);
        }
        let is_empty_folder = flags != 0 && matches!(verdict.part, Some(Part::Settings(_)));
        if !is_empty_folder && !self.drafts.may_remove(&place, &verdict) {
            self.release(caller, &place, &verdict)?;
        }
        rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::from_bits_retain(flags as u32))?;
        self.note_change(&place.path);
        self.pid_files.remove(&place.path);
        Ok(OK)
    }

    pub fn rename(&mut self, caller: Caller, from_at: At, to_at: At, raw_flags: u32) -> Result<Reply> {
        let flags = RenameFlags::from_bits(raw_flags)
            .filter(|flags| !flags.contains(RenameFlags::WHITEOUT) && flags.bits().count_ones() < 2)
            .ok_or(Errno::INVAL)?;
        let turns = self.turns.count();
        let (from, to) = (self.entry(caller, from_at, Need::Remove)?, self.entry(caller, to_at, Need::Replace)?);
        let [leaving, arriving] = [&from, &to].map(|place| self.judge.decide(Access::Write, &place.path));
        if self.is_direct(&leaving, &from) && self.is_direct(&arriving, &to) {
            return Ok(Reply::Pass);
        }
        let swaps = flags.contains(RenameFlags::EXCHANGE);
        if from.kind() == Some(FileType::Directory) || swaps {
            [&from, &to].iter().try_for_each(|place| self.take_turn(caller, &place.path, &place.path).map(drop))?;
        }
        if self.turns.count() != turns {
            return self.rename(caller, from_at, to_at, raw_flags);
        }
        self.release(caller, &from, &leaving)?;
        let act = || rustix::fs::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags).map(|()| OK);
        let is_dots = |place: &Place| matches!(place.name.as_encoded_bytes(), b"." | b".." | b"./" | b"../");
        if is_dots(&from) || is_dots(&to) {
            return act();
        }
        let moved = kind(&from.stat()?);
        if flags.contains(RenameFlags::NOREPLACE) && to.stat().is_ok() {
            return Err(Errno::EXIST);
        }
        if (arriving.allowed || arriving.part.is_some()) && are_apart(&leaving, &arriving) {
            return Err(Errno::XDEV);
        }
        // The host's git may be writing the next version of a config, with its token.
        let is_token_moved = [&from, &to].iter().any(|place| self.holds_token(&place.path));
        if is_token_moved && (swaps || !self.plan.hides_tokens_in(&to.path)) {
            return Err(self.deny(caller, Need::Remove, &from.path, Cause::git("its config has a token")));
        }
        if let Some(part) = arriving.part.as_ref().filter(|_| moved == FileType::RegularFile && !swaps) {
            let replaced = self.replace_judged_file(caller, &from, &to, part)?;
            self.left_out.note_move(&from.path, &to.path);
            return Ok(replaced);
        }
        self.spare_pid_file(caller, &to, Taking::Replacing)?;
        self.move_entry(caller, &from, &to, &arriving)?;
        if from.name == "index.lock" && to.name == "index" && moved == FileType::RegularFile && leaving.allowed {
            self.mark_in_index(&from)?;
        }
        if swaps {
            // `.git` is judged by what it is, and an exchange would change that.
            if let Some(place) = [&from, &to].into_iter().find(|place| git::is_dot_git(&place.path)) {
                return Err(self.deny(
                    caller,
                    Need::Create,
                    &place.path,
                    Cause::git("a git folder can't be exchanged"),
                ));
            }
            self.release(caller, &to, &arriving)?;
            self.move_entry(caller, &to, &from, &leaving)?;
        }
        act()?;
        if moved != FileType::RegularFile || swaps {
            self.judge.guard.note_move(&from.path, &to.path);
            self.left_out.note_move(&from.path, &to.path);
            self.pid_files = self.pid_files.drain().map(|file| guard::moved(&file, &from.path, &to.path)).collect();
        }
        if swaps {
            self.judge.guard.note_move(&to.path, &from.path);
        }
        [&from, &to].iter().for_each(|place| self.note_change(&place.path));
        self.pid_files.remove(&from.path);
        Ok(OK)
    }

    fn move_entry(&mut self, caller: Caller, from: &Place, to: &Place, arriving: &Verdict) -> Result<()> {
        let (path, workspace) = (&from.path, &self.plan.workspace);
        if kind(&from.stat()?) != FileType::Directory {
            let target = (from.kind() == Some(FileType::Symlink))
                .then(|| target_of(&from.folder, path.file_name().unwrap_or_default()))
                .transpose()?;
            return self.admit(caller, to, arriving, target.as_deref().map_or(Arrival::File, Arrival::Link));
        }
        let is_asked = || self.plan.rules.around(path).any(|rule| rule.path == *path && rule.effect == Effect::Write);
        let own_settings = || settings::supplied(path, Some(path)).filter(|it| it.project == *workspace && !is_asked());
        let upset = self.plan.rules.upset_by_folder(path, path).map(Cause::of);
        match upset.or_else(|| own_settings().map(|settings| Cause::settings(&settings, path))) {
            Some(cause) => Err(self.deny(caller, Need::Remove, path, cause)),
            None => self.admit(caller, to, arriving, Arrival::Folder(path)),
        }
    }
}
