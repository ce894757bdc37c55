//! Reads git's index, and amends the skip-worktree marks and the times in it. See gitformat-index(5).

use std::path::Path;

use sha1::Sha1;
use sha2::{Digest, Sha256};

/// An entry's times, ids, mode and size, which come before its hash.
const STATUS: usize = 40;
const INODE: usize = 20;
const MODE: std::ops::Range<usize> = 24..28;
const HAS_MORE_FLAGS: u16 = 0x4000;
const SKIP_WORKTREE: u16 = 0x4000;
const NAME_LENGTH: u16 = 0xfff;
/// The extensions that hold offsets. They only speed reading up.
const OFFSETS: [&[u8]; 2] = [b"EOIE", b"IEOT"];

/// Whether this rename is the one by which git replaces an index.
pub fn is_update(from: &Path, to: &Path) -> bool {
    from.ends_with("index.lock") && to.ends_with("index")
}

/// What git notes of a file to tell that it is unchanged, but for its mode and size.
pub struct Status {
    pub changed: [u32; 2],
    pub modified: [u32; 2],
    /// Its device and inode.
    pub file: [u32; 2],
    pub owner: [u32; 2],
}

/// Whether a path is to have the mark.
type Marks<'a> = &'a dyn Fn(&[u8]) -> Option<bool>;
/// The status for a path that has this inode noted.
type Statuses<'a> = &'a dyn Fn(&[u8], u32) -> Option<Status>;

/// `None` if the index is like that already, or is no index.
pub fn amended(index: &[u8], wanted: Marks, status: Statuses) -> Option<Vec<u8>> {
    let new = rewrite::<Sha1>(index, wanted, status).or_else(|| rewrite::<Sha256>(index, wanted, status));
    new.filter(|new| new != index)
}

/// The paths that have the mark.
pub fn marked(index: &[u8]) -> Option<Vec<Vec<u8>>> {
    in_any_hash(index, |names: &mut Vec<_>, entry| {
        names.extend((entry.more & SKIP_WORKTREE != 0).then(|| entry.name.into()))
    })
}

fn number<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

/// The paths that it has.
pub fn names(index: &[u8]) -> Option<Vec<Vec<u8>>> {
    in_any_hash(index, |names: &mut Vec<_>, entry| names.push(entry.name.into()))
}

/// Visits each path, in order, with the id of its content. `start` need not be the whole index.
pub fn objects_in(start: &[u8], mut visit: impl FnMut(&[u8], &[u8])) {
    for hash_length in [Sha1::output_size(), Sha256::output_size()] {
        let mut fits = false;
        read_entries(start, hash_length, |entry| {
            fits = true;
            visit(entry.name, &entry.head[STATUS..]);
        });
        if fits {
            return;
        }
    }
}

pub fn is_object_of(id: &[u8], content: &[u8]) -> bool {
    let object = [format!("blob {}\0", content.len()).as_bytes(), content].concat();
    *id == Sha1::digest(&object)[..] || *id == Sha256::digest(&object)[..]
}

/// A digest of its paths, modes, objects and marks, without the times that git notes in it.
pub fn digest_of_staged(index: &[u8]) -> Option<String> {
    let add = |all: &mut Vec<u8>, entry: Entry| {
        let flags = [entry.flags, entry.more].map(u16::to_be_bytes);
        all.extend([&entry.head[MODE], &entry.head[STATUS..], flags.as_flattened(), entry.name].concat());
    };
    in_any_hash(index, add).map(|all| crate::files::digest(&all))
}

fn in_any_hash<T: Default>(index: &[u8], add: impl Fn(&mut T, Entry)) -> Option<T> {
    [Sha1::output_size(), Sha256::output_size()].into_iter().find_map(|hash_length| {
        let mut all = T::default();
        read_entries(index, hash_length, |entry| add(&mut all, entry)).map(|_| all)
    })
}

struct Entry<'a> {
    /// Its status and its hash.
    head: &'a [u8],
    flags: u16,
    more: u16,
    name: &'a [u8],
    stored_name: &'a [u8],
}

fn version(index: &[u8]) -> Option<u32> {
    Some(u32::from_be_bytes(number(&mut index.strip_prefix(b"DIRC")?)?)).filter(|version| (2..=4).contains(version))
}

