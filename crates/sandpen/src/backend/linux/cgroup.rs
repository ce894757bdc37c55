//! Memory and process limits, held by a cgroup where the host lets us make one.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sandpen_policy::files::children;

const PREFIX: &str = "sandpen-";

/// Removed when dropped.
#[derive(Default)]
pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    /// False if the host has no place for it.
    pub fn limit_memory(&mut self, bytes: u64) -> bool {
        self.limit("memory", &|folder, unified| {
            let (limit, swap) = if unified {
                ("memory.max", ("memory.swap.max", 0))
            } else {
                ("memory.limit_in_bytes", ("memory.memsw.limit_in_bytes", bytes))
            };
            set(folder, limit, bytes)?;
            // The file is missing where swap isn't counted.
            let _ = set(folder, swap.0, swap.1);
            Ok(())
        })
    }

    pub fn limit_processes(&mut self, count: u32) -> bool {
        self.limit("pids", &|folder, _| set(folder, "pids.max", count.into()))
    }

    /// A process joins by writing `0` to each.
    pub fn member_lists(&self) -> io::Result<Vec<OwnedFd>> {
        let open = |folder: &PathBuf| {
            let list = File::options().write(true).open(folder.join("cgroup.procs"))?;
            list.lock()?;
            Ok(list.into())
        };
        self.0.iter().map(open).collect()
    }

    fn limit(&mut self, controller: &str, apply: &dyn Fn(&Path, bool) -> io::Result<()>) -> bool {
        places(controller).into_iter().any(|(parent, unified)| {
            // The unified hierarchy has one cgroup for all controllers.
            if let Some(known) = self.0.iter().find(|known| known.parent() == Some(&parent)) {
                return apply(known, unified).is_ok();
            }
            sweep(&parent);
            let made = tempfile::Builder::new().prefix(PREFIX).make_in(&parent, |path| fs::create_dir(path));
            let Some(folder) = made.ok().and_then(|made| made.into_temp_path().keep().ok()) else { return false };
            let applied = apply(&folder, unified).is_ok();
            if applied {
                self.0.push(folder);
            } else {
                let _ = fs::remove_dir(folder);
            }
            applied
        })
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.0.iter().for_each(|folder| _ = fs::remove_dir(folder));
    }
}

fn set(folder: &Path, name: &str, value: u64) -> io::Result<()> {
    io::Write::write_all(&mut File::options().write(true).open(folder.join(name))?, value.to_string().as_bytes())
}

/// Where a cgroup with this controller may go, and whether that is in the unified hierarchy.
fn places(controller: &str) -> Vec<(PathBuf, bool)> {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let mut places = Vec::new();
    for (controllers, path) in own.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")) {
        let folder = Path::new("/sys/fs/cgroup").join(controllers).join(path);
        if controllers.split(',').any(|name| name == controller) {
            places.push((folder, false));
        } else if controllers.is_empty() && folder.join("cgroup.controllers").exists() {
            // A cgroup with processes in it can't pass controllers down, so ours is a sibling, unless that would lift
            // a limit that the launcher is under.
            let limited = |name| fs::read_to_string(folder.join(name)).is_ok_and(|limit| limit.trim() != "max");
            let parent = folder.parent().filter(|_| !path.is_empty() && !limited("memory.max")).map(Path::to_owned);
            places.extend([Some(folder), parent].into_iter().flatten().map(|folder| (folder, true)));
        }
    }
    places
}

/// Removes what killed launchers left. A cgroup with a process in it can't be removed.
fn sweep(parent: &Path) {
    let is_ours =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()));
    let age = |path: &PathBuf| SystemTime::now().duration_since(path.metadata().ok()?.modified().ok()?).ok();
    // An idle sandbox has no process in its cgroup either, but holds it open and locked.
    let abandoned = |path: &PathBuf| File::open(path.join("cgroup.procs")).is_ok_and(|list| list.try_lock().is_ok());
    for path in children(parent).into_iter().filter(is_ours).filter(|path| age(path) > Some(Duration::from_secs(5))) {
        if abandoned(&path) {
            let _ = fs::remove_dir(path);
        }
    }
}
