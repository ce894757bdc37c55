//! Readable folders that have something hidden in them. Landlock allows their other entries one by one, so a running
//! sandbox can't read what the host adds there later, or replaces.

use std::collections::HashSet;
use std::fs::DirEntry;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sandpen_confine::compile::landlock::Domains;
use sandpen_confine::compile::mediation::{Mediation, shows_host};
use sandpen_confine::kernel::Kernel;
use sandpen_policy::{Access, Backend, Plan, Reason};

use super::drift::copy_in;

/// As they were at the start.
pub struct SplitFolders(Vec<Folder>);

struct Folder {
    path: PathBuf,
    changed: Option<SystemTime>,
    inodes: HashSet<u64>,
}

fn changed(folder: &Path) -> Option<SystemTime> {
    folder.metadata().and_then(|folder| folder.modified()).ok()
}

/// A link needs no rule.
fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> {
    let all = folder.read_dir().into_iter().flatten().flatten();
    all.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
}

impl SplitFolders {
    /// `plan` is fitted to its back end.
    pub fn of(plan: &Plan) -> Self {
        let is_native = matches!(plan.backend, Backend::Namespaces | Backend::Bubblewrap | Backend::Landlock);
        let domains = is_native.then(|| Domains::of(plan, &Mediation::new(plan, Kernel::probe()), Path::new("/")));
        let split = domains.flatten().into_iter().flat_map(|domains| domains.split);
        let folder = |path: &Path| Folder {
            path: path.into(),
            changed: changed(path),
            inodes: entries(path).map(|entry| entry.ino()).collect(),
        };
        Self(split.filter(|path| shows_host(&plan.rules, path)).map(folder).collect())
    }

    /// What a new sandbox could read there, and this one can't.
    pub fn newcomers(&self, fresh: &Plan) -> Vec<PathBuf> {
        let folders = self.0.iter().filter(|folder| changed(&folder.path) != folder.changed);
        let new =
            folders.flat_map(|folder| entries(&folder.path).filter(|entry| !folder.inodes.contains(&entry.ino())));
        let is_readable = |path: &PathBuf| {
            fresh.rules.allows(Access::Read, path)
                && !copy_in(fresh, path).is_some_and(|file| file.differs)
                && rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok()
        };
        new.map(|entry| entry.path()).filter(is_readable).collect()
    }
}

/// Tools fail without the system's files and their settings. A granted home gets new files too often to act on each, and
/// the system's folders have editors' swap files and locks.
pub fn is_needed(fresh: &Plan, path: &Path) -> bool {
    let is_dotted = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    fresh.rules.around(path).any(|rule| rule.path == path)
        || !is_dotted && fresh.rules.decide(Access::Read, path).0.is_some_and(|rule| rule.reason != Reason::Asked)
}
