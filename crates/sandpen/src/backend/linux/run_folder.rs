//! The real folder that holds a `landlock` sandbox's temp files and sandpen's own.
//!
//! The launcher only names it. The init makes it, so that whichever of the two is killed, and whenever, the other one
//! knows of it and clears it away.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sandpen_policy::Plan;
use sandpen_policy::files::children;

use super::protocol::Setup;
use crate::backend::{Context, unmounted};
use crate::caches::remove_tree;

/// The launcher's hold on it.
pub struct RunFolder(PathBuf);

impl RunFolder {
    pub fn name(plan: &mut Plan, context: &Context) -> io::Result<Self> {
        unmounted::name_run_folder(plan, context).map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for RunFolder {
    fn drop(&mut self) {
        clear(&self.0);
    }
}

impl Setup {
    fn folder_to_make(&self) -> Option<&Path> {
        self.run_folder.as_deref().filter(|_| self.generation == 0).map(Path::new)
    }

    pub fn make_run_folder(&self) -> io::Result<()> {
        let Some(run) = self.folder_to_make() else { return Ok(()) };
        unmounted::make_run_folder(run, &self.plan)?;
        let shadows = self.plan.shadow_folder();
        if shadows.starts_with(run) { fs::create_dir(shadows) } else { Ok(()) }
    }

    pub fn clear_run_folder(&self) {
        self.folder_to_make().into_iter().for_each(clear);
    }
}

/// Where the new names in one of the host's temp folders really are.
pub fn private_twin(run: &Path, shared: &Path) -> PathBuf {
    run.join(unmounted::TEMP).join(shared.to_string_lossy().replace('/', "."))
}

/// Whether `path` is such a folder, of any sandbox.
pub fn is_twin_of(path: &Path, shared: &Path) -> bool {
    path.ancestors().nth(2).is_some_and(|run| unmounted::is_run_folder(run) && path == private_twin(run, shared))
}

/// The links that lead there go first, since only the folder's content names them.
fn clear(run: &Path) {
    for twin in children(&run.join(unmounted::TEMP)) {
        let shared = PathBuf::from(twin.file_name().unwrap_or_default().to_string_lossy().replace('.', "/"));
        for target in if shared.is_absolute() { children(&twin) } else { Vec::new() } {
            let link = shared.join(target.file_name().unwrap_or_default());
            if link.read_link().is_ok_and(|found| found == target) {
                let _ = fs::remove_file(link);
            }
        }
    }
    let _ = remove_tree(run);
}
