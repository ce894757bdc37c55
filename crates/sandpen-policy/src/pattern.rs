//! Path patterns: `*` within one name, `**` across names.
//!
//! A glob library answers only "does this path match". Renames and links also need "could anything below it match",
//! and compiling regular expressions would cost more than the rest of start-up.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::sources::Consult;

/// A pattern with more `**` next to other text than this is cut short at the next one.
const SPLITS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pattern {
    names: Vec<Vec<u8>>,
}

/// Whether `name` fits `pattern`, in which `*` stands for any text. Never worse than quadratic.
pub fn wildcard(pattern: &[u8], name: &[u8], fold_case: bool) -> bool {
    // The ends tell most names apart.
    let may_fit = |ours: Option<&u8>, theirs: Option<&u8>| {
        ours.is_none_or(|ours| *ours == b'*' || theirs.is_some_and(|theirs| ours.eq_ignore_ascii_case(theirs)))
    };
    may_fit(pattern.first(), name.first())
        && may_fit(pattern.last(), name.last())
        && wildcard_by(pattern, name, |a, b| if fold_case { a.eq_ignore_ascii_case(b) } else { a == b })
}

/// The same, where `fits` compares the text between two stars with a part of the name that is as long.
pub fn wildcard_by(pattern: &[u8], name: &[u8], fits: impl Fn(&[u8], &[u8]) -> bool) -> bool {
    let mut pieces = pattern.split(|&byte| byte == b'*');
    let first = pieces.next().unwrap_or_default();
    let Some(last) = pieces.next_back() else { return first.len() == name.len() && fits(first, name) };
    let Some(end) = name.len().checked_sub(last.len()).filter(|&end| end >= first.len()) else { return false };
    let mut middle = &name[first.len()..end];
    fits(first, &name[..first.len()])
        && fits(last, &name[end..])
        && pieces.filter(|piece| !piece.is_empty()).all(|piece| {
            let found = middle.windows(piece.len()).position(|window| fits(piece, window));
            found.map(|at| middle = &middle[at + piece.len()..]).is_some()
        })
}

/// The same matches, with each `**` a name of its own.
pub fn spread(glob: &str) -> Vec<String> {
    let mut done = vec![String::new()];
    for (index, name) in glob.split('/').enumerate() {
        let pieces: Vec<_> = if name == "**" { vec![name] } else { name.split("**").collect() };
        done.iter_mut().for_each(|path| path.extend([if index == 0 { "" } else { "/" }, pieces[0]]));
        for piece in &pieces[1..] {
            if done.len() >= 1 << SPLITS {
                return done.into_iter().map(|path| path + "*").collect();
            }
            let piece = piece.trim_start_matches('*');
            done = done.iter().flat_map(|path| [format!("{path}*{piece}"), format!("{path}*/**/*{piece}")]).collect();
        }
    }
    done
}

impl Pattern {
    /// Splits a path into the part before its first wildcard and the pattern from there on.
    pub fn split(path: &Path) -> (PathBuf, Option<Self>) {
        let mut parts = path.iter().peekable();
        let plain = std::iter::from_fn(|| parts.next_if(|name| !name.as_encoded_bytes().contains(&b'*'))).collect();
        let names: Vec<_> = parts.map(|name| name.as_encoded_bytes().to_vec()).collect();
        (plain, (!names.is_empty()).then_some(Self { names }))
    }

    /// The pattern's names, for back ends that translate it.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.names.iter().map(Vec::as_slice)
    }

    /// Follows a relative path through the pattern.
    pub fn walk(&self, path: &Path, fold_case: bool) -> Progress<'_> {
        let mut start = Progress { pattern: self, fold_case, places: Vec::new() };
        start.enter(0);
        path.iter().fold(start, |progress, name| progress.step(name))
    }
}

/// How far a path has got in a pattern.
#[derive(Clone)]
pub struct Progress<'a> {
    pattern: &'a Pattern,
    fold_case: bool,
    /// Ascending indexes of the names that may come next.
    places: Vec<usize>,
}

impl Progress<'_> {
    /// The path, or a folder around it, matches.
    pub fn matched(&self) -> bool {
        self.places.last() == Some(&self.pattern.names.len())
    }

    /// Nothing at or below the path can match.
    pub fn hopeless(&self) -> bool {
        self.places.is_empty()
    }

    /// The pattern names this very folder on the way to a match, not just through `**`.
    pub fn on_the_way(&self) -> bool {
        self.places.iter().any(|&place| place > 0 && self.pattern.names[place - 1] != b"**")
    }

    pub fn step(&self, name: &OsStr) -> Self {
        if self.matched() {
            return self.clone();
        }
        let mut next = Self { places: Vec::new(), ..*self };
        for &place in &self.places {
            match &self.pattern.names[place][..] {
                b"**" => next.enter(place),
                part if wildcard(part, name.as_encoded_bytes(), self.fold_case) => next.enter(place + 1),
                _ => {}
            }
        }
        next
    }

    fn enter(&mut self, mut place: usize) {
        while self.places.last().is_none_or(|&last| last < place) {
            self.places.push(place);
            if self.pattern.names.get(place).is_none_or(|name| name != b"**") {
                break;
            }
            place += 1;
        }
    }

    /// Calls `found` with each topmost match below `folder`, which is where this progress stands, until it says stop.
    /// A folder that can't be listed might hold anything, so it counts as a match.
    pub fn search(&self, folder: &Path, found: &mut dyn FnMut(PathBuf) -> bool) -> bool {
        let mut pending = vec![(folder.to_owned(), self.clone())];
        while let Some((folder, progress)) = pending.pop() {
            let entries = match folder.consult().read_dir() {
                Ok(entries) => entries,
                Err(_) if !folder.consult().is_dir() => continue,
                Err(_) if found(folder.clone()) => return true,
                Err(_) => continue,
            };
            for entry in entries.flatten() {
                let next = progress.step(&entry.file_name());
                if next.matched() {
                    if found(entry.path()) {
                        return true;
                    }
                } else if !next.hopeless() && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push((entry.path(), next));
                }
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &str, path: &str) -> bool {
        let (plain, pattern) = Pattern::split(Path::new(pattern));
        Path::new(path).strip_prefix(plain).is_ok_and(|rest| pattern.unwrap().walk(rest, false).matched())
    }

    #[test]
    fn one_star_stays_in_a_name_and_two_cross_names() {
        for (pattern, path, expected) in [
            ("*.pem", "k.pem", true),
            ("*.pem", "a/k.pem", false),
            ("*.pem", "k.pem/inside", true),
            ("**/*.pem", "k.pem", true),
            ("**/*.pem", "a/b/.pem", true),
            ("**/.env", "a/.env.example", false),
            ("a/**/b/**/c", "a/x/b/b/y/c", true),
            ("a/**/b/**/c", "a/x/c", false),
            ("a*b*b", "ab", false),
            ("a*b*b", "abb", true),
            ("[a]*", "[a]x", true),
        ] {
            assert_eq!(matches(pattern, path), expected, "{pattern} on {path}");
        }
    }

    #[test]
    fn a_hostile_pattern_does_not_explode() {
        let pattern = format!("{}{}b", "**/a/".repeat(200), "*a".repeat(100));
        assert!(!matches(&pattern, &format!("{}{}", "a/".repeat(1000), "a".repeat(250))));
    }
}
