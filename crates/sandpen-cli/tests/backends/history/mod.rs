//! History: what a command changed can be seen and taken back.

mod exact;
mod later_work;
mod limits;
mod parting;
mod programs;
mod random;
mod reading;

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::common::{Done, Finish, Pen};

pub const STORE: &str = "~/.local/state/sandpen/history";

/// All that an undo promises of each entry.
#[derive(Clone, PartialEq)]
pub struct Tree(BTreeMap<PathBuf, String>);

impl Tree {
    fn of(top: &Path) -> Self {
        let (mut entries, mut first_names, mut pending) = (BTreeMap::new(), HashMap::new(), vec![top.to_owned()]);
        while let Some(path) = pending.pop() {
            let entry = path.symlink_metadata().unwrap();
            let mut names = [0; 1000];
            let length = rustix::fs::llistxattr(&path, &mut names[..]).unwrap_or(0);
            let mut attributes = BTreeMap::new();
            for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
                let mut value = [0; 1000];
                let length = rustix::fs::lgetxattr(&path, name, &mut value[..]).unwrap();
                attributes.insert(name.escape_ascii().to_string(), value[..length].escape_ascii().to_string());
            }
            let content = match entry.file_type() {
                kind if kind.is_file() => {
                    let first = first_names.entry(entry.ino()).or_insert(path.clone());
                    let bytes = std::fs::read(&path).unwrap();
                    format!("{} bytes, {}, as {first:?}", bytes.len(), &sandpen_policy::files::digest(&bytes)[..12])
                }
                _ => format!("{:?}", path.read_link().ok()),
            };
            let (mode, time) = (entry.mode(), (entry.mtime(), entry.mtime_nsec()));
            pending.extend(entry.is_dir().then(|| sandpen_policy::files::children(&path)).into_iter().flatten());
            entries.insert(path, format!("{mode:o} {time:?} {attributes:?} {content}"));
        }
        Self(entries)
    }

    /// A folder's time also moves with what leaves no step, such as a file that came and went.
    fn without_times_of_folders(mut self) -> Self {
        for entry in self.0.values_mut().filter(|entry| entry.starts_with("4")) {
            *entry = format!("{}{}", entry.split_once('(').unwrap().0, entry.split_once(')').unwrap().1);
        }
        self
    }

    #[track_caller]
    fn must_be(&self, wanted: &Self, when: &str) {
        let paths = self.0.keys().chain(wanted.0.keys().filter(|path| !self.0.contains_key(*path)));
        let differing = paths.filter(|path| self.0.get(*path) != wanted.0.get(*path));
        let line = |path| format!("{path:?}\n      is {:?}\n  wanted {:?}\n", self.0.get(path), wanted.0.get(path));
        let lines: String = differing.map(line).collect();
        assert!(lines.is_empty(), "{when}:\n{lines}");
    }
}

impl Pen {
    fn tree(&self) -> Tree {
        Tree::of(&self.workspace)
    }

    #[track_caller]
    fn undo(&self, arguments: &[&str]) -> Done {
        self.sandpen(&[&["undo"], arguments].concat()).finish()
    }

    #[track_caller]
    fn redo(&self) -> Done {
        self.sandpen(&["redo"]).finish()
    }

    /// The newest first.
    #[track_caller]
    pub fn steps(&self) -> Vec<Value> {
        self.sandpen(&["history", "--json"]).finish().exits(0).json()["steps"].as_array().unwrap().clone()
    }

    fn commands(&self) -> Vec<String> {
        self.steps().iter().map(|step| step["command"].as_str().unwrap().into()).collect()
    }

    /// The line must change something, and undo and redo must each give the exact tree.
    #[track_caller]
    fn round_trip(&self, line: &str, flags: &[&str]) {
        let before = self.tree();
        self.ok(line, flags);
        let after = self.tree();
        assert!(after != before, "it changed nothing: {line}");
        self.undo(&[]).ok();
        self.tree().must_be(&before, &format!("after the undo of {line}"));
        self.redo().ok();
        self.tree().must_be(&after, &format!("after the redo of {line}"));
        self.undo(&[]).ok();
        self.tree().must_be(&before, &format!("after the second undo of {line}"));
    }
}

/// A checkout with an edit that is not committed, and untracked, ignored, linked and empty things.
fn project() -> Pen {
    let pen = Pen::with_repo();
    pen.host(
        "echo '*.db' > .gitignore; mkdir -p src/deep empty; echo 'print(1)' > src/main.py; chmod 755 src/main.py
         echo deep > src/deep/file; git add -A; git commit -qm two; git branch topic; echo edit >> a.txt
         ln -s a.txt link; echo untracked > notes.md; echo rows > dev.db; chmod 600 dev.db",
    );
    pen
}
