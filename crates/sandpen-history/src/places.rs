//! The folders that tools keep, and people don't read.

use std::ffi::OsStr;
use std::path::Path;

use sandpen_policy::catalog::{HANDMADE, HANDMADE_ENDINGS, REBUILDABLE, REBUILDABLE_UNLESS_HANDMADE};
use sandpen_policy::git::is_dot_git;

/// The outermost `.git` that is or holds this path.
pub fn git_folder_around(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|folder| is_dot_git(folder)).last()
}

/// Whether a build or an install makes this file again.
pub fn is_rebuildable(file: &Path, workspace: &Path) -> bool {
    let is_handmade = |top: &Path| {
        REBUILDABLE_UNLESS_HANDMADE.iter().any(|name| top.ends_with(name))
            && HANDMADE_ENDINGS.iter().any(|ending| file.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
    };
    file.parent().and_then(|folder| rebuildable_around(folder, workspace)).is_some_and(|top| !is_handmade(top))
}

/// Whether that goes for all in this folder. Cargo and others mark theirs.
pub fn is_wholly_rebuildable(folder: &Path, workspace: &Path) -> bool {
    let is_named = |names: &[&str]| names.iter().any(|name| folder.ends_with(name));
    (is_named(REBUILDABLE) || is_named(REBUILDABLE_UNLESS_HANDMADE) && folder.join("CACHEDIR.TAG").is_file())
        && rebuildable_around(folder, workspace).is_some()
}

/// The outermost folder that a build or an install makes again, and that is or holds `path`. The names that it shares with the workspace don't count.
pub fn rebuildable_around<'a>(path: &'a Path, workspace: &Path) -> Option<&'a Path> {
    let shared = path.iter().zip(workspace).take_while(|(a, b)| a == b).count();
    let is_in = |list: &[&str], name: &OsStr| list.iter().any(|known| name == *known);
    let mut is_handmade = !path.starts_with(workspace);
    let depth = path.iter().skip(shared).position(|name| {
        is_handmade |= is_in(HANDMADE, name);
        is_in(REBUILDABLE, name) || !is_handmade && is_in(REBUILDABLE_UNLESS_HANDMADE, name)
    })?;
    let top = path.ancestors().nth(path.iter().count() - shared - depth - 1)?;
    git_folder_around(top).is_none().then_some(top)
}

/// Either of those around this path. A plain file may have such a name too.
pub fn kept_by_tools<'a>(path: &'a Path, workspace: &Path) -> Option<&'a Path> {
    rebuildable_around(path.parent()?, workspace).or(git_folder_around(path.parent()?))
}
