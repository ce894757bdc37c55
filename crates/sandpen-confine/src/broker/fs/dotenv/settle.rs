//! Carries what a command has written over to the real file, once nobody has it open for writing.

use std::fs::File;
use std::path::Path;

use rustix::fs::{Mode, Stat};
use rustix::io::{Errno, Result};
use sandpen_history::Act;
use sandpen_policy::dotenv::{self, Tracking};
use sandpen_policy::files::{SIZE_LIMIT, read_limited};
use sandpen_policy::{Access, Cause, Hiding, Need, Sign};

use super::{Hidden, mirror, overwrite, path_of};
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::judged::{content_of, io_errno};
use crate::broker::resolve::Place;
use crate::paths::by_fd;
use crate::sys::{has_no_writers, has_writers};

/// The real file is no longer the one that a command began to edit.
const CHANGED: Errno = Errno::RESTART;

/// Such as an editor's swap file, which would break if a length in it changed.
fn is_binary(content: &[u8]) -> bool {
    content.contains(&0) && !content.starts_with(b"\xff\xfe")
}

impl Broker<'_> {
    /// `is_due` says that a command has ended. Some file systems don't tell who has a file open.
    pub fn tend_dotenvs(&mut self, is_due: bool) {
        let has_ended = self.dotenvs.has_ended;
        let is_closed = |file: &File| has_ended || if is_due { !has_writers(file) } else { has_no_writers(file) };
        for index in 0..self.dotenvs.hidden.len() {
            let Hidden { copy, writer: Some(_), .. } = &self.dotenvs.hidden[index] else { continue };
            if File::open(by_fd(copy)).map_or(true, |copy| is_closed(&copy)) {
                self.settle_copy(index);
            }
        }
        let closed: Vec<_> = self.dotenvs.written.extract_if(.., |(_, file)| is_closed(file)).collect();
        // Each is closed first, or its lease would hold up the broker's own write.
        let paths: Vec<_> = closed.into_iter().filter_map(|(caller, file)| Some((caller, path_of(&file)?))).collect();
        for (caller, path) in paths {
            self.settle_file(caller, &path);
        }
    }

    /// The commands have all ended.
    pub fn finish_dotenvs(&mut self) {
        self.dotenvs.has_ended = true;
        self.tend_dotenvs(true);
        std::mem::take(&mut self.dotenvs.put_off)
            .into_iter()
            .for_each(|(caller, path)| self.settle_file(caller, &path));
    }

    pub(super) fn settle_copy(&mut self, index: usize) {
        let hidden = &mut self.dotenvs.hidden[index];
        let Some(caller) = hidden.writer.take() else { return };
        let moved = (self.dotenvs.hiding == Hiding::ByMounts).then(|| path_of(&hidden.copy));
        let path = moved.clone().flatten().unwrap_or(hidden.path.clone());
        let mut settle = || {
            // The host has put another file there meanwhile.
            moved.as_ref().is_none_or(Option::is_some).then_some(()).ok_or(Errno::STALE)?;
            let copy = &self.dotenvs.hidden[index].copy;
            let model = rustix::fs::fstat(copy)?;
            // Commands can see the mode meanwhile.
            rustix::fs::chmod(by_fd(copy), Mode::from_raw_mode(model.st_mode) | Mode::RUSR)?;
            let written = File::open(by_fd(copy)).and_then(|copy| read_limited(&copy)).map_err(io_errno)?;
            self.store(caller, index, &Place::at(&path)?, &written, &model)?;
            mirror(&self.dotenvs.hidden[index].copy, &model)
        };
        if let Err(errno) = settle() {
            let why = match errno {
                Errno::FBIG => "it is past the limit of 1 MiB".into(),
                Errno::STALE | CHANGED => "it was changed from outside meanwhile; make the edit again".into(),
                _ => errno.to_string(),
            };
            self.deny(
                caller,
                Need::Create,
                &path,
                Cause::fixed(format!("the edit of a .env file was not saved: {why}")),
            );
            let _ = self.show(index, &self.dotenvs.hidden[index].shown.clone());
            if errno == CHANGED {
                let _ = Place::at(&path).and_then(|place| self.update(index, &place));
            }
        }
    }

    /// Gives the real file the text that a command has written for it.
    pub(super) fn store(
        &mut self,
        caller: Caller,
        index: usize,
        place: &Place,
        written: &[u8],
        model: &Stat,
    ) -> Result<()> {
        self.checker.verdict(Access::Write, &place.path).allowed.then_some(()).ok_or(Errno::ACCESS)?;
        let (real, path) = (self.real_place(place)?, &place.path);
        let (file, stand_ins, hidden) = (real.hold()?, &mut self.dotenvs.stand_ins, &mut self.dotenvs.hidden[index]);
        self.history.record(caller, [&real], |[it]| Act::Write(it), || Ok(()))?;
        if written != hidden.shown || dotenv::has_stand_in(&hidden.real) {
            let old = Some(content_of(&real)?).filter(|old| *old == hidden.real).ok_or(CHANGED)?;
            let new = stand_ins.real(path, &hidden.shown, written).map_err(io_errno)?;
            (new.len() as u64 <= SIZE_LIMIT).then_some(()).ok_or(Errno::FBIG)?;
            let _ = stand_ins.keep_values(path, &new);
            overwrite(&file, &new).inspect_err(|_| _ = overwrite(&file, &old))?;
            (hidden.real, hidden.shown) = (new, written.into());
        }
        // Only its owner may.
        let _ = mirror(&file, model);
        self.note_change(path);
        if dotenv::has_stand_in(&self.dotenvs.hidden[index].real) {
            self.notice(caller, Sign::StandInsLeft(path.into()));
        }
        Ok(())
    }

    /// A command may write back what it read before the file was granted. True if no stand-in is left.
    fn mend_granted(&mut self, caller: Caller, place: &Place, written: &[u8]) -> Result<bool> {
        let new = self.dotenvs.stand_ins.with_own_values(&place.path, written);
        if new != written && new.len() as u64 <= SIZE_LIMIT {
            let real = self.real_place(place)?;
            self.history.record(caller, [&real], |[it]| Act::Write(it), || Ok(()))?;
            overwrite(&real.hold()?, &new)?;
            return Ok(!dotenv::has_stand_in(&new));
        }
        Ok(false)
    }

    fn settle_file(&mut self, caller: Caller, path: &Path) {
        let Some(place) = self.dotenvs.may_be_at(path).then(|| Place::at(path).ok()).flatten() else { return };
        let is_plain = self.dotenvs.position(&place).is_none() && self.checker.verdict(Access::Write, path).allowed;
        let Some(written) = content_of(&place).ok().filter(|written| is_plain && !is_binary(written)) else { return };
        let has_stand_in = dotenv::has_stand_in(&written);
        if !has_stand_in && self.dotenvs.stand_ins.shown(path, &written).is_none() {
            return;
        }
        if has_stand_in && dotenv::is_granted(self.plan, path) {
            if self.mend_granted(caller, &place, &written) != Ok(true) {
                self.notice(caller, Sign::StandInsLeft(path.into()));
            }
            return;
        }
        let is_ours =
            dotenv::is_hideable(self.plan, path) && self.is_untracked(&mut Tracking::default(), path, &written);
        let real = is_ours.then(|| self.dotenvs.stand_ins.real(path, &[], &written).ok()).flatten();
        let is_whole = match real.filter(|real| *real != written && real.len() as u64 <= SIZE_LIMIT) {
            None => !has_stand_in,
            Some(_) if self.dotenvs.hiding == Hiding::Off && !self.dotenvs.has_ended => {
                return self.dotenvs.put_off.push((caller, path.into()));
            }
            Some(real) => !dotenv::has_stand_in(&real) & self.arm(caller, &place, real, written).is_ok(),
        };
        if !is_whole {
            self.notice(caller, Sign::StandInsLeft(path.into()));
        }
    }
}
