//! `.env` files. Commands get a copy with stand-ins, to read and to write, and the broker keeps the real file in step.
//!
//! The copy is mounted on the file, so that reads need no broker. Without mounts it is the answer to `open` and `stat`.

mod calls;
mod replace;
mod settle;
mod watch;

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, MemfdFlags, Mode, OFlags, Stat, Timespec, Timestamps};
use rustix::io::{Errno, Result};
use sandpen_policy::dotenv::{self, Notes, StandIns, Tracking};
use sandpen_policy::{Backend, Hiding, Plan, Sign};

pub use self::watch::Watch;
use super::judged::{content_of, io_errno};
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::resolve::{Held, Place};
use crate::paths::by_fd;
use crate::protocol::{Cover, Errand, Event};

/// A file's path, its real text and the shown one.
type Texts = (PathBuf, Vec<u8>, Vec<u8>);

/// A file with something to hide.
struct Hidden {
    path: PathBuf,
    /// It is not open for writing, so that it can be told when nobody has it so.
    copy: OwnedFd,
    id: (u64, u64),
    /// What the two held when they were last in step.
    real: Vec<u8>,
    shown: Vec<u8>,
    /// Who has opened the copy to change it.
    writer: Option<Caller>,
}

impl Hidden {
    fn new(path: PathBuf, copy: OwnedFd, real: Vec<u8>, shown: Vec<u8>) -> Result<Self> {
        Ok(Self { path, id: id(rustix::fs::fstat(&copy)?), copy, real, shown, writer: None })
    }
}

pub struct Dotenvs {
    hiding: Hiding,
    /// Not in a VM's guest: the broker outside sees to them.
    is_ours: bool,
    stand_ins: StandIns,
    hidden: Vec<Hidden>,
    /// Files with nothing to hide that a command writes. They may get stand-ins.
    written: Vec<(Caller, File)>,
    /// Those that did, where real values can't be hidden. They get them once the commands have ended.
    put_off: Vec<(Caller, PathBuf)>,
    /// Files whose secrets are in sight only for as long as git tracks them.
    tracked: BTreeSet<PathBuf>,
    told: BTreeSet<PathBuf>,
    has_ended: bool,
}

fn id(stat: Stat) -> (u64, u64) {
    (stat.st_dev as _, stat.st_ino as _)
}

/// The path that an open file has now.
fn path_of(file: impl AsFd) -> Option<PathBuf> {
    let (path, own) = (Held::open(by_fd(&file).into()).ok()?.path?, rustix::fs::fstat(&file).ok()?);
    // Its folder may just have been closed.
    rustix::fs::lstat(&path).map_or_else(|errno| errno == Errno::ACCESS, |it| id(it) == id(own)).then_some(path)
}

