//! Making, moving and removing a folder's entries.

use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, RenameFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::git::{self, Part};
use sandpen_policy::{Access, Cause, Effect, Verdict};

use super::caller::Caller;
use super::locate::{Place, Target, kind};
use super::{Broker, OK, Reply};
use crate::backend::linux::calls::At;
use crate::backend::linux::paths::by_fd;
use crate::backend::linux::shadows;
use crate::denials::Need;

/// What is about to get a name.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival<'a> {
    File,
    Link,
    NewFolder,
    /// With what is in it, from this path.
    Folder(&'a Path),
}

impl<'a> Arrival<'a> {
    fn of(kind: FileType, path: &'a Path) -> Self {
        match kind {
            FileType::Directory => Self::Folder(path),
            FileType::Symlink => Self::Link,
            _ => Self::File,
        }
    }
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
        let guarded = verdict.rule.is_some_and(|rule| {
            rule.effect == Effect::Write && !(rule.path == *path && rule.layer != sandpen_policy::BUILT_IN)
        });
        let refusal = match (arrival, &verdict.git) {
            (Arrival::NewFolder, Some(Part::Pointer)) => {
                self.judge.git.refuses_folder(path, path).map(|what| Cause::git(&what))
            }
            // An empty folder runs nothing.
            (Arrival::NewFolder, Some(Part::Runs { .. })) => None,
            (Arrival::Folder(content), _) if guarded && git::is_dot_git(path) => self.vet_git_folder(path, content),
            _ if !verdict.allowed => Some(verdict.cause(Access::Write)),
            _ => None,
        };
        let content = match arrival {
            Arrival::Folder(content) => Some(Some(content)),
            Arrival::Link => Some(None),
            Arrival::File | Arrival::NewFolder => None,
        };
        let refusal = refusal.or_else(|| {
            let upset =
                content?.map_or_else(|| rules.upset_by_link(path), |content| rules.upset_by_folder(path, content));
            let hooks = || {
                (guarded && self.judge.git.supplies_hooks(path, content?))
                    .then(|| Cause::git("git would find hooks here"))
            };
            let worktree = || {
                (guarded && git::strands_worktree(path, content??))
                    .then(|| Cause::git("a worktree's git folder must stay in its repository"))
            };
            upset.map(Cause::of).or_else(hooks).or_else(worktree)
        });
        let need = if arrival == Arrival::NewFolder { Need::Create } else { Need::Replace };
        match refusal {
            Some(cause) => Err(self.deny(caller, need, path, cause)),
            None => self.admit_shape(caller, place),
        }
    }

    /// A folder of any name becomes a repository with its last missing part, so that is when it is judged.
    pub fn admit_shape(&mut self, caller: Caller, place: &Place) -> Result<()> {
        let path = &place.path;
        let folder = git::completes_git_folder(path).filter(|_| self.plan.rules.writes_through(path));
        if git::is_dot_git(path) || folder.is_some() {
            self.judge.git.forget();
        }
        match folder.and_then(|folder| self.vet_git_folder(folder, folder)) {
            Some(cause) => Err(self.deny(caller, Need::Create, path, cause)),
            None => Ok(()),
        }
    }

    /// The place for a new entry, or `None` if the kernel can make it.
    fn vacancy(&mut self, caller: Caller, at: At, arrival: Arrival) -> Result<Option<Place>> {
        let place = self.entry(caller, at, Need::Create)?;
        let verdict = self.judge.decide(Access::Write, &place.path);
        if arrival == Arrival::NewFolder && verdict.rule.is_some_and(|rule| rule.effect == Effect::Scratch) {
            // `mkdir -p` enters each folder that exists, and a shadow's link would lead it out of the shadow.
            shadows::open_up(self.plan, &place.path);
        }
        if self.is_direct(&verdict, &place) {
            return Ok(None);
        }
        // Tools make folders that may be there already, and go on if they are.
        if (!verdict.allowed || arrival == Arrival::Link) && place.stat().is_ok() {
            return Err(Errno::EXIST);
        }
        self.admit(caller, &place, &verdict, arrival)?;
        Ok(Some(place))
    }

    pub fn make_folder(&mut self, caller: Caller, at: At, mode: u32) -> Result<Reply> {
        let Some(place) = self.vacancy(caller, at, Arrival::NewFolder)? else { return Ok(Reply::Pass) };
        self.umask.adopt(caller)?;
        rustix::fs::mkdirat(&place.folder, &place.name, Mode::from_raw_mode(mode)).map(|()| OK)
    }

    pub fn make_node(&mut self, caller: Caller, at: At, mode: u32, device: u64) -> Result<Reply> {
        let kind = match FileType::from_raw_mode(mode) {
            _ if mode & libc::S_IFMT == 0 => FileType::RegularFile,
            FileType::CharacterDevice | FileType::BlockDevice | FileType::Directory => return Err(Errno::PERM),
            FileType::Symlink | FileType::Unknown => return Err(Errno::INVAL),
            other => other,
        };
        let Some(place) = self.vacancy(caller, at, Arrival::File)? else { return Ok(Reply::Pass) };
        self.umask.adopt(caller)?;
        rustix::fs::mknodat(&place.folder, &place.name, kind, Mode::from_raw_mode(mode), device).map(|()| OK)
    }

    pub fn symlink(&mut self, caller: Caller, target: u64, at: At) -> Result<Reply> {
        let target = caller.path(target.max(1))?;
        let Some(place) = self.vacancy(caller, at, Arrival::Link)? else { return Ok(Reply::Pass) };
        rustix::fs::symlinkat(target, &place.folder, &place.name)?;
        self.note_change(&place.path);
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
            if verdict.allowed && (!origin.allowed || is_private(&origin) != is_private(&verdict)) {
                return Err(Errno::XDEV);
            }
        }
        let is_link = kind(&rustix::fs::fstat(&file)?) == FileType::Symlink;
        self.admit(caller, &place, &verdict, if is_link { Arrival::Link } else { Arrival::File })?;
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
    ) -> Result<(std::os::fd::OwnedFd, Option<std::path::PathBuf>)> {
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
            self.report(caller, need, &place.path, verdict.cause(need.access()));
        }
    }

    /// Whether an entry may leave its place.
    fn release(&mut self, caller: Caller, place: &Place, verdict: &Verdict) -> Result<()> {
        if verdict.removable() {
            return Ok(());
        }
        place.stat().inspect_err(|_| self.report_unseen(caller, Need::Remove, place))?;
        Err(self.deny(caller, Need::Remove, &place.path, verdict.cause(Access::Write)))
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
        if !self.drafts.may_remove(&place, &verdict) {
            self.release(caller, &place, &verdict)?;
        }
        rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::from_bits_retain(flags as u32))?;
        self.note_change(&place.path);
        Ok(OK)
    }

    pub fn rename(&mut self, caller: Caller, from_at: At, to_at: At, raw_flags: u32) -> Result<Reply> {
        let flags = RenameFlags::from_bits(raw_flags)
            .filter(|flags| !flags.contains(RenameFlags::WHITEOUT) && flags.bits().count_ones() < 2)
            .ok_or(Errno::INVAL)?;
        let had_turn = self.has_turn;
        let (from, to) = (self.entry(caller, from_at, Need::Remove)?, self.entry(caller, to_at, Need::Replace)?);
        let [leaving, arriving] = [&from, &to].map(|place| self.judge.decide(Access::Write, &place.path));
        if self.is_direct(&leaving, &from) && self.is_direct(&arriving, &to) {
            return Ok(Reply::Pass);
        }
        let swaps = flags.contains(RenameFlags::EXCHANGE);
        if from.kind() == Some(FileType::Directory) || swaps {
            self.take_turn();
        }
        if self.has_turn != had_turn {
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
        // What was made in a private folder has not been judged. Tools answer EXDEV with a copy, which is.
        if (arriving.allowed || arriving.git.is_some()) && is_private(&leaving) != is_private(&arriving) {
            return Err(Errno::XDEV);
        }
        if let Some(part) = arriving.git.as_ref().filter(|_| moved == FileType::RegularFile && !swaps) {
            return self.replace_git_file(caller, &from, &to, part);
        }
        self.move_entry(caller, &from, &to, &arriving)?;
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
            self.move_entry(caller, &to, &from, &leaving)?;
        }
        act()?;
        if moved != FileType::RegularFile || swaps {
            self.judge.git.forget();
        }
        [from, to].iter().for_each(|place| self.note_change(&place.path));
        Ok(OK)
    }

    fn move_entry(&mut self, caller: Caller, from: &Place, to: &Place, arriving: &Verdict) -> Result<()> {
        let arrival = Arrival::of(kind(&from.stat()?), &from.path);
        let rules = &self.plan.rules;
        if let Some(rule) =
            matches!(arrival, Arrival::Folder(_)).then(|| rules.upset_by_folder(&from.path, &from.path)).flatten()
        {
            return Err(self.deny(caller, Need::Remove, &from.path, Cause::of(rule)));
        }
        self.admit(caller, to, arriving, arrival)
    }
}
