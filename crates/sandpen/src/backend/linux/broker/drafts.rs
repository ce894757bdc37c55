//! Git's guarded files are judged by content. The command writes a draft, and the broker installs a fresh copy of it,
//! which no descriptor or link of the command's reaches.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::files::{SIZE_LIMIT, children, present, read_limited, read_small};
use sandpen_policy::git::{COMMON_DIR, Part};
use sandpen_policy::{Access, Cause, Verdict};

use super::caller::Caller;
use super::locate::Place;
use super::open::Open;
use super::{Broker, OK, Reply, give};
use crate::backend::linux::filter::DRAFT_FD;
use crate::backend::linux::paths::{by_fd, open_real};
use crate::backend::linux::sys::has_no_writers;
use crate::denials::Need;

const MOST_DRAFTS: usize = 64;

struct Draft {
    caller: Caller,
    path: PathBuf,
    /// Read-only, so that it does not count as a writer.
    content: File,
    /// The broker made an empty file to stand there meanwhile.
    is_new: bool,
}

#[derive(Default)]
pub struct Drafts {
    open: Vec<Draft>,
    /// What was removed, and may come back as it was.
    restorable: HashMap<PathBuf, Vec<u8>>,
}

/// Husky writes this folder anew on every `npm install`, mostly with what it holds already.
fn is_generated(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.ends_with(".husky/_"))
}

impl Drafts {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Husky removes this one file before it writes it again.
    pub fn may_remove(&mut self, place: &Place, verdict: &Verdict) -> bool {
        let fits = verdict.git.is_some()
            && is_generated(&place.path)
            && place.name == "husky.sh"
            && self.restorable.len() < MOST_DRAFTS;
        let content = fits.then(|| read_small(&place.path).ok()).flatten();
        content.map(|content| self.restorable.insert(place.path.clone(), content)).is_some()
    }
}

fn io_errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::FBIG)
}

fn content_of(place: &Place) -> Result<Vec<u8>> {
    let file = File::from(open_real(&place.folder, place.name.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK)?);
    if file.metadata().map_err(io_errno)?.is_file() { read_limited(&file).map_err(io_errno) } else { Err(Errno::INVAL) }
}

/// Puts a new file at `place`. Until the rename it has a name that every broker guards.
fn install(place: &Place, content: &[u8], mode: u32) -> Result<()> {
    install_by_way_of(sandpen_policy::git::ASIDE, place, content, mode)
}

fn install_by_way_of(aside: &str, place: &Place, content: &[u8], mode: u32) -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let _ = rustix::fs::unlinkat(&place.folder, aside, AtFlags::empty());
    let mut file = File::from(rustix::fs::openat(&place.folder, aside, flags, Mode::RUSR | Mode::WUSR)?);
    let written = file
        .write_all(content)
        .map_err(io_errno)
        .and_then(|()| rustix::fs::fchmod(&file, Mode::from_raw_mode(mode) | Mode::RUSR));
    written.and_then(|()| rustix::fs::renameat(&place.folder, aside, &place.folder, &place.name)).inspect_err(|_| {
        let _ = rustix::fs::unlinkat(&place.folder, aside, AtFlags::empty());
    })
}

