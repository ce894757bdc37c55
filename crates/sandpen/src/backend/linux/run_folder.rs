//! The launcher's hold on the folder that has a `landlock` sandbox's temp files.

use std::io;
use std::path::{Path, PathBuf};

use sandpen_policy::Plan;

use crate::backend::{Context, unmounted};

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
        sandpen_confine::run_folder::clear(&self.0);
    }
}
