//! The real path that a name leads to, with the links on the way. The path need not exist.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf, Prefix};

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::files::{names_if_few, raw_path};
use crate::sources::Consult;
use crate::stuck::Mounts;

const MOST_LINKS: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    #[serde(with = "raw_path")]
    pub target: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Found {
    Nothing,
    Folder,
    File,
}

#[derive(Clone, Debug)]
pub struct Resolved {
    pub path: PathBuf,
    pub found: Found,
    pub links: Vec<Link>,
}

impl Resolved {
    pub fn exists(&self) -> bool {
        self.found != Found::Nothing
    }
}

/// Remembers what it has found: a plan's paths share their folders, and many are named twice.
#[derive(Default)]
pub struct Resolver {
    known: HashMap<OsString, Resolved>,
    /// The names in some folders, in lower case.
    listed: HashMap<OsString, HashSet<OsString>>,
    /// Nothing is found in those that don't answer.
    pub mounts: Mounts,
}

pub fn resolve(path: &Path) -> Resolved {
    Resolver::default().resolve(path)
}

impl Resolver {
    pub fn around(mounts: Mounts) -> Self {
        Self { mounts, ..Self::default() }
    }

    /// For a real folder in which many usual names will be looked for, most of them in vain.
    pub fn list(&mut self, folder: &Path) {
        let names = names_if_few(folder);
        let lowered = |mut name: OsString| {
            name.make_ascii_lowercase();
            name
        };
        self.listed.extend(names.map(|names| (folder.into(), names.into_iter().map(lowered).collect())));
    }

    /// A file system may have other spellings for a name that isn't ASCII, and Windows has short names.
    pub fn is_unlisted(&self, folder: &Path, name: &OsStr) -> bool {
        let names = self.listed.get(folder.as_os_str()).filter(|_| cfg!(unix) && name.is_ascii());
        names.is_some_and(|names| !names.contains(&name.to_ascii_lowercase()))
    }

    /// `path` is absolute.
    pub fn resolve(&mut self, path: &Path) -> Resolved {
        if let Some(known) = self.known.get(path.as_os_str()) {
            return known.clone();
        }
        let found = self.look_up(path);
        if found.exists() {
            self.known.insert(path.into(), found.clone());
        }
        found
    }

    fn look_up(&mut self, path: &Path) -> Resolved {
        let mut parts = path.components();
        let (Some(last @ (Component::Normal(_) | Component::ParentDir)), parent) = (parts.next_back(), parts.as_path())
        else {
            let mut root = Resolved { path: PathBuf::new(), found: Found::Folder, links: Vec::new() };
            path.components().for_each(|part| step(&mut root, part, &mut self.mounts));
            return root;
        };
        let with_room = |folder: &Resolved| {
            let mut roomy = PathBuf::with_capacity(path.as_os_str().len());
            roomy.as_mut_os_string().push(&folder.path);
            Resolved { path: roomy, found: folder.found, links: folder.links.clone() }
        };
        let mut at = self.known.get(parent.as_os_str()).map(with_room).unwrap_or_else(|| {
            let folder = self.look_up(parent);
            with_room(self.known.entry(parent.into()).or_insert(folder))
        });
        if matches!(last, Component::Normal(name) if self.is_unlisted(&at.path, name)) {
            at.found = Found::Nothing;
        }
        step(&mut at, last, &mut self.mounts);
        at
    }
}

fn step(at: &mut Resolved, part: Component, mounts: &mut Mounts) {
    match part {
        Component::CurDir => {}
        Component::Prefix(prefix) => at.path.push(plain(prefix.kind()).unwrap_or_else(|| prefix.as_os_str().into())),
        Component::RootDir => at.path.push(part),
        Component::ParentDir => {
            at.path.pop();
            at.found = if !mounts.stuck.iter().any(|stuck| at.path.starts_with(stuck)) && at.path.consult().is_dir() {
                Found::Folder
            } else {
                Found::Nothing
            };
        }
        Component::Normal(name) => {
            at.path.push(name);
            // `PROGRA~1` is a second name of a folder.
            if cfg!(windows) && name.as_encoded_bytes().contains(&b'~') && !at.path.consult().is_symlink() {
                let long = at.path.consult().canonicalize().unwrap_or_default();
                long.file_name().inspect(|long| at.path.set_file_name(long));
            }
            let may_look = at.found == Found::Folder && !mounts.is_stuck(&at.path);
            let entry = may_look.then(|| at.path.consult().symlink_metadata().ok()).flatten();
            at.found = match entry {
                Some(entry) if entry.is_symlink() => return follow(at, mounts),
                Some(entry) if entry.is_dir() => Found::Folder,
                Some(_) => Found::File,
                None => Found::Nothing,
            };
        }
    }
}

/// Windows has several spellings for a drive or a share, and links use the long one. Rules must agree on one.
fn plain(prefix: Prefix) -> Option<OsString> {
    match prefix {
        Prefix::Disk(letter) | Prefix::VerbatimDisk(letter) => {
            Some(format!("{}:", char::from(letter.to_ascii_uppercase())).into())
        }
        Prefix::UNC(server, share) | Prefix::VerbatimUNC(server, share) => {
            Some([r"\\".as_ref(), server, r"\".as_ref(), share].into_iter().collect())
        }
        Prefix::Verbatim(_) | Prefix::DeviceNS(_) => None,
    }
}

fn follow(at: &mut Resolved, mounts: &mut Mounts) {
    match at.path.consult().read_link() {
        Ok(target) if at.links.len() < MOST_LINKS => {
            at.links.push(Link { path: at.path.clone(), target: target.clone() });
            at.path.pop();
            target.components().for_each(|part| step(at, part, mounts));
        }
        _ => at.found = Found::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drive_or_a_share_has_one_spelling() {
        let (server, share) = ("files".as_ref(), "team".as_ref());
        for (prefix, expected) in [
            (Prefix::Disk(b'c'), "C:"),
            (Prefix::VerbatimDisk(b'C'), "C:"),
            (Prefix::UNC(server, share), r"\\files\team"),
            (Prefix::VerbatimUNC(server, share), r"\\files\team"),
        ] {
            assert_eq!(plain(prefix).unwrap(), expected);
        }
    }
}
