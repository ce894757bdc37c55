//! What a call of `openat2` forbids on the way to its file. The errors are the kernel's.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, ResolveFlags, StatxFlags};
use rustix::io::{Errno, Result};

const SCOPED: ResolveFlags = ResolveFlags::BENEATH.union(ResolveFlags::IN_ROOT);

pub struct Bounds {
    flags: ResolveFlags,
    /// The real path of the folder that the caller's path starts from.
    start: PathBuf,
    /// The walk begins at `/`, and has come as far as that folder.
    has_arrived: bool,
}

impl Bounds {
    pub fn new(flags: Option<ResolveFlags>, start: &Path) -> Option<Self> {
        let flags = flags.filter(|flags| !flags.difference(ResolveFlags::CACHED).is_empty())?;
        Some(Self { flags, start: Path::new("/").join(start), has_arrived: false })
    }

    /// The caller's path, as it is to be taken from its descriptor.
    pub fn within(flags: Option<ResolveFlags>, path: &[u8]) -> Result<Cow<'_, [u8]>> {
        match flags.filter(|_| path.starts_with(b"/")) {
            Some(flags) if flags.contains(ResolveFlags::BENEATH) => Err(Errno::XDEV),
            Some(flags) if flags.contains(ResolveFlags::IN_ROOT) => Ok([b".", path].concat().into()),
            _ => Ok(path.into()),
        }
    }

    /// For each folder that the walk is in, and the entry at which it ends.
    pub fn reach(&mut self, path: &Path) -> Result<()> {
        self.has_arrived |= path == self.start;
        if self.has_arrived && self.flags.contains(ResolveFlags::NO_XDEV) {
            let mount = |path| rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MNT_ID);
            if let Ok(found) = mount(path)
                && found.stx_mnt_id != mount(&self.start)?.stx_mnt_id
            {
                return Err(Errno::XDEV);
            }
        }
        Ok(())
    }

    /// Whether `..` leads up from this folder.
    pub fn may_leave(&self, folder: &Path) -> Result<bool> {
        match folder == self.start {
            true if self.flags.contains(ResolveFlags::BENEATH) => Err(Errno::XDEV),
            is_start => Ok(!(is_start && self.flags.contains(ResolveFlags::IN_ROOT))),
        }
    }

    pub fn follow_link(&self, is_magic: bool) -> Result<()> {
        let forbids = |flags| self.flags.intersects(flags);
        if !self.has_arrived {
            // Someone has just put a link in the way to the start.
            Err(Errno::AGAIN)
        } else if forbids(ResolveFlags::NO_SYMLINKS) || is_magic && forbids(ResolveFlags::NO_MAGICLINKS) {
            Err(Errno::LOOP)
        } else if is_magic && forbids(SCOPED | ResolveFlags::NO_XDEV) {
            Err(Errno::XDEV)
        } else {
            Ok(())
        }
    }

    /// Where a link's absolute target starts from.
    pub fn root(&self) -> Result<PathBuf> {
        match self.flags.contains(ResolveFlags::IN_ROOT) {
            _ if self.flags.contains(ResolveFlags::BENEATH) => Err(Errno::XDEV),
            true => Ok(self.start.clone()),
            false => Ok("/".into()),
        }
    }
}
