//! Copying and comparing files' content. Holes stay holes, and cost nothing.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::SeekFrom;
use rustix::io::Errno;

const PIECE: u64 = 64 << 10;

/// The next stretch at or after `start` that is no hole.
fn data(file: &File, start: u64, size: u64) -> Option<Range<u64>> {
    let found = match rustix::fs::seek(file, SeekFrom::Data(start)) {
        Ok(start) => start..rustix::fs::seek(file, SeekFrom::Hole(start)).unwrap_or(size).min(size),
        Err(Errno::NXIO) => return None,
        Err(_) => start..size,
    };
    Some(found).filter(|found| !found.is_empty())
}

/// Into an empty file.
pub fn copy(mut from: &File, mut to: &File, size: u64) -> io::Result<()> {
    if size <= PIECE {
        let mut bytes = vec![0; size as usize];
        return from.read_exact_at(&mut bytes, 0).and_then(|()| to.write_all_at(&bytes, 0));
    }
    if crate::system::share_blocks(to, from).is_ok() {
        return Ok(());
    }
    let mut done = 0;
    while let Some(stretch) = data(from, done, size) {
        from.seek(io::SeekFrom::Start(stretch.start))?;
        to.seek(io::SeekFrom::Start(stretch.start))?;
        io::copy(&mut from.take(stretch.end - stretch.start), &mut to)?;
        done = stretch.end;
    }
    to.set_len(size)
}

/// Both have this size. What can't be read differs.
pub fn is_same(a: &File, b: &File, size: u64) -> bool {
    let mut pieces = [(); 2].map(|()| vec![0; size.min(PIECE) as usize]);
    let mut done = 0;
    while let Some(stretch) = [a, b].into_iter().filter_map(|file| data(file, done, size)).min_by_key(|it| it.start) {
        for start in stretch.clone().step_by(PIECE as usize) {
            let [ours, theirs] = pieces.each_mut().map(|piece| &mut piece[..(stretch.end - start).min(PIECE) as usize]);
            if a.read_exact_at(ours, start).and(b.read_exact_at(theirs, start)).is_err() || ours != theirs {
                return false;
            }
        }
        done = stretch.end;
    }
    true
}
