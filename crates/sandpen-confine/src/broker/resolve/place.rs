//! What a path leads to: a name in a folder that is held open, or a file that a descriptor holds.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat, StatxFlags};
use rustix::io::{Errno, Result};

use crate::broker::caller::field;
use crate::paths::{by_fd, open_real};

pub const DELETED: &[u8] = b" (deleted)";

pub enum Target {
    Entry(Place),
    Held(Held),
}

/// A name in a folder. There may be nothing by that name.
pub struct Place {
    pub path: PathBuf,
    pub folder: OwnedFd,
    /// As the caller ended the path: it may be `.` or `..`, or end in a slash, and the kernel has an answer for each.
    pub name: OsString,
    /// The caller's own path would lead the kernel elsewhere, or its call can't be left to the kernel.
    pub redirected: bool,
    /// No link or `..` was on the way.
    pub plain: bool,
    entry: OnceCell<Result<Stat>>,
}

/// A file that was named through a process's descriptor.
pub struct Held {
    /// Opened with O_PATH.
    pub file: OwnedFd,
    /// `None` for a pipe, a memfd, or a file that has no name left.
    pub path: Option<PathBuf>,
    /// The name that it has, or last had.
    pub last_path: Option<PathBuf>,
    /// That name is gone, and the file has another.
    pub has_lost_name: bool,
    /// The link in /proc.
    link: PathBuf,
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

impl Place {
    pub fn at(path: &Path) -> Result<Self> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Self::new(folder, name, false)
    }

    pub fn new(folder: &Path, name: &OsStr, slash: bool) -> Result<Self> {
        let path = match name.as_bytes() {
            b"." => folder.to_owned(),
            b".." => folder.parent().unwrap_or(folder).to_owned(),
            _ => folder.join(name),
        };
        let name = OsString::from_vec([name.as_bytes(), if slash { b"/" } else { b"" }].concat());
        let folder = open_real(CWD, folder, OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(Self { path, folder, name, redirected: false, plain: false, entry: OnceCell::new() })
    }

    /// `folder` is the one that `path` is in.
    pub fn in_folder(folder: OwnedFd, path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().into();
        Self { path: path.into(), folder, name, redirected: false, plain: false, entry: OnceCell::new() }
    }

    /// The real path, with the end that the caller gave it, so that the kernel still has the same answer.
    pub fn real_spelling(&self) -> Vec<u8> {
        let end: &[u8] = match self.name.as_bytes() {
            b"." | b"./" | b".." | b"../" => b"/.",
            [.., b'/'] => b"/",
            _ => b"",
        };
        [self.path.as_os_str().as_bytes(), end].concat()
    }

    pub fn is_dots(&self) -> bool {
        matches!(self.name.as_bytes(), b"." | b".." | b"./" | b"../")
    }

    pub fn entry(&self) -> sandpen_history::Entry<'_> {
        sandpen_history::Entry { folder: self.folder.as_fd(), path: &self.path }
    }

    pub fn stat(&self) -> Result<Stat> {
        let name = self.name.as_bytes().strip_suffix(b"/").unwrap_or(self.name.as_bytes());
        *self.entry.get_or_init(|| rustix::fs::statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW))
    }

    pub fn kind(&self) -> Option<FileType> {
        self.stat().ok().as_ref().map(kind)
    }

    /// Whether this file had the name when that was looked at.
    pub fn has(&self, file: &Stat) -> bool {
        self.stat().is_ok_and(|it| (it.st_dev, it.st_ino) == (file.st_dev, file.st_ino))
    }

    /// The entry itself, link or not.
    pub fn hold(&self) -> Result<OwnedFd> {
        open_real(&self.folder, self.name.as_ref(), OFlags::PATH | OFlags::NOFOLLOW)
    }
}

impl Held {
    pub fn open(link: PathBuf) -> Result<Self> {
        let file = rustix::fs::open(&link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let name = rustix::fs::readlink(by_fd(&file), Vec::new())?.into_bytes();
        let stat = rustix::fs::fstat(&file)?;
        let is_it = |name: &[u8]| {
            rustix::fs::lstat(name).is_ok_and(|other| (other.st_dev, other.st_ino) == (stat.st_dev, stat.st_ino))
        };
        let former = name.strip_suffix(DELETED).filter(|_| !is_it(&name));
        let (name, has_lost_name) = (former.unwrap_or(&name), former.is_some() && stat.st_nlink > 0);
        let last_path: Option<PathBuf> = name.starts_with(b"/").then(|| OsStr::from_bytes(name).into());
        Ok(Self { file, path: last_path.clone().filter(|_| stat.st_nlink > 0), last_path, has_lost_name, link })
    }

    pub fn is_writable(&self) -> bool {
        self.opened_as().is_some_and(|(_, flags)| [OFlags::WRONLY, OFlags::RDWR].contains(&(flags & OFlags::ACCMODE)))
    }

    /// The descriptor's number, and how it was opened. The same read shows that it is still this very file.
    pub fn opened_as(&self) -> Option<(i32, OFlags)> {
        let (number, table) = (self.link.file_name()?, self.link.parent().filter(|table| table.ends_with("fd"))?);
        let info = std::fs::read(table.with_file_name("fdinfo").join(number)).ok()?;
        let ours = rustix::fs::statx(&self.file, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::MNT_ID).ok()?;
        let same = field(&info, "ino:")?.parse() == Ok(ours.stx_ino)
            && field(&info, "mnt_id:")?.parse() == Ok(ours.stx_mnt_id);
        let flags = OFlags::from_bits_retain(u32::from_str_radix(field(&info, "flags:")?, 8).ok()?);
        (same && !flags.contains(OFlags::PATH)).then_some((number.to_str()?.parse().ok()?, flags))
    }
}