fn padding(version: u32, length: usize) -> usize {
    if version == 4 { 0 } else { length.next_multiple_of(8) - length }
}

/// Returns what follows them.
fn read_entries(index: &[u8], hash_length: usize, mut visit: impl FnMut(Entry)) -> Option<&[u8]> {
    let (version, mut rest, mut name) = (version(index)?, index.get(8..)?, Vec::new());
    for _ in 0..u32::from_be_bytes(number(&mut rest)?) {
        let left = rest.len();
        let head = rest.split_off(..STATUS + hash_length)?;
        let flags = u16::from_be_bytes(number(&mut rest)?);
        let more = if flags & HAS_MORE_FLAGS == 0 { 0 } else { u16::from_be_bytes(number(&mut rest)?) };
        let stored_name = next_name(&mut rest, &mut name, version)?;
        rest.split_off(..padding(version, left - rest.len()))?;
        if usize::from(flags & NAME_LENGTH) != name.len().min(NAME_LENGTH.into()) {
            return None;
        }
        visit(Entry { head, flags, more, name: &name, stored_name });
    }
    Some(rest)
}

fn rewrite<Hash: Digest>(index: &[u8], wanted: Marks, status: Statuses) -> Option<Vec<u8>> {
    let hash_length = <Hash as Digest>::output_size();
    let (body, sum) = index.split_at_checked(index.len().checked_sub(hash_length)?)?;
    let is_intact = sum.iter().all(|&byte| byte == 0) || Hash::digest(body)[..] == *sum;
    let version = version(body).filter(|_| is_intact)?;
    let (mut new, mut has_changed) = ([b"DIRC", &version.max(3).to_be_bytes(), body.get(8..12)?].concat(), false);
    let mut rest = read_entries(body, hash_length, |Entry { head, flags, more: old, name, stored_name }| {
        let start = new.len();
        new.extend(head);
        let inode = number(&mut &head[INODE..]).map(u32::from_be_bytes);
        if let Some(Status { changed, modified, file, owner }) = inode.and_then(|inode| status(name, inode)) {
            let bytes = |numbers: &[[u32; 2]]| {
                numbers.as_flattened().iter().flat_map(|it| it.to_be_bytes()).collect::<Vec<_>>()
            };
            new[start..][..MODE.start].copy_from_slice(&bytes(&[changed, modified, file]));
            new[start..][MODE.end..][..8].copy_from_slice(&bytes(&[owner]));
            has_changed = true;
        }
        let more = wanted(name).map_or(old, |is_marked| old & !SKIP_WORKTREE | (u16::from(is_marked) * SKIP_WORKTREE));
        has_changed |= more != old;
        match more {
            0 => new.extend((flags & !HAS_MORE_FLAGS).to_be_bytes()),
            _ => new.extend([flags | HAS_MORE_FLAGS, more].map(u16::to_be_bytes).as_flattened()),
        }
        new.extend(stored_name);
        new.resize(new.len() + padding(version, new.len() - start), 0);
    })?;
    while !rest.is_empty() {
        let length = u32::from_be_bytes(number(&mut rest.get(4..)?)?) as usize;
        let extension = rest.split_off(..8 + length)?;
        new.extend(if OFFSETS.contains(&&extension[..4]) { &[] } else { extension });
    }
    new.extend(Hash::digest(&new));
    Some(if has_changed { new } else { index.into() })
}

/// Makes `name` the next entry's, and gives that as it is stored. Version 4 stores how it differs from the last.
fn next_name<'a>(rest: &mut &'a [u8], name: &mut Vec<u8>, version: u32) -> Option<&'a [u8]> {
    let digits = if version == 4 { rest.iter().take(4).position(|byte| byte & 0x80 == 0)? + 1 } else { 0 };
    let dropped = rest[..digits]
        .iter()
        .fold(None, |sum: Option<usize>, byte| Some(sum.map_or(0, |sum| (sum + 1) << 7) + usize::from(byte & 0x7f)));
    let end = digits + rest[digits..].iter().position(|&byte| byte == 0)?;
    name.truncate(name.len().checked_sub(dropped.unwrap_or(name.len()))?);
    name.extend(&rest[digits..end]);
    rest.split_off(..=end)
}
