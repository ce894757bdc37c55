//! Private caches, as overlays whose upper layer belongs to the workspace. See docs/toolchains.md.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::MountAttrFlags;
use sandpen_policy::{Plan, Reason};

use super::layers::Layers;
use super::tree::{attach, copy_of, copy_of_open, folder_in, new_file_system};
use crate::paths::{by_fd, open_real};

pub struct Caches<'a> {
    plan: &'a Plan,
    /// The workspace's folder in sandpen's cache, if it can be made.
    store: Option<&'a OwnedFd>,
    layers: Option<Layers<'a>>,
    /// Memory for layers where nothing can be stored, and where overlays wait to be copied from.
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
    pub fn new(plan: &'a Plan, store: Option<&'a OwnedFd>, layers: Option<Layers<'a>>) -> Self {
        Self { plan, store, layers, scratch: None, home: None, overlays: 0, cold: Vec::new() }
    }

    /// Mounts the home's overlay, if these caches can use it. That fails if anything is mounted in the home. Another
    /// run's changes can't lie below it, since they lie in the home.
    pub fn prepare(&mut self, caches: &[&Path]) {
        let home = &self.plan.home;
        let is_alone = |layers: &Layers| caches.iter().all(|cache| layers.others(cache).is_empty());
        if caches.iter().any(|path| path.starts_with(home)) && self.layers.as_ref().is_some_and(is_alone) {
            self.home = self.overlay_of(home).ok();
        }
    }

    pub fn warm(&mut self, path: &Path) -> Result<OwnedFd> {
        let overlay = match self.home.as_ref().zip(path.strip_prefix(&self.plan.home).ok()) {
            Some((home, rest)) => folder_in(home, rest, false).or_else(|_| self.overlay_of(path)),
            None => self.overlay_of(path),
        };
        match overlay {
            Ok(overlay) => copy_of_open(overlay, MountAttrFlags::empty()),
            // An empty folder would take the installed toolchains away.
            Err(_) if self.plan.rules.around(path).next().is_some_and(|rule| rule.reason == Reason::Toolchain) => {
                copy_of(path, MountAttrFlags::MOUNT_ATTR_RDONLY | MountAttrFlags::MOUNT_ATTR_NODEV)
            }
            Err(errno) => {
                self.cold
                    .push(format!("{} starts empty, since no overlay of it can be mounted: {errno}", path.display()));
                private(self.store, path)
            }
        }
    }

    fn overlay_of(&mut self, path: &Path) -> Result<OwnedFd> {
        let number = self.overlays;
        let (others, (upper, work)) = match &self.layers {
            Some(layers) if path == self.plan.home => (Vec::new(), layers.own(path, number)?),
            Some(layers) => (layers.others(path), layers.own(path, number)?),
            None => {
                let scratch = self.scratch()?;
                let folder = |name| folder_in(scratch, Path::new(&format!("/{name}-{number}")), true);
                (Vec::new(), (folder("upper")?, folder("work")?))
            }
        };
        self.overlay(path, &others, &upper, &work)
    }

    fn overlay(&mut self, path: &Path, others: &[OwnedFd], upper: &OwnedFd, work: &OwnedFd) -> Result<OwnedFd> {
        let host = open_real(CWD, path, OFlags::PATH | OFlags::DIRECTORY)?;
        // By descriptor, no name needs escaping.
        let lower = others.iter().chain([&host]).map(by_fd).collect::<Vec<_>>().join(":");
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
        self.layers.map(|layers| layers.lock)
    }
}
