//! Whether git tracks a `.env` file.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Notes, has_stand_in};
use crate::files::open_regular;
use crate::git::{Checkout, index};

const FIRST_READ: u64 = 32 << 10;
const LARGEST_INDEX: u64 = 256 << 20;

/// What has been read of each checkout's index.
#[derive(Default)]
pub struct Tracking(HashMap<PathBuf, Index>);

/// An index is sorted and can be large, so it is read only as far as needed.
#[derive(Default)]
struct Index {
    /// The ids of the paths that may be asked for.
    objects: HashMap<Vec<u8>, Vec<u8>>,
    last: Vec<u8>,
    length: u64,
    is_whole: bool,
}

impl Index {
    fn object(&mut self, file: &Path, wanted: &[u8]) -> Option<&[u8]> {
        let finder = memchr::memmem::Finder::new(".env");
        if finder.find(wanted).is_none() {
            *self = Self::default();
        }
        while !self.is_whole && *self.last < *wanted {
            let (length, mut start) = ((self.length * 16).clamp(FIRST_READ, LARGEST_INDEX), Vec::new());
            let _ = open_regular(file).and_then(|file| file.take(length).read_to_end(&mut start));
            (self.length, self.is_whole) = (length, length == LARGEST_INDEX || (start.len() as u64) < length);
            index::objects_in(&start, |name, id| {
                name.clone_into(&mut self.last);
                if name == wanted || finder.find(name).is_some() {
                    self.objects.insert(name.into(), id.into());
                }
            });
        }
        self.objects.get(wanted).map(Vec::as_slice)
    }
}

impl Tracking {
    /// A command can put any name in the index. So a file whose secrets were once hidden counts only if git has this
    /// very content, with the real values.
    pub fn has(&mut self, notes: &Notes, path: &Path, content: &[u8]) -> bool {
        let Some(checkout) = path.ancestors().skip(1).find_map(Checkout::at) else { return false };
        let names = path.strip_prefix(&checkout.top).unwrap_or(path).iter().map(|name| name.as_encoded_bytes());
        let (wanted, file) = (names.collect::<Vec<_>>().join(&b'/'), checkout.git.join("index"));
        let is_public = |id| !notes.files.contains(path) || index::is_object_of(id, content) && !has_stand_in(content);
        self.0.entry(checkout.git).or_default().object(&file, &wanted).is_some_and(is_public)
    }
}
