//! What brokers keep for each other and for later runs, among the private caches, where no command reaches.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use sandpen_policy::Plan;

use crate::paths::{by_fd, open_real};

#[derive(Default)]
pub struct Notes {
    /// See `broker::turns`.
    pub turns: Option<OwnedFd>,
    /// The workspace's own.
    pub folder: Option<OwnedFd>,
}

impl Notes {
    /// `caches` is the folder of all the user's caches.
    pub fn open(caches: &OwnedFd, plan: &Plan) -> Self {
        let name = Path::new(plan.cache_root.file_name().unwrap_or_default()).join("notes");
        let open = || open_real(caches, &name, OFlags::PATH | OFlags::DIRECTORY);
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::CLOEXEC;
        Self {
            turns: rustix::fs::openat(caches, "turns", flags, Mode::RUSR | Mode::WUSR).ok(),
            folder: open().or_else(|_| rustix::fs::mkdirat(caches, &name, Mode::RWXU).and_then(|()| open())).ok(),
        }
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| by_fd(folder).into())
    }
}
