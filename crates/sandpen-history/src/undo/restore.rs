//! Carries a plan out: first all that is new or has moved leaves its place, and then all that is old takes its own.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::Mode;

use super::hands::Hands;
use super::links;
use super::plan::{Deed, Plan};
use crate::span::Span;
use crate::tree::NodeIndex;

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
        _ if original.is_rewritten => hands.rewrite(path, state, content(span, node)?),
        _ if original.is_altered || state.facts.is_folder() => hands.mend(path, state, original.is_altered),
        _ => Ok(()),
    }
}
