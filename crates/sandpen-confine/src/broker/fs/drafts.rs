//! Judged files that are written in place. The command writes a draft in memory, which is judged when it is closed.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, MemfdFlags, Mode, OFlags, SealFlags};
use rustix::io::{Errno, Result};
use sandpen_history::Act;
use sandpen_policy::catalog::REPLACED_HOOKS;
use sandpen_policy::files::{SIZE_LIMIT, read_small};
use sandpen_policy::guard::{Part, settings, stock};
use sandpen_policy::{Access, Cause, Need, Verdict};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::installers::installer;
use crate::broker::fs::judged::{content_of, install, io_errno, old_content};
use crate::broker::fs::open_flags::Open;
use crate::broker::reply::{Because, Reply, give};
use crate::broker::resolve::Place;
use crate::kernel::DRAFT_FD;
use crate::paths::{by_fd, open_real};
use crate::sys::{has_lease, has_no_writers, take_lease};

const MOST_DRAFTS: usize = 256;

struct Draft {
    caller: Caller,
    path: PathBuf,
    /// Read-only, so that it does not count as a writer.
    content: File,
    first_length: u64,
    /// The broker made an empty file to stand there meanwhile.
    is_new: bool,
    /// If a tool that installs hooks writes it: the command that does so on the host.
    installer: Option<&'static str>,
    /// The real file, and what it holds. The broker doesn't hear when a shell closes a draft, so this makes whoever
    /// reads the file next wait for it.
    leased: Option<(File, Vec<u8>)>,
}

#[derive(Default)]
pub struct Drafts {
    open: Vec<Draft>,
    /// What was removed, and may come back as it was.
    restorable: HashMap<PathBuf, Vec<u8>>,
}

impl Drafts {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Whether a tool may be about to write this hook again.
    pub fn may_remove(&mut self, place: &Place, verdict: &Verdict) -> bool {
        let fits = verdict.part.is_some()
            && REPLACED_HOOKS.iter().any(|hook| place.path.ends_with(hook))
            && self.restorable.len() < MOST_DRAFTS;
        let content = fits.then(|| read_small(&place.path).ok()).flatten();
        content.map(|content| self.restorable.insert(place.path.clone(), content)).is_some()
    }

    pub fn removed_content(&self, path: &Path) -> Option<&[u8]> {
        self.restorable.get(path).map(Vec::as_slice)
    }
}

/// Whether this is how a shell opens a file for `>`. Nobody checks the closing of that, so a refusal would go unheard.
fn is_redirection(open: Open) -> bool {
    open.flags & (OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC) == OFlags::CREATE
}

/// Whether people edit this file, with any tool, and expect to read it back at once.
fn is_edited(part: &Part, path: &Path) -> bool {
    matches!(part, Part::Steps(_)) || matches!(part, Part::Settings(_)) && settings::has_safe_content(path)
}

