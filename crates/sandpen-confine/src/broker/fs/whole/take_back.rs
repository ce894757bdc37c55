//! Puts back what a git command changed. Any program can call itself git, so each step passes the same guards as if the
//! command had made it.

use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Gid, Mode, Stat, Timespec, Timestamps, Uid};
use rustix::io::{Errno, Result};
use sandpen_history::Act;
use sandpen_policy::files::SIZE_LIMIT;
use sandpen_policy::guard::{Part, folder_at_stake};
use sandpen_policy::{Access, Arrival, Cause, Need, Verdict};

use super::before::{Before, Old};
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::create::target_of;
use crate::broker::fs::judged::{io_errno, old_content, replace_by_way_of};
use crate::broker::resolve::Place;

fn modified(stat: &Stat) -> Timespec {
    Timespec { tv_sec: stat.st_mtime as _, tv_nsec: stat.st_mtime_nsec as _ }
}

fn is_as_it_was(place: &Place, old: &Old) -> bool {
    let facts = |stat: &Stat| (stat.st_ino, stat.st_size, stat.st_mode, modified(stat), stat.st_ctime_nsec);
    match old {
        Old::Nothing => place.stat().is_err(),
        Old::Folder(_) => place.kind() == Some(FileType::Directory),
        Old::Link(target) => target_of(&place.folder, &place.name).is_ok_and(|now| now == *target),
        Old::File(stat, _) => place.stat().is_ok_and(|now| facts(&now) == facts(stat)),
    }
}

impl<'a> Broker<'a> {
    pub(super) fn take_back(&mut self, caller: Caller, before: &Before) {
        for (path, old) in before.entries.iter().rev() {
            self.files.left_out.forget_mark(path);
            if let Some(place) = Place::at(path).ok().filter(|place| !is_as_it_was(place, old)) {
                let cleared = self.clear_away(caller, &place, old);
                self.own_up(caller, path, cleared);
            }
        }
        for (path, old) in before.entries.iter().filter(|(_, old)| !matches!(old, Old::Nothing)) {
            let restored = Place::at(path).and_then(|place| self.put_back(caller, &place, old, before));
            self.own_up(caller, path, restored);
        }
        self.checker.guard.forget();
    }

    fn own_up(&self, caller: Caller, path: &Path, done: Result<()>) {
        if let Err(errno) = done {
            let rule = format!("a git command was taken back, but this could not be put as it was: {errno}");
            self.report(caller, Need::Create, path, Cause::fixed(rule));
        }
    }

    fn verdict_in_turn(&mut self, caller: Caller, path: &Path) -> Result<Verdict<'a>> {
        folder_at_stake(path).map(|folder| self.take_turn(caller, path, folder)).transpose()?;
        Ok(self.checker.verdict(Access::Write, path))
    }

    /// A file that takes another's place does so in one step, later.
    fn clear_away(&mut self, caller: Caller, place: &Place, old: &Old) -> Result<()> {
        let flags = match (place.kind(), old) {
            (None, _) | (Some(FileType::RegularFile), Old::File(..)) => return Ok(()),
            (Some(FileType::Directory), _) => AtFlags::REMOVEDIR,
            _ => AtFlags::empty(),
        };
        let verdict = self.verdict_in_turn(caller, &place.path)?;
        if flags.is_empty() || !matches!(verdict.part, Some(Part::Settings(_))) {
            self.release(caller, place, &verdict)?;
        }
        // What is left in a folder is another process's.
        self.unlink(caller, place, flags).or_else(|errno| if errno == Errno::NOTEMPTY { Ok(()) } else { Err(errno) })
    }

    fn put_back(&mut self, caller: Caller, place: &Place, old: &Old, before: &Before) -> Result<()> {
        if is_as_it_was(place, old) {
            return Ok(());
        }
        let verdict = self.verdict_in_turn(caller, &place.path)?;
        let (folder, name) = (&place.folder, &place.name);
        match (old, &verdict.part) {
            (Old::Nothing, _) => Ok(()),
            (Old::Folder(stat), _) => {
                self.admit(caller, place, &verdict, Arrival::NewFolder)?;
                self.make(caller, place, || rustix::fs::mkdirat(folder, name, Mode::RWXU))?;
                rustix::fs::chmod(crate::paths::by_fd(&place.hold()?), Mode::from_raw_mode(stat.st_mode) | Mode::RWXU)
            }
            (Old::Link(target), _) => {
                self.admit(caller, place, &verdict, Arrival::Link(target))?;
                self.make(caller, place, || rustix::fs::symlinkat(target, folder, name))
            }
            (Old::File(stat, content), Some(part)) => {
                let (now, mut text) = (old_content(place)?, Vec::new());
                before
                    .read(content, stat)
                    .and_then(|it| it.take(SIZE_LIMIT + 1).read_to_end(&mut text))
                    .map_err(io_errno)?;
                if text.len() as u64 > SIZE_LIMIT {
                    return Err(Errno::FBIG);
                }
                let text = self.accept(place, part, &now, text).or(Err(Errno::ACCESS))?;
                self.install_accepted(caller, place, part, (&now, &text), stat.st_mode)
            }
            (Old::File(stat, content), None) => {
                self.admit(caller, place, &verdict, Arrival::File)?;
                let fill = |file: &mut std::fs::File| {
                    io::copy(&mut before.read(content, stat)?, file)?;
                    let _ =
                        rustix::fs::fchown(&*file, Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)));
                    let times = Timestamps { last_access: modified(stat), last_modification: modified(stat) };
                    Ok(rustix::fs::futimens(file, &times)?)
                };
                let replace = || replace_by_way_of(self.surroundings.aside(), place, stat.st_mode, fill);
                self.history.record(caller, [place], |[it]| Act::Replace(it), replace)
            }
        }
    }
}
