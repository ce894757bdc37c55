//! The single acts of an undo. Each goes by descriptor, follows no link, and is recorded before it is done.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{Access, AtFlags, FileType, Gid, Mode, OFlags, RenameFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;
use sandpen_policy::guard::moved;

use crate::facts::{self, Facts, State};
use crate::folders::{Folders, split};
use crate::log::Record;
use crate::record::{Act, Entry, Recorder};
use crate::{content, system};

/// What an undo is about to do.
pub enum Intent<'a> {
    Remove(&'a Path),
    MakeFolder(&'a Path),
    /// With its target.
    MakeLink(&'a Path, &'a Path),
    /// Puts a file there, or anything else that is no folder or link. `None` stands for no content.
    Write {
        path: &'a Path,
        content: Option<&'a File>,
        mode: u32,
    },
    /// Gives the first a second name.
    Link(&'a Path, &'a Path),
    Move(&'a Path, &'a Path),
    Alter(&'a Path),
}

/// It says why not.
pub type Permit<'a> = &'a mut dyn FnMut(Intent) -> Result<(), String>;

/// What a folder gets last, since work in it would spoil its time, or be kept out by its mode.
#[derive(Default)]
struct Last<'a> {
    /// What it had before it was opened up.
    mode: Option<u32>,
    /// And whether more than the times.
    state: Option<(&'a State, bool)>,
}

pub struct Hands<'a> {
    recorder: &'a mut Recorder,
    permit: Option<Permit<'a>>,
    pub folders: Folders,
    last: BTreeMap<OsString, Last<'a>>,
    /// The folder that is known to be open to changes.
    ready: Option<OsString>,
    /// Something that stands where a folder has to be is removed.
    force: bool,
}

fn times(facts: &Facts) -> Timestamps {
    let time = |(seconds, nanoseconds): facts::Time| Timespec { tv_sec: seconds, tv_nsec: nanoseconds.into() };
    Timestamps { last_access: time(facts.accessed), last_modification: time(facts.modified) }
}

impl<'a> Hands<'a> {
    pub fn new(recorder: &'a mut Recorder, permit: Option<Permit<'a>>, force: bool) -> Self {
        Self { recorder, permit, folders: Folders::default(), last: BTreeMap::new(), ready: None, force }
    }

    pub fn step(&self) -> u64 {
        self.recorder.id().unwrap_or_default()
    }

    pub fn may(&mut self, intent: Intent) -> io::Result<()> {
        let verdict = self.permit.as_mut().map_or(Ok(()), |permit| permit(intent));
        verdict.map_err(|why| io::Error::new(io::ErrorKind::Unsupported, why))
    }

    fn act<T>(&mut self, act: Act, perform: impl FnOnce() -> Result<T, Errno>) -> io::Result<T> {
        Ok(self.recorder.record(act, perform)??)
    }

    fn forget_folders(&mut self) {
        self.folders.forget();
        self.ready = None;
    }

    /// Opens the folder of `path`. If that is to be changed, it is made if it is missing.
    fn folder_of<'p>(&mut self, path: &'p Path, is_changed: bool) -> io::Result<(Arc<OwnedFd>, &'p OsStr)> {
        let (path, name) = split(path)?;
        let needs = if is_changed { Access::EXEC_OK | Access::WRITE_OK } else { Access::EXEC_OK };
        let allows = |folder: &Arc<OwnedFd>, needs| rustix::fs::accessat(folder, ".", needs, AtFlags::empty()).is_ok();
        let is_ready = self.ready.as_deref() == Some(path.as_os_str());
        if !self.folders.open(path).is_ok_and(|folder| is_ready || allows(&folder, needs)) {
            let way: Vec<_> = path.ancestors().collect();
            for &at in way.iter().rev().skip(1) {
                if is_changed && !self.folders.facts(at)?.is_some_and(|facts| facts.is_folder()) {
                    if self.force {
                        self.clear(at)?;
                    }
                    self.make_folder(at, Mode::from_raw_mode(0o777))?;
                }
                if !allows(&self.folders.open(at)?, if at == path { needs } else { Access::EXEC_OK }) {
                    self.open_up(at)?;
                }
            }
        }
        self.ready = is_changed.then(|| path.into());
        Ok((self.folders.open(path)?, name))
    }

    fn open_up(&mut self, path: &Path) -> io::Result<()> {
        let (folder, name) = self.folder_of(path, false)?;
        let entry = system::hold(&folder, name)?;
        let mode = Facts::of(&entry)?.mode;
        if mode & 0o700 != 0o700 && system::kind(mode) == FileType::Directory {
            self.may(Intent::Alter(path))?;
            let open = || system::set_mode(&entry, system::mode(mode) | Mode::RWXU);
            self.act(Act::Alter(Entry { folder: folder.as_fd(), path }), open)?;
            self.last.entry(path.into()).or_default().mode.get_or_insert(mode);
        }
        Ok(())
    }

    pub fn facts(&mut self, path: &Path) -> io::Result<Option<Facts>> {
        if self.folders.facts(path) == Err(Errno::ACCESS) {
            self.folder_of(path, false)?;
        }
        Ok(self.folders.facts(path)?)
    }

    /// False for a folder that is not empty.
    pub fn remove(&mut self, path: &Path) -> io::Result<bool> {
        let Some(facts) = self.facts(path)? else { return Ok(true) };
        if facts.is_folder() && self.folders.list(path).is_ok_and(|entries| !entries.is_empty()) {
            return Ok(false);
        }
        self.may(Intent::Remove(path))?;
        match self.unlink(path, facts.is_folder()) {
            Err(cause) if cause.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    fn unlink(&mut self, path: &Path, is_folder: bool) -> io::Result<()> {
        let (folder, name) = self.folder_of(path, true)?;
        let flags = if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        self.act(Act::Remove(Entry { folder: folder.as_fd(), path }), || rustix::fs::unlinkat(&folder, name, flags))?;
        self.last.remove(path.as_os_str());
        Ok(())
    }

    /// Removes it with all that is in it.
    pub fn clear(&mut self, top: &Path) -> io::Result<()> {
        let (mut all, mut next) = (vec![top.to_owned()], 0);
        while let Some(path) = all.get(next).cloned() {
            if self.facts(&path)?.is_some_and(|facts| facts.is_folder()) {
                self.open_up(&path)?;
                all.extend(self.folders.list(&path)?.into_iter().map(|(name, ..)| path.join(name)));
            }
            next += 1;
        }
        all.iter().rev().try_for_each(|path| self.remove(path).map(drop))
    }

    pub fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        // A folder that gets another parent is itself written to.
        self.open_up(from)?;
        let ((old, old_name), (new, new_name)) = (self.folder_of(from, true)?, self.folder_of(to, true)?);
        self.may(Intent::Move(from, to))?;
        let act = Act::Move(Entry { folder: old.as_fd(), path: from }, Entry { folder: new.as_fd(), path: to });
        self.act(act, || match rustix::fs::renameat_with(&old, old_name, &new, new_name, RenameFlags::NOREPLACE) {
            // Not every file system knows that flag.
            Err(Errno::INVAL) if Facts::at(&new, new_name)?.is_none() => {
                rustix::fs::renameat(&old, old_name, &new, new_name)
            }
            renamed => renamed,
        })?;
        self.forget_folders();
        let below = self.last.range(from.as_os_str().to_owned()..).map(|(path, _)| path.clone());
        let below: Vec<_> = below.take_while(|path| path.as_bytes().starts_with(from.as_os_str().as_bytes())).collect();
        for path in below {
            self.last.remove(&path).map(|last| self.last.insert(moved(path.as_ref(), from, to).into(), last));
        }
        Ok(())
    }

    pub fn make_folder(&mut self, path: &Path, mode: Mode) -> io::Result<()> {
        let (folder, name) = self.folder_of(path, true)?;
        self.may(Intent::MakeFolder(path))?;
        self.act(Act::Make(Entry { folder: folder.as_fd(), path }), || rustix::fs::mkdirat(&folder, name, mode))
    }

    pub fn link(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let ((old, old_name), (new, new_name)) = (self.folder_of(from, false)?, self.folder_of(to, true)?);
        self.may(Intent::Link(from, to))?;
        let act = Act::Link(Entry { folder: old.as_fd(), path: from }, Entry { folder: new.as_fd(), path: to });
        self.act(act, || rustix::fs::linkat(&old, old_name, &new, new_name, AtFlags::empty()))
    }

    /// Anything but a folder. With `replaces`, a file or link that is there goes.
    pub fn make(&mut self, path: &Path, state: &State, content: Option<(File, u64)>, replaces: bool) -> io::Result<()> {
        let (target, kind) = (Path::new(OsStr::from_bytes(&state.target)), state.facts.kind());
        self.folder_of(path, true)?;
        self.may(match kind {
            FileType::Symlink => Intent::MakeLink(path, target),
            _ => Intent::Write { path, content: content.as_ref().map(|(file, _)| file), mode: state.facts.mode },
        })?;
        if replaces && self.facts(path)?.is_some() {
            self.unlink(path, false)?;
        }
        let (folder, name) = self.folder_of(path, true)?;
        let make = Act::Make(Entry { folder: folder.as_fd(), path });
        if kind != FileType::RegularFile {
            self.act(make, || match kind {
                FileType::Symlink => rustix::fs::symlinkat(target, &folder, name),
                _ => system::make_special(&folder, name, kind, state.device()),
            })?;
            return self.set_state(path, state, true);
        }
        let file = self.act(make, || facts::open(&folder, name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL))?;
        content.map_or(Ok(()), |(kept, size)| content::copy(&kept, &file, size))?;
        let new = Facts::of(&file)?;
        self.recorder.note(Record::Restored(state.facts.id, new.id));
        // Most files have neither another owner nor attributes, and this way is faster.
        if new.owner != state.facts.owner
            || !state.attributes.is_empty()
            || rustix::fs::flistxattr(&file, &mut [0_u8; 1]) == Err(Errno::RANGE)
        {
            return self.set_state(path, state, true);
        }
        rustix::fs::fchmod(&file, system::mode(state.facts.mode))?;
        Ok(rustix::fs::futimens(&file, &times(&state.facts))?)
    }

    /// In place, so that its other names and whoever has it open see the old content too.
    pub fn rewrite(&mut self, path: &Path, state: &State, content: Option<(File, u64)>) -> io::Result<()> {
        let (folder, name) = self.folder_of(path, false)?;
        self.may(Intent::Write { path, content: content.as_ref().map(|(file, _)| file), mode: state.facts.mode })?;
        // What is kept may be this very file.
        let has_it = |now: File| {
            let size = now.metadata().map(|now| now.len()).ok();
            content.as_ref().is_some_and(|(kept, old)| size == Some(*old) && content::is_same(kept, &now, *old))
        };
        if facts::as_owner(&folder, name, || facts::open(&folder, name, OFlags::RDONLY)).is_ok_and(has_it) {
            return self.set_state(path, state, true);
        }
        let open = || facts::as_owner(&folder, name, || facts::open(&folder, name, OFlags::WRONLY));
        let file = match self.act(Act::Write(Entry { folder: folder.as_fd(), path }), open) {
            Err(cause) if cause.kind() == io::ErrorKind::ExecutableFileBusy => {
                return self.make(path, state, content, true);
            }
            file => file?,
        };
        file.set_len(0)?;
        content.map_or(Ok(()), |(kept, size)| content::copy(&kept, &file, size))?;
        self.set_state(path, state, true)
    }

    /// Gives it its old mode, owner, times and attributes, or without `is_whole` only the times.
    pub fn mend(&mut self, path: &Path, state: &'a State, is_whole: bool) -> io::Result<()> {
        if is_whole {
            self.may(Intent::Alter(path))?;
        }
        if !state.facts.is_folder() {
            return self.set_state(path, state, is_whole);
        }
        self.last.entry(path.into()).or_default().state = Some((state, is_whole));
        Ok(())
    }

    fn set_state(&mut self, path: &Path, state: &State, is_whole: bool) -> io::Result<()> {
        let (folder, name) = self.folder_of(path, false)?;
        let entry = system::hold(&folder, name)?;
        let (old, now) = (&state.facts, Facts::of(&entry)?);
        if now.kind() != old.kind() {
            return Err(Errno::STALE.into());
        }
        let attributes = if is_whole { facts::attributes(&folder, name)? } else { state.attributes.clone() };
        let has_mode = old.kind() != FileType::Symlink;
        self.act(Act::Alter(Entry { folder: folder.as_fd(), path }), || {
            if is_whole && now.owner != old.owner {
                let (user, group) = (Uid::from_raw(old.owner.0), Some(Gid::from_raw(old.owner.1)));
                let give = |user| system::set_owner(&entry, user, group);
                // Only root may give a file away.
                let _ = give(Some(user)).or_else(|_| give(None));
            }
            if has_mode && attributes != state.attributes {
                system::set_mode(&entry, system::mode(now.mode) | Mode::WUSR)?;
                let extra = attributes.iter().filter(|(name, _)| state.attributes.iter().all(|(old, _)| old != name));
                let removals = extra.map(|(name, _)| (name, None));
                // The system decides on its own labels.
                for (name, value) in removals.chain(state.attributes.iter().map(|(name, it)| (name, Some(&it[..])))) {
                    let done = system::set_attribute(&entry, name, value);
                    done.or_else(|errno| if name.starts_with(b"security.") { Ok(()) } else { Err(errno) })?;
                }
            }
            if is_whole
                && has_mode
                && (now.mode != old.mode || now.owner != old.owner || attributes != state.attributes)
            {
                system::set_mode(&entry, system::mode(old.mode))?;
            }
            match system::set_times(&entry, &times(old)) {
                // It is another user's.
                Err(Errno::PERM) => Ok(()),
                timed => timed,
            }
        })
    }

    /// The deepest first, since a folder's mode may keep us from those in it.
    pub fn finish(&mut self) -> io::Result<()> {
        self.permit = None;
        while let Some((path, last)) = self.last.pop_last() {
            let path = Path::new(&path);
            if path.parent().is_none() || !self.facts(path)?.is_some_and(|facts| facts.is_folder()) {
                continue;
            }
            if let Some((state, is_whole)) = last.state {
                self.set_state(path, state, is_whole)?;
                (!is_whole).then(|| self.recorder.excuse_time(path));
            }
            if let Some(mode) = last.mode.filter(|_| !last.state.is_some_and(|(_, is_whole)| is_whole)) {
                system::set_mode(self.folders.open(path)?, system::mode(mode))?;
            }
            self.ready = None;
        }
        Ok(())
    }
}
