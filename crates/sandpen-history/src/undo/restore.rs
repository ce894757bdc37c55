//! Carries a plan out: first all that is new or has moved leaves its place, and then all that is old takes its own.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use super::hands::Hands;
use super::links;
use super::plan::{Deed, Plan};
use crate::facts::Facts;
use crate::span::Span;
use crate::tree::{NodeIndex, Original};

/// How many of the folders that stay are named.
const NAMED: usize = 5;

pub fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::new(cause.kind(), format!("cannot restore {}: {cause}", path.display()))
}

/// It was there when the plan was made, but another sandbox may have needed the room since.
pub fn content(span: &Span, node: NodeIndex) -> io::Result<Option<(File, u64)>> {
    match span.content(node) {
        None if span.tree.original(node).is_some_and(|it| it.state.facts.is_file()) && !span.has_content(node) => {
            Err(io::Error::other("its old content has just been dropped"))
        }
        content => Ok(content),
    }
}

/// Whether the file there has names that the step can't have changed it under, as one in a package store.
fn has_new_names(span: &Span, hands: &mut Hands, node: NodeIndex, path: &Path) -> io::Result<bool> {
    let Some(now) = hands.facts(path)?.filter(Facts::has_other_names) else { return Ok(false) };
    let states = span.tree.original(node).map(|original| &original.state).into_iter();
    let mut known = states.chain(span.tree.expected(node).state()).map(|state| state.facts);
    Ok(!known.any(|then| now.links <= then.links && span.later().lives_on(then.id).any(|id| id == now.id)))
}

pub fn rewrite(span: &Span, hands: &mut Hands, node: NodeIndex, path: &Path) -> io::Result<()> {
    let Some(Original { state, .. }) = span.tree.original(node) else { return Ok(()) };
    match has_new_names(span, hands, node, path)? {
        true => hands.make(path, state, content(span, node)?, true),
        false => hands.rewrite(path, state, content(span, node)?),
    }
}

/// Returns what the user should be told.
pub fn carry_out<'a>(
    span: &'a Span,
    plan: &Plan,
    mut hands: Hands<'a>,
    progress: &dyn Fn(usize, usize),
) -> io::Result<Vec<String>> {
    let tree = &span.tree;
    let sorted = |wanted: &[Deed], path: &dyn Fn(NodeIndex) -> Option<PathBuf>| {
        let nodes = (0..plan.deeds.len()).filter(|&node| wanted.contains(&plan.deeds[node]));
        let mut found: Vec<_> = nodes.filter_map(|node| Some((path(node)?, node))).collect();
        found.sort_unstable_by(|a, b| a.0.as_os_str().cmp(b.0.as_os_str()));
        found
    };
    let (mut parked, mut staying) = (HashMap::new(), Vec::<PathBuf>::new());
    let leaving = sorted(&[Deed::Remove, Deed::Move], &|node| tree.path(node));
    let old = sorted(&[Deed::Move, Deed::Recreate, Deed::Mend, Deed::Retime], &|node| plan.destination(tree, node));
    let all = leaving.len() + old.len();
    let mut ticks = (0..all).map(|done| progress(done, all));
    for path in &plan.strays {
        hands.remove(path).map_err(naming(path))?;
    }
    for (path, node) in leaving.into_iter().rev() {
        ticks.next();
        if plan.deeds[node] == Deed::Move {
            // Moves can form a ring, so each waits under a spare name.
            let spare = steady_folder(span, plan, node).join(format!(".sandpen-undo-{}-{node}", hands.step()));
            hands.rename(&path, &spare).map_err(naming(&path))?;
            parked.insert(node, spare);
        } else if !hands.remove(&path).map_err(naming(&path))? && !plan.staying.contains(&node) {
            staying.retain(|inner| !inner.starts_with(&path));
            staying.push(path);
        }
    }
    let mut with_links = Vec::new();
    for (path, node) in old {
        ticks.next();
        staying.retain(|folder| !(plan.goes_back(node) && folder.starts_with(&path)));
        let has_links = tree.original(node).is_some_and(|original| original.state.facts.has_other_names());
        match plan.deeds[node] {
            Deed::Recreate if has_links => with_links.push((path, node)),
            _ => put_back(span, plan, &mut hands, (node, &path), parked.get(&node)).map_err(naming(&path))?,
        }
    }
    links::put_back(span, plan, &mut hands, with_links)?;
    hands.finish()?;
    let notice = |folder: &PathBuf| format!("{} stays, since it holds what others put there", folder.display());
    Ok(staying.iter().rev().take(NAMED).map(notice).collect())
}

/// The nearest folder around this node that the undo leaves where it is.
fn steady_folder(span: &Span, plan: &Plan, node: NodeIndex) -> PathBuf {
    let above = |&at: &NodeIndex| Some(span.tree.nodes[at].slot.as_ref()?.folder).filter(|_| at != 0);
    let leaving =
        std::iter::successors(Some(node), above).filter(|&at| matches!(plan.deeds[at], Deed::Remove | Deed::Move));
    leaving.last().and_then(|top| span.tree.path(above(&top)?)).unwrap_or_default()
}

fn put_back<'a>(
    span: &'a Span,
    plan: &Plan,
    hands: &mut Hands<'a>,
    (node, path): (NodeIndex, &Path),
    parked: Option<&PathBuf>,
) -> io::Result<()> {
    let Some(original) = span.tree.original(node) else { return Ok(()) };
    let (deed, state, displaces) = (plan.deeds[node], &original.state, plan.displace.contains(&node));
    let is_plain = deed == Deed::Recreate && !state.facts.is_folder();
    if displaces && !(is_plain && hands.facts(path)?.is_some_and(|standing| !standing.is_folder())) {
        hands.clear(path)?;
    }
    parked.map_or(Ok(()), |parked| hands.rename(parked, path))?;
    match deed {
        Deed::Recreate if is_plain => hands.make(path, state, content(span, node)?, displaces),
        Deed::Recreate => {
            if !hands.facts(path)?.is_some_and(|standing| standing.is_folder()) {
                hands.make_folder(path, Mode::RWXU)?;
            }
            hands.mend(path, state, true)
        }
        _ if original.is_rewritten && !span.has_content(node) => Ok(()),
        _ if original.is_rewritten => rewrite(span, hands, node, path),
        _ if original.is_altered && has_new_names(span, hands, node, path)? => {
            let file = hands.folders.read(path)?;
            let size = file.metadata()?.len();
            hands.make(path, state, Some((file, size)), true)
        }
        _ if original.is_altered || state.facts.is_folder() => hands.mend(path, state, original.is_altered),
        _ => Ok(()),
    }
}
