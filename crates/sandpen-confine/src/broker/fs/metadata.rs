//! Changing a file's mode, owner, length, times and attributes. Landlock covers little of this, so it is never passed on.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};
use sandpen_history::Act;
use sandpen_policy::files::read_small;
use sandpen_policy::git::is_dot_git;
use sandpen_policy::guard::{Part, stock};
use sandpen_policy::{Access, Cause, Effect, Need, Verdict};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::pid_files::Taking;
use crate::broker::reply::{OK, Reply};
use crate::broker::resolve::{Place, kind};
use crate::calls::{At, Change, Span};
use crate::paths::by_fd;
use crate::sys::signals;

impl Broker<'_> {
    pub fn change(&mut self, caller: Caller, at: At, flags: i32, change: Change) -> Result<Reply> {
        if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 || matches!(change, Change::Length(..0)) {
            return Err(Errno::INVAL);
        }
        if let (Change::Times(address, unit), 0, libc::AT_EMPTY_PATH) = (change, at.path, flags)
            && !self.dotenvs.is_waiting()
            && let Some(file) = caller.take(at.folder).ok().filter(|file| self.is_being_filled(file))
        {
            // Archivers do this for each file. Its making was judged and recorded, and any write sets a time.
            return rustix::fs::futimens(file, &times(caller, address, unit)?).map(|()| OK);
        }
        let (mut file, path) = self.subject(caller, at, flags & libc::AT_SYMLINK_NOFOLLOW == 0, flags, Need::Change)?;
        if let Some(path) = &path {
            let verdict = self.checker.verdict(Access::Write, path);
            // A device may be used, but its node is the host's.
            if verdict.rule.is_some_and(|rule| rule.effect == Effect::Device) && !self.surroundings.owns_device(path) {
                return Err(Errno::PERM);
            }
            if matches!(change, Change::Mode(_)) && self.ends_install(caller, path, &verdict)? {
                return Ok(OK);
            }
            // What came with a new project is empty, or a copy of the user's own.
            let is_new =
                matches!(&verdict.part, Some(Part::Settings(settings)) if self.files.left_out.are_new(settings));
            let is_stock = || matches!(verdict.part, Some(Part::Runs { .. })) && enables_stock_hook(path, change);
            if !(verdict.allowed
                || is_stock()
                || is_new && matches!(change, Change::Mode(_))
                || is_harmless(&verdict, &file, change))
            {
                return Err(self.deny(caller, Need::Change, path, verdict.cause(Access::Write, path)));
            }
            self.refuse_namesake(caller, &file, path, &verdict)?;
            let is_gits = verdict.part.is_some() || path.ancestors().any(is_dot_git) && self.plan.rules.guards(path);
            if is_gits && matches!(change, Change::SetAttribute { .. }) {
                // An ACL can do the same. Copying tools take this answer in their stride.
                return Err(Errno::OPNOTSUPP);
            }
            if is_gits && shuts_out(&file, change)? {
                return Err(self.deny(caller, Need::Change, path, Cause::git("it must stay readable, to be checked")));
            }
            if matches!(change, Change::Length(_)) {
                Place::at(path).map_or(Ok(()), |place| self.spare_pid_file(caller, &place, Taking::Opening))?;
                self.note_change(path);
            }
            let writes = matches!(change, Change::Length(_));
            let apply = |broker: &mut Self, file: &OwnedFd| match apply(caller, file, change) {
                Err(Errno::INVAL) if broker.mediation.own_ids_only => {
                    broker.change_with_other_ids(caller, file, change, false)
                }
                done => done,
            };
            if let Some(done) = self.change_dotenv(caller, path, writes, apply) {
                return done.map(|()| OK);
            }
            if let Some(copy) = self.copy_to_change(caller, &file, path, change)? {
                file = copy;
            }
            self.history.before(caller, path, |it| if writes { Act::Write(it) } else { Act::Alter(it) })?;
        }
        match apply(caller, &file, change) {
            // Someone has a lease on the file.
            Err(Errno::AGAIN) => {
                self.until_not(caller, Errno::AGAIN, move || apply(caller, &file, change).map(|()| OK))
            }
            Err(Errno::INVAL) if self.mediation.own_ids_only => {
                let rule = path.and_then(|path| self.plan.rules.decide(Access::Write, &path).0);
                let is_private = rule.is_some_and(|rule| rule.effect.is_private());
                self.change_with_other_ids(caller, &file, change, is_private).map(|()| OK)
            }
            done => done.map(|()| OK),
        }
    }

    fn is_being_filled(&self, file: &OwnedFd) -> bool {
        let writes = |flags| [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE));
        rustix::fs::fstat(file).is_ok_and(|stat| self.files.last_made == Some((stat.st_dev, stat.st_ino)))
            && rustix::fs::fcntl_getfl(file).is_ok_and(writes)
    }

    /// See `other_names`. Git sets the times of the packs that a local clone shares, and those are too large to copy.
    fn copy_to_change(
        &mut self,
        caller: Caller,
        file: &OwnedFd,
        path: &Path,
        change: Change,
    ) -> Result<Option<OwnedFd>> {
        if matches!(change, Change::Times(..)) {
            return Ok(None);
        }
        let stat = rustix::fs::fstat(file)?;
        let is_no_change = match change {
            Change::Mode(mode) => (mode ^ stat.st_mode) & 0o7777 == 0,
            Change::Owner(user, group) => is_owned_so(&stat, user, group),
            _ => false,
        };
        if is_no_change || kind(&stat) != FileType::RegularFile {
            return Ok(None);
        }
        let Some(place) = Place::at(path).ok().filter(|place| place.has(&stat)) else {
            return self.refuse_other_names(caller, file, path, 0).map(|()| None);
        };
        let is_copied = match change {
            Change::Length(_) => self.part_before_writing(caller, &place)?,
            _ => self.part_from_other_names(caller, &place)?,
        };
        is_copied.then(|| place.hold()).transpose()
    }

    pub fn refuse_namesake(&self, caller: Caller, file: &OwnedFd, path: &Path, verdict: &Verdict) -> Result<()> {
        if !self.surroundings.is_namesake(file, verdict)? {
            return Ok(());
        }
        Err(self.deny(caller, Need::Change, path, Cause::fixed("a file of the host's, given only as a stream")))
    }
}

