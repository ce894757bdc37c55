//! Puts a hidden file with real values in place of one with stand-ins, and the other way round.
//!
//! A command may hold the old file, or wait for the new one. So that is made under a name that can't be guessed, in a
//! folder that can't be listed, and is hidden before it gets its place.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::SystemTime;

use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, Uid};
use rustix::io::Result;
use sandpen_history::Act;
use sandpen_policy::{Cause, Hiding, Need};

use super::{Hidden, mirror, overwrite};
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::judged::io_errno;
use crate::broker::resolve::Place;
use crate::paths::by_fd;
use crate::protocol::{Errand, STAGED};

impl Broker<'_> {
    pub(super) fn arm(&mut self, caller: Caller, place: &Place, real: Vec<u8>, shown: Vec<u8>) -> Result<()> {
        // Without the note, a later run finds it only beside another.
        let is_beside = |file: &OsString| Path::new(file).parent() == place.path.parent();
        match self.plan.dotenvs.files.iter().any(is_beside) {
            true => self.dotenvs.stand_ins.notes.add_found(&place.path),
            false => self.dotenvs.stand_ins.notes.add_file(&place.path).map_err(io_errno)?,
        }
        let _ = self.dotenvs.stand_ins.keep_values(&place.path, &real);
        let is_hidden = !self.dotenvs.has_ended;
        let copy = self.replace(caller, place, &real, is_hidden.then_some(&shown), None)?;
        let path = place.path.clone();
        self.dotenvs.hidden.extend(copy.map(|copy| Hidden::new(path, copy, real, shown)).transpose()?);
        Ok(())
    }

    pub(super) fn disarm(&mut self, caller: Caller, index: usize, place: &Place) -> Result<()> {
        self.settle_copy(index);
        let Hidden { real, shown, .. } = &self.dotenvs.hidden[index];
        if self.dotenvs.stand_ins.keep_values(&place.path, real).is_err() {
            let why =
                "its secrets would be lost, since nothing can be stored in sandpen's cache folder; add --read for it";
            return Err(self.deny(caller, Need::Remove, &place.path, Cause::fixed(why)));
        }
        self.replace(caller, place, shown, None, Some(real))?;
        self.dotenvs.hidden.remove(index);
        Ok(())
    }

    /// Gives the new file's copy, if it is to show one. `secrets` is what the old file holds, if that is hidden.
    fn replace(
        &self,
        caller: Caller,
        place: &Place,
        content: &[u8],
        shown: Option<&[u8]>,
        secrets: Option<&[u8]>,
    ) -> Result<Option<OwnedFd>> {
        let real = self.real_place(place)?;
        let (old, model) = (real.hold()?, real.stat()?);
        let digits = self.dotenvs.stand_ins.digits_for(format!("{:?} {}", SystemTime::now(), caller.id).as_bytes());
        let (stage, name) = (format!("{STAGED}{}", &digits[..8]), format!("{STAGED}{}", &digits[8..]));
        let unlisted = Mode::WUSR | Mode::XUSR;
        rustix::fs::mkdirat(&place.folder, &stage, unlisted)?;
        let replace = || {
            let new = Place::at(&place.path.with_file_name(&stage).join(&name))?;
            rustix::fs::chmod(by_fd(&new.folder), unlisted)?;
            let flags = OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = rustix::fs::openat(&new.folder, &name, flags, Mode::empty())?;
            rustix::fs::fchmod(&file, Mode::RUSR | Mode::WUSR)?;
            overwrite(&file, content)?;
            let _ = rustix::fs::fchown(&file, Some(Uid::from_raw(model.st_uid)), Some(Gid::from_raw(model.st_gid)));
            mirror(&file, &model)?;
            let copy = self.make_copies(shown.map(|shown| (&*new.path, shown)).into_iter().collect())?.pop();
            copy.iter().try_for_each(|copy| mirror(copy, &model))?;
            // The kernel takes a mount away a moment before the file under it.
            let emptied = secrets.filter(|_| model.st_nlink == 1);
            if emptied.is_some() {
                self.history.record(caller, [&real], |[it]| Act::Write(it), || Ok(()))?;
            }
            let rename = || {
                if emptied.is_some() {
                    let _ = rustix::fs::chmod(by_fd(&old), Mode::RUSR | Mode::WUSR).and_then(|()| overwrite(&old, &[]));
                }
                self.move_into_place(&new, place).inspect_err(|_| {
                    let _ = emptied.map(|secrets| overwrite(&old, secrets).and_then(|()| mirror(&old, &model)));
                })
            };
            self.history.record(caller, [&real], |[it]| Act::Replace(it), rename).map(|()| copy)
        };
        let done = replace();
        if done.is_err() {
            let _ = rustix::fs::unlinkat(CWD, place.path.with_file_name(&stage).join(&name), AtFlags::empty());
        }
        let _ = rustix::fs::unlinkat(&place.folder, &stage, AtFlags::REMOVEDIR);
        done
    }

    /// What has a mount on it can be renamed only from outside the sandbox.
    fn move_into_place(&self, new: &Place, place: &Place) -> Result<()> {
        if self.dotenvs.hiding != Hiding::ByMounts {
            return rustix::fs::renameat(&new.folder, &new.name, &place.folder, &place.name);
        }
        let errand = Errand::Unstage { from: new.name.clone(), to: place.name.clone() };
        self.send_on(errand, &[new.folder.as_fd(), place.folder.as_fd()]).map(drop)
    }
}
