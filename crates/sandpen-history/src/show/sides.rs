//! The two versions of each changed file: where their content is to be had.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use crate::content;
use crate::facts::State;
use crate::folders::Folders;
use crate::span::Span;
use crate::tree::NodeIndex;

#[derive(Clone)]
pub struct Side {
    pub state: State,
    /// The same for both sides of a file that was only moved, or changed in place.
    pub identity: Identity,
    source: Source,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Identity {
    Node(NodeIndex),
    /// It lies in a folder that was moved whole, and has this path now.
    Carried(PathBuf),
}

#[derive(Clone)]
enum Source {
    Kept(NodeIndex),
    Left(PathBuf),
}

pub type Sides = BTreeMap<OsString, (Option<Side>, Option<Side>)>;

impl Side {
    /// `None` if it is neither kept nor there any more.
    pub fn open(&self, span: &Span, folders: &mut Folders) -> Option<File> {
        match &self.source {
            Source::Kept(node) => span.content(*node).map(|(file, _)| file),
            Source::Left(path) => {
                let is_it = folders.facts(path).ok().flatten().is_some_and(|now| {
                    now.is_file() && (now.size, now.modified) == (self.state.facts.size, self.state.facts.modified)
                });
                is_it.then(|| folders.read(path).ok()).flatten().or_else(|| span.content_left(&self.state))
            }
        }
    }
}

fn after(span: &Span, node: NodeIndex) -> Option<Side> {
    let (tree, path) = (&span.tree, span.tree.path(node)?);
    let mut state = tree.expected(node).state().cloned();
    // It is still being written, or couldn't be seen when the step ended.
    state = state.or_else(|| Folders::default().look(&path).state().cloned());
    Some(Side { state: state?, identity: Identity::Node(node), source: Source::Left(path) })
}

fn before(span: &Span, node: NodeIndex) -> Option<Side> {
    let original = span.tree.original(node)?;
    let same = after(span, node).filter(|_| original.kept.is_none());
    let Some(Side { mut state, source, .. }) = same else {
        return Some(Side {
            state: original.state.clone(),
            identity: Identity::Node(node),
            source: Source::Kept(node),
        });
    };
    state.facts.mode = original.state.facts.mode;
    Some(Side { state, identity: Identity::Node(node), source })
}

/// Files and links only. A folder that was moved is walked as it is now, if `is_wanted` says so of both its paths.
pub fn of(span: &Span, is_wanted: &mut dyn FnMut(&Path) -> bool) -> Sides {
    let (tree, mut sides, mut folders) = (&span.tree, Sides::new(), Folders::default());
    let is_plain = |side: &Side| !side.state.facts.is_folder();
    for (path, (old, new)) in tree.differences() {
        let old = old.and_then(|node| Some((tree.first_path(node).into(), before(span, node).filter(is_plain)?)));
        old.map(|(first, side)| sides.entry(first).or_default().0.get_or_insert(side));
        new.and_then(|node| after(span, node))
            .filter(is_plain)
            .map(|side| sides.entry(path).or_default().1.insert(side));
    }
    for node in (0..tree.nodes.len()).filter(|&node| tree.is_displaced(node) && tree.is_folder(node)) {
        let Some(top) = tree.path(node).filter(|top| is_wanted(top) | is_wanted(&tree.first_path(node))) else {
            continue;
        };
        folders.walk(&top, |folders, path, _, is_folder| {
            let known = path.ancestors().find_map(|at| Some((at, tree.find(at)?)));
            let Some((at, holder)) = known.filter(|_| !is_folder) else { return true };
            let first = sandpen_policy::guard::moved(path, at, &tree.first_path(holder));
            let is_listed = sides.get(path.as_os_str()).is_some_and(|(_, new)| new.is_some());
            if let Some(state) = folders.look(path).state().filter(|_| !is_listed && !tree.nodes[holder].is_made) {
                let side = Side {
                    state: state.clone(),
                    identity: Identity::Carried(path.into()),
                    source: Source::Left(path.into()),
                };
                sides.entry(first.into()).or_default().0.get_or_insert(side.clone());
                sides.entry(path.into()).or_default().1 = Some(side);
            }
            true
        });
    }
    sides
}

/// The paths at which one step of several has put back what another had changed.
pub fn returned(span: &Span) -> HashSet<OsString> {
    let mut folders = Folders::default();
    let mut is_same = |old: Side, new: Side| {
        let files = || Some((old.open(span, &mut folders)?, new.open(span, &mut folders)?));
        let (a, b) = (&old.state, &new.state);
        let has_same_content = |(old, new): (File, File)| content::is_same(&old, &new, a.facts.size);
        (a.facts.mode, &a.target) == (b.facts.mode, &b.target)
            && (!a.facts.is_file()
                || a.facts.looks_like(&b.facts) && (a.facts.size == 0 || { files }().is_some_and(has_same_content)))
    };
    let both = span.tree.differences().into_iter().filter(|_| span.steps.len() > 1);
    both.filter_map(|(path, (old, new))| is_same(before(span, old?)?, after(span, new?)?).then_some(path)).collect()
}
