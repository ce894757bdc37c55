//! Small file helpers that are safe to point at hostile paths.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::sources::Consult;

/// The most that is read of a policy, a dotfile or a git config.
pub const SIZE_LIMIT: u64 = 1 << 20;
const NAME_DIGITS: usize = 24;

pub fn read_small(path: &Path) -> io::Result<Vec<u8>> {
    read_limited(&open_regular(path)?)
}

/// Opens a regular file to read it. A FIFO or a device in its place is an error, and never blocks.
pub(crate) fn open_regular(path: &Path) -> io::Result<File> {
    open(path, File::options().read(true), true)
}

/// The same, but a link in its place is an error too.
pub(crate) fn open_unlinked(path: &Path) -> io::Result<File> {
    open(path, File::options().read(true), false)
}

/// The same, to write in it. It keeps its content.
pub fn open_to_change(path: &Path) -> io::Result<File> {
    open(path, File::options().write(true), false)
}

fn open(path: &Path, options: &mut OpenOptions, follows: bool) -> io::Result<File> {
    if !follows && path.consult().is_symlink() {
        return Err(io::Error::other("it is a link"));
    }
    #[cfg(unix)]
    {
        use rustix::fs::OFlags;
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY | if follows { OFlags::empty() } else { OFlags::NOFOLLOW };
        std::os::unix::fs::OpenOptionsExt::custom_flags(options, flags.bits() as i32);
    }
    let file = path.consult().open_with(options)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

pub fn read_limited(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    file.take(SIZE_LIMIT + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > SIZE_LIMIT {
        return Err(io::Error::other("it is larger than the limit of 1 MiB"));
    }
    Ok(bytes)
}

/// What [`write_whole`] does about a file that has the name already.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Replace,
    /// The same without waiting for the disk, for what can be found out again.
    Refresh,
    /// That is an error, `AlreadyExists`.
    Keep,
}

/// Writes a file whole or not at all: on a full disk, what was there stays.
pub fn write_whole(path: &Path, bytes: &[u8], existing: Existing) -> io::Result<()> {
    let mut builder = tempfile::Builder::new();
    // A draft is its owner's alone, which suits state, and not a project's new file.
    #[cfg(unix)]
    if existing == Existing::Keep {
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    }
    let mut draft = builder.prefix(".sandpen-draft").tempfile_in(path.parent().unwrap_or(path))?;
    // A broker has its last caller's umask.
    #[cfg(unix)]
    if existing == Existing::Refresh {
        draft.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    }
    draft.as_file_mut().write_all(bytes)?;
    let placed = match existing {
        // Some file systems own up to being full only now.
        Existing::Replace => draft.as_file().sync_data().map(|()| draft.persist(path))?,
        Existing::Refresh => draft.persist(path),
        Existing::Keep => draft.persist_noclobber(path),
    };
    placed.map(drop).map_err(|failed| failed.error)
}

/// The same for the end of a file that is open already. One `write` does it, so that no other writer comes between.
pub fn append_whole(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    let written = match file.write(bytes) {
        Err(error) if error.kind() == io::ErrorKind::Interrupted => return append_whole(file, bytes),
        written => written?,
    };
    if written == bytes.len() || !file.metadata()?.is_file() {
        return file.write_all(&bytes[written..]);
    }
    let end = file.stream_position()?;
    // What another writer has added since is not ours to cut off.
    if file.metadata()?.len() == end {
        file.set_len(end.saturating_sub(written as u64))?;
    }
    Err(io::Error::new(io::ErrorKind::StorageFull, "no space is left for it"))
}

/// The names in a folder, unless it has so many that listing them would slow a start.
pub(crate) fn names_if_few(folder: &Path) -> Option<Vec<OsString>> {
    const MOST: usize = 1000;
    const MOST_BYTES: u64 = 32 * 1024;
    let entry = match folder.consult().metadata() {
        Err(error) => return (error.kind() == io::ErrorKind::NotFound).then(Vec::new),
        Ok(entry) => entry,
    };
    let entries = (entry.len() <= MOST_BYTES).then(|| folder.consult().read_dir().ok())??;
    let names: Vec<_> = entries.take(MOST + 1).map(|entry| Some(entry.ok()?.file_name())).collect::<Option<_>>()?;
    (names.len() <= MOST).then_some(names)
}

/// Whether there is an entry of this name. One that can't be checked counts as present.
pub fn present(path: &Path) -> bool {
    use io::ErrorKind::{NotADirectory, NotFound};
    !path.consult().symlink_metadata().is_err_and(|error| matches!(error.kind(), NotFound | NotADirectory))
}

/// The paths in a folder, sorted; none if it can't be listed.
pub fn children(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        folder.consult().read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
    paths
}

/// Makes folders that only this user can enter.
pub fn private_folder() -> fs::DirBuilder {
    #[cfg_attr(not(unix), allow(unused_mut, reason = "there the parent's access list is inherited"))]
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder
}

/// Removes a folder, also where what is in it was made read-only, as Go's modules and overlay work folders are.
pub fn remove_tree(top: &Path) -> io::Result<()> {
    let Ok(_entry) = top.consult().symlink_metadata() else { return Ok(()) };
    // In a shared temp folder, another user can take a name once it is free.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::uid(&_entry) != rustix::process::geteuid().as_raw() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    if fs::remove_dir_all(top).is_ok() {
        return Ok(());
    }
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        #[cfg(unix)]
        let _ = fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
        pending.extend(
            children(&folder)
                .into_iter()
                .filter(|path| path.consult().symlink_metadata().is_ok_and(|entry| entry.is_dir())),
        );
    }
    fs::remove_dir_all(top)
}

pub fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A file name that stands for this path.
pub fn name_for(path: &Path) -> String {
    digest(path.as_os_str().as_encoded_bytes())[..NAME_DIGITS].to_owned()
}

pub fn is_name_for_a_path(name: &std::ffi::OsStr) -> bool {
    name.len() == NAME_DIGITS && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit)
}

#[cfg(unix)]
pub(crate) fn from_bytes(bytes: &[u8]) -> PathBuf {
    <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
}

#[cfg(not(unix))]
pub(crate) fn from_bytes(bytes: &[u8]) -> PathBuf {
    String::from_utf8_lossy(bytes).into_owned().into()
}

/// For `#[serde(with)]`: serde's own form of a path refuses names that aren't UTF-8.
pub mod raw_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(from).map(PathBuf::from)
    }
}

/// The same for a list.
pub mod raw_paths {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().map(|path| path.as_os_str()))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::<OsString>::deserialize(from)?.into_iter().map(PathBuf::from).collect())
    }
}
