//! Finds the files that a rule misses only by letter case.

use std::collections::{HashMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::files::{names_if_few, present};
use crate::pattern::Pattern;
use crate::sources::Consult;

/// How many folders one pattern is followed into. Every start pays for them.
const FOLDERS: usize = 32;

/// The names in each folder; `None` for a large one.
#[derive(Default)]
pub(super) struct Listings(HashMap<PathBuf, Option<Rc<[OsString]>>>);

impl Listings {
    /// Nothing, if the path or pattern matches as it is.
    pub fn in_another_case(&mut self, rule: &Path) -> Vec<PathBuf> {
        let (plain, pattern) = Pattern::split(rule);
        let rest = rule.strip_prefix(&plain).unwrap_or(rule);
        let mut found = self.recased(&plain);
        if let Some(pattern) = pattern {
            found = found.into_iter().map(|folder| folder.join(rest)).collect();
            found.extend(self.near_matches(&plain, &pattern, rest));
        }
        found
    }

    fn names(&mut self, folder: &Path) -> Option<Rc<[OsString]>> {
        self.0.entry(folder.into()).or_insert_with(|| names_if_few(folder).map(Rc::from)).clone()
    }

    fn recased(&mut self, path: &Path) -> Vec<PathBuf> {
        let Some(start) = path.ancestors().find(|folder| present(folder)) else { return Vec::new() };
        let mut found = vec![start.to_owned()];
        for name in path.strip_prefix(start).into_iter().flatten() {
            let step = |folder: PathBuf| {
                let others = self.spellings(&folder, name);
                if others.is_empty() { vec![folder.join(name)] } else { others }
            };
            found = found.into_iter().flat_map(step).take(FOLDERS).collect();
        }
        found.retain(|other| other != path);
        found
    }

    fn spellings(&mut self, folder: &Path, name: &OsStr) -> Vec<PathBuf> {
        let text = name.to_string_lossy();
        let lower = text.to_lowercase();
        let Some(names) = self.names(folder) else {
            let first = lower.find(|c: char| c.is_ascii_alphabetic()).map_or(0, |at| at + 1);
            let usual = [lower[..first].to_ascii_uppercase() + &lower[first..], text.to_uppercase(), lower];
            return usual.iter().map(|name| folder.join(name)).filter(|path| present(path)).collect();
        };
        let is_same = |other: &&OsString| match name.is_ascii() {
            true => other.eq_ignore_ascii_case(name),
            false => other.to_string_lossy().to_lowercase() == lower,
        };
        names.iter().filter(is_same).map(|name| folder.join(name)).collect()
    }

    /// Most names are in lower case, so only a pattern with capitals is followed through `**`.
    fn near_matches(&mut self, top: &Path, pattern: &Pattern, text: &Path) -> Vec<PathBuf> {
        let lower = PathBuf::from(text.as_os_str().to_ascii_lowercase());
        let lowered = Pattern::split(&lower).1.filter(|lowered| lowered != pattern);
        let (mut pending, mut found) =
            (VecDeque::from([(PathBuf::new(), pattern.walk("".as_ref(), true))]), Vec::new());
        for _ in 0..FOLDERS {
            let Some((folder, progress)) = pending.pop_front() else { break };
            for name in self.names(&top.join(&folder)).iter().flat_map(|names| names.iter()) {
                let next = progress.step(name);
                let matches = |pattern: &Pattern| pattern.walk(&folder.join(name), false).matched();
                if next.matched() && matches(pattern) {
                    return Vec::new();
                } else if next.matched() {
                    found.push(top.join(if lowered.as_ref().is_some_and(matches) {
                        lower.clone()
                    } else {
                        folder.join(name)
                    }));
                } else if next.on_the_way() || lowered.is_some() && !next.hopeless() && name != ".git" {
                    let inner = folder.join(name);
                    if pending.len() < FOLDERS
                        && top.join(&inner).consult().symlink_metadata().is_ok_and(|entry| entry.is_dir())
                    {
                        pending.push_back((inner, next));
                    }
                }
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}
