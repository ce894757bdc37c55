//! The real folder that holds a `landlock` sandbox's temp files and sandpen's own.
//!
//! The launcher only names it. The init makes it, so that whichever of the two is killed, and whenever, the other one
//! knows of it and clears it away.

use std::os::fd::{IntoRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use sandpen_policy::TEMP;
use sandpen_policy::files::{children, remove_tree};
use sandpen_policy::guard::unguarded::{RUN_PREFIX, UNGUARDED};

use crate::protocol::Setup;

impl Setup {
    fn folder_to_make(&self) -> Option<&Path> {
        self.run_folder.as_deref().filter(|_| self.generation == 0).map(Path::new)
    }

    pub fn make_run_folder(&self) -> io::Result<()> {
        let Some(run) = self.folder_to_make() else { return Ok(()) };
        self.plan.make_run_folder(run)?;
        std::os::unix::fs::symlink(".", run.join(key_of(run)))?;
        let link_caches = self.plan.link_cache_folder();
        if link_caches.starts_with(run) { fs::create_dir(link_caches) } else { Ok(()) }
    }

    /// Leaves the folder open at the spare descriptor, for every command to inherit: see `inside_only`.
    pub fn hand_down_run_folder(&self) -> io::Result<()> {
        let Some(run) = &self.run_folder else { return Ok(()) };
        let wanted = self.mediation.kernel.spare_fd as RawFd;
        let handed = rustix::io::fcntl_dupfd_cloexec(fs::File::open(run)?, wanted)?;
        rustix::io::fcntl_setfd(&handed, rustix::io::FdFlags::empty())?;
        if handed.into_raw_fd() == wanted { Ok(()) } else { Err(rustix::io::Errno::MFILE.into()) }
    }

    /// The real folder to mount at a temp folder's path, if generations share it.
    pub fn shared_temp(&self, path: &Path) -> Option<PathBuf> {
        let all = Path::new(self.temp_store.as_ref()?).join(UNGUARDED);
        let folder = all.join(sandpen_policy::files::name_for(path));
        let _ = fs::create_dir(all);
        // If this fails, so does the mount.
        if fs::create_dir(&folder).is_ok() {
            let _ = fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o1777));
        }
        Some(folder)
    }

    pub fn clear_run_folder(&self) {
        self.folder_to_make().into_iter().for_each(clear);
    }
}

/// Where the new names in one of the host's temp folders really are.
pub fn private_side(run: &Path, shared: &Path) -> PathBuf {
    run.join(TEMP).join(shared.to_string_lossy().replace('/', "."))
}

const OWN_DESCRIPTORS: &str = "/proc/self/fd";

/// An entry that only this run folder has, and that leads to the folder itself.
fn key_of(run: &Path) -> String {
    run.file_name().unwrap_or_default().to_string_lossy().replace(RUN_PREFIX, "")
}

fn keyed(run: &Path, path: &Path) -> PathBuf {
    [key_of(run).as_ref(), path.strip_prefix(run).unwrap_or(path)].iter().flat_map(|part: &&Path| part.iter()).collect()
}

/// A name for a path in the run folder that works only for a process that has the folder open at this descriptor.
/// To the host's programs, a link with such a target leads nowhere.
pub fn inside_only(run: &Path, spare_fd: u32, path: &Path) -> PathBuf {
    Path::new(OWN_DESCRIPTORS).join(spare_fd.to_string()).join(keyed(run, path))
}

/// The same for the link to a cache's store, which each sandbox that has the cache can follow.
pub fn way_to_cache(spare_fd: u32, cache: &Path) -> PathBuf {
    Path::new(OWN_DESCRIPTORS).join(spare_fd.to_string()).join(sandpen_policy::Plan::cache_link_name(cache))
}

pub fn is_inside_only(target: &Path) -> bool {
    target.starts_with(OWN_DESCRIPTORS)
}

/// The links that lead there go first, since only the folder's content names them.
pub fn clear(run: &Path) {
    for private in children(&run.join(TEMP)) {
        let shared = PathBuf::from(private.file_name().unwrap_or_default().to_string_lossy().replace('.', "/"));
        for target in if shared.is_absolute() { children(&private) } else { Vec::new() } {
            let link = shared.join(target.file_name().unwrap_or_default());
            if link.read_link().is_ok_and(|found| is_inside_only(&found) && found.ends_with(keyed(run, &target))) {
                let _ = fs::remove_file(link);
            }
        }
    }
    let _ = remove_tree(run);
}