fn enables_stock_hook(path: &Path, change: Change) -> bool {
    matches!(change, Change::Mode(mode) if mode & 0o7102 == 0o100)
        && read_small(path).is_ok_and(|text| stock::is_stock(path, &text))
}

/// Whether the owner would lose the right to read it. The guard would then miss the hooks that a config names.
fn shuts_out(file: &OwnedFd, change: Change) -> Result<bool> {
    let needed = if kind(&rustix::fs::fstat(file)?) == FileType::Directory { 0o500 } else { 0o400 };
    Ok(matches!(change, Change::Mode(mode) if mode & needed != needed))
}

/// Whether a change to one of git's guarded files leaves git running what it ran before.
fn is_harmless(verdict: &Verdict, file: &OwnedFd, change: Change) -> bool {
    let (Some(part), Ok(stat)) = (&verdict.part, rustix::fs::fstat(file)) else { return false };
    let is_hook = matches!(part, Part::Runs { .. }) && kind(&stat) != FileType::Directory;
    match change {
        Change::Length(_) => false,
        // Some agents run what is executable in a folder.
        Change::Mode(mode) if matches!(part, Part::Settings(_)) => {
            kind(&stat) == FileType::Directory || mode & !stat.st_mode & 0o111 == 0
        }
        _ if matches!(part, Part::Settings(_)) => true,
        // A VM's file server gives each new file the owner that it has already.
        Change::Owner(user, group) if is_owned_so(&stat, user, group) => true,
        // `git init` flips this bit of its config to see whether modes work.
        Change::Mode(mode) if (mode ^ stat.st_mode) & 0o7777 & !(if is_hook { 0 } else { 0o100 }) == 0 => true,
        // A folder that can't be searched hides its hooks from git, and opening it again would bring them back.
        _ => {
            !is_hook && verdict.removable() && kind(&stat) != FileType::Directory
                || verdict.removable() && is_cosmetic(&stat, change)
        }
    }
}

fn is_owned_so(stat: &rustix::fs::Stat, user: u32, group: u32) -> bool {
    [u32::MAX, stat.st_uid].contains(&user) && [u32::MAX, stat.st_gid].contains(&group)
}

/// What copying and unpacking do to a folder.
fn is_cosmetic(stat: &rustix::fs::Stat, change: Change) -> bool {
    kind(stat) == FileType::Directory && (stat.st_mode & 0o500 == 0o500 || matches!(change, Change::Times(..)))
}

fn apply(caller: Caller, file: &OwnedFd, change: Change) -> Result<()> {
    let path = by_fd(file);
    let name = |address: u64| caller.path(address.max(1));
    match change {
        Change::Mode(mode) => rustix::fs::chmod(path, Mode::from_raw_mode(mode)),
        Change::Owner(user, group) => {
            let (user, group) =
                ((user != u32::MAX).then(|| Uid::from_raw(user)), (group != u32::MAX).then(|| Gid::from_raw(group)));
            rustix::fs::chownat(file, "", user, group, AtFlags::EMPTY_PATH)
        }
        Change::Length(length) => match kind(&rustix::fs::fstat(file)?) {
            FileType::Directory => Err(Errno::ISDIR),
            FileType::RegularFile
                if caller.longest_file().is_some_and(|most| length > most)
                    && length > rustix::fs::fstat(file)?.st_size =>
            {
                signals::send(caller.vouch(caller.thread)?, libc::SIGXFSZ).and(Err(Errno::FBIG))
            }
            FileType::RegularFile => rustix::fs::ftruncate(
                rustix::fs::open(path, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?,
                length as u64,
            ),
            _ => Err(Errno::INVAL),
        },
        Change::Times(address, unit) => {
            rustix::fs::utimensat(CWD, path, &times(caller, address, unit)?, AtFlags::empty())
        }
        Change::SetAttribute { value: Span { length: 65537.., .. }, .. } => Err(Errno::TOOBIG),
        Change::SetAttribute { name: at, value, flags } => rustix::fs::setxattr(
            path,
            name(at)?,
            &caller.read(value.start, value.length as usize)?,
            XattrFlags::from_bits_retain(flags),
        ),
        Change::RemoveAttribute { name: at } => rustix::fs::removexattr(path, name(at)?),
    }
}

fn times(caller: Caller, address: u64, unit: i64) -> Result<Timestamps> {
    let now = libc::UTIME_NOW as u64;
    let [a, b, c, d] = match unit {
        _ if address == 0 => [0, now, 0, now],
        0 => caller.words(address).map(|[access, change]| [access, 0, change, 0])?,
        _ => caller
            .words(address)
            .map(|[a, b, c, d]| [a, b.saturating_mul(unit as u64), c, d.saturating_mul(unit as u64)])?,
    };
    let time = |seconds, nanoseconds| Timespec { tv_sec: seconds as i64, tv_nsec: nanoseconds as i64 };
    Ok(Timestamps { last_access: time(a, b), last_modification: time(c, d) })
}