/// In place, so that the file is never empty on the way.
fn overwrite(file: impl AsFd, content: &[u8]) -> Result<()> {
    let file = File::from(rustix::fs::open(by_fd(file), OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?);
    file.write_all_at(content, 0).and_then(|()| file.set_len(content.len() as u64)).map_err(io_errno)
}

/// Gives it the mode and the time of change of `model`. It then counts as unread.
fn mirror(file: impl AsFd, model: &Stat) -> Result<()> {
    let last_modification = Timespec { tv_sec: model.st_mtime as _, tv_nsec: model.st_mtime_nsec as _ };
    let times = Timestamps { last_access: last_modification, last_modification };
    rustix::fs::chmod(by_fd(&file), Mode::from_raw_mode(model.st_mode & 0o777))?;
    rustix::fs::utimensat(CWD, by_fd(&file), &times, AtFlags::empty())
}

impl Dotenvs {
    pub fn new(plan: &Plan, notes: Option<&Path>) -> Self {
        Self {
            hiding: plan.dotenvs.hiding,
            is_ours: plan.backend != Backend::Microvm && plan.broker,
            stand_ins: plan.stand_ins(Notes::new(notes)),
            hidden: Vec::new(),
            written: Vec::new(),
            put_off: Vec::new(),
            tracked: BTreeSet::new(),
            told: BTreeSet::new(),
            has_ended: false,
        }
    }

    pub fn is_waiting(&self) -> bool {
        !self.written.is_empty() || self.hidden.iter().any(|hidden| hidden.writer.is_some())
    }

    pub fn are_answered(&self) -> bool {
        self.is_ours && self.hiding == Hiding::ByCalls
    }

    /// Whether this can be the last name of one.
    pub fn may_be_called(&self, name: &Path) -> bool {
        self.are_answered() && (dotenv::is_named(name) || self.hidden.iter().any(|it| it.path.ends_with(name)))
    }

    /// The file behind a link may have any name.
    fn may_be_at(&self, path: &Path) -> bool {
        let is_known = || self.stand_ins.notes.files.iter().any(|file| file.as_os_str() == path.as_os_str());
        self.is_ours
            && (dotenv::is_named(path) || is_known() || self.hidden.iter().any(|it| it.path.as_os_str() == path))
    }

    /// A mount follows its file, also when the host moves that.
    fn position(&mut self, place: &Place) -> Option<usize> {
        let found = place.stat().ok().map(id);
        let index = self.hidden.iter().position(|hidden| match self.hiding {
            Hiding::ByMounts => Some(hidden.id) == found,
            _ => hidden.path == place.path,
        })?;
        self.hidden[index].path.clone_from(&place.path);
        Some(index)
    }
}

impl Broker<'_> {
    /// The same entry as the host has it, with nothing mounted on it.
    fn real_place(&self, place: &Place) -> Result<Place> {
        let folder = match self.dotenvs.hiding {
            Hiding::ByMounts => {
                let errand = Errand::OpenFolder(place.path.parent().ok_or(Errno::INVAL)?.into());
                self.send_on(errand, &[place.folder.as_fd()])?.1.ok_or(Errno::IO)?
            }
            _ => rustix::io::fcntl_dupfd_cloexec(&place.folder, 0)?,
        };
        Ok(Place::in_folder(folder, &place.path))
    }

    fn is_untracked(&self, tracking: &mut Tracking, path: &Path, content: &[u8]) -> bool {
        !tracking.has(&self.dotenvs.stand_ins.notes, path, content)
    }

    /// The number of the hidden file at this place, which is brought up to date, or hidden only now.
    fn hidden_at(&mut self, place: &Place) -> Result<Option<usize>> {
        let (dotenvs, path) = (&mut self.dotenvs, &place.path);
        let may_have_moved = dotenvs.hiding == Hiding::ByMounts && !dotenvs.hidden.is_empty();
        if !(may_have_moved || dotenvs.may_be_at(path)) || place.kind() != Some(FileType::RegularFile) {
            return Ok(None);
        }
        if let Some(index) = dotenvs.position(place) {
            return self.update(index, place).map(|()| Some(index));
        }
        let is_ours = path.starts_with(&self.plan.workspace) || dotenvs.stand_ins.notes.files.contains(path);
        if !(is_ours && dotenvs.may_be_at(path)) {
            return Ok(None);
        }
        let Some(new) = self.examine(place, &mut Tracking::default())? else { return Ok(None) };
        self.hide(vec![new])?;
        Ok(Some(self.dotenvs.hidden.len() - 1))
    }

    /// `None` unless this file is to be hidden. It is not yet.
    fn examine(&mut self, place: &Place, tracking: &mut Tracking) -> Result<Option<Texts>> {
        let (path, found) = (&place.path, id(place.stat()?));
        let is_it = |(_, file): &(Caller, File)| rustix::fs::fstat(file).is_ok_and(|it| id(it) == found);
        if !dotenv::is_hideable(self.plan, path) || self.dotenvs.written.iter().any(is_it) {
            return Ok(None);
        }
        let real = match content_of(place) {
            // Nothing would keep a command from reading it anyway.
            Err(_) if self.dotenvs.hiding != Hiding::ByCalls => return Ok(None),
            real => real?,
        };
        self.dotenvs.stand_ins.notes.catch_up();
        let Some(shown) = self.dotenvs.stand_ins.shown(path, &real) else { return Ok(None) };
        if !self.is_untracked(tracking, path, &real) {
            self.dotenvs.tracked.insert(path.clone());
            return Ok(None);
        }
        self.dotenvs.stand_ins.notes.add_found(path);
        if self.dotenvs.hiding == Hiding::Off {
            self.tell_once(path, Sign::SecretsInSight(path.into()));
            return Ok(None);
        }
        let _ = self.dotenvs.stand_ins.keep_values(path, &real);
        Ok(Some((path.clone(), real, shown)))
    }

    fn tell_once(&mut self, path: &Path, sign: Sign) {
        if self.dotenvs.told.insert(path.into()) {
            self.tell(&Event::Noticed { sign, session: -1 });
        }
    }

    fn hide(&mut self, files: Vec<Texts>) -> Result<()> {
        let models: Vec<_> = files.iter().map(|(path, ..)| rustix::fs::lstat(path)).collect::<Result<_>>()?;
        let copies = self.make_copies(files.iter().map(|(path, _, shown)| (&**path, &shown[..])).collect())?;
        for (((path, real, shown), copy), model) in files.into_iter().zip(copies).zip(models) {
            mirror(&copy, &model)?;
            self.dotenvs.hidden.push(Hidden::new(path, copy, real, shown)?);
        }
        Ok(())
    }

    fn make_copies(&self, files: Vec<(&Path, &[u8])>) -> Result<Vec<OwnedFd>> {
        if self.dotenvs.hiding != Hiding::ByMounts {
            let make = |(_, content)| {
                let copy = rustix::fs::memfd_create("dotenv", MemfdFlags::CLOEXEC)?;
                overwrite(&copy, content).map(|()| copy)
            };
            return files.into_iter().map(make).collect();
        } else if !files.is_empty() {
            let mounts = rustix::fs::open("/proc/self/ns/mnt", OFlags::CLOEXEC, Mode::empty())?;
            let covers = files.iter().map(|&(path, content)| Cover { path: path.into(), content: content.into() });
            self.send_on(Errand::Cover(covers.collect()), &[mounts.as_fd()])?;
        }
        files.into_iter().map(|(path, _)| Place::at(path)?.hold()).collect()
    }

    /// Takes in what the host has changed.
    fn update(&mut self, index: usize, place: &Place) -> Result<()> {
        if self.dotenvs.hidden[index].writer.is_some() {
            return Ok(());
        }
        let file = self.real_place(place)?;
        let real = match content_of(&file) {
            // It may still be removed, or made readable again.
            Err(Errno::ACCESS) => return Ok(()),
            real => real?,
        };
        if real != self.dotenvs.hidden[index].real {
            self.dotenvs.stand_ins.notes.catch_up();
            let shown = self.dotenvs.stand_ins.shown(&place.path, &real).unwrap_or_else(|| real.clone());
            let _ = self.dotenvs.stand_ins.keep_values(&place.path, &real);
            self.show(index, &shown)?;
            (self.dotenvs.hidden[index].real, self.dotenvs.hidden[index].shown) = (real, shown);
        }
        let (copy, model) = (&self.dotenvs.hidden[index].copy, file.stat()?);
        // Mirroring it for nothing would forget that a command has read it.
        let mirrored = |it: &Stat| (it.st_mode & 0o777, it.st_mtime, it.st_mtime_nsec);
        if mirrored(&rustix::fs::fstat(copy)?) == mirrored(&model) { Ok(()) } else { mirror(copy, &model) }
    }

    fn show(&mut self, index: usize, shown: &[u8]) -> Result<()> {
        let Hidden { path, copy, .. } = &self.dotenvs.hidden[index];
        // In a folder that is read-only, even the broker can't write a mounted copy. So a new one goes on top.
        if rustix::fs::chmod(by_fd(copy), Mode::RUSR | Mode::WUSR).and_then(|()| overwrite(copy, shown)).is_err() {
            let copy = self.make_copies(vec![(path, shown)])?.remove(0);
            let hidden = &mut self.dotenvs.hidden[index];
            (hidden.id, hidden.copy) = (id(rustix::fs::fstat(&copy)?), copy);
        }
        Ok(())
    }

    /// Hides the files that the plan names.
    pub fn begin_dotenvs(&mut self) -> Result<()> {
        self.look_at_dotenvs(self.plan.dotenvs.files.iter().map(Into::into).collect())
    }

    /// Hides those of these files that need it, and brings the hidden ones up to date.
    fn look_at_dotenvs(&mut self, paths: BTreeSet<PathBuf>) -> Result<()> {
        if self.dotenvs.hiding == Hiding::ByMounts {
            // A mount ends when the host replaces its file.
            self.dotenvs.hidden.retain_mut(|it| path_of(&it.copy).map(|path| it.path = path).is_some());
        }
        let (mut new, mut tracking) = (Vec::new(), Tracking::default());
        for place in paths.iter().flat_map(|path| Place::at(path)).filter(|it| it.kind() == Some(FileType::RegularFile))
        {
            match self.dotenvs.position(&place) {
                // Its copy stays as it is.
                Some(index) => _ = self.update(index, &place),
                None => new.extend(self.examine(&place, &mut tracking).ok().flatten()),
            }
        }
        self.hide(new)
    }

    /// Whether a command has read a hidden file since this was last asked.
    pub fn was_dotenv_read(&mut self, path: &Path) -> bool {
        let Some(hidden) = self.dotenvs.hidden.iter().find(|it| it.path == path) else { return false };
        let is_read = |it: &Stat| (it.st_atime, it.st_atime_nsec) > (it.st_mtime, it.st_mtime_nsec);
        rustix::fs::fstat(&hidden.copy).ok().filter(is_read).map(|stat| mirror(&hidden.copy, &stat)).is_some()
    }
}
