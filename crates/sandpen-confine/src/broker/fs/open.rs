//! Opening files.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, MemfdFlags, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::{Access, Effect, Need};

use crate::broker::caller::Caller;
use crate::broker::fs::pid_files::Taking;
use crate::broker::net::alive::Own;
use crate::broker::resolve::{Held, MOST_TRIES, Place, Target, kind};
use crate::broker::{Broker, Given, Reply, give};
use crate::calls::At;
use crate::compile::mediation::is_terminal;
use crate::paths::by_fd;
use crate::processes;

/// Someone else made or removed the entry since it was looked at. No caller gets this error.
const CHANGED: Errno = Errno::RESTART;

#[derive(Clone, Copy)]
pub struct Open {
    pub flags: OFlags,
    pub mode: Mode,
}

impl Open {
    pub fn new(flags: i32, mode: u32) -> Self {
        // `open` ignores flags that it doesn't know, and `openat2` refuses them.
        const KNOWN: u32 = 0o37_777_703;
        let flags = OFlags::from_bits_retain(flags as u32 & KNOWN);
        let creates = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
        Self { flags, mode: Mode::from_raw_mode(if creates { mode & 0o7777 } else { 0 }) }
    }

    /// The kernel judges flags before the path, and which of these go together depends on its version.
    fn check(self) -> Result<()> {
        let is_odd = self.flags.intersects(OFlags::TMPFILE);
        match is_odd.then(|| rustix::fs::open("", self.flags, self.mode)) {
            Some(Err(Errno::INVAL)) => Err(Errno::INVAL),
            _ => Ok(()),
        }
    }

    pub fn for_writing(self) -> bool {
        self.flags.intersects(OFlags::WRONLY | OFlags::RDWR)
    }

    /// With both bits set the file is opened for neither reading nor writing, so Landlock is not asked.
    fn asks_landlock_to_write(self) -> bool {
        self.for_writing() && !self.flags.contains(OFlags::WRONLY | OFlags::RDWR)
    }

    fn changes(self) -> bool {
        self.for_writing() || self.flags.contains(OFlags::TRUNC)
    }

    pub fn is_exclusive(self) -> bool {
        self.flags.contains(OFlags::CREATE | OFlags::EXCL)
    }

    pub fn given(self, file: OwnedFd, at_once: bool) -> Given {
        Given { file, close_on_exec: self.flags.contains(OFlags::CLOEXEC), at_once, truncate: false }
    }

    /// The flags with which to open what exists: nothing changes yet, and nothing keeps the broker waiting.
    pub fn harmless(self) -> Self {
        Self { flags: self.flags.difference(OFlags::CREATE | OFlags::TRUNC) | OFlags::NONBLOCK, mode: Mode::empty() }
    }

    /// The reply with a file that was opened by `harmless`.
    pub fn finish(self, file: OwnedFd) -> Result<Reply> {
        rustix::fs::fcntl_setfl(&file, self.flags)?;
        let truncate = match self.flags.contains(OFlags::TRUNC).then(|| rustix::fs::fstat(&file)).transpose()? {
            Some(stat) if kind(&stat) == FileType::Directory => return Err(Errno::ISDIR),
            Some(stat) => kind(&stat) == FileType::RegularFile,
            None => false,
        };
        if truncate && !self.asks_landlock_to_write() {
            Self::new(libc::O_WRONLY | libc::O_NONBLOCK, 0).again(&file)?;
        }
        let at_once = !self.changes();
        Ok(Reply::File(Given { truncate, ..self.given(file, at_once) }))
    }

    pub fn at(self, place: &Place) -> Result<OwnedFd> {
        let flags = self.flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        rustix::fs::openat2(&place.folder, &place.name, flags, self.mode, ResolveFlags::NO_SYMLINKS)
    }

    fn in_memory(self, content: &[u8]) -> Result<Reply> {
        let copy = rustix::fs::memfd_create("stand-in", MemfdFlags::CLOEXEC)?;
        rustix::io::write(&copy, content)?;
        let file = self.again(&copy)?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(0o644))?;
        Ok(Reply::File(self.given(file, true)))
    }

    pub fn again(self, file: &OwnedFd) -> Result<OwnedFd> {
        let flags = self.flags.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW);
        rustix::fs::open(by_fd(file), flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty())
    }
}

