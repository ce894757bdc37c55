//! The flags of an `open`, and the ways in which the broker opens a file with them.

use std::os::fd::OwnedFd;

use rustix::fs::{FileType, MemfdFlags, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use crate::broker::reply::{Given, Reply};
use crate::broker::resolve::{Place, kind};
use crate::paths::by_fd;

#[derive(Clone, Copy)]
pub struct Open {
    pub flags: OFlags,
    pub mode: Mode,
}

impl Open {
    pub fn new(flags: i32, mode: u32) -> Self {
        // `open` ignores flags that it doesn't know, and `openat2` refuses them.
        const KNOWN: u32 = 0o37_777_703;
        let flags = OFlags::from_bits_retain(flags as u32 & KNOWN);
        let creates = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
        Self { flags, mode: Mode::from_raw_mode(if creates { mode & 0o7777 } else { 0 }) }
    }

    /// The kernel judges flags before the path, and which of these go together depends on its version.
    pub fn check(self) -> Result<()> {
        let is_odd = self.flags.intersects(OFlags::TMPFILE);
        match is_odd.then(|| rustix::fs::open("", self.flags, self.mode)) {
            Some(Err(Errno::INVAL)) => Err(Errno::INVAL),
            _ => Ok(()),
        }
    }

    pub fn for_writing(self) -> bool {
        self.flags.intersects(OFlags::WRONLY | OFlags::RDWR)
    }

    /// With both bits set the file is opened for neither reading nor writing, so Landlock is not asked.
    pub fn asks_landlock_to_write(self) -> bool {
        self.for_writing() && !self.flags.contains(OFlags::WRONLY | OFlags::RDWR)
    }

    pub fn changes(self) -> bool {
        self.for_writing() || self.flags.contains(OFlags::TRUNC)
    }

    pub fn is_exclusive(self) -> bool {
        self.flags.contains(OFlags::CREATE | OFlags::EXCL)
    }

    pub fn given(self, file: OwnedFd, at_once: bool) -> Given {
        Given { file, close_on_exec: self.flags.contains(OFlags::CLOEXEC), at_once, truncate: false }
    }

    /// The flags with which to open what exists: nothing changes yet, and nothing keeps the broker waiting.
    pub fn harmless(self) -> Self {
        Self { flags: self.flags.difference(OFlags::CREATE | OFlags::TRUNC) | OFlags::NONBLOCK, mode: Mode::empty() }
    }

    /// The reply with a file that was opened by `harmless`.
    pub fn finish(self, file: OwnedFd) -> Result<Reply> {
        rustix::fs::fcntl_setfl(&file, self.flags)?;
        let truncate = match self.flags.contains(OFlags::TRUNC).then(|| rustix::fs::fstat(&file)).transpose()? {
            Some(stat) if kind(&stat) == FileType::Directory => return Err(Errno::ISDIR),
            Some(stat) => kind(&stat) == FileType::RegularFile,
            None => false,
        };
        if truncate && !self.asks_landlock_to_write() {
            Self::new(libc::O_WRONLY | libc::O_NONBLOCK, 0).again(&file)?;
        }
        let at_once = !self.changes();
        Ok(Reply::File(Given { truncate, ..self.given(file, at_once) }))
    }

    pub fn at(self, place: &Place) -> Result<OwnedFd> {
        let flags = self.flags | OFlags::CLOEXEC | OFlags::NOCTTY;
        rustix::fs::openat2(&place.folder, &place.name, flags, self.mode, ResolveFlags::NO_SYMLINKS)
    }

    pub fn in_memory(self, content: &[u8]) -> Result<Reply> {
        let copy = rustix::fs::memfd_create("shown file", MemfdFlags::CLOEXEC)?;
        rustix::io::write(&copy, content)?;
        let file = self.again(&copy)?;
        rustix::fs::fchmod(&file, Mode::from_raw_mode(0o644))?;
        Ok(Reply::File(self.given(file, true)))
    }

    pub fn again(self, file: &OwnedFd) -> Result<OwnedFd> {
        let flags = self.flags.difference(OFlags::CREATE | OFlags::EXCL | OFlags::NOFOLLOW);
        rustix::fs::open(by_fd(file), flags | OFlags::CLOEXEC | OFlags::NOCTTY, Mode::empty())
    }
}
