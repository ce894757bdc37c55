//! Moving and removing a folder's entries.

use rustix::fs::{AtFlags, FileType, RenameFlags};
use rustix::io::{Errno, Result};
use sandpen_history::Act;
use sandpen_policy::guard::settings::Settings;
use sandpen_policy::guard::{self, Part};
use sandpen_policy::{Access, Arrival, Cause, Need, Verdict, git};

use super::create::target_of;
use super::installers::makes_room;
use super::judged::content_of;
use super::pid_files::Taking;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::reply::{Because, OK, Reply};
use crate::broker::resolve::{Place, kind};
use crate::calls::At;

impl Broker<'_> {
    fn may_go(&self, place: &Place, verdict: &Verdict) -> bool {
        let holds_nothing =
            |settings: &Settings| content_of(place).is_ok_and(|it| settings.holds_nothing(&place.path, &it));
        verdict.removable()
            || self.files.left_out.has(place)
            || matches!(&verdict.part, Some(Part::Settings(settings)) if holds_nothing(settings))
    }

    /// Whether an entry may leave its place.
    pub fn release(&mut self, caller: Caller, place: &Place, verdict: &Verdict) -> Result<()> {
        if self.may_go(place, verdict) {
            if matches!(verdict.part, Some(Part::Settings(_))) && !self.files.left_out.has(place) {
                self.checker.guard.absent.add(&place.path, content_of(place).ok().as_deref());
            }
            return self.spare_pid_file(caller, place, Taking::Replacing);
        }
        place.stat().inspect_err(|_| self.report_unseen(caller, Need::Remove, place))?;
        Err(self.deny(caller, Need::Remove, &place.path, verdict.cause(Access::Write, &place.path)))
    }

    pub fn unlink(&self, caller: Caller, place: &Place, flags: AtFlags) -> Result<()> {
        let unlink = || rustix::fs::unlinkat(&place.folder, &place.name, flags);
        self.history.record(caller, [place], |[it]| Act::Remove(it), unlink)
    }

    pub fn remove(&mut self, caller: Caller, at: At, flags: i32) -> Result<Reply> {
        if flags & !libc::AT_REMOVEDIR != 0 {
            return Err(Errno::INVAL);
        }
        let place = self.entry(caller, at, Need::Remove)?;
        let verdict = self.checker.verdict(Access::Write, &place.path);
        if self.is_direct(&verdict, &place) {
            return self.let_kernel_go_on(Because::LandlockJudgesTheWrite);
        }
        self.before_change(caller, &place, &verdict, true)?;
        let is_guarded_file = flags == 0 && verdict.part.is_some() && !self.files.left_out.has(&place);
        if is_guarded_file
            && (makes_room(caller, &place, &verdict)
                || self.puts_removal_off(caller, &place, &verdict, self.may_go(&place, &verdict)))
        {
            return Ok(OK);
        }
        let is_empty_folder = flags != 0 && matches!(verdict.part, Some(Part::Settings(_)));
        // Git tries this with the folder around each file that it has removed, and does without.
        let is_tidying = flags != 0 && self.files.git_commands.has(caller) && place.kind() == Some(FileType::Directory);
        if is_tidying && !is_empty_folder && !verdict.removable() {
            return Err(Errno::NOTEMPTY);
        }
        if !is_empty_folder && !self.files.drafts.may_remove(&place, &verdict) {
            self.release(caller, &place, &verdict)?;
        }
        if flags == 0 && !place.name.as_encoded_bytes().ends_with(b"/") {
            self.let_dotenv_go(caller, &place)?;
        }
        self.unlink(caller, &place, AtFlags::from_bits_retain(flags as u32))?;
        self.note_change(&place.path);
        self.files.pid_files.remove(&place.path);
        Ok(OK)
    }

    pub fn rename(&mut self, caller: Caller, from_at: At, to_at: At, raw_flags: u32) -> Result<Reply> {
        let flags = RenameFlags::from_bits(raw_flags)
            .filter(|flags| !flags.contains(RenameFlags::WHITEOUT) && flags.bits().count_ones() < 2)
            .ok_or(Errno::INVAL)?;
        let turns = self.files.turns.count();
        let (from, to) = (self.entry(caller, from_at, Need::Remove)?, self.entry(caller, to_at, Need::Replace)?);
        let [leaving, arriving] = [&from, &to].map(|place| self.checker.verdict(Access::Write, &place.path));
        if let Some(done) = self.move_by_copying([&from, &to], [&leaving, &arriving], flags) {
            return done.map(|()| OK);
        }
        if self.is_direct(&leaving, &from) && self.is_direct(&arriving, &to) {
            return self.let_kernel_go_on(Because::LandlockJudgesTheWrite);
        }
        let swaps = flags.contains(RenameFlags::EXCHANGE);
        if from.kind() == Some(FileType::Directory) || swaps {
            [&from, &to].iter().try_for_each(|place| self.take_turn(caller, &place.path, &place.path).map(drop))?;
        }
        if self.files.turns.count() != turns {
            return self.rename(caller, from_at, to_at, raw_flags);
        }
        self.before_change(caller, &from, &leaving, true)?;
        self.before_change(caller, &to, &arriving, false)?;
        if arriving.part.is_some() && makes_room(caller, &from, &leaving) {
            return Ok(OK);
        }
        self.refuse_without_hook(caller, &from.path)?;
        self.release(caller, &from, &leaving)?;
        let act = || rustix::fs::renameat_with(&from.folder, &from.name, &to.folder, &to.name, flags).map(|()| OK);
        if from.is_dots() || to.is_dots() {
            return act();
        }
        let moved = kind(&from.stat()?);
        if flags.contains(RenameFlags::NOREPLACE) && to.stat().is_ok() {
            return Err(Errno::EXIST);
        }
        if (arriving.allowed || arriving.part.is_some()) && leaving.is_apart_from(&arriving) {
            return Err(Errno::XDEV);
        }
        // The host's git may be writing the next version of a config, with its token.
        let is_token_moved = [&from, &to].iter().any(|place| self.holds_token(&place.path));
        if is_token_moved && (swaps || !self.plan.hides_tokens_in(&to.path)) {
            return Err(self.deny(caller, Need::Remove, &from.path, Cause::git("its config has a token")));
        }
        if (arriving.allowed || arriving.part.is_some()) && self.move_dotenvs(caller, [&from, &to], flags)? {
            return Ok(OK);
        }
        if let Some(part) = arriving.part.as_ref().filter(|_| moved == FileType::RegularFile && !swaps) {
            let replaced = self.replace_judged_file(caller, &from, &to, part)?;
            self.files.left_out.note_move(&from.path, &to.path);
            return Ok(replaced);
        }
        self.spare_pid_file(caller, &to, Taking::Replacing)?;
        self.move_entry(caller, &from, &to, &arriving)?;
        if git::index::is_update(&from.path, &to.path) && moved == FileType::RegularFile && leaving.allowed {
            self.amend_index(caller, &from)?;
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
        self.history.record(
            caller,
            [&from, &to],
            |[a, b]| if swaps { Act::Swap(a, b) } else { Act::Move(a, b) },
            act,
        )?;
        if moved != FileType::RegularFile || swaps {
            self.checker.guard.note_move(&from.path, &to.path);
            self.files.left_out.note_move(&from.path, &to.path);
            self.files.pid_files =
                self.files.pid_files.drain().map(|file| guard::moved(&file, &from.path, &to.path)).collect();
        }
        if swaps {
            self.checker.guard.note_move(&to.path, &from.path);
        }
        self.note_moved_dotenvs(caller, [&from, &to], swaps);
        [&from, &to].iter().for_each(|place| self.note_change(&place.path));
        self.files.pid_files.remove(&from.path);
        Ok(OK)
    }

    fn move_entry(&mut self, caller: Caller, from: &Place, to: &Place, arriving: &Verdict) -> Result<()> {
        let path = &from.path;
        if kind(&from.stat()?) != FileType::Directory {
            let target = (from.kind() == Some(FileType::Symlink))
                .then(|| target_of(&from.folder, path.file_name().unwrap_or_default()))
                .transpose()?;
            return self.admit(caller, to, arriving, target.as_deref().map_or(Arrival::File, Arrival::Link));
        }
        match self.checker.refuses_to_move(path) {
            Some(cause) => Err(self.deny(caller, Need::Remove, path, cause)),
            None => self.admit(caller, to, arriving, Arrival::Folder(path)),
        }
    }
}
