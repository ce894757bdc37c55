//! `mktemp`, Java, Foundation and `xcrun` pass over TMPDIR, and ask the system for the user's temp and cache folders.
//! Those stay closed. One variable has the system answer with a subfolder of each, as it does for Safari's processes.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;

use sandpen_policy::{Effect, Found, Plan, Reason, Rule, resolve};

use super::super::sys::user_folder;
use crate::caches::TempTree;

/// The subfolders last as long as what this returns.
pub fn make_private(plan: &mut Plan) -> io::Result<[TempTree; 2]> {
    let real = |which| user_folder(which).map(|folder| resolve(&folder).path);
    let temp = TempTree::new_in(&real(libc::_CS_DARWIN_USER_TEMP_DIR)?)?;
    let name = temp.path().file_name().unwrap_or_default().to_owned();
    let cache = real(libc::_CS_DARWIN_USER_CACHE_DIR)?.join(&name);
    DirBuilder::new().mode(0o700).create(&cache)?;
    let folders = [temp, TempTree::at(cache)];
    for folder in &folders {
        plan.rules.add(Rule::built_in(folder.path().into(), Found::Folder, Effect::Scratch, Reason::Private));
    }
    plan.env.insert("DIRHELPER_USER_DIR_SUFFIX".into(), name);
    Ok(folders)
}