impl Broker<'_> {
    pub fn open(&mut self, caller: Caller, at: At, flags: i32, mode: u32) -> Result<Reply> {
        let open = Open::new(flags, mode);
        open.check()?;
        let path = caller.path(at.path)?;
        for _ in 0..MOST_TRIES {
            match self.open_once(caller, at.folder, &path, open) {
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
        // Under this name the launcher's terminal is mounted.
        if place.path == Path::new("/dev/console") && self.setup.terminal.is_some() && !self.mediation.shared_host {
            return self.open_own_terminal(caller, open);
        }
        let verdict = self.judge.decide(Access::Write, &place.path);
        if self.mediation.shared_host && is_terminal(&place.path) && verdict.allowed {
            return self.open_terminal(caller, &place, open);
        }
        // With write access Landlock decides whatever the path has become. It may not see a read, or a truncation.
        let is_safe = open.asks_landlock_to_write() || !self.mediation.reads && !open.changes();
        if is_safe && self.is_direct(&verdict, &place) {
            return Ok(Reply::Pass);
        }
        if !verdict.allowed {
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
                None => Err(self.deny(caller, need, &place.path, verdict.cause(Access::Write, &place.path))),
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
        let reply = self.open_existing(caller, &place, open)?;
        self.note_change(&place.path);
        Ok(reply)
    }

    fn create(&mut self, caller: Caller, place: &Place, open: Open, named: bool) -> Result<Reply> {
        if named {
            self.admit_shape(caller, place)?;
        }
        self.umask.adopt(caller)?;
        let exclusive = Open { flags: open.flags | if named { OFlags::EXCL } else { OFlags::empty() }, ..open };
        let file = match exclusive.at(place) {
            // The host, or a command in a private folder, was faster.
            Err(Errno::EXIST) if !open.is_exclusive() => return Err(CHANGED),
            file => file?,
        };
        self.temp.update_links();
        self.note_change(&place.path);
        // To be run, a file without these bits first needs a chmod, which waits for us to have closed our copy.
        let at_once = !open.mode.intersects(Mode::XUSR | Mode::XGRP | Mode::XOTH) && open.is_exclusive();
        if !give(self.listener, caller, open.given(file, at_once), None) && named {
            let _ = rustix::fs::unlinkat(&place.folder, &place.name, AtFlags::empty());
        }
        Ok(Reply::Done)
    }

    fn open_existing(&mut self, caller: Caller, place: &Place, open: Open) -> Result<Reply> {
        let opened = match place.kind() {
            Some(FileType::Directory) if open.flags.contains(OFlags::CREATE) => Err(Errno::ISDIR),
            Some(FileType::Fifo) => place.hold().and_then(|file| self.open_again(caller, file, open)),
            _ => match open.harmless().at(place) {
                Err(Errno::AGAIN) => place.hold().and_then(|file| self.open_again(caller, file, open)),
                Err(Errno::LOOP) if place.kind() != Some(FileType::Symlink) => Err(CHANGED),
                file => file.and_then(|file| open.finish(file)),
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
            return self.fifo_readers.add(caller, open.harmless().again(&file)?, open);
        }
        let obstacle = if is_fifo { Errno::NXIO } else { Errno::AGAIN };
        let attempt = move || open.finish(open.harmless().again(&file)?);
        match attempt() {
            Err(errno) if errno == obstacle && waits => self.until_not(caller, obstacle, attempt),
            reply => reply,
        }
    }

    fn open_to_read(&mut self, caller: Caller, place: &Place, open: Open) -> Result<Reply> {
        // The kernel holds the rules for reading, unless the call also asks to create or the path was redirected.
        if !self.mediation.reads && !place.redirected {
            return Ok(Reply::Pass);
        }
        if let Some(stand_in) = self.plan.stand_ins.iter().find(|file| file.path == place.path) {
            return open.in_memory(&stand_in.content);
        }
        if place.path == Path::new("/dev/tty") {
            return self.open_own_terminal(caller, open);
        }
        if self.mediation.shared_host && is_terminal(&place.path) {
            return self.open_terminal(caller, place, open);
        }
        let verdict = self.may_read(caller, &place.path, place.stat().is_ok());
        verdict.or_else(|errno| if self.is_mask_on_the_way(place) { Ok(()) } else { Err(errno) })?;
        if self.holds_token(&place.path) && place.kind() != Some(FileType::Symlink) {
            return Ok(Reply::File(open.given(open.again(self.shown_config(place)?)?, true)));
        }
        self.open_existing(caller, place, open)
    }

    /// The empty folder that stands for a hidden one with a grant in it. A VM's file server opens each folder it passes.
    fn is_mask_on_the_way(&self, place: &Place) -> bool {
        let is_mask = |mount: rustix::fs::StatFs| {
            mount.f_type as u64 == libc::TMPFS_MAGIC as u64 && mount.f_flags as u64 & libc::ST_RDONLY != 0
        };
        !self.mediation.shared_host
            && self.plan.rules.below(&place.path).any(|rule| rule.path != place.path && !rule.effect.denies())
            && place.kind() == Some(FileType::Directory)
            && place.hold().and_then(rustix::fs::fstatfs).is_ok_and(is_mask)
    }

    /// Beyond what is hidden, the broker can read no more than its mounts and its Landlock domain let it.
    fn may_read(&mut self, caller: Caller, path: &Path, exists: bool) -> Result<()> {
        let verdict = self.judge.decide(Access::Read, path);
        let effect = verdict.rule.map(|rule| rule.effect);
        let hidden = effect == Some(Effect::Hide) || effect == Some(Effect::Closed) && self.mediation.shared_host;
        if verdict.allowed || path.starts_with(self.setup.own_folder()) {
            return Ok(());
        }
        // With mounts, the folders on the way to a grant can be listed.
        if hidden || !exists || self.mediation.shared_host {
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
        // A hidden file stays hidden when the host has replaced it.
        if let Some(path) = held.last_path.as_ref().filter(|_| already.is_none()) {
            let verdict = self.judge.decide(Access::Write, path);
            if open.changes() && held.path.is_some() {
                if !verdict.allowed {
                    return Err(self.deny(caller, Need::Change, path, verdict.cause(Access::Write, path)));
                }
                self.refuse_namesake(caller, &held.file, path, &verdict)?;
            }
            let stands_in = self.plan.stand_ins.iter().any(|file| file.path == *path) || self.holds_token(path);
            if stands_in || path.starts_with("/proc") || path == Path::new("/dev/tty") || is_terminal(path) {
                return Err(Errno::ACCESS);
            }
            self.may_read(caller, path, true)?;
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
    fn open_own_terminal(&mut self, caller: Caller, open: Open) -> Result<Reply> {
        let terminal = processes::look_up(caller.thread).map_or(0, |member| member.terminal);
        let is_it =
            |held: &Held| rustix::fs::fstat(&held.file).is_ok_and(|stat| terminal != 0 && stat.st_rdev == terminal);
        let stream = (0..3).filter_map(|fd| self.held(caller, fd).ok()).find(is_it).ok_or(Errno::NXIO)?;
        self.open_held(caller, &stream, open)
    }

    /// Without a /dev/pts of its own, the sandbox may open only the terminals that it made.
    fn open_terminal(&mut self, caller: Caller, place: &Place, open: Open) -> Result<Reply> {
        if place.name == "ptmx" {
            let leader = open.at(place)?;
            let name = rustix::pty::ptsname(&leader, Vec::new())?;
            self.own.add(&leader, Own::Terminal(name.to_string_lossy().into_owned().into()))?;
            return Ok(Reply::File(open.given(leader, false)));
        }
        let device = place.stat()?.st_rdev;
        if processes::look_up(caller.thread).is_some_and(|member| member.terminal == device)
            && !self.own.has(&|own| *own == Own::Terminal(place.path.clone()))
        {
            return self.open_own_terminal(caller, open);
        }
        match self.own.has(&|own| *own == Own::Terminal(place.path.clone())) {
            true => self.open_existing(caller, place, open),
            false => Err(Errno::ACCESS),
        }
    }
}

fn path_must_be_folder(place: &Place) -> bool {
    matches!(place.name.as_encoded_bytes(), b"." | b".." | [.., b'/'])
}
