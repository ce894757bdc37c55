//! The folders in which each workspace's private caches are kept.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sandpen_policy::files::{
    Existing, children, is_name_for_a_path, private_folder, read_small, remove_tree, write_whole,
};
use sandpen_policy::{Machine, Plan};
use serde::{Deserialize, Serialize};

use crate::Error;

const RECORD: &str = "workspace.json";

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    workspace: String,
}

/// One workspace's private caches.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stored {
    /// Where they are.
    pub folder: PathBuf,
    /// Whose they are, if their record can be read.
    pub workspace: Option<PathBuf>,
    /// When a sandbox last started with them.
    pub used: Option<SystemTime>,
}

/// Held by a sandbox while it runs.
pub(crate) struct Claim {
    /// Shared among a workspace's sandboxes, so that their caches aren't cleared under them.
    pub in_use: File,
    /// The folder of all the user's caches, where their brokers keep notes.
    pub all: File,
}

/// Makes the workspace's folder. Without one, as in a read-only home, caches last only as long as the sandbox.
pub(crate) fn prepare(plan: &Plan) -> Option<Claim> {
    let (folder, record) = (&plan.cache_root, plan.cache_root.join(RECORD));
    let all = folder.parent()?;
    let content = serde_json::to_vec(&Record { version: 1, workspace: plan.workspace.display().to_string() }).ok()?;
    if !record.exists() {
        // A home that isn't there is not ours to make.
        private_folder().recursive(plan.home.is_dir() || !folder.starts_with(&plan.home)).create(folder).ok()?;
        // Another sandbox may have been quicker, and holds its lock on that file.
        if write_whole(&record, &content, Existing::Keep).is_err() && !record.exists() {
            let _ = fs::remove_dir(folder);
            return None;
        }
    } else if read_record(&record).is_none() {
        // In place, for the same reason. Two that do so at once write the same bytes.
        let mend = |mut file: File| file.write_all(&content).and_then(|()| file.set_len(content.len() as u64));
        let _ = File::options().write(true).open(&record).and_then(mend);
    }
    // Windows sets the time only of a file that is open for writing, and opens a folder only by a special flag.
    let in_use = File::options().read(true).write(cfg!(windows)).open(record).ok()?;
    in_use.lock_shared().ok()?;
    let _ = in_use.set_modified(SystemTime::now());
    Some(Claim { all: if cfg!(windows) { in_use.try_clone() } else { File::open(all) }.ok()?, in_use })
}

/// What the stand-ins in the workspace's `.env` files are made with. If it can't be stored, they are new for each run.
#[cfg(target_os = "linux")]
pub(crate) fn dotenv_key(plan: &Plan) -> io::Result<sandpen_policy::dotenv::Key> {
    let path = plan.cache_root.join("dotenv-key");
    let stored = || read_small(&path).ok()?.try_into().ok();
    if let Some(key) = stored() {
        return Ok(key);
    }
    let mut key = sandpen_policy::dotenv::Key::default();
    io::Read::read_exact(&mut File::open("/dev/urandom")?, &mut key)?;
    // Another sandbox may have been quicker, or the file is damaged.
    if write_whole(&path, &key, Existing::Keep).is_err() && stored().is_none() {
        let _ = write_whole(&path, &key, Existing::Refresh);
    }
    Ok(stored().unwrap_or(key))
}

/// Makes the folder that holds the link caches. If that can't be done, they are left out.
pub(crate) fn make_scratch(plan: &mut Plan) {
    let folder = plan.link_cache_folder();
    if plan.link_caches.iter().any(|link_cache| link_cache.in_use)
        // Another run may be making it just now.
        && (fs::create_dir(&folder).is_ok() || folder.is_dir())
    {
        plan.use_link_caches();
    } else {
        plan.link_caches.clear();
    }
}

fn read_record(path: &Path) -> Option<Record> {
    serde_json::from_slice(&read_small(path).ok()?).ok()
}

/// Every workspace's, also where the record is damaged or missing.
pub fn list() -> Result<Vec<Stored>, Error> {
    let read = |folder: PathBuf| {
        let path = folder.join(RECORD);
        let workspace = read_record(&path).map(|record| record.workspace.into());
        let is_ours = workspace.is_some() || is_name_for_a_path(folder.file_name()?) && folder.is_dir();
        let used = path.metadata().or_else(|_| folder.metadata()).and_then(|entry| entry.modified()).ok();
        is_ours.then_some(Stored { folder, workspace, used })
    };
    Ok(children(&Machine::current()?.cache_dir()).into_iter().filter_map(read).collect())
}

impl Stored {
    /// In bytes, as far as the folders can be listed.
    pub fn size(&self) -> u64 {
        self.files().map(|(_, entry)| entry.len()).sum()
    }

    /// The regular files in them.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, fs::Metadata)> + use<> {
        let mut pending = vec![self.folder.clone()];
        let entries = std::iter::from_fn(move || {
            let path = pending.pop()?;
            let entry = path.symlink_metadata().ok();
            pending.extend(entry.iter().filter(|entry| entry.is_dir()).flat_map(|_| children(&path)));
            Some(entry.map(|entry| (path, entry)))
        });
        entries.flatten().filter(|(_, entry)| entry.is_file())
    }

    /// False if a running sandbox uses them.
    pub fn remove(&self) -> io::Result<bool> {
        let record = match File::open(self.folder.join(RECORD)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened?),
        };
        if record.as_ref().is_some_and(|record| record.try_lock().is_err()) {
            return Ok(false);
        }
        #[cfg(windows)]
        crate::backend::windows::take_back(&self.folder)?;
        remove_tree(&self.folder).map(|()| true)
    }
}

/// A folder that only this user can enter, removed when dropped.
pub(crate) struct TempTree(PathBuf);

impl TempTree {
    /// Makes one with a name that can't be guessed.
    pub fn new_in(parent: &Path) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        Ok(Self(builder.prefix("sandpen-").tempdir_in(parent)?.keep()))
    }

    #[cfg(not(target_os = "linux"))]
    pub(crate) fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for TempTree {
    fn drop(&mut self) {
        let _ = remove_tree(&self.0);
    }
}
