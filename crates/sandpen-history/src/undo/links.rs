//! A file that had several names comes back as one file, also where the step never touched the others.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::hands::Hands;
use super::plan::{Deed, Plan};
use super::restore::{content, naming, rewrite};
use crate::facts::{Facts, FileId};
use crate::span::Span;
use crate::tree::NodeIndex;

/// `gone` are the names that are to come back.
pub fn put_back<'a>(
    span: &'a Span,
    plan: &Plan,
    hands: &mut Hands<'a>,
    gone: Vec<(PathBuf, NodeIndex)>,
) -> io::Result<()> {
    let tree = &span.tree;
    let (mut standing, mut names) = (HashMap::<usize, PathBuf>::new(), HashMap::<usize, u32>::new());
    for (node, original) in (0..tree.nodes.len()).filter_map(|node| Some((node, tree.nodes[node].original?))) {
        *names.entry(original).or_default() += 1;
        let is_there = plan.deeds[node] != Deed::Recreate && tree.nodes[node].slot.is_some();
        if !gone.is_empty() && is_there && tree.originals[original].state.facts.has_other_names() {
            standing.extend(plan.destination(tree, node).map(|path| (original, path)));
        }
    }
    let unseen = gone.iter().filter_map(|(path, node)| Some((tree.nodes[*node].original?, &**path)));
    let unseen =
        unseen.filter(|(it, _)| !standing.contains_key(it) && names[it] < tree.originals[*it].state.facts.links);
    for (original, path) in search(span, hands, unseen.collect()) {
        let node = gone.iter().map(|(_, node)| *node).find(|&node| tree.nodes[node].original == Some(original));
        // The step changed it under a name that it then removed.
        if let Some(node) = node.filter(|_| tree.originals[original].is_shared) {
            rewrite(span, hands, node, &path).map_err(naming(&path))?;
        }
        standing.insert(original, path);
    }
    for (path, node) in gone {
        let Some(original) = tree.nodes[node].original else { continue };
        let state = &tree.originals[original].state;
        let mut restore = || {
            if plan.displace.contains(&node) {
                hands.clear(&path)?;
            }
            let is_old = |facts: Facts| facts.looks_like(&state.facts);
            let other = standing.get(&original).filter(|other| hands.facts(other).ok().flatten().is_some_and(is_old));
            if other.is_none_or(|other| hands.link(other, &path).is_err()) {
                hands.make(&path, state, content(span, node)?, false)?;
                standing.insert(original, path.clone());
            }
            Ok(())
        };
        restore().map_err(naming(&path))?;
    }
    Ok(())
}

/// Only a walk can find a file's other names: through the workspace, or the folder of one that lay outside it.
fn search(span: &Span, hands: &mut Hands, wanted: Vec<(usize, &Path)>) -> HashMap<usize, PathBuf> {
    let (mut by_inode, mut tops) = (HashMap::<u64, (usize, FileId)>::new(), Vec::new());
    for (original, path) in wanted {
        let ids = span.later().lives_on(span.tree.originals[original].state.facts.id);
        by_inode.extend(ids.map(|id| (id.inode, (original, id))));
        let top = if path.starts_with(&span.store.workspace) { Some(&*span.store.workspace) } else { path.parent() };
        tops.extend(top.filter(|top| !tops.contains(top)));
    }
    let mut found = HashMap::new();
    for top in tops {
        hands.folders.walk(top, |folders, path, inode, _| {
            let is_it = |facts: Facts, (original, id): &(usize, FileId)| match id.born {
                (0, 0) => facts.id == *id && facts.looks_like(&span.tree.originals[*original].state.facts),
                born => facts.is_file() && facts.id.born == born,
            };
            let known = by_inode
                .get(&inode)
                .filter(|known| folders.facts(path).ok().flatten().is_some_and(|it| is_it(it, known)));
            found.extend(known.map(|(original, _)| (*original, path.to_owned())));
            true
        });
    }
    found
}
