//! Whether a step deleted much that git can't bring back, or anything that an undo can't.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandpen_policy::git::{Checkout, index};

use crate::folders::Folders;
use crate::log::Class;
use crate::places::{self, is_rebuildable};
use crate::span::Span;
use crate::tree::Original;
use crate::{Loss, git};

pub const MANY: u64 = 10;

pub fn of(span: &Span) -> Option<Loss> {
    let (tree, workspace) = (&span.tree, &span.store.workspace);
    let differences = tree.differences();
    let gone =
        differences.iter().filter_map(|(path, &(old, new))| Some((Path::new(path), old.filter(|_| new.is_none())?)));
    let gone: Vec<_> = gone.filter(|&(_, node)| tree.nodes[node].slot.is_none()).collect();
    // Git removes objects as it packs them, but never the folder that holds them.
    let emptied = gone.iter().filter(|(path, _)| path.ends_with(".git/objects")).filter_map(|(path, _)| path.parent());
    let repositories: Vec<_> = emptied.map(Path::to_owned).collect();
    let checkout = workspace.ancestors().find_map(Checkout::at).filter(|it| !repositories.contains(&it.common));
    let tracked = checkout.as_ref().map(|checkout| tracked(span, checkout, &differences)).unwrap_or_default();
    let is_lost = |&&(path, node): &&(&Path, usize)| match places::git_folder_around(path) {
        _ if tree.is_folder(node) => false,
        Some(git) => repositories.iter().any(|known| known == git),
        None => {
            let name = checkout.as_ref().and_then(|checkout| path.strip_prefix(&checkout.top).ok());
            !is_rebuildable(path, workspace)
                && !name.is_some_and(|name| name.ancestors().any(|name| tracked.contains(name.as_os_str().as_bytes())))
        }
    };
    let files = gone.iter().filter(is_lost).count() as u64;
    let is_unkept = |node: &usize| {
        let is_precious = |it: &Original| it.kept.is_some_and(|(_, kept)| kept.class != Class::Rebuildable);
        tree.original(*node).is_some_and(|it| is_precious(it) && (it.is_rewritten || tree.path(*node).is_none()))
            && !span.has_content(*node)
    };
    let is_whole = span.steps.iter().all(|step| step.is_complete);
    let changed = differences.values().filter(|_| !is_whole).filter_map(|(old, _)| *old);
    // Git drops a pack only when it has made a better one.
    let is_repacked = |path: &PathBuf| places::git_folder_around(path).is_some() && repositories.is_empty();
    let unkept = changed.filter(is_unkept).map(|node| tree.first_path(node)).filter(|path| !is_repacked(path));
    let unkept: Vec<_> = unkept.collect();
    (files >= MANY || !unkept.is_empty()).then_some(Loss { files, repositories, unkept })
}

/// The names in the index at the step's start.
fn tracked(span: &Span, checkout: &Checkout, differences: &crate::tree::Differences) -> HashSet<Vec<u8>> {
    let path = checkout.git.join("index");
    let old = differences.get(path.as_os_str()).and_then(|(old, _)| span.content((*old)?)).map(|(file, _)| file);
    let file = old.or_else(|| Folders::default().read(&path).ok());
    file.and_then(|file| index::names(&git::read_index(&file)?)).into_iter().flatten().collect()
}
