//! Where a checkout keeps its git folder, and what its config makes git run.

use std::path::{Path, PathBuf};

use super::config;
use crate::files::{children, from_bytes, present, read_small};
use crate::{Machine, resolve};

/// The user's own checkout around a folder. The search stops below the home.
pub fn checkout_around(machine: &Machine, folder: &Path) -> Option<PathBuf> {
    let home = resolve(&machine.home).path;
    let mut folders = folder.ancestors().take_while(|folder| !home.starts_with(folder));
    let top = folders.find(|folder| folder.join(".git").symlink_metadata().is_ok())?;
    (machine.owns(top) && machine.owns(&top.join(".git"))).then(|| top.to_owned())
}

/// Whether git could take this folder for a repository, whatever its name.
pub fn is_git_folder(folder: &Path) -> bool {
    is_dot_git(folder) || shaped(&|name| present(&folder.join(name)))
}

/// A linked worktree brings its own `HEAD`, so git takes hooks and config from a folder that has none.
pub(super) fn shaped(has: &dyn Fn(&str) -> bool) -> bool {
    has("objects") && has("refs") && (has("HEAD") || has("worktrees")) || has("commondir") && has("HEAD")
}

pub fn is_dot_git(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}

/// The real path that a pointer's text leads to, from the folder that holds it.
pub(super) fn pointed_at(folder: &Path, text: &[u8], prefix: &str) -> Option<PathBuf> {
    let mut target = text.strip_prefix(prefix.as_bytes())?;
    while let [rest @ .., b'\n' | b'\r'] = target {
        target = rest;
    }
    let plain = !target.is_empty() && !target.iter().any(u8::is_ascii_control);
    plain.then(|| resolve(&folder.join(from_bytes(target))).path)
}

fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    pointed_at(file.parent()?, &read_small(file).ok()?, prefix)
}

#[derive(Clone, Debug)]
pub struct Checkout {
    pub top: PathBuf,
    pub git: PathBuf,
    /// The folder with the config, hooks and objects: another than `git` for a linked worktree.
    pub common: PathBuf,
}

impl Checkout {
    pub fn at(top: &Path) -> Option<Self> {
        let entry = top.join(".git");
        let kind = entry.symlink_metadata().ok()?;
        let git = match kind {
            _ if kind.is_dir() => entry,
            _ if entry.is_dir() => resolve(&entry).path,
            _ => follow(&entry, "gitdir: ")?,
        };
        Some(Self::new(top, git))
    }

    pub(super) fn new(top: &Path, git: PathBuf) -> Self {
        let common = follow(&git.join("commondir"), "").unwrap_or_else(|| git.clone());
        Self { top: top.to_owned(), git, common }
    }

    /// The checkout that a git folder says it belongs to.
    pub fn owner_of(git: &Path) -> Option<PathBuf> {
        let pointer = follow(&git.join("gitdir"), "");
        pointer.and_then(|pointer| Some(pointer.parent()?.to_owned())).or_else(|| {
            let files = config::read_with_includes([git.join("config"), git.join("config.worktree")], git);
            config::paths(&files, "core.worktree", git).next().map(|top| resolve(&git.join(top)).path)
        })
    }

    /// Whether the git folder confirms the checkout's claim to it. A pointer file alone is the workspace's word, and
    /// could name any repository of the user's.
    pub fn is_confirmed(&self) -> bool {
        if self.git.starts_with(&self.top) {
            return self.common.starts_with(&self.top);
        }
        let in_common = self.git == self.common || self.git.parent() == Some(&self.common.join("worktrees"));
        in_common && is_git_folder(&self.git) && Self::owner_of(&self.git).as_ref() == Some(&self.top)
    }

    pub fn configs(&self) -> [PathBuf; 2] {
        [self.common.join("config"), self.git.join("config.worktree")]
    }

    /// What git runs or includes for this checkout, beside the git folder's own `hooks` and config.
    /// `shared_hooks` are the relative values of `core.hooksPath` in the user's own config.
    pub fn runs(&self, home: &Path, shared_hooks: &[PathBuf]) -> Vec<PathBuf> {
        let configs = self.configs();
        let files = config::read_with_includes(configs.clone(), home);
        let mut folders = Vec::new();
        for named in config::paths(&files, "core.hookspath", home).chain(shared_hooks.iter().cloned()) {
            // Most hooks run from the top of the checkout; those of a push or a bare repository from the git folder.
            folders.extend([self.top.join(&named), self.git.join(&named)]);
        }
        // Husky's generated hooks only hand over to the scripts beside their folder.
        let husky = folders.iter().filter(|folder| folder.ends_with(".husky/_"));
        let mut paths: Vec<_> = husky.filter_map(|folder| Some(folder.parent()?.to_owned())).collect();
        let hooks = folders.iter().cloned().chain([self.common.join("hooks")]);
        let linked = hooks.flat_map(|folder| [vec![folder.clone()], links_in(&folder)].concat());
        paths.extend(linked.chain(configs.clone()).filter(|path| path.is_symlink()));
        paths.extend(folders.into_iter().filter(|folder| !folder.starts_with("/dev")));
        paths.extend(files.into_iter().map(|file| file.path).filter(|path| !configs.contains(path)));
        paths
    }

    /// The git folders of its submodules and linked worktrees.
    pub fn inner_git_folders(&self) -> Vec<PathBuf> {
        let mut pending = vec![self.common.join("modules"), self.common.join("worktrees")];
        let mut found = Vec::new();
        while let Some(folder) = pending.pop() {
            for child in children(&folder).into_iter().filter(|child| child.is_dir() && !child.is_symlink()) {
                if is_git_folder(&child) {
                    pending.push(child.join("modules"));
                    found.push(child);
                } else {
                    pending.push(child);
                }
            }
        }
        found
    }
}

fn links_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path()).collect()
}
