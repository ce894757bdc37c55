//! Commands that may change the config, such as `push -u`. `GIT_COMMON_DIR` leads git to a folder that has a copy of the
//! config, and a link for each other entry of the git folder.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::{fs, io};

use sandpen_policy::catalog::GIT_HOOKS;
use sandpen_policy::files::{children, present};
use sandpen_policy::git::config::{self, Entry};
use sandpen_policy::resolve;
use sandpen_policy::text::shell_words;

use super::arguments::Call;
use super::errand::Deed;
use super::new_checkout::bring;
use super::real::{Git, finish};

/// `None` where git can do it alone.
pub fn run(git: &Git, call: &Call) -> Option<io::Result<u8>> {
    let places = git.ask(call.options, &["rev-parse", "--git-common-dir", "--git-path", "hooks"])?;
    let [common, hooks] = <[String; 2]>::try_from(places).ok()?.map(|place| call.folder(&git.cwd).join(place));
    let common = resolve(&common).path;
    git.is_guarded(&common.join("config")).then(|| on_a_copy(git, call, &common, &hooks))
}

fn on_a_copy(git: &Git, call: &Call, common: &Path, hooks: &Path) -> io::Result<u8> {
    let stage = tempfile::Builder::new().prefix("git-").tempdir_in(&git.temp)?;
    let (copy, wrappers) = (stage.path().join(".git"), stage.path().join("hooks"));
    fs::create_dir(&copy)?;
    let names = children(common).into_iter().filter_map(|entry| Some(entry.file_name()?.to_owned()));
    let linked: Vec<_> = names.filter(|name| name != "config" && name != "config.lock").collect();
    linked.iter().try_for_each(|name| symlink(common.join(name), copy.join(name)))?;
    let old = fs::read(common.join("config"))?;
    // That verb runs no hook, and would show these lines.
    let added = if call.verb == "config" { Vec::new() } else { settings(hooks, &wrappers)? };
    fs::write(copy.join("config"), [&old[..], &added].concat())?;

    let status = finish(git.with(call.all).env("GIT_COMMON_DIR", &copy))?;

    let mut new = fs::read(copy.join("config"))?;
    if let Some(at) = (0..new.len()).rfind(|&at| new[at..].starts_with(&added)) {
        new.drain(at..at + added.len());
    }
    let mut problems = Vec::new();
    for name in linked.iter().filter(|name| !present(&copy.join(name))) {
        let _ = fs::remove_file(common.join(name));
    }
    for made in children(&copy).into_iter().filter(|entry| !entry.is_symlink() && !entry.ends_with("config")) {
        bring(git, &made, &common.join(made.file_name().unwrap_or_default()), &mut problems)?;
    }
    if new != old {
        let sent = git.send(&common.join("config"), Deed::Config { old, new });
        sent.map_err(|cause| io::Error::other(format!("git's config stays as it was: {cause}")))?;
    }
    problems.pop().map_or(Ok(status), |problem| Err(io::Error::other(problem)))
}

/// A hook that runs git elsewhere, as a project's tests do, must not inherit the variable. And git must not tidy up: it
/// could move every branch into a new `packed-refs` in the copy, which is lost if the command is interrupted.
fn settings(hooks: &Path, wrappers: &Path) -> io::Result<Vec<u8>> {
    fs::create_dir(wrappers)?;
    let runs = |hook: &&&str| rustix::fs::access(hooks.join(hook), rustix::fs::Access::EXEC_OK).is_ok();
    for hook in GIT_HOOKS.iter().filter(runs) {
        let real = shell_words(&[hooks.join(hook).display().to_string()]);
        fs::write(wrappers.join(hook), format!("#!/bin/sh\nunset GIT_COMMON_DIR\nexec {real} \"$@\"\n"))?;
        fs::set_permissions(wrappers.join(hook), PermissionsExt::from_mode(0o755))?;
    }
    let settings = [
        ("core.hookspath", wrappers.as_os_str().as_encoded_bytes()),
        ("gc.auto", b"0"),
        ("maintenance.auto", b"false"),
    ];
    let entries = settings.map(|(name, value)| Entry { name: name.into(), value: Some(value.into()) });
    Ok(config::write(&entries))
}
