//! What each entry was before a git command first touched it.
//!
//! History can't tell: it may be off, and it goes by whole command lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, MemfdFlags, Mode, OFlags, Stat};
use sandpen_policy::files::SIZE_LIMIT;
use sandpen_policy::git::is_git_folder;

use crate::broker::fs::create::target_of;
use crate::broker::resolve::Place;
use crate::notes::Notes;
use crate::paths::open_real;

const MOST_HELD: usize = 128;

pub enum Old {
    Nothing,
    Folder(Stat),
    Link(PathBuf),
    File(Stat, Content),
}

pub enum Content {
    /// At this place in the spool.
    Copied(u64),
    /// A large file, which git removes or adds to, but never rewrites in place.
    Held(File),
    Lost,
}

#[derive(Default)]
pub struct Before {
    /// A folder comes before what is in it.
    pub entries: BTreeMap<PathBuf, Old>,
    /// A file without a name.
    spool: Option<File>,
    held: usize,
}

fn new_spool(notes: &Notes) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::TMPFILE | OFlags::CLOEXEC;
    let on_disk = notes.folder.as_ref().and_then(|folder| rustix::fs::openat(folder, ".", flags, Mode::RUSR).ok());
    Ok(on_disk.map_or_else(|| rustix::fs::memfd_create("before", MemfdFlags::CLOEXEC), Ok)?.into())
}

fn copy(from: &File, mut to: &File, stat: &Stat) -> io::Result<()> {
    let size = stat.st_size as u64;
    if io::copy(&mut from.take(size), &mut to)? == size { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

impl Before {
    pub fn note(&mut self, place: &Place, notes: &Notes) {
        if self.entries.contains_key(&place.path) || self.is_object(&place.path) {
            return;
        }
        let old = match (place.kind(), place.stat()) {
            (Some(FileType::RegularFile), Ok(stat)) => {
                Old::File(stat, self.keep(place, &stat, notes).unwrap_or(Content::Lost))
            }
            (Some(FileType::Directory), Ok(stat)) => Old::Folder(stat),
            (_, Err(rustix::io::Errno::NOENT)) => Old::Nothing,
            _ => match target_of(&place.folder, &place.name) {
                Ok(target) => Old::Link(target),
                Err(_) => return,
            },
        };
        self.entries.insert(place.path.clone(), old);
    }

    /// For a path that another process is about to change. Its work must not be taken back.
    pub fn forget(&mut self, path: &Path) {
        self.entries.remove(path);
    }

    /// More objects change nothing, and those of a fetch are worth keeping.
    fn is_object(&self, path: &Path) -> bool {
        let stores = path.ancestors().filter(|folder| folder.ends_with("objects"));
        let is_new = |git: &Path| matches!(self.entries.get(git), Some(Old::Nothing));
        stores.filter_map(Path::parent).any(|git| !is_new(git) && is_git_folder(git))
    }

    fn keep(&mut self, place: &Place, stat: &Stat, notes: &Notes) -> io::Result<Content> {
        let file = File::from(open_real(&place.folder, place.name.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK)?);
        if stat.st_size as u64 > SIZE_LIMIT && self.held < MOST_HELD {
            self.held += 1;
            return Ok(Content::Held(file));
        }
        let spool = match self.spool.take() {
            Some(spool) => self.spool.insert(spool),
            None => self.spool.insert(new_spool(notes)?),
        };
        let start = spool.seek(SeekFrom::End(0))?;
        copy(&file, spool, stat).map(|()| Content::Copied(start))
    }

    /// The old content, at its start.
    pub fn read<'a>(&'a self, content: &'a Content, stat: &Stat) -> io::Result<io::Take<&'a File>> {
        let (mut file, start) = match (content, &self.spool) {
            (Content::Copied(start), Some(spool)) => (spool, *start),
            (Content::Held(file), _) if file.metadata()?.len() >= stat.st_size as u64 => (file, 0),
            _ => return Err(io::ErrorKind::NotFound.into()),
        };
        file.seek(SeekFrom::Start(start))?;
        Ok(file.take(stat.st_size as u64))
    }
}
