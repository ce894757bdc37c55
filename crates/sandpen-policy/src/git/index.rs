//! Sets and clears the skip-worktree mark in git's index. See gitformat-index(5).

use sha1::Sha1;
use sha2::{Digest, Sha256};

/// An entry's times, ids, mode and size, which come before its hash.
const STATUS: usize = 40;
const HAS_MORE_FLAGS: u16 = 0x4000;
const SKIP_WORKTREE: u16 = 0x4000;
const NAME_LENGTH: u16 = 0xfff;
/// The extensions that hold offsets. They only speed reading up.
const OFFSETS: [&[u8]; 2] = [b"EOIE", b"IEOT"];

/// The index with the marks that `wanted` gives for its paths. `None` if it has them already, or is no index.
pub fn with_marks(index: &[u8], wanted: &dyn Fn(&[u8]) -> Option<bool>) -> Option<Vec<u8>> {
    rewrite::<Sha1>(index, wanted).or_else(|| rewrite::<Sha256>(index, wanted)).filter(|new| new != index)
}

fn number<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    rest.split_off(..N)?.try_into().ok()
}

fn rewrite<Hash: Digest>(index: &[u8], wanted: &dyn Fn(&[u8]) -> Option<bool>) -> Option<Vec<u8>> {
    let hash_length = <Hash as Digest>::output_size();
    let (body, sum) = index.split_at_checked(index.len().checked_sub(hash_length)?)?;
    let is_intact = sum.iter().all(|&byte| byte == 0) || Hash::digest(body)[..] == *sum;
    let mut rest = body.strip_prefix(b"DIRC").filter(|_| is_intact)?;
    let version = Some(u32::from_be_bytes(number(&mut rest)?)).filter(|version| (2..=4).contains(version))?;
    let count = number(&mut rest)?;
    let (mut new, mut name, mut has_changed) =
        ([*b"DIRC", version.max(3).to_be_bytes(), count].concat(), vec![], false);
    let padding = |length: usize| if version == 4 { 0 } else { length.next_multiple_of(8) - length };
    for _ in 0..u32::from_be_bytes(count) {
        let (left, start) = (rest.len(), new.len());
        new.extend(rest.split_off(..STATUS + hash_length)?);
        let flags = u16::from_be_bytes(number(&mut rest)?);
        let old = if flags & HAS_MORE_FLAGS == 0 { 0 } else { u16::from_be_bytes(number(&mut rest)?) };
        let stored_name = next_name(&mut rest, &mut name, version)?;
        rest.split_off(..padding(left - rest.len()))?;
        if usize::from(flags & NAME_LENGTH) != name.len().min(NAME_LENGTH.into()) {
            return None;
        }
        let more = wanted(&name).map_or(old, |is_marked| old & !SKIP_WORKTREE | (u16::from(is_marked) * SKIP_WORKTREE));
        has_changed |= more != old;
        match more {
            0 => new.extend((flags & !HAS_MORE_FLAGS).to_be_bytes()),
            _ => new.extend([flags | HAS_MORE_FLAGS, more].map(u16::to_be_bytes).as_flattened()),
        }
        new.extend(stored_name);
        new.resize(new.len() + padding(new.len() - start), 0);
    }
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
