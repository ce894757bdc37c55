//! `init` and `clone`: git makes the checkout in the temp folder, and it is brought to its place entry by entry.

use std::path::Path;
use std::{fs, io};

use sandpen_policy::files::{children, present};
use sandpen_policy::git::{by_name, is_dot_git, is_git_folder};
use sandpen_policy::resolve;

use super::arguments::Call;
use super::errand::Deed;
use super::real::{Git, finish};

/// `None` where git can do it alone, or has a better message.
pub fn make(git: &Git, call: &Call) -> Option<io::Result<u8>> {
    let (named, arguments) = call.destination()?;
    let (top, is_clone) = (resolve(&call.folder(&git.cwd).join(&named)).path, call.verb == "clone");
    let is_other_shape =
        call.has(&["--bare", "--mirror", "--separate-git-dir", "--git-dir", "--work-tree", "-h", "--help"]);
    if is_other_shape || is_clone && !children(&top).is_empty() || !git.is_guarded(&top.join(".git")) {
        return None;
    }
    let tell = |text: String| (!call.is_quiet()).then(|| println!("{text}"));
    if present(&top.join(".git")) {
        tell(format!("sandpen: {} is a repository already, and stays as it is", top.display()));
        return Some(Ok(0));
    }
    let work = || {
        let stage = tempfile::Builder::new().prefix("git-").tempdir_in(&git.temp)?;
        let staged = stage.path().join(top.file_name().unwrap_or_default());
        let mut command = git.with(&arguments);
        command.arg(&staged).stdout(if is_clone {
            std::process::Stdio::inherit()
        } else {
            std::process::Stdio::null()
        });
        let status = finish(&mut command)?;
        if !present(&staged.join(".git")) {
            return Ok(status);
        }
        let was_there = present(&top);
        fs::create_dir_all(&top)?;
        let mut left_out = Vec::new();
        // If the clerk refuses the config, nothing has come yet.
        bring(git, &staged.join(".git"), &top.join(".git"), &mut left_out).inspect_err(|_| {
            (!was_there).then(|| fs::remove_dir(&top));
        })?;
        bring(git, &staged, &top, &mut left_out)?;
        left_out.iter().for_each(|line| eprintln!("sandpen: left out {line}"));
        match is_clone {
            true => tell(format!("sandpen: the clone is in {}", top.display())),
            false => tell(format!("Initialized empty Git repository in {}/.git/", top.display())),
        };
        Ok(status.max(u8::from(!left_out.is_empty())))
    };
    Some(work())
}

/// Moves an entry with all that is in it. What can't go to its place below `to` is listed, with the cause.
pub fn bring(git: &Git, from: &Path, to: &Path, left_out: &mut Vec<String>) -> io::Result<()> {
    let kind = from.symlink_metadata()?.file_type();
    let is_in_git_folder = to.ancestors().any(is_dot_git);
    if by_name::is_guarded(to) {
        let is_lost = |hook: &&std::path::PathBuf| hook.extension().is_none_or(|ending| ending != "sample");
        let hooks = children(from);
        left_out.extend(
            hooks
                .iter()
                .filter(is_lost)
                .flat_map(|hook| hook.file_name())
                .map(|name| format!("{}: hooks run outside the sandbox", to.join(name).display())),
        );
        return if kind.is_dir() { Ok(()) } else { Err(io::ErrorKind::PermissionDenied.into()) };
    } else if !kind.is_dir() {
        return if is_dot_git(to) { git.send(to, Deed::Pointer(fs::read(from)?)) } else { move_file(from, to) };
    } else if is_in_git_folder && is_git_folder(from) {
        git.send(to, Deed::Repository(fs::read(from.join("config"))?))?;
        fs::remove_file(from.join("config"))?;
    } else if !to.is_dir() {
        let made = by_name::classify(to).is_none() && fs::create_dir(to).is_ok();
        if !made {
            git.send(to, Deed::Folder)?;
        }
    }
    for entry in children(from) {
        let place = to.join(entry.file_name().unwrap_or_default());
        if let Err(cause) = bring(git, &entry, &place, left_out) {
            left_out.push(format!("{}: {cause}", place.display()));
        }
    }
    fs::remove_dir_all(from)
}

fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    match (fs::rename(from, to), from.read_link()) {
        (Err(cause), Ok(target)) if cause.kind() == io::ErrorKind::CrossesDevices => {
            std::os::unix::fs::symlink(target, to)
        }
        (Err(cause), _) if cause.kind() == io::ErrorKind::CrossesDevices => fs::copy(from, to).map(drop),
        (moved, _) => moved,
    }
}
