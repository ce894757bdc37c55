//! Opening files.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use sandpen_history::Act;
use sandpen_policy::{Access, Effect, Need, Sign};

use super::open_flags::Open;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::pid_files::Taking;
use crate::broker::reply::{Because, Reply, give};
use crate::broker::resolve::{Held, MOST_TRIES, Place, Target, kind};
use crate::calls::At;
use crate::compile::mediation::is_terminal;
use crate::processes;

/// Someone else made or removed the entry since it was looked at. No caller gets this error.
const CHANGED: Errno = Errno::RESTART;
/// The caller could not be given its new file, and has been told so.
const NOT_TAKEN: Errno = Errno::CANCELED;

impl Broker<'_> {
    pub fn open(&mut self, caller: Caller, at: At, flags: i32, mode: u32) -> Result<Reply> {
        let open = Open::new(flags, mode);
        open.check()?;
        self.open_path(caller, at.folder, &caller.path(at.path)?, open)
    }

    pub fn open_path(&mut self, caller: Caller, folder: i32, path: &[u8], open: Open) -> Result<Reply> {
        for _ in 0..MOST_TRIES {
            match self.open_once(caller, folder, path, open) {
                Err(CHANGED) => {}
                reply => return reply,
            }
        }
        Err(Errno::NOENT)
    }

    fn open_once(&mut self, caller: Caller, folder: i32, path: &[u8], open: Open) -> Result<Reply> {
        let follow = !open.is_exclusive() && !open.flags.contains(OFlags::NOFOLLOW)
            || path.ends_with(b"/") && !open.flags.contains(OFlags::CREATE);
        let need = match open {
            _ if open.flags.contains(OFlags::CREATE) => Need::Create,
            _ if open.changes() => Need::Change,
            _ => Need::Read,
        };
        let place = match self.find(caller, folder, path, follow, need)? {
            Target::Entry(place) => place,
            Target::Held(held) => return self.open_held(caller, &held, open),
        };
        if open.flags.contains(OFlags::CREATE) && path_must_be_folder(&place) {
            return Err(if open.is_exclusive() && !place.name.as_encoded_bytes().ends_with(b"/") {
                Errno::EXIST
            } else {
                Errno::ISDIR
            });
        }
        // An exclusive create needs no look first: the kernel refuses it if anything is there.
        let creates = open.is_exclusive() || need == Need::Create && place.stat().is_err();
        if !creates && !open.changes() {
            return self.open_to_read(caller, &place, open);
        }
        if let Some(reply) = self.surroundings.open_terminal(self, caller, &place, open) {
            return reply;
        }
        let verdict = self.checker.verdict(Access::Write, &place.path);
        // With write access Landlock decides whatever the path has become. It may not see a read, or a truncation.
        let is_safe = open.asks_landlock_to_write() || !self.mediation.reads && !open.changes();
        if is_safe && self.is_direct(&verdict, &place) {
            return self.let_kernel_go_on(Because::LandlockJudgesTheWrite);
        }
        self.before_change(caller, &place, &verdict, false)?;
        if need == Need::Create && self.files.git_commands.take_put_off(caller, &place.path) {
            return self.open_next_version(caller, &place, &verdict, open);
        }
        if !verdict.allowed {
            if let Some(file) = self.open_process_setting(&place, open) {
                return file.map(|file| Reply::File(open.given(file, true)));
            }
            match place.kind() {
                Some(_) if open.is_exclusive() => return Err(Errno::EXIST),
                Some(FileType::Symlink) => return Err(Errno::LOOP),
                Some(FileType::Directory) if !open.flags.contains(OFlags::TMPFILE) => return Err(Errno::ISDIR),
                None if !creates
                    && verdict.rule.is_some_and(|rule| rule.effect.shows_host() || rule.effect == Effect::Protect) =>
                {
                    return Err(Errno::NOENT);
                }
                _ => {}
            }
            return match self.open_draft(caller, &place, &verdict, open) {
                Some(reply) => reply,
                None => {
                    self.note_missing_hook(caller, &place.path);
                    let need = if creates && !open.is_exclusive() { Need::Fill } else { need };
                    Err(self.deny(caller, need, &place.path, verdict.cause(Access::Write, &place.path)))
                }
            };
        }
        if creates || open.flags.contains(OFlags::TMPFILE) {
            return self.create(caller, &place, open, creates);
        }
        if place.path == Path::new("/dev/tty") {
            return self.open_own_terminal(caller, open);
        }
        if open.flags & OFlags::ACCMODE != OFlags::WRONLY && !self.plan.rules.allows(Access::Read, &place.path) {
            return Err(Errno::ACCESS);
        }
        if self.holds_token(&place.path) {
            return Err(Errno::ACCESS);
        }
        self.spare_pid_file(caller, &place, Taking::Opening)?;
        if let Some(reply) = self.open_dotenv(caller, &place, open)? {
            return Ok(reply);
        }
        if self.part_before_writing(caller, &place)? {
            // An editor that opens it so checks that it is the file that it has read.
            if !open.flags.intersects(OFlags::TRUNC | OFlags::APPEND) {
                self.notice(caller, Sign::Parted(place.path.clone().into()));
            }
            return Err(CHANGED);
        }
        self.history.record(caller, [&place], |[it]| Act::Write(it), || Ok(()))?;
        let reply = self.open_existing(caller, &place, open)?;
        self.note_written_dotenv(caller, &place);
        self.note_change(&place.path);
        Ok(reply)
    }

    fn create(&mut self, caller: Caller, place: &Place, open: Open, named: bool) -> Result<Reply> {
        if named {
            self.admit_shape(caller, place)?;
        }
        self.files.umask.adopt(caller)?;
        let exclusive = Open { flags: open.flags | if named { OFlags::EXCL } else { OFlags::empty() }, ..open };
        // To be run, a file without these bits first needs a chmod, which waits for us to have closed our copy.
        let at_once = !open.mode.intersects(Mode::XUSR | Mode::XGRP | Mode::XOTH) && open.is_exclusive();
        // The caller goes on while the rest is noted. No call of its own can come before that.
        let mut make_and_give = || {
            let file = exclusive.at(place)?;
            self.temp.update_links();
            if self.mediation.times {
                self.files.last_made = rustix::fs::fstat(&file).ok().map(|stat| (stat.st_dev, stat.st_ino));
            }
            if !give(self.listener, caller, open.given(file, at_once), None) && named {
                let _ = rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty());
                return Err(NOT_TAKEN);
            }
            Ok(())
        };
        let made = match named {
            true => self.history.record(caller, [place], |[it]| Act::Make(it), make_and_give),
            false => make_and_give(),
        };
        match made {
            // The host, or a command in a private folder, was faster.
            Err(Errno::EXIST) if !open.is_exclusive() => return Err(CHANGED),
            Err(NOT_TAKEN) => return Ok(Reply::Done),
            made => made?,
        }
        self.note_written_dotenv(caller, place);
        self.note_change(&place.path);
        Ok(Reply::Done)
    }

    pub fn open_existing(&mut self, caller: Caller, place: &Place, open: Open) -> Result<Reply> {
        // What was judged of its other names goes for the file that was looked at.
        let same = |file: OwnedFd| match open.changes() && !place.has(&rustix::fs::fstat(&file)?) {
            true if self.plan.rules.writes_through(&place.path) => Err(CHANGED),
            _ => Ok(file),
        };
        let opened = match place.kind() {
            Some(FileType::Directory) if open.flags.contains(OFlags::CREATE) => Err(Errno::ISDIR),
            Some(FileType::Fifo) => place.hold().and_then(same).and_then(|file| self.open_again(caller, file, open)),
            _ => match open.harmless().at(place) {
                Err(Errno::AGAIN) => place.hold().and_then(same).and_then(|file| self.open_again(caller, file, open)),
                Err(Errno::LOOP) if place.kind() != Some(FileType::Symlink) => Err(CHANGED),
                file => file.and_then(same).and_then(|file| open.finish(file)),
            },
        };
        opened
            .map_err(|errno| if errno == Errno::NOENT && open.flags.contains(OFlags::CREATE) { CHANGED } else { errno })
    }

    /// Opening a FIFO waits for its other end, and a leased file for its holder. Either may need the broker first.
    fn open_again(&mut self, caller: Caller, file: OwnedFd, open: Open) -> Result<Reply> {
        let (is_fifo, waits) =
            (kind(&rustix::fs::fstat(&file)?) == FileType::Fifo, !open.flags.contains(OFlags::NONBLOCK));
        if is_fifo && waits && !open.for_writing() {
            return self.files.fifo_readers.add(caller, open.harmless().again(&file)?, open);
        }
        let obstacle = if is_fifo { Errno::NXIO } else { Errno::AGAIN };
        let attempt = move || open.finish(open.harmless().again(&file)?);
        match attempt() {
            Err(errno) if errno == obstacle && waits => self.until_not(caller, obstacle, attempt),
            reply => reply,
        }
    }

    fn open_to_read(&mut self, caller: Caller, place: &Place, open: Open) -> Result<Reply> {
        // The kernel holds the rules for reading, unless the path was redirected.
        if !self.mediation.reads && !place.redirected {
            return self.let_kernel_go_on(Because::KernelJudgesReads);
        }
        if let Some(shown) = self.plan.shown_files.iter().find(|file| file.path == place.path) {
            return open.in_memory(&shown.content);
        }
        if place.path == Path::new("/dev/tty") {
            return self.open_own_terminal(caller, open);
        }
        if let Some(reply) = self.surroundings.open_terminal(self, caller, place, open) {
            return reply;
        }
        let verdict = self.may_read(caller, &place.path, place.stat().is_ok());
        verdict.or_else(
            |errno| if self.surroundings.is_mask_on_the_way(self.plan, place) { Ok(()) } else { Err(errno) },
        )?;
        if let Some(copy) = self.shown_copy(place)? {
            return Ok(Reply::File(open.given(open.again(copy)?, true)));
        }
        self.open_existing(caller, place, open)
    }

    /// Beyond what is hidden, the broker can read no more than its mounts and its Landlock domain let it.
    fn may_read(&mut self, caller: Caller, path: &Path, exists: bool) -> Result<()> {
        let verdict = self.checker.verdict(Access::Read, path);
        let effect = verdict.rule.map(|rule| rule.effect);
        let is_in_sight = self.surroundings.shows_whole_tree();
        let hidden = effect == Some(Effect::Hide) || effect == Some(Effect::Closed) && is_in_sight;
        if verdict.allowed || path.starts_with(self.setup.own_folder()) {
            return Ok(());
        }
        // With mounts, the folders on the way to a grant can be listed.
        if hidden || !exists || is_in_sight {
            self.report(caller, Need::Read, path, verdict.cause(Access::Read, path));
        }
        match (hidden, exists) {
            (true, true) => Err(Errno::ACCESS),
            (true, false) => Err(Errno::NOENT),
            (false, _) => Ok(()),
        }
    }

    /// `/dev/stdout` and the like: what a process has open, it may open again in the same way.
    fn open_held(&mut self, caller: Caller, held: &Held, open: Open) -> Result<Reply> {
        let wanted = open.flags & OFlags::ACCMODE;
        let already = held.opened_as().filter(|(_, flags)| {
            let has = *flags & OFlags::ACCMODE;
            has == OFlags::RDWR || has == wanted && (open.for_writing() || !open.changes())
        });
        if let Some(reply) = already.is_none().then(|| self.reopen_dotenv(caller, held, open)).flatten() {
            return reply;
        }
        // A hidden file stays hidden when the host has replaced it.
        if let Some(path) = held.last_path.as_ref().filter(|_| already.is_none()) {
            let verdict = self.checker.verdict(Access::Write, path);
            if open.changes() && held.path.is_some() {
                if !verdict.allowed {
                    return Err(self.deny(caller, Need::Change, path, verdict.cause(Access::Write, path)));
                }
                self.refuse_namesake(caller, &held.file, path, &verdict)?;
            }
            let is_shown_otherwise =
                self.plan.shown_files.iter().any(|file| file.path == *path) || self.holds_token(path);
            if is_shown_otherwise || path.starts_with("/proc") || path == Path::new("/dev/tty") || is_terminal(path) {
                return Err(Errno::ACCESS);
            }
            self.may_read(caller, path, true)?;
            if open.changes() && held.path.is_some() {
                self.history.spare_kept(held)?;
                self.spare_other_names(caller, held)?;
                #[expect(clippy::redundant_closure, reason = "the variant alone has only one lifetime")]
                self.history.before(caller, path, |it| Act::Write(it))?;
            }
        }
        let already = already.filter(|_| !held.path.as_ref().is_some_and(|path| self.plan.rules.writes_through(path)));
        match (self.open_again(caller, rustix::io::fcntl_dupfd_cloexec(&held.file, 0)?, open), already) {
            // The file lies outside the broker's own domain, so the caller gets its descriptor a second time.
            (Err(Errno::ACCESS), Some((fd, _))) => {
                Ok(Reply::File(open.given(caller.take(fd).or(Err(Errno::ACCESS))?, false)))
            }
            (reply, _) => reply,
        }
    }

    /// To the broker, `/dev/tty` would mean the launcher's terminal, which the caller may not have.
    pub fn open_own_terminal(&mut self, caller: Caller, open: Open) -> Result<Reply> {
        let terminal = processes::look_up(caller.thread).map_or(0, |member| member.terminal);
        let is_it =
            |held: &Held| rustix::fs::fstat(&held.file).is_ok_and(|stat| terminal != 0 && stat.st_rdev == terminal);
        let stream = (0..3).filter_map(|fd| self.held(caller, fd).ok()).find(is_it).ok_or(Errno::NXIO)?;
        self.open_held(caller, &stream, open)
    }
}

fn path_must_be_folder(place: &Place) -> bool {
    matches!(place.name.as_encoded_bytes(), b"." | b".." | [.., b'/'])
}
