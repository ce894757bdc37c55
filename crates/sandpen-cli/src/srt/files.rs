//! The part of sandbox-runtime's file rules that depends on what exists when the command starts.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use sandpen_policy::files::{children, present};
use sandpen_policy::pattern::Pattern;
use sandpen_policy::settings::Files;
use sandpen_policy::text::other_spellings;
use sandpen_policy::{Machine, Request, resolve};

use crate::foreign::srt::{ALWAYS_PROTECTED, Config};
use crate::foreign::{Translation, globs};
use crate::output::say;

const SEARCH_DEPTH: usize = 3;

pub fn complete(config: &Config, machine: &Machine, to: &mut Translation) {
    let (asked, files) = (&config.filesystem, &mut to.settings.files);
    let located = |path: &Path| machine.cwd.join(machine.expand(path));
    // sandbox-runtime grants what is there and says nothing of the rest.
    files.sockets.retain(|path| located(path).exists());
    let (folders, sockets): (Vec<_>, _) = files.sockets.drain(..).partition(|path| located(path).is_dir());
    let inside = folders.iter().flat_map(|folder| children(&located(folder))).filter(|path| is_socket(path));
    files.sockets = sockets.into_iter().chain(inside).collect();
    if asked.disabled {
        return;
    }
    // "/" leaves /tmp to the sandbox, but sandbox-runtime shows the host's.
    files.read.push("/tmp".into());
    files.write.push("/tmp/claude".into());
    let mut settled = HashSet::new();
    for glob in asked.allow_read.iter().filter(|glob| globs::plain(glob).is_none()) {
        files.read.extend(Matches::of(glob, machine).exact);
        settled.insert(format!("filesystem.allowRead {glob}"));
    }
    for (key, asked, list) in
        [("denyRead", &asked.deny_read, &mut files.hide), ("denyWrite", &asked.deny_write, &mut files.protect)]
    {
        for glob in asked.iter().filter(|glob| globs::needs_more_than_stars(glob)) {
            let matches = Matches::of(glob, machine);
            // The wider pattern also holds for later files, so it stays unless it takes one that exists by mistake.
            if matches.has_others {
                for wider in globs::covering(glob) {
                    list.iter().position(|path| *path == Path::new(&wider)).map(|at| list.swap_remove(at));
                }
                list.extend(matches.exact);
                say(format!("filesystem.{key} {glob}: holds only for the files that exist now"));
            }
            settled.insert(format!("filesystem.{key} {glob}"));
        }
    }
    to.gaps.retain(|gap| !settled.contains(&gap.key));
    let exists = |path: &PathBuf| other_spellings(path).iter().chain([path]).any(|path| located(path).exists());
    files.read.retain(exists);
    files.write.retain(exists);
    let reaches_here = |path: &PathBuf| {
        let path = resolve(&located(path)).path;
        path.starts_with(&machine.cwd) || machine.cwd.starts_with(path)
    };
    if files.write.iter().any(reaches_here) {
        files.protect.extend(always_protected_below(&machine.cwd, config));
    }
}

pub fn always_protected_below(folder: &Path, config: &Config) -> Vec<PathBuf> {
    let (depth, mut found) = (config.mandatory_deny_search_depth.unwrap_or(SEARCH_DEPTH).min(10), Vec::new());
    protect_existing(folder, depth, config.filesystem.allow_git_config, &mut found);
    found
}

pub fn hides_current_directory(machine: &Machine, files: &Files) -> bool {
    let nearest = |paths: &[PathBuf]| {
        let real = paths.iter().map(|path| resolve(&machine.cwd.join(machine.expand(path))).path);
        real.filter(|path| machine.cwd.starts_with(path)).map(|path| path.components().count()).max()
    };
    nearest(&files.hide).is_some_and(|hidden| Some(hidden) >= nearest(&files.read).max(nearest(&files.write)))
}

/// sandpen always shows the workspace, so a current directory that can't be one gives way to a harmless folder.
pub fn choose_workspace(machine: &Machine, request: &mut Request) {
    let is_hidden = hides_current_directory(machine, &request.flags.files);
    if is_hidden {
        say("denyRead covers the current directory, so the command starts in /");
    }
    (request.workspace, request.cwd) = match is_hidden || machine.cwd.parent().is_none() {
        true => (Some("/usr".into()), Some("/".into())),
        false => (Some(machine.cwd.clone()), None),
    };
}

/// Below the current directory these names are protected only where they exist: packages and clones bring their own.
fn protect_existing(folder: &Path, depth: usize, allow_git_config: bool, protect: &mut Vec<PathBuf>) {
    let names = || ALWAYS_PROTECTED.into_iter().chain((!allow_git_config).then_some(".git/config"));
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name();
        let named = names().filter(|known| Path::new(known).starts_with(&name)).map(|known| folder.join(known));
        protect.extend(named.filter(|path| present(path)));
        if depth > 1 && name != "node_modules" && name != ".git" && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            protect_existing(&entry.path(), depth - 1, allow_git_config, protect);
        }
    }
}

/// What exists of all that a pattern's covering ones match.
#[derive(Default)]
struct Matches {
    exact: Vec<PathBuf>,
    has_others: bool,
}

impl Matches {
    fn of(glob: &str, machine: &Machine) -> Self {
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let mut matches = Self::default();
        let literal = machine.cwd.join(machine.expand(globs::trimmed(glob).as_ref()));
        for (spread, wider) in globs::spread(globs::trimmed(glob)).iter().zip(globs::covering(glob)) {
            let (plain, Some(pattern)) = Pattern::split(wider.as_ref()) else { continue };
            let rest: PathBuf = Path::new(spread).iter().skip(plain.iter().count()).collect();
            let exact = glob::Pattern::new(&rest.to_string_lossy().replace("[^", "[!")).ok();
            let top = machine.cwd.join(machine.expand(&plain));
            let mut pending = Vec::new();
            pattern.walk("".as_ref(), false).search(&top, &mut |path| {
                pending.push(path);
                false
            });
            // The search stops at a match, and an exact one may lie below a mistaken one.
            while let Some(path) = pending.pop() {
                let inner = path.strip_prefix(&top).unwrap_or(&path).to_string_lossy();
                if exact.as_ref().is_none_or(|exact| exact.matches_with(&inner, options)) || path == literal {
                    matches.exact.push(path);
                } else {
                    matches.has_others = true;
                    pending.extend(children(&path).into_iter().filter(|_| spread.contains("**") && !path.is_symlink()));
                }
            }
        }
        matches
    }
}

#[cfg(unix)]
fn is_socket(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|entry| std::os::unix::fs::FileTypeExt::is_socket(&entry.file_type()))
}

#[cfg(not(unix))]
fn is_socket(_: &Path) -> bool {
    false
}
