//! What history knows of git's own files.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use sandpen_policy::git::index;

const LARGEST_INDEX: u64 = 1 << 28;

pub fn is_index(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/index") && crate::places::git_folder_around(path).is_some()
}

pub fn read_index(file: &File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(LARGEST_INDEX).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// A digest of what an index stages. `git status` rewrites the file to note times, and that is nobody's work.
pub fn meaning(file: &File) -> Option<String> {
    index::digest_of_staged(&read_index(file)?)
}
