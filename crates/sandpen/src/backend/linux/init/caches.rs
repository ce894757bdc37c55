//! Private caches, as overlays whose upper layer belongs to the workspace. See docs/toolchains.md.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FlockOperation, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use sandpen_policy::Plan;

use super::mounts::{attach, copy_of_open, folder_in, new_file_system};
use crate::backend::linux::paths::{by_fd, open_real};

pub struct Caches<'a> {
    plan: &'a Plan,
    /// The workspace's folder in sandpen's cache, if it can be made.
    store: Option<&'a OwnedFd>,
    /// Held if this run has the workspace's layer: two mounts must not share one.
    layer: Option<File>,
    /// Memory for layers that are thrown away, and where overlays wait to be copied from.
    scratch: Option<OwnedFd>,
    /// One overlay of the whole home serves all the caches in it, since each mount takes long.
    home: Option<OwnedFd>,
    overlays: usize,
    cold: Vec<String>,
}

/// One overlay shows all of the home, so they wait in the one part of the old root that is never copied into the new.
const WAITING_ROOM: &str = "/proc/fs";

/// A folder that starts empty. Without a store, it lasts only as long as the sandbox.
pub fn private(store: Option<&OwnedFd>, path: &Path) -> Result<OwnedFd> {
    // Each has a folder of its own: one inside another could be swapped by the command.
    let name = Path::new("/private").join(sandpen_policy::files::name_for(path));
    let stored = store
        .ok_or(Errno::NOENT)
        .and_then(|store| copy_of_open(folder_in(store, &name, true)?, MountAttrFlags::empty()));
    stored.or_else(|_| new_file_system("tmpfs", &[("mode", "700")]))
}

impl<'a> Caches<'a> {
    pub fn open(plan: &'a Plan, store: Option<&'a OwnedFd>) -> Self {
        let layer = store.and_then(|store| {
            let file = rustix::fs::openat(
                store,
                "layer.lock",
                OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC,
                Mode::RUSR | Mode::WUSR,
            )
            .ok()?;
            rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive).ok().map(|()| File::from(file))
        });
        Self { plan, store, layer, scratch: None, home: None, overlays: 0, cold: Vec::new() }
    }

    /// Mounts the home's overlay, if these caches can use it. That fails if anything is mounted in the home.
    pub fn prepare(&mut self, caches: &[&Path]) {
        let home = &self.plan.home;
        if caches.iter().any(|path| path.starts_with(home)) {
            self.home = self.kept_overlay(home).ok();
        }
    }

    pub fn warm(&mut self, path: &Path) -> Result<OwnedFd> {
        let kept = match self.home.as_ref().zip(path.strip_prefix(&self.plan.home).ok()) {
            Some((home, rest)) => folder_in(home, rest, false),
            None => self.kept_overlay(path),
        };
        match kept.or_else(|_| self.passing_overlay(path)) {
            Ok(overlay) => copy_of_open(overlay, MountAttrFlags::empty()),
            Err(errno) => {
                self.cold
                    .push(format!("{} starts empty, since no overlay of it can be mounted: {errno}", path.display()));
                private(self.store, path)
            }
        }
    }

    /// The workspace's changes to `path`.
    fn changes(&self, path: &Path, make: bool) -> Result<OwnedFd> {
        folder_in(&folder_in(self.store.ok_or(Errno::NOENT)?, Path::new("/upper"), make)?, path, make)
    }

    fn kept_overlay(&mut self, path: &Path) -> Result<OwnedFd> {
        let store = self.store.filter(|_| self.layer.is_some()).ok_or(Errno::BUSY)?;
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
        if self.scratch.is_none() {
            let scratch = new_file_system("tmpfs", &[("mode", "700")])?;
            attach(&scratch, CWD, WAITING_ROOM.as_ref())?;
            self.scratch = Some(scratch);
        }
        self.scratch.as_ref().ok_or(Errno::NOENT)
    }

    pub fn finish(self, notices: &mut Vec<String>) -> Option<File> {
        notices.extend(self.cold);
        self.layer
    }
}
