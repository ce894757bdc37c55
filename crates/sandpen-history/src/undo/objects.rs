//! A commit that the user made later may rest on objects that the step wrote, though no file of the step's has changed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::plan::{Deed, Plan};
use crate::folders::Folders;
use crate::places;
use crate::span::Span;

/// The folders of a git folder that hold what can name an object, beside the files at its top.
const NAMING: [&str; 4] = ["refs", "logs", "worktrees", "reftable"];

/// The git folder among whose objects this path lies.
fn repository_of(path: &Path) -> Option<&Path> {
    let top = places::git_folder_around(path)?;
    let objects = path.ancestors().take_while(|at| *at != top).filter(|at| at.ends_with("objects")).last()?;
    let holder = objects.parent()?;
    let is_a_refs_name = holder.strip_prefix(top).ok()?.iter().any(|name| NAMING.iter().any(|known| name == *known));
    (!is_a_refs_name).then(|| if holder.ends_with("lfs") { holder.parent() } else { Some(holder) })?
}

/// New objects stay in a repository that anyone else has worked in since. Git drops them if nothing needs them.
pub fn keep_those_in_use(span: &Span, plan: &mut Plan) {
    let mut verdicts = HashMap::<PathBuf, bool>::new();
    for node in 0..plan.deeds.len() {
        let Some(path) = (plan.deeds[node] == Deed::Remove).then(|| span.tree.path(node)).flatten() else { continue };
        let Some(repository) = repository_of(&path) else { continue };
        let replaces = span.tree.predecessor(node).is_some_and(|old| plan.goes_back(old));
        if *verdicts.entry(repository.into()).or_insert_with(|| has_moved_on(span, repository)) && !replaces {
            plan.deeds[node] = Deed::Nothing;
        }
    }
}

fn has_moved_on(span: &Span, repository: &Path) -> bool {
    let start = span.steps.first().map_or(0, |step| step.header.time);
    let start = ((start / 1_000_000_000) as i64, (start % 1_000_000_000) as u32);
    let is_news = |folders: &mut Folders, path: &Path| {
        !span.tree.find(path).is_some_and(|node| span.tree.is_known(node))
            && folders.facts(path).ok().flatten().is_some_and(|facts| facts.is_file() && facts.modified > start)
    };
    let mut folders = Folders::default();
    let at_top = folders.list(repository).unwrap_or_default();
    let mut found = at_top.into_iter().any(|(name, ..)| is_news(&mut folders, &repository.join(name)));
    for name in NAMING {
        folders.walk(&repository.join(name), |folders, path, _, _| {
            found = found || is_news(folders, path);
            !found
        });
    }
    found
}
