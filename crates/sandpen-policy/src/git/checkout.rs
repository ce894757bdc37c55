//! Where a checkout keeps its git folder, and what its config makes git run.

use std::path::{Path, PathBuf};

use super::config;
use crate::catalog::HOOK_WRAPPERS;
use crate::files::{children, from_bytes, present, read_small};
use crate::sources::Consult;
use crate::{Machine, resolve};

/// The user's own checkout around a folder. The search stops below the home.
pub fn checkout_around(machine: &Machine, folder: &Path) -> Option<PathBuf> {
    let home = resolve(&machine.home).path;
    let mut folders = folder.ancestors().take_while(|folder| !home.starts_with(folder));
    let top = folders.find(|folder| folder.join(".git").consult().exists())?;
    (machine.owns(top) && machine.owns(&top.join(".git"))).then(|| top.to_owned())
}

/// Those with a git folder of their own that can be found without a search: right in `top`, or named as submodules.
pub fn checkouts_in(top: &Path) -> impl Iterator<Item = Checkout> {
    const MOST_ENTRIES: usize = 300;
    let entries = top.consult().read_dir().into_iter().flatten().flatten().take(MOST_ENTRIES);
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path());
    let modules = read_small(&top.join(".gitmodules")).ok().and_then(|text| config::parse(&text)).unwrap_or_default();
    let named = modules.into_iter().filter(|entry| matches!(entry.parts(), (b"submodule", _, b"path")));
    let named = named.filter_map(|entry| Some(resolve(&top.join(from_bytes(&entry.value?))).path));
    let tops = folders.chain(named.filter(move |path| path.starts_with(top)));
    let has_own = |top: &PathBuf| top.join(".git").consult().symlink_metadata().is_ok_and(|entry| entry.is_dir());
    tops.filter(has_own).filter_map(|top| Checkout::at(&top))
}

/// Whether git could take this folder for a repository, whatever its name.
pub fn is_git_folder(folder: &Path) -> bool {
    is_dot_git(folder) || shaped(&|name| present(&folder.join(name)))
}

/// A linked worktree brings its own `HEAD`, so git takes hooks and config from a folder that has none.
pub(crate) fn shaped(has: &dyn Fn(&str) -> bool) -> bool {
    has("objects") && has("refs") && (has("HEAD") || has("worktrees")) || has("commondir") && has("HEAD")
}

pub fn is_dot_git(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
}

/// The path that a pointer's text names, from the folder that holds it.
pub(crate) fn pointed_at(folder: &Path, text: &[u8], prefix: &str) -> Option<PathBuf> {
    let mut target = text.strip_prefix(prefix.as_bytes())?;
    while let [rest @ .., b'\n' | b'\r'] = target {
        target = rest;
    }
    let plain = !target.is_empty() && !target.iter().any(u8::is_ascii_control);
    plain.then(|| folder.join(from_bytes(target)))
}

fn follow(file: &Path, prefix: &str) -> Option<PathBuf> {
    pointed_at(file.parent()?, &read_small(file).ok()?, prefix).map(|named| resolve(&named).path)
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
        let kind = entry.consult().symlink_metadata().ok()?;
        let git = match kind {
            _ if kind.is_dir() => entry,
            _ if entry.consult().is_dir() => resolve(&entry).path,
            _ => follow(&entry, "gitdir: ")?,
        };
        Some(Self::new(top, git))
    }

    pub(crate) fn new(top: &Path, git: PathBuf) -> Self {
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

    pub fn has_stash(&self) -> bool {
        present(&self.common.join("logs/refs/stash"))
    }

    pub fn configs(&self) -> [PathBuf; 2] {
        [self.common.join("config"), self.git.join("config.worktree")]
    }

    /// What its `.git` names, if that is a file or a link.
    pub fn pointer(&self) -> Option<PathBuf> {
        let entry = self.top.join(".git");
        let linked = entry.consult().read_link().ok().map(|target| self.top.join(target));
        linked.or_else(|| pointed_at(&self.top, &read_small(&entry).ok()?, "gitdir: "))
    }

    /// The other places that git goes to for this checkout: its git folder, its work tree, and the remotes on this machine.
    pub fn places(&self, home: &Path) -> Vec<PathBuf> {
        let files = config::read_with_includes(self.configs(), home);
        let entries = || files.iter().flat_map(|file| file.entries.iter().flatten());
        let is_remote = |name: &Path| {
            entries().any(|entry| {
                entry.parts().0 == b"remote" && entry.parts().1 == Some(name.as_os_str().as_encoded_bytes())
            })
        };
        let local = entries().filter(|entry| entry.is_local_remote()).filter_map(|entry| entry.remote_path(home));
        let remotes = local.filter(|path| path != Path::new(".") && !is_remote(path)).map(|path| self.top.join(path));
        // Git tries an address with this ending too.
        let remotes = remotes.flat_map(|path| [[path.as_os_str(), ".git".as_ref()].join("".as_ref()).into(), path]);
        let tops = config::paths(&files, "core.worktree", home).map(|top| self.git.join(top));
        remotes.chain(tops).chain(self.pointer()).collect()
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
        let wrappers = folders.iter().filter(|folder| HOOK_WRAPPERS.iter().any(|known| folder.ends_with(known)));
        let mut paths: Vec<_> = wrappers.filter_map(|folder| Some(folder.parent()?.to_owned())).collect();
        let hooks = folders.iter().cloned().chain([self.common.join("hooks")]);
        let linked = hooks.flat_map(|folder| [vec![folder.clone()], links_in(&folder)].concat());
        paths.extend(linked.chain(configs.clone()).filter(|path| path.consult().is_symlink()));
        paths.extend(folders.into_iter().filter(|folder| !folder.starts_with("/dev")));
        // This one hook has a key of its own. Without a slash it is a switch, or a program on PATH.
        let watchers = config::paths(&files, "core.fsmonitor", home).filter(|path| path.iter().count() > 1);
        paths.extend(watchers.map(|path| self.top.join(path)).collect::<Vec<_>>());
        paths.extend(files.into_iter().map(|file| file.path).filter(|path| !configs.contains(path)));
        paths
    }

    /// The git folders of its submodules and linked worktrees.
    pub fn inner_git_folders(&self) -> Vec<PathBuf> {
        let mut pending = vec![self.common.join("modules"), self.common.join("worktrees")];
        let mut found = Vec::new();
        while let Some(folder) = pending.pop() {
            for child in
                children(&folder).into_iter().filter(|child| child.consult().is_dir() && !child.consult().is_symlink())
            {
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
    let entries = folder.consult().read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path()).collect()
}