impl Broker<'_> {
    /// `None` if no content could be accepted.
    pub fn open_draft(
        &mut self,
        caller: Caller,
        place: &Place,
        verdict: &Verdict,
        open: Open,
    ) -> Option<Result<Reply>> {
        let (path, part, is_new) = (&place.path, verdict.part.as_ref()?, place.stat().is_err());
        let rewrites = open.flags.contains(OFlags::TRUNC) || place.stat().is_ok_and(|old| old.st_size == 0);
        let in_worktrees = path.ancestors().nth(2).is_some_and(|folder| folder.ends_with("worktrees"));
        let possible = match part {
            // Libraries write it anew in place. A shell, which would not hear of a refusal, lacks this flag.
            Part::Config if rewrites && open.flags.contains(OFlags::CLOEXEC) && verdict.removable() => true,
            Part::Config => is_new || place.stat().is_ok_and(|old| old.st_size == 0),
            Part::Named => false,
            Part::Pointer => is_new || rewrites,
            Part::CommonDir => in_worktrees && (is_new || rewrites),
            Part::Steps(_) => true,
            Part::Runs { .. } if open.flags.contains(OFlags::APPEND) && !is_new => false,
            // A copying tool may truncate only after it has opened.
            Part::Runs { .. } if stock::is_in_wrapper(path) && !is_new => true,
            Part::Runs { original } => {
                let is_copy = original.as_ref().is_some_and(|original| original.is_file());
                let may_be_stock =
                    || is_new || content_of(place).is_ok_and(|old| old.is_empty() || stock::is_stock(path, &old));
                is_new && (is_copy || self.files.drafts.restorable.contains_key(path))
                    || stock::is_named(path) && !is_redirection(open) && may_be_stock()
                    || installer(caller, Some(part)).is_some()
            }
            Part::Settings(settings)
                if settings.are_judged_by_keys(path) && !is_redirection(open) && (is_new || rewrites) =>
            {
                true
            }
            Part::Settings(settings) if is_new => {
                self.may_leave_out(caller, settings, path)
                    || self.checker.guard.absent.has(path) && self.files.git_commands.has(caller)
                    || settings::has_safe_content(path)
                    || self.checker.guard.originals(settings, path).any(|original| original.is_file())
            }
            Part::Settings(_) => {
                self.files.left_out.has(place) || content_of(place).is_ok_and(|old| settings::runs_nothing(path, &old))
            }
        };
        if matches!(part, Part::Settings(it) if !possible && is_redirection(open) && it.are_judged_by_keys(path)) {
            let cause = verdict.cause(Access::Write, path);
            let rule =
                format!("{}; harmless keys can be changed with `cp` or `mv`, but not by a redirection", cause.rule);
            return Some(Err(self.deny(caller, Need::Create, path, Cause { rule, ..cause })));
        }
        let fits = possible
            && self.files.drafts.open.len() < MOST_DRAFTS
            && matches!(place.kind(), None | Some(FileType::RegularFile));
        fits.then(|| self.start_draft(caller, place, part, open))
    }

    /// For a file that git believes it has removed.
    pub fn open_next_version(&mut self, caller: Caller, place: &Place, verdict: &Verdict, open: Open) -> Result<Reply> {
        let keeps_mode = place.stat().is_ok_and(|old| (old.st_mode ^ open.mode.bits()) & 0o100 == 0);
        let fits =
            keeps_mode && place.kind() == Some(FileType::RegularFile) && self.files.drafts.open.len() < MOST_DRAFTS;
        match verdict.part.as_ref().filter(|_| fits) {
            Some(part) => self.start_draft(caller, place, part, Open { flags: open.flags | OFlags::TRUNC, ..open }),
            None => Err(self.deny(caller, Need::Create, &place.path, verdict.cause(Access::Write, &place.path))),
        }
    }

    fn start_draft(&mut self, caller: Caller, place: &Place, part: &Part, open: Open) -> Result<Reply> {
        let (is_new, is_edited) = (place.stat().is_err(), is_edited(part, &place.path));
        // Now, while it is known whose step it is, and before the lease keeps readers out.
        self.history.record(caller, [place], |[it]| Act::Write(it), || Ok(()))?;
        let old = if is_edited { old_content(place)? } else { Vec::new() };
        let memory = rustix::fs::memfd_create("draft", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        rustix::io::write(&memory, &old)?;
        // Only a description that was opened by name counts as a writer.
        let (theirs, content) = (open.again(&memory)?, File::open(by_fd(&memory)).map_err(io_errno)?);
        let first_length = content.metadata().map_err(io_errno)?.len();
        if is_new {
            self.admit_shape(caller, place)?;
            self.files.umask.adopt(caller)?;
            self.make(caller, place, || Open { flags: OFlags::CREATE | OFlags::EXCL, ..open }.at(place))?;
        }
        let real = || open_real(&place.folder, place.name.as_ref(), OFlags::RDWR | OFlags::NONBLOCK).ok();
        let leased = (is_edited && self.surroundings.has_leases()).then(real).flatten().filter(|file| take_lease(file));
        if !give(self.listener, caller, open.given(theirs, false), self.draft_number(caller)) {
            let _ = is_new.then(|| rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty()));
            return Ok(Reply::Done);
        }
        match part {
            Part::Settings(settings) if is_new && self.may_leave_out(caller, settings, &place.path) => {
                self.files.left_out.add(&place.path)
            }
            Part::Pointer if is_new => self.files.left_out.note_made(&place.path),
            _ => {}
        }
        let (path, leased) = (place.path.clone(), leased.map(|file| (file.into(), old)));
        let installer = installer(caller, Some(part).filter(|part| **part != Part::Config));
        self.files.drafts.open.push(Draft { caller, path, content, first_length, is_new, installer, leased });
        Ok(Reply::Done)
    }

    /// Git reads a pointer back as soon as it has closed it. At this one number, the filter traps that `close`.
    fn draft_number(&self, caller: Caller) -> Option<u32> {
        let is_free = self.held(caller, DRAFT_FD as i32).is_err();
        let allowed = std::fs::read(format!("/proc/{}/limits", caller.thread));
        let most = allowed.ok().and_then(|text| {
            crate::broker::caller::field(&text, "Max open files")?.split(' ').next()?.parse::<u32>().ok()
        });
        (is_free && most.is_none_or(|most| most > DRAFT_FD)).then_some(DRAFT_FD)
    }

    pub fn close(&mut self, caller: Caller, fd: u32) -> Result<Reply> {
        let closing = rustix::fs::stat(format!("/proc/{}/fd/{fd}", caller.thread)).ok();
        // An untouched one may just have been copied to another number, as shells do.
        let is_it = |draft: &Draft| {
            draft.content.metadata().is_ok_and(|ours| {
                let is_closing = closing.is_some_and(|stat| (stat.st_dev, stat.st_ino) == (ours.dev(), ours.ino()));
                is_closing && ours.len() != draft.first_length
            })
        };
        if let Some(index) = self.files.drafts.open.iter().position(is_it) {
            let draft = self.files.drafts.open.remove(index);
            // Git would only write it once more.
            self.conclude(draft)
                .or_else(|errno| if self.files.git_commands.will_fail(caller) { Ok(()) } else { Err(errno) })?;
        }
        self.let_kernel_go_on(Because::ArgumentsAreFixed)
    }

    /// Concludes the drafts that nobody has open any more, and shows what the others hold to whoever waits to read it.
    pub fn tend_drafts(&mut self) {
        // A refusal has been reported, and nobody is left to fail.
        for mut draft in std::mem::take(&mut self.files.drafts.open) {
            if has_no_writers(&draft.content) {
                let _ = self.conclude(draft);
                continue;
            }
            if draft.leased.as_ref().is_some_and(|(file, _)| !has_lease(file)) {
                let _ = self.publish(&mut draft);
            }
            self.files.drafts.open.push(draft);
        }
    }

    fn conclude(&mut self, mut draft: Draft) -> Result<()> {
        // From here on a write would be lost, so it must fail.
        let writable = rustix::fs::openat(CWD, by_fd(&draft.content), OFlags::RDWR | OFlags::CLOEXEC, Mode::empty());
        let _ = writable
            .and_then(|file| rustix::fs::fcntl_add_seals(file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK));
        let published = self.publish(&mut draft);
        let placeholder = || Place::at(&draft.path).ok().filter(|place| place.stat().is_ok_and(|it| it.st_size == 0));
        if let Some(place) = (published.is_err() && draft.is_new).then(placeholder).flatten() {
            let _ = rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty());
            if let Some(content) = self.files.drafts.removed_content(&draft.path) {
                let _ = install(&self.history, draft.caller, &place, content, place.stat()?.st_mode);
            }
        }
        published
    }

    fn publish(&mut self, draft: &mut Draft) -> Result<()> {
        let (caller, path, leased) = (draft.caller, &draft.path, draft.leased.take());
        if let Some(folder) = sandpen_policy::guard::folder_at_stake(path) {
            self.take_turn(caller, path, folder)?;
        }
        let mut new = vec![0; draft.content.metadata().map_err(io_errno)?.len().min(SIZE_LIMIT + 1) as usize];
        draft.content.read_exact_at(&mut new, 0).map_err(io_errno)?;
        let place = Place::at(path)?;
        let (mode, part) =
            (place.stat()?.st_mode, self.checker.verdict(Access::Write, path).part.ok_or(Errno::ACCESS)?);
        // Copying tools set the mode through their descriptor. A draft starts out writable by all.
        let set = Some(draft.content.metadata().map_err(io_errno)?.mode() & 0o777).filter(|&set| set & 0o666 != 0o666);
        let mode = set.filter(|_| draft.is_new && matches!(part, Part::Settings(_))).unwrap_or(mode);
        let old = leased.as_ref().map_or_else(|| old_content(&place), |(_, old)| Ok(old.clone()))?;
        let accepted = match new.len() as u64 {
            0..=SIZE_LIMIT => self.accept(&place, &part, &old, new),
            _ => Err(Cause::fixed("a guarded file past the limit of 1 MiB")),
        };
        if let Some(command) = draft.installer.filter(|_| accepted.is_err()) {
            self.leave_hooks_out(caller, path.parent().unwrap_or(path), command);
            return match draft.is_new {
                // The tool has yet to make it executable.
                true if mode & 0o100 == 0 => {
                    self.files.left_out.add(path);
                    Ok(())
                }
                true => self.unlink(caller, &place, AtFlags::empty()),
                false => Ok(()),
            };
        }
        match (accepted, &part) {
            (Err(_), Part::Settings(settings)) if self.files.left_out.has(&place) => {
                self.leave_out(caller, path, settings)
            }
            (Err(cause), _) => return Err(self.deny(caller, Need::Create, path, cause)),
            (Ok(new), _) => {
                self.note_written(path);
                match leased {
                    // Those who wait have this very file open.
                    Some((mut file, _)) => file.set_len(0).and_then(|()| file.write_all(&new)).map_err(io_errno)?,
                    None => self.install_accepted(caller, &place, &part, (&old, &new), mode)?,
                }
                self.files.git_commands.note_draft(caller, path, &draft.content);
            }
        }
        Ok(())
    }
}
