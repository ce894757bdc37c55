//! Guarded files that are judged by their content. The broker installs a fresh copy of what it accepts, which no
//! descriptor or link of the command's reaches.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use sandpen_history::Act;
use sandpen_policy::files::{children, present, read_limited};
use sandpen_policy::git::ASIDE;
use sandpen_policy::git::is_dot_git;
use sandpen_policy::guard::{COMMON_DIR, Guard, Part, judged_files, stock};
use sandpen_policy::{Cause, Need};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::installers::installer;
use crate::broker::history::History;
use crate::broker::reply::{OK, Reply};
use crate::broker::resolve::Place;
use crate::paths::open_real;

pub fn io_errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::FBIG)
}

pub fn content_of(place: &Place) -> Result<Vec<u8>> {
    let file = File::from(open_real(&place.folder, place.name.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK)?);
    if file.metadata().map_err(io_errno)?.is_file() { read_limited(&file).map_err(io_errno) } else { Err(Errno::INVAL) }
}

/// Nothing counts as empty.
pub fn old_content(place: &Place) -> Result<Vec<u8>> {
    content_of(place).or_else(|errno| if errno == Errno::NOENT { Ok(Vec::new()) } else { Err(errno) })
}

/// Puts a new file at `place`. Until the rename it has a name that every broker guards.
pub fn install(history: &History, caller: Caller, place: &Place, content: &[u8], mode: u32) -> Result<()> {
    history.record(caller, [place], |[it]| Act::Replace(it), || install_by_way_of(ASIDE, place, content, mode))
}

fn install_by_way_of(aside: &str, place: &Place, content: &[u8], mode: u32) -> Result<()> {
    replace_by_way_of(aside, place, mode, |file| file.write_all(content))
}

pub fn replace_by_way_of(
    aside: &str,
    place: &Place,
    mode: u32,
    fill: impl FnOnce(&mut File) -> std::io::Result<()>,
) -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let _ = rustix::fs::unlinkat(&place.folder, aside, AtFlags::empty());
    let mut file = File::from(rustix::fs::openat(&place.folder, aside, flags, Mode::RUSR | Mode::WUSR)?);
    let written = fill(&mut file)
        .map_err(io_errno)
        .and_then(|()| rustix::fs::fchmod(&file, Mode::from_raw_mode(mode) | Mode::RUSR));
    written.and_then(|()| rustix::fs::renameat(&place.folder, aside, &place.folder, &place.name)).inspect_err(|_| {
        let _ = rustix::fs::unlinkat(&place.folder, aside, AtFlags::empty());
    })
}

/// What is wrong with the folder at `content` becoming the git folder `place`, if anything.
pub fn vet_git_folder(history: &History, caller: Caller, guard: &Guard, place: &Path, content: &Path) -> Option<Cause> {
    // These were written unguarded, so the command may still hold them.
    let renew = |path: &Path, text: Option<&[u8]>| match Place::at(path) {
        Ok(file) if file.kind() == Some(FileType::RegularFile) => {
            install(history, caller, &file, text.unwrap_or(&content_of(&file)?), file.stat()?.st_mode)
        }
        other => other.map(drop),
    };
    let unchecked = |_| "a repository whose config can't be checked".to_owned();
    let hooks = children(&content.join("hooks"))
        .into_iter()
        .filter(|hook| stock::is_named(hook) || guard.template_of(hook).is_some());
    let mut files = judged_files().map(|(name, _)| content.join(name)).filter(|file| present(file)).chain(hooks);
    let common = content.join("commondir");
    let problem = (files.try_for_each(|file| renew(&file, None)).err().map(unchecked))
        .or_else(|| guard.refuses_folder(place, content))
        .or_else(|| present(&common).then(|| renew(&common, Some(COMMON_DIR)))?.err().map(unchecked));
    problem.map(|what| Cause::git(&what))
}

impl Broker<'_> {
    /// Git writes `config.lock`, and renames it.
    pub fn replace_judged_file(&mut self, caller: Caller, from: &Place, to: &Place, part: &Part) -> Result<Reply> {
        let (old, new) = (old_content(to)?, content_of(from)?);
        let may_run = matches!(part, Part::Runs { .. } | Part::Settings(_));
        let mode = if may_run { to.stat().or(from.stat()) } else { from.stat() }?.st_mode;
        match self.accept(to, part, &old, new).map_err(|cause| (cause, installer(caller, Some(part)))) {
            Ok(new) => self.install_accepted(caller, to, part, (&old, &new), mode)?,
            Err((_, Some(command))) => self.leave_hooks_out(caller, &to.path, command),
            Err((cause, None)) => return Err(self.deny(caller, Need::Create, &to.path, cause)),
        }
        self.unlink(caller, from, AtFlags::empty()).map(|()| OK)
    }

    /// What to store for this content.
    pub fn accept(&self, place: &Place, part: &Part, old: &[u8], new: Vec<u8>) -> std::result::Result<Vec<u8>, Cause> {
        let new = if *part == Part::Config { self.temp.config_text(new) } else { new };
        self.checker.guard.accept(
            part,
            &place.path,
            self.files.drafts.removed_content(&place.path).unwrap_or(old),
            &new,
        )
    }

    pub fn install_accepted(
        &mut self,
        caller: Caller,
        place: &Place,
        part: &Part,
        (old, new): (&[u8], &[u8]),
        mode: u32,
    ) -> Result<()> {
        self.admit_shape(caller, place)?;
        if old == new && place.stat().is_ok() {
            return Ok(());
        }
        let install = || install_by_way_of(self.surroundings.aside(), place, new, mode);
        self.history.record(caller, [place], |[it]| Act::Replace(it), install)?;
        match (part, place.path.parent()) {
            (Part::Pointer, _) => self.checker.guard.note_git_folder(&place.path),
            (Part::Config | Part::CommonDir, Some(git)) => self.checker.guard.note_git_folder(git),
            _ => {}
        }
        Ok(())
    }

    /// A folder of any name becomes a repository with its last missing part, so that is when it is judged.
    pub fn admit_shape(&mut self, caller: Caller, place: &Place) -> Result<()> {
        let path = &place.path;
        let folder = sandpen_policy::guard::completes_git_folder(path).filter(|_| self.plan.rules.guards(path));
        if is_dot_git(path) {
            self.checker.guard.forget();
        }
        let Some(folder) = folder else { return Ok(()) };
        if let Some(cause) = vet_git_folder(&self.history, caller, &self.checker.guard, folder, folder) {
            return Err(self.deny(caller, Need::Create, path, cause));
        }
        self.files.new_git_folder = Some(folder.into());
        Ok(())
    }
}
