//! The user's later work in git may rest on what the step made, though no file of the step's has changed.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::plan::{Deed, Plan};
use crate::folders::Folders;
use crate::places;
use crate::span::Span;

/// The folders of a git folder that hold what can name an object, beside the files at its top.
const NAMING: [&str; 4] = ["refs", "logs", "worktrees", "reftable"];

/// The git folder among whose objects this path lies.
pub fn holding_object(path: &Path) -> Option<&Path> {
    let top = places::git_folder_around(path)?;
    let objects = path.ancestors().take_while(|at| *at != top).filter(|at| at.ends_with("objects")).last()?;
    let holder = objects.parent()?;
    let is_a_refs_name = holder.strip_prefix(top).ok()?.iter().any(|name| NAMING.iter().any(|known| name == *known));
    (!is_a_refs_name).then(|| if holder.ends_with("lfs") { holder.parent() } else { Some(holder) })?
}

pub fn keep_whole(span: &Span, plan: &mut Plan) {
    // New objects stay where anyone has worked since, or where old ones are lost. Git drops what nothing needs.
    let incomplete = plan.lost.iter().filter_map(|path| holding_object(path));
    let mut verdicts: HashMap<PathBuf, bool> = incomplete.map(|repository| (repository.into(), true)).collect();
    let mut heads = HashMap::<PathBuf, Vec<(PathBuf, PathBuf)>>::new();
    for node in 0..plan.deeds.len() {
        let Some(path) = (plan.deeds[node] == Deed::Remove).then(|| span.tree.path(node)).flatten() else { continue };
        let is_replaced = span.tree.predecessor(node).is_some_and(|old| plan.goes_back(old));
        let Some(git) = places::git_folder_around(&path).filter(|_| !is_replaced) else { continue };
        let mut is_in_use = |git: &Path| *verdicts.entry(git.into()).or_insert_with(|| has_moved_on(span, git));
        if let Some(repository) = holding_object(&path) {
            is_in_use(repository).then(|| plan.deeds[node] = Deed::Nothing);
        } else if path == git {
            plan.conflicts.extend(is_in_use(git).then(|| git.into()));
        } else if path.starts_with(git.join("refs")) {
            let heads = heads.entry(git.into()).or_insert_with(|| later_heads(span, git));
            plan.conflicts.extend(heads.iter().filter(|(_, branch)| *branch == path).map(|(head, _)| head.clone()));
        }
    }
}

/// Whether someone else has written this file since the start.
fn is_news(span: &Span, folders: &mut Folders, path: &Path) -> bool {
    !span.tree.find(path).is_some_and(|node| span.tree.is_known(node))
        && folders.facts(path).ok().flatten().is_some_and(|facts| facts.is_file() && facts.modified > span.start())
}

/// Each checkout's `HEAD` that has been set since, and the file of the branch that it is on.
fn later_heads(span: &Span, git: &Path) -> Vec<(PathBuf, PathBuf)> {
    let (mut folders, worktrees) = (Folders::default(), git.join("worktrees"));
    let others = folders.list(&worktrees).unwrap_or_default().into_iter().map(|(name, ..)| worktrees.join(name));
    let branch = |folder: PathBuf| {
        let head = Some(folder.join("HEAD")).filter(|head| is_news(span, &mut folders, head))?;
        let text = std::io::read_to_string(folders.read(&head).ok()?.take(4096)).ok()?;
        Some((head, git.join(text.strip_prefix("ref: ")?.trim_end())))
    };
    others.chain([git.to_owned()]).filter_map(branch).collect()
}

fn has_moved_on(span: &Span, repository: &Path) -> bool {
    let mut folders = Folders::default();
    let at_top = folders.list(repository).unwrap_or_default();
    let mut found = at_top.into_iter().any(|(name, ..)| is_news(span, &mut folders, &repository.join(name)));
    for name in NAMING {
        folders.walk(&repository.join(name), |folders, path, _, _| {
            found = found || is_news(span, folders, path);
            !found
        });
    }
    found
}
