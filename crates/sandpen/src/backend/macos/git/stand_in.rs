//! `sandpen` as `git`, inside. It has no more rights than any command.

use std::ffi::OsString;
use std::io;

use sandpen_policy::catalog::{GIT_CONFIG_WRITERS, GIT_PLAIN_VERBS};

use super::arguments::Call;
use super::real::Git;
use super::{config_copy, new_checkout, refusal};

/// The exit status, if this process was started by that name in a sandbox that has a clerk.
#[cfg(target_os = "macos")]
pub fn take_over() -> Option<u8> {
    use std::os::unix::process::CommandExt;
    use std::path::{Path, PathBuf};
    use std::{env, process};

    let mut arguments = env::args_os();
    arguments.next().filter(|name| Path::new(name).ends_with("git"))?;
    let arguments: Vec<_> = arguments.collect();
    let folders = env::var_os("PATH").unwrap_or_default();
    let is_real = |file: &PathBuf| file.is_file() && !file.with_file_name("..").join(super::clerk::SOCKET).exists();
    let program = env::split_paths(&folders).map(|folder| folder.join("git")).find(is_real);
    let command = || process::Command::new(program.as_deref().unwrap_or("/usr/bin/git".as_ref()));
    let is_led = ["GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_DIR"].iter().any(|name| env::var_os(name).is_some());
    let clerk = env::var_os(super::errand::VARIABLE).map(PathBuf::from).filter(|_| !is_led);
    let helped = clerk.zip(env::current_dir().ok()).and_then(|(clerk, cwd)| {
        help(
            &Git { command: &command, clerk: &clerk, cwd, temp: clerk.with_file_name(sandpen_policy::TEMP) },
            &arguments,
        )
    });
    let status = helped.unwrap_or_else(|| Err(command().args(&arguments).exec()));
    Some(status.inspect_err(|cause| eprintln!("sandpen: git: {cause}")).unwrap_or(1))
}

/// `None` where git can do it alone.
pub fn help(git: &Git, arguments: &[OsString]) -> Option<io::Result<u8>> {
    let call = Call::of(arguments)?;
    let verb = call.verb.to_str()?;
    if matches!(verb, "init" | "clone") {
        return new_checkout::make(git, &call);
    }
    if let Some(refusal) = refusal::of(git, &call) {
        return Some(Err(refusal));
    }
    let writes = |verb: &str| GIT_CONFIG_WRITERS.contains(&verb);
    let is_alias_of_one = || {
        let meaning = git.ask(call.options, &["config", &format!("alias.{verb}")]).unwrap_or_default();
        meaning.first().and_then(|line| line.split(' ').next()).is_some_and(writes)
    };
    let may_write =
        writes(verb) || call.has(&["--set-upstream"]) || !GIT_PLAIN_VERBS.contains(&verb) && is_alias_of_one();
    may_write.then(|| config_copy::run(git, &call))?
}