impl Broker<'_> {
    /// Git writes `config.lock`, and renames it.
    pub fn replace_git_file(&mut self, caller: Caller, from: &Place, to: &Place, part: &Part) -> Result<Reply> {
        let new = content_of(from)?;
        let mode = if matches!(part, Part::Runs { .. }) { to.stat().or(from.stat()) } else { from.stat() }?.st_mode;
        self.judge_and_install(caller, to, part, &new, mode)?;
        rustix::fs::unlinkat(&from.folder, &from.name, AtFlags::empty()).map(|()| OK)
    }

    fn judge_and_install(&mut self, caller: Caller, place: &Place, part: &Part, new: &[u8], mode: u32) -> Result<()> {
        let old = match content_of(place) {
            Err(Errno::NOENT) => Vec::new(),
            old => old?,
        };
        let before = self.drafts.restorable.get(&place.path).unwrap_or(&old);
        if let Some(what) = self.judge.git.refuses(part, &place.path, before, new) {
            return Err(self.deny(caller, Need::Create, &place.path, Cause::git(&what)));
        }
        self.admit_shape(caller, place)?;
        self.judge.git.forget();
        match part {
            _ if old == new && place.stat().is_ok() => Ok(()),
            // The host's broker keeps the guarded name to itself, and judges this rename anew.
            _ if self.setup.is_in_guest() => install_by_way_of(".sandpen-draft", place, new, mode),
            Part::CommonDir => install(place, COMMON_DIR, mode),
            _ => install(place, new, mode),
        }
    }

    /// What is wrong with the folder at `content` becoming the git folder `place`, if anything.
    pub fn vet_git_folder(&mut self, place: &Path, content: &Path) -> Option<Cause> {
        // These were written unguarded, so the command may still hold them.
        let renew = |path: &Path, text: Option<&[u8]>| match Place::at(path) {
            Ok(file) if file.kind() == Some(FileType::RegularFile) => {
                install(&file, text.unwrap_or(&content_of(&file)?), file.stat()?.st_mode)
            }
            other => other.map(drop),
        };
        let unchecked = |_| "a repository whose config can't be checked".to_owned();
        let git = &self.judge.git;
        let hooks = children(&content.join("hooks")).into_iter().filter(|hook| git.template_of(hook).is_some());
        let mut files =
            ["config", "config.worktree", "commondir"].map(|name| content.join(name)).into_iter().chain(hooks);
        let common = content.join("commondir");
        let problem = (files.try_for_each(|file| renew(&file, None)).err().map(unchecked))
            .or_else(|| git.refuses_folder(place, content))
            .or_else(|| present(&common).then(|| renew(&common, Some(COMMON_DIR)))?.err().map(unchecked));
        problem.map(|what| Cause::git(&what))
    }

    /// For files that are written in place. `None` if no content could be accepted.
    pub fn open_draft(
        &mut self,
        caller: Caller,
        place: &Place,
        verdict: &Verdict,
        open: Open,
    ) -> Option<Result<Reply>> {
        let is_new = place.stat().is_err();
        let rewrites = open.flags.contains(OFlags::TRUNC) || place.stat().is_ok_and(|old| old.st_size == 0);
        let in_worktrees = place.path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("worktrees"));
        let possible = match verdict.git.as_ref()? {
            // go-git and GitPython write it anew in place. A shell, which would not hear of a refusal, lacks this flag.
            Part::Config if rewrites && open.flags.contains(OFlags::CLOEXEC) && verdict.removable() => true,
            Part::Config => is_new || place.stat().is_ok_and(|old| old.st_size == 0),
            Part::Named => false,
            Part::Pointer => is_new || rewrites,
            Part::CommonDir => in_worktrees && (is_new || rewrites),
            Part::Runs { twin } if is_new => {
                twin.as_ref().is_some_and(|twin| twin.is_file()) || self.drafts.restorable.contains_key(&place.path)
            }
            // Node's copyFile truncates only after it has opened.
            Part::Runs { .. } => is_generated(&place.path) && !open.flags.contains(OFlags::APPEND),
        };
        let fits = possible
            && self.drafts.open.len() < MOST_DRAFTS
            && matches!(place.kind(), None | Some(FileType::RegularFile));
        fits.then(|| self.start_draft(caller, place, open, is_new))
    }

    fn start_draft(&mut self, caller: Caller, place: &Place, open: Open, is_new: bool) -> Result<Reply> {
        let memory = rustix::fs::memfd_create("draft", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        // Only a description that was opened by name counts as a writer.
        let (theirs, content) = (open.again(&memory)?, File::open(by_fd(&memory)).map_err(io_errno)?);
        if is_new {
            self.admit_shape(caller, place)?;
            self.umask.adopt(caller)?;
            Open { flags: OFlags::CREATE | OFlags::EXCL, ..open }.at(place)?;
        }
        self.drafts.open.push(Draft { caller, path: place.path.clone(), content, is_new });
        // Git reads a pointer back as soon as it has closed it. At this one number, the filter traps that `close`.
        let is_free = self.held(caller, DRAFT_FD as i32).is_err();
        let allowed = std::fs::read(format!("/proc/{}/limits", caller.thread));
        let most = allowed
            .ok()
            .and_then(|text| super::caller::field(&text, "Max open files")?.split(' ').next()?.parse::<u32>().ok());
        let number = (is_free && most.is_none_or(|most| most > DRAFT_FD)).then_some(DRAFT_FD);
        give(&self.listener, caller, open.given(theirs, false), number);
        Ok(Reply::Done)
    }

    pub fn close_draft(&mut self, caller: Caller) -> Result<Reply> {
        let closing = rustix::fs::stat(format!("/proc/{}/fd/{DRAFT_FD}", caller.thread)).ok();
        // An empty one may just have been copied to another number, as shells do.
        let is_it = |draft: &Draft| {
            let ours = draft.content.metadata();
            ours.is_ok_and(|ours| {
                ours.len() > 0 && closing.is_some_and(|stat| (stat.st_dev, stat.st_ino) == (ours.dev(), ours.ino()))
            })
        };
        match self.drafts.open.iter().position(is_it) {
            Some(index) => {
                let draft = self.drafts.open.remove(index);
                self.settle(&draft).map(|()| Reply::Pass)
            }
            None => Ok(Reply::Pass),
        }
    }

    /// Settles the drafts that nobody has open any more.
    pub fn settle_drafts(&mut self) {
        if !self.drafts.is_empty() {
            let done: Vec<_> = self.drafts.open.extract_if(.., |draft| has_no_writers(&draft.content)).collect();
            // A refusal has been reported, and nobody is left to fail.
            done.iter().for_each(|draft| _ = self.settle(draft));
        }
    }

    fn settle(&mut self, draft: &Draft) -> Result<()> {
        self.take_turn();
        // From here on a write would be lost, so it must fail.
        let writable = rustix::fs::openat(CWD, by_fd(&draft.content), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        let _ = writable
            .and_then(|file| rustix::fs::fcntl_add_seals(file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK));
        let mut new = vec![0; draft.content.metadata().map_err(io_errno)?.len().min(SIZE_LIMIT + 1) as usize];
        draft.content.read_exact_at(&mut new, 0).map_err(io_errno)?;
        let place = Place::at(&draft.path)?;
        let stat = place.stat()?;
        let part = self.judge.decide(Access::Write, &draft.path).git.ok_or(Errno::ACCESS)?;
        let installed = match new.len() as u64 {
            0..=SIZE_LIMIT => self.judge_and_install(draft.caller, &place, &part, &new, stat.st_mode),
            _ => Err(self.deny(draft.caller, Need::Create, &draft.path, Cause::git("a file past the limit of 1 MiB"))),
        };
        if installed.is_err() && draft.is_new && stat.st_size == 0 {
            let _ = rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty());
            if let Some(content) = self.drafts.restorable.get(&draft.path) {
                let _ = install(&place, content, stat.st_mode);
            }
        }
        installed
    }
}
