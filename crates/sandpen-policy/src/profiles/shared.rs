//! What passes from one of an agent's state folders to another. Commands write in all of them, so no link is followed.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::files::{children, present, read_small};
use crate::sources::Consult;

/// Makes `path` another name of the newest of `others`. An agent that renews its login in place thereby renews it in
/// every running sandbox, and one that replaces the file does so for each next start. With `copies` it is a copy.
pub(super) fn bring_login(others: &[PathBuf], path: &Path, receipt: &Path, copies: bool) -> io::Result<()> {
    let changed = |path: &Path| path.consult().symlink_metadata().ok().filter(|file| file.is_file())?.modified().ok();
    // A time in the future would win over every later login.
    let now = SystemTime::now();
    let changed = |path: &Path| changed(path).filter(|time| *time <= now);
    let Some((time, newest)) = others.iter().filter_map(|other| Some((changed(other)?, other))).max() else {
        return Ok(());
    };
    let mark = format!("{time:?}");
    let has_logged_out = !present(path) && read_small(receipt).is_ok_and(|old| old == mark.as_bytes());
    if has_logged_out {
        return Ok(());
    }
    // A file that is just as new may be a link from before.
    let is_behind = changed(path) < Some(time) || copies && changed(path) == Some(time);
    if is_behind && !path.consult().symlink_metadata().is_ok_and(|old| old.is_dir()) {
        let aside = tempfile::tempdir_in(receipt.parent().unwrap_or(receipt))?;
        let draft = aside.path().join("new");
        match if copies { copy(newest, &draft) } else { fs::hard_link(newest, &draft) } {
            Ok(()) if changed(&draft).is_some() => fs::rename(&draft, path)?,
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    fs::write(receipt, mark)
}

/// Starts a workspace's folder as a copy of `common`: sessions and settings that were stored for all workspaces.
pub(super) fn start_from(common: &[PathBuf], folder: &Path) -> io::Result<()> {
    let draft = tempfile::tempdir_in(folder.parent().unwrap_or(folder))?;
    for source in common.iter().filter(|source| present(source)) {
        copy(source, &draft.path().join(source.file_name().unwrap_or_default()))?;
    }
    // Another start may have been faster.
    fs::rename(draft.path(), folder).or_else(|error| if present(folder) { Ok(()) } else { Err(error) })
}

fn copy(source: &Path, target: &Path) -> io::Result<()> {
    let found = source.consult().symlink_metadata()?;
    if found.is_dir() {
        fs::create_dir(target)?;
        children(source)
            .iter()
            .try_for_each(|child| copy(child, &target.join(child.file_name().unwrap_or_default())))?;
    } else if found.is_file() {
        let mut new = fs::File::create_new(target)?;
        io::copy(&mut crate::files::open_unlinked(source)?, &mut new)?;
        new.set_permissions(found.permissions())?;
        new.set_modified(found.modified()?)?;
    }
    Ok(())
}
