//! Commands that the guard would stop halfway, when git has already made a branch or deleted a worktree's files.

use std::io;

use sandpen_policy::catalog::GIT_REFUSED_ON_MACOS;
use sandpen_policy::resolve;

use super::arguments::Call;
use super::real::Git;

/// `None` where git can do it.
pub fn of(git: &Git, call: &Call) -> Option<io::Error> {
    let action = call.rest.iter().find(|word| !word.as_encoded_bytes().starts_with(b"-"))?;
    let name = format!("{} {}", call.verb.display(), action.display());
    if !GIT_REFUSED_ON_MACOS.contains(&&*name) || call.has(&["-h", "--help"]) {
        return None;
    }
    let ask = |question: &[&str]| git.ask(call.options, question)?.pop();
    let common = resolve(&call.folder(&git.cwd).join(ask(&["rev-parse", "--git-common-dir"])?)).path;
    let is_sparse = || ask(&["config", "--bool", "core.sparseCheckout"]).is_some_and(|value| value == "true");
    let (changes_nothing, instead) = match call.verb.to_str()? {
        "worktree" if action == "add" => (false, ", or make a second checkout with `git clone`"),
        "submodule" if action != "add" => (
            ask(&["ls-files", "--", ":/.gitmodules"]).is_none(),
            ", or make a checkout that has them with `git clone --recurse-submodules`",
        ),
        "sparse-checkout" if action == "set" => {
            (is_sparse() && !call.has(&["--cone", "--no-cone", "--sparse-index", "--no-sparse-index"]), "")
        }
        _ => (false, ""),
    };
    (!changes_nothing && git.is_guarded(&common.join("config"))).then(|| {
        io::Error::other(format!(
            "`git {name}` was not run: it changes git's own files, which on macOS are guarded by name, and no flag \
             allows that; run it outside the sandbox{instead}"
        ))
    })
}
