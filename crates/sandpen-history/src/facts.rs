//! What is known of an entry in a folder, apart from a file's content.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use crate::system;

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
    #[cfg(target_os = "linux")]
    pub fn at(folder: impl AsFd, name: &OsStr) -> Result<Option<Self>> {
        use rustix::fs::{StatxFlags, StatxTimestamp};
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

    #[cfg(target_os = "macos")]
    pub fn at(folder: impl AsFd, name: &OsStr) -> Result<Option<Self>> {
        let by_name = || rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW);
        let found = match if name.is_empty() { rustix::fs::fstat(&folder) } else { by_name() } {
            Err(Errno::NOENT) => return Ok(None),
            found => found?,
        };
        // A volume's number can differ after a restart, and a time of birth moves back with that of modification.
        Ok(Some(Self {
            id: FileId { device: (0, 0), inode: found.st_ino, born: (0, 0) },
            mode: found.st_mode.into(),
            owner: (found.st_uid, found.st_gid),
            links: found.st_nlink.into(),
            size: found.st_size as u64,
            room: found.st_blocks as u64 * 512,
            accessed: (found.st_atime, found.st_atime_nsec as u32),
            modified: (found.st_mtime, found.st_mtime_nsec as u32),
            changed: (found.st_ctime, found.st_ctime_nsec as u32),
        }))
    }

    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::at(file, "".as_ref())?.ok_or(Errno::NOENT)
    }

    pub fn kind(&self) -> FileType {
        system::kind(self.mode)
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
    let entry = system::hold(folder, name)?;
    let mode = system::mode(Facts::of(&entry)?.mode);
    system::set_mode(&entry, mode | Mode::RUSR | Mode::WUSR).or(Err(Errno::ACCESS))?;
    let done = attempt();
    system::set_mode(&entry, mode).and(done)
}

/// There they are mostly the system's own notes, which can't be set back.
#[cfg(target_os = "macos")]
pub fn attributes(_: impl AsFd, _: &OsStr) -> Result<Attributes> {
    Ok(Vec::new())
}

/// A file system without attributes has none.
#[cfg(target_os = "linux")]
pub fn attributes(folder: impl AsFd, name: &OsStr) -> Result<Attributes> {
    use std::mem::MaybeUninit;
    const LONGEST: usize = 1 << 16;
    let path = system::by_fd(&folder).join(name);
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
