//! What is known of an entry in a folder, apart from a file's content.

use std::ffi::OsStr;
use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, StatxFlags, StatxTimestamp};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

/// Seconds and nanoseconds.
pub type Time = (i64, u32);
/// Extended attributes by name, sorted.
pub type Attributes = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub device: (u32, u32),
    pub inode: u64,
    /// Inodes' numbers are used again. Zero where the file system doesn't tell.
    pub born: Time,
}

impl FileId {
    /// An overlay gives a file a new birth when it is first changed.
    pub fn has_number_of(self, other: Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub id: FileId,
    /// With its kind.
    pub mode: u32,
    pub owner: (u32, u32),
    pub links: u32,
    pub size: u64,
    /// The room that it takes, which is less for a file with holes.
    pub room: u64,
    pub accessed: Time,
    pub modified: Time,
    /// No program can set this one.
    pub changed: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub facts: Facts,
    /// A link's, or a device's number.
    pub target: Vec<u8>,
    pub attributes: Attributes,
    /// For a file that is rewritten without being changed: see `git::meaning`.
    pub meaning: Option<String>,
}

impl Facts {
    /// The empty name stands for `folder` itself.
    pub fn at(folder: impl AsFd, name: &OsStr) -> Result<Option<Self>> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let found = match rustix::fs::statx(folder, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME) {
            Err(Errno::NOENT) => return Ok(None),
            found => found?,
        };
        let time = |time: StatxTimestamp| (time.tv_sec, time.tv_nsec);
        let born = if found.stx_mask & StatxFlags::BTIME.bits() == 0 { (0, 0) } else { time(found.stx_btime) };
        Ok(Some(Self {
            id: FileId { device: (found.stx_dev_major, found.stx_dev_minor), inode: found.stx_ino, born },
            mode: found.stx_mode.into(),
            owner: (found.stx_uid, found.stx_gid),
            links: found.stx_nlink,
            size: found.stx_size,
            room: found.stx_blocks * 512,
            accessed: time(found.stx_atime),
            modified: time(found.stx_mtime),
            changed: time(found.stx_ctime),
        }))
    }

    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::at(file, "".as_ref())?.ok_or(Errno::NOENT)
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_file(&self) -> bool {
        self.kind() == FileType::RegularFile
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn has_other_names(&self) -> bool {
        self.is_file() && self.links > 1
    }

    /// As a copy that was restored does.
    pub fn looks_like(&self, other: &Self) -> bool {
        (self.mode, self.size, self.modified) == (other.mode, other.size, other.modified)
    }
}

impl State {
    pub fn device(&self) -> u64 {
        self.target[..].try_into().map_or(0, u64::from_le_bytes)
    }

    /// Without its attributes.
    pub fn read(folder: impl AsFd, name: &OsStr, path: &Path, facts: Facts) -> Result<Self> {
        let target = match facts.kind() {
            FileType::Symlink => rustix::fs::readlinkat(&folder, name, Vec::new())?.into_bytes(),
            FileType::CharacterDevice | FileType::BlockDevice => {
                rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_rdev.to_le_bytes().into()
            }
            _ => Vec::new(),
        };
        let is_index = facts.is_file() && crate::git::is_index(path);
        let meaning = is_index.then(|| crate::git::meaning(&open(&folder, name, OFlags::RDONLY).ok()?)).flatten();
        Ok(Self { facts, target, attributes: Vec::new(), meaning })
    }
}

pub fn by_fd(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// The entry itself, link or not.
pub fn hold(folder: impl AsFd, name: &OsStr) -> Result<OwnedFd> {
    rustix::fs::openat(folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

/// Follows no link, and doesn't wait for a FIFO.
pub fn open(folder: impl AsFd, name: &OsStr, access: OFlags) -> Result<File> {
    let flags = access | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    rustix::fs::openat(folder, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
}

/// If the entry's mode keeps even its owner out, tries again with that changed for a moment.
pub fn as_owner<T>(folder: impl AsFd, name: &OsStr, attempt: impl Fn() -> Result<T>) -> Result<T> {
    match attempt() {
        Err(Errno::ACCESS) => {}
        done => return done,
    }
    let entry = hold(folder, name)?;
    let mode = Mode::from_raw_mode(Facts::of(&entry)?.mode);
    rustix::fs::chmod(by_fd(&entry), mode | Mode::RUSR | Mode::WUSR).or(Err(Errno::ACCESS))?;
    let done = attempt();
    rustix::fs::chmod(by_fd(&entry), mode).and(done)
}

/// A file system without attributes has none.
pub fn attributes(folder: impl AsFd, name: &OsStr) -> Result<Attributes> {
    const LONGEST: usize = 1 << 16;
    let path = by_fd(&folder).join(name);
    let mut room = [MaybeUninit::uninit(); LONGEST];
    let names = match rustix::fs::llistxattr(&path, &mut room) {
        Err(Errno::OPNOTSUPP) => return Ok(Vec::new()),
        names => names?.0,
    };
    let mut found = Attributes::new();
    for attribute in names.split(|&byte| byte == 0).filter(|attribute| !attribute.is_empty()) {
        let read = || {
            let mut room = [MaybeUninit::uninit(); LONGEST];
            rustix::fs::lgetxattr(&path, attribute, &mut room).map(|(value, _)| value.to_vec())
        };
        // That of another user's file may be closed to us.
        found.extend(as_owner(&folder, name, read).ok().map(|value| (attribute.into(), value)));
    }
    found.sort();
    Ok(found)
}
