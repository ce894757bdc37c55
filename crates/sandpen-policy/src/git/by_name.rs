//! The git guard for a back end that sees only paths: it goes by the name `.git`, and never by content.

use std::ffi::OsStr;
use std::path::Path;

use crate::guard::Part;

/// The name under which a judged file is written, before it is renamed into place.
pub const ASIDE: &str = ".sandpen-judged";
pub const GUARDED: [&str; 5] = ["hooks", "config", "config.worktree", "commondir", ASIDE];
/// The folders that hold the git folders of submodules and of linked worktrees.
pub const NESTS: [&str; 2] = ["modules", "worktrees"];

pub(crate) fn is_one_of(name: &OsStr, names: &[&str]) -> bool {
    names.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// What follows each `.git` in the path.
fn in_git_folders<'a>(names: &'a [&'a OsStr]) -> impl Iterator<Item = &'a [&'a OsStr]> {
    (0..names.len()).filter(|&at| is_one_of(names[at], &[".git"])).map(|at| &names[at + 1..])
}

/// Whether the path is, or lies in, a git folder's hooks or config.
pub fn is_guarded(path: &Path) -> bool {
    in_git_folders(&path.iter().collect::<Vec<_>>()).any(|rest| match rest {
        [first, below @ ..] if is_one_of(first, &NESTS) => below.iter().any(|name| is_one_of(name, &GUARDED)),
        [first, ..] => is_one_of(first, &GUARDED),
        [] => false,
    })
}

/// What a path is to git. A git folder's own entry counts, since a rename would bring a whole folder with it.
pub fn classify(path: &Path) -> Option<Part> {
    let is_git_folder = |rest: &[&OsStr]| rest.len() <= 2 && rest.first().is_none_or(|name| is_one_of(name, &NESTS));
    let names: Vec<_> = path.iter().collect();
    (is_guarded(path) || in_git_folders(&names).any(is_git_folder)).then_some(Part::Named)
}
