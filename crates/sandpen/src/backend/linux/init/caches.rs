//! Private caches, as overlays whose upper layer belongs to the workspace. See docs/toolchains.md.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{MountAttrFlags, UnmountFlags};
use sandpen_policy::Plan;

use super::mounts::{attach, copy_of_open, folder_in, new_file_system};
use crate::backend::linux::layout::{Layout, View};
use crate::backend::linux::paths::{by_fd, open_real};

pub struct Caches<'a> {
    plan: &'a Plan,
    /// The workspace's folder in sandpen's cache, if it can be made.
    store: Option<OwnedFd>,
    /// Held if this run has the workspace's layer: two mounts must not share one.
    layer: Option<File>,
    /// Memory for layers that are thrown away, and where overlays wait to be copied from.
    scratch: Result<OwnedFd>,
    own: &'a OwnedFd,
    /// One overlay of the whole home serves all the caches in it, since each mount takes long.
    home: Option<Result<OwnedFd>>,
    overlays: usize,
    cold: Vec<String>,
}

const SCRATCH: &str = "scratch";

impl<'a> Caches<'a> {
    pub fn open(plan: &'a Plan, layout: &Layout, own: &'a OwnedFd) -> Self {
        let store = open_real(CWD, &plan.cache_root, OFlags::PATH | OFlags::DIRECTORY).ok();
        let warm = layout.mounts.iter().any(|mount| mount.view == View::Cache);
        let layer = store.as_ref().filter(|_| warm).and_then(|store| {
            let file = rustix::fs::openat(
                store,
                "layer.lock",
                OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC,
                Mode::RUSR | Mode::WUSR,
            )
            .ok()?;
            rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive).ok().map(|()| File::from(file))
        });
        Self { plan, store, layer, scratch: Err(Errno::NOENT), own, home: None, overlays: 0, cold: Vec::new() }
    }

    pub fn private(&mut self, path: &Path) -> Result<OwnedFd> {
        let stored = self.store.as_ref().ok_or(Errno::NOENT).and_then(|store| {
            // Each has a folder of its own: one inside another could be swapped by the command.
            folder_in(store, &Path::new("/private").join(sandpen_policy::files::name_for(path)), true)
        });
        stored
            .and_then(|folder| copy_of_open(folder, MountAttrFlags::empty()))
            .or_else(|_| new_file_system("tmpfs", &[("mode", "700")]))
    }

    pub fn warm(&mut self, path: &Path) -> Result<OwnedFd> {
        let home = &self.plan.home;
        if let Ok(rest) = path.strip_prefix(home).ok().filter(|_| self.layer.is_some()).ok_or(()) {
            let overlay = match self.home.take() {
                Some(known) => known,
                None => self.kept_overlay(home),
            };
            let part = self
                .home
                .insert(overlay)
                .as_ref()
                .map_err(|errno| *errno)
                .and_then(|overlay| folder_in(overlay, rest, false));
            if let Ok(mount) = part.and_then(|part| copy_of_open(part, MountAttrFlags::empty())) {
                return Ok(mount);
            }
        }
        // The home's overlay fails if anything is mounted in the home.
        let kept = if self.layer.is_some() && !self.home.as_ref().is_some_and(Result::is_ok)
            || !path.starts_with(home) && self.layer.is_some()
        {
            self.kept_overlay(path)
        } else {
            Err(Errno::BUSY)
        };
        match kept.or_else(|_| self.passing_overlay(path)) {
            Ok(overlay) => copy_of_open(overlay, MountAttrFlags::empty()),
            Err(errno) => {
                self.cold
                    .push(format!("{} starts empty, since no overlay of it can be mounted: {errno}", path.display()));
                self.private(path)
            }
        }
    }

    /// The workspace's changes to `path`.
    fn changes(&self, path: &Path, make: bool) -> Result<OwnedFd> {
        folder_in(&folder_in(self.store.as_ref().ok_or(Errno::NOENT)?, Path::new("/upper"), make)?, path, make)
    }

    fn kept_overlay(&mut self, path: &Path) -> Result<OwnedFd> {
        let store = self.store.as_ref().ok_or(Errno::NOENT)?;
        let work = folder_in(store, Path::new(&format!("/work/{}", self.overlays)), true)?;
        // A volatile overlay skips syncing the whole disk at its end, and leaves this mark against being mounted again.
        let _ = rustix::fs::unlinkat(&work, "work/incompat/volatile/dirty", AtFlags::empty());
        for mark in ["work/incompat/volatile", "work/incompat"] {
            let _ = rustix::fs::unlinkat(&work, mark, AtFlags::REMOVEDIR);
        }
        self.overlay(path, None, &self.changes(path, true)?, &work)
    }

    /// For a run beside another: it sees what earlier runs kept, and its own changes end with it.
    fn passing_overlay(&mut self, path: &Path) -> Result<OwnedFd> {
        let number = self.overlays;
        let scratch = self.scratch()?;
        let [upper, work] =
            ["upper", "work"].map(|name| folder_in(scratch, Path::new(&format!("/{name}-{number}")), true));
        self.overlay(path, self.changes(path, false).ok(), &upper?, &work?)
    }

    fn overlay(&mut self, path: &Path, earlier: Option<OwnedFd>, upper: &OwnedFd, work: &OwnedFd) -> Result<OwnedFd> {
        let host = open_real(CWD, path, OFlags::PATH | OFlags::DIRECTORY)?;
        // By descriptor, no name needs escaping.
        let lower = earlier.iter().chain([&host]).map(by_fd).collect::<Vec<_>>().join(":");
        let (upper, work) = (by_fd(upper), by_fd(work));
        let options =
            [("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work), ("userxattr", ""), ("volatile", "")];
        let overlay = new_file_system("overlay", &options)?;
        self.overlays += 1;
        // Before Linux 6.15, only a mount that is attached can be copied.
        let name = format!("overlay-{}", self.overlays);
        let scratch = self.scratch()?;
        rustix::fs::mkdirat(scratch, &name, Mode::RWXU)?;
        attach(&overlay, scratch, name.as_ref())?;
        Ok(overlay)
    }

    fn scratch(&mut self) -> Result<&OwnedFd> {
        if self.scratch.is_err() {
            let scratch = new_file_system("tmpfs", &[("mode", "700")])?;
            rustix::fs::mkdirat(self.own, SCRATCH, Mode::RWXU)?;
            attach(&scratch, self.own, SCRATCH.as_ref())?;
            self.scratch = Ok(scratch);
        }
        self.scratch.as_ref().map_err(|errno| *errno)
    }

    /// Takes the whole overlays out of the view: one of them shows all of the home.
    pub fn finish(self, notices: &mut Vec<String>) -> Result<Option<File>> {
        notices.extend(self.cold);
        if let Ok(scratch) = &self.scratch {
            rustix::mount::unmount(by_fd(scratch), UnmountFlags::DETACH)?;
        }
        Ok(self.layer)
    }
}
