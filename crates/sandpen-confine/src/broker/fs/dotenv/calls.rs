//! What the handlers of calls do about a `.env` file, once they have the verdict.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, OFlags, RenameFlags};
use rustix::io::{Errno, Result};
use sandpen_history::Act;
use sandpen_policy::{Cause, Hiding, Need, Sign, dotenv};

use super::mirror;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::judged::content_of;
use crate::broker::fs::open_flags::Open;
use crate::broker::reply::Reply;
use crate::broker::resolve::{Held, Place};
use crate::paths::open_real;
use crate::sys::has_no_writers;

/// Each holds a descriptor.
const MOST_WRITTEN: usize = 256;

fn open_to_read(place: &Place) -> Result<File> {
    open_real(&place.folder, place.name.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK).map(File::from)
}

impl Broker<'_> {
    pub fn shown_dotenv(&mut self, place: &Place) -> Result<Option<&OwnedFd>> {
        Ok(self.hidden_at(place)?.map(|index| &self.dotenvs.hidden[index].copy))
    }

    /// `None` if the file has nothing to hide.
    pub fn open_dotenv(&mut self, caller: Caller, place: &Place, open: Open) -> Result<Option<Reply>> {
        let Some(index) = self.hidden_at(place)? else { return Ok(None) };
        self.begin_writing(caller, index, place)?;
        open.finish(open.harmless().again(&self.dotenvs.hidden[index].copy)?).map(Some)
    }

    fn begin_writing(&mut self, caller: Caller, index: usize, place: &Place) -> Result<()> {
        let real = self.real_place(place)?;
        open_real(&real.folder, real.name.as_ref(), OFlags::WRONLY | OFlags::NONBLOCK)?;
        self.history.record(caller, [&real], |[it]| Act::Write(it), || Ok(()))?;
        self.dotenvs.hidden[index].writer = Some(caller);
        Ok(())
    }

    /// To be called when a command has put a file here, or has opened one that is not hidden to write it.
    pub fn note_written_dotenv(&mut self, caller: Caller, place: &Place) {
        let (dotenvs, path) = (&mut self.dotenvs, &place.path);
        // The values that it had and still shows are not the command's own.
        let is_in_sight = || dotenvs.hiding == Hiding::Off && dotenvs.told.contains(path);
        if !dotenvs.may_be_at(path) || is_in_sight() || !self.plan.rules.writes_through(path) {
            return;
        }
        let Some(place) = Place::at(path).ok().filter(|now| now.kind() == Some(FileType::RegularFile)) else { return };
        // The host has removed the one that was hidden here.
        dotenvs.hidden.retain(|old| dotenvs.hiding == Hiding::ByMounts || old.path != *path);
        let file = (dotenvs.written.len() < MOST_WRITTEN).then(|| open_to_read(&place).ok()).flatten();
        dotenvs.written.extend(file.map(|file| (caller, file)));
    }

    /// For a file that is opened anew by way of a descriptor, which may hold the real one. `None` for any other file.
    pub fn reopen_dotenv(&mut self, caller: Caller, held: &Held, open: Open) -> Option<Result<Reply>> {
        let path = held.last_path.as_ref().filter(|path| self.dotenvs.may_be_at(path))?;
        if held.path.is_none() || held.has_lost_name {
            return self.dotenvs.are_answered().then_some(Err(Errno::ACCESS));
        }
        let caller = Caller { resolve: Some(rustix::fs::ResolveFlags::NO_SYMLINKS), ..caller };
        Some(self.open_path(caller, libc::AT_FDCWD, path.as_os_str().as_encoded_bytes(), open))
    }

    /// A second name would show whatever the file has now, or gets later.
    pub fn may_link_dotenv(&self, source: &Path) -> bool {
        !self.dotenvs.may_be_at(source) || !dotenv::is_hideable(self.plan, source)
    }

    /// Changes a hidden file's length, mode or the like. `None` for any other file.
    pub fn change_dotenv(
        &mut self,
        caller: Caller,
        path: &Path,
        writes: bool,
        apply: impl FnOnce(&mut Self, &OwnedFd) -> Result<()>,
    ) -> Option<Result<()>> {
        let place = self.dotenvs.may_be_at(path).then(|| Place::at(path).ok())??;
        let index = self.hidden_at(&place).ok()??;
        let change = || {
            let copy = rustix::io::fcntl_dupfd_cloexec(&self.dotenvs.hidden[index].copy, 0)?;
            if writes {
                return self.begin_writing(caller, index, &place).and_then(|()| apply(self, &copy));
            }
            let real = self.real_place(&place)?;
            self.history.record(caller, [&real], |[it]| Act::Alter(it), || Ok(()))?;
            let file = real.hold()?;
            apply(self, &file)?;
            mirror(&copy, &rustix::fs::fstat(&file)?)
        };
        Some({ change }())
    }

    /// Before a file is removed: its values are kept, and nothing is mounted on it any more.
    pub fn let_dotenv_go(&mut self, caller: Caller, place: &Place) -> Result<()> {
        self.hidden_at(place).ok().flatten().map_or(Ok(()), |index| self.disarm(caller, index, place))
    }

    /// Before a rename. Only stand-ins move, and a `.env` file that gets them is then given the real values.
    /// True if nothing is left to do.
    pub fn move_dotenvs(&mut self, caller: Caller, [from, to]: [&Place; 2], flags: RenameFlags) -> Result<bool> {
        let swaps = flags.contains(RenameFlags::EXCHANGE);
        for (from, to) in [(from, to), (to, from)].into_iter().take(1 + usize::from(swaps)) {
            let is_folder = self.dotenvs.is_ours && from.kind() == Some(FileType::Directory);
            if is_folder && !self.dotenvs.stand_ins.notes.add_move(self.plan, &from.path, &to.path) {
                let cause =
                    Cause::fixed("it holds a .env file, whose secrets could not be kept hidden in the new place");
                return Err(self.deny(caller, Need::Remove, &from.path, cause));
            }
        }
        if from.path == to.path {
            return Ok(self.hidden_at(from)?.is_some());
        }
        if let Some(index) = self.hidden_at(from)? {
            self.disarm(caller, index, from)?;
            // In case the rename fails.
            self.note_written_dotenv(caller, from);
            if !self.dotenvs.may_be_at(&to.path) {
                self.notice(caller, Sign::StandInsLeft(to.path.clone().into()));
            }
        }
        let Some(index) = self.hidden_at(to)? else { return Ok(false) };
        if !swaps && self.save_in_place(caller, index, from, to).is_ok() {
            return self.unlink(caller, from, AtFlags::empty()).map(|()| true);
        }
        self.disarm(caller, index, to)?;
        self.note_written_dotenv(caller, to);
        Ok(false)
    }

    /// How editors save. The file stays the same one, so it stays hidden in other sandboxes too.
    fn save_in_place(&mut self, caller: Caller, index: usize, from: &Place, to: &Place) -> Result<()> {
        let is_file = from.kind() == Some(FileType::RegularFile) && self.dotenvs.hidden[index].writer.is_none();
        if !(is_file && has_no_writers(open_to_read(from)?)) {
            return Err(Errno::BUSY);
        }
        let (written, model) = (content_of(from)?, from.stat()?);
        self.store(caller, index, to, &written, &model)?;
        self.show(index, &written)?;
        mirror(&self.dotenvs.hidden[index].copy, &model)
    }

    /// After a rename.
    pub fn note_moved_dotenvs(&mut self, caller: Caller, [from, to]: [&Place; 2], swaps: bool) {
        for hidden in &mut self.dotenvs.hidden {
            let [from, to] = if swaps && hidden.path.starts_with(&to.path) { [to, from] } else { [from, to] };
            hidden.path = sandpen_policy::guard::moved(&hidden.path, &from.path, &to.path);
        }
        [to, from].into_iter().take(1 + usize::from(swaps)).for_each(|place| self.note_written_dotenv(caller, place));
    }
}
