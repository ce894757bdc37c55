//! Decides what an undo does with each entry, and finds what has changed since. It changes nothing.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::{companions, repositories};
use crate::content;
use crate::facts::State;
use crate::folders::Folders;
use crate::log::{Left, Seen};
use crate::past::nothing;
use crate::span::Span;
use crate::tree::{NodeIndex, Tree, is_as_left};

#[derive(Clone, Copy, PartialEq)]
pub enum Deed {
    Nothing,
    /// The step made it.
    Remove,
    /// Back to its first place, and mended there.
    Move,
    Recreate,
    /// Its content, mode, owner, times and attributes, where it stands.
    Mend,
    /// A folder in which entries came or went.
    Retime,
}

pub struct Plan {
    /// For each node.
    pub deeds: Vec<Deed>,
    /// Those that may take the place of what is in their way.
    pub displace: HashSet<NodeIndex>,
    /// Folders that the step made, and that are expected to stay.
    pub staying: HashSet<NodeIndex>,
    /// Later files that would damage what comes back, and have to go.
    pub strays: Vec<PathBuf>,
    /// Files that the step's processes may still be writing.
    pub still_open: Vec<PathBuf>,
    pub conflicts: Vec<PathBuf>,
    pub lost: Vec<PathBuf>,
    pub is_partial: bool,
}

struct Planner<'a> {
    span: &'a Span<'a>,
    tree: &'a Tree,
    folders: Folders,
    plan: Plan,
    /// For a folder that is gone: the one that stands in its place, and will be used.
    heirs: HashMap<NodeIndex, PathBuf>,
}

impl Plan {
    pub fn of(span: &Span) -> io::Result<Self> {
        let tree = &span.tree;
        let all: Vec<_> = (0..tree.nodes.len()).map(|node| deed(tree, node)).collect();
        let deeds = if span.paths.is_empty() { all.clone() } else { chosen(span, &all)? };
        let is_partial = deeds.iter().zip(&all).any(|(some, all)| some != all && *all != Deed::Retime);
        let (displace, staying, strays, still_open, conflicts, lost) = Default::default();
        let plan = Self { deeds, displace, staying, strays, still_open, conflicts, lost, is_partial };
        let mut planner = Planner { span, tree, folders: Folders::default(), plan, heirs: HashMap::new() };
        planner.drop_second_claims();
        (0..tree.nodes.len()).for_each(|node| planner.spare(node));
        (0..tree.nodes.len()).for_each(|node| planner.check_entry(node));
        repositories::keep_whole(span, &mut planner.plan);
        (0..tree.nodes.len()).for_each(|node| planner.check_first_place(node));
        let mut plan = planner.plan;
        companions::find_strays(span, &mut plan);
        for paths in [&mut plan.conflicts, &mut plan.lost] {
            paths.sort();
            paths.dedup();
        }
        Ok(plan)
    }

    pub fn goes_back(&self, node: NodeIndex) -> bool {
        matches!(self.deeds[node], Deed::Move | Deed::Recreate)
    }

    /// Where it is once the undo is done.
    pub fn destination(&self, tree: &Tree, node: NodeIndex) -> Option<PathBuf> {
        tree.path_by(node, |at| {
            tree.nodes[at].slot.as_ref().filter(|_| !self.goes_back(at)).or(Some(&tree.nodes[at].origin))
        })
    }
}

fn deed(tree: &Tree, node: NodeIndex) -> Deed {
    let is_there = tree.path(node).is_some() && !matches!(tree.expected(node), Seen::Missing);
    match tree.original(node) {
        _ if tree.nodes[node].is_made && is_there => Deed::Remove,
        Some(_) if tree.is_displaced(node) && tree.nodes[node].slot.is_none() => Deed::Recreate,
        Some(_) if !is_there => Deed::Nothing,
        Some(_) if tree.is_displaced(node) => Deed::Move,
        Some(original) if original.is_rewritten || original.is_altered => Deed::Mend,
        Some(original) if original.state.facts.is_folder() => Deed::Retime,
        _ => Deed::Nothing,
    }
}

/// What stands at the end in the first place of this node.
fn successor(tree: &Tree, node: NodeIndex) -> Option<NodeIndex> {
    let origin = &tree.nodes[node].origin;
    let standing = tree.nodes[origin.folder].children.get(&origin.name).copied();
    standing.or_else(|| tree.find(&tree.first_path(node))).filter(|&other| other != node)
}

/// The deeds at the span's paths, and those without which they can't be done.
fn chosen(span: &Span, all: &[Deed]) -> io::Result<Vec<Deed>> {
    let tree = &span.tree;
    let paths = |node| tree.path(node).into_iter().chain((!tree.nodes[node].is_made).then(|| tree.first_path(node)));
    let active = || (0..all.len()).filter(|&node| all[node] != Deed::Nothing);
    for wanted in &span.paths {
        if !active().any(|node| all[node] != Deed::Retime && paths(node).any(|path| path.starts_with(wanted))) {
            let is_around = |&node: &_| all[node] == Deed::Move && paths(node).any(|path| wanted.starts_with(path));
            let moved = active().find(is_around).map(|node| tree.first_path(node));
            let hint = moved.map(|folder| format!(" by itself; name {}, which was moved whole", folder.display()));
            return Err(nothing(format!("{} was not changed{}", wanted.display(), hint.unwrap_or_default())));
        }
    }
    let mut pending: Vec<_> = active().filter(|&node| paths(node).any(|path| span.covers(&path))).collect();
    let mut deeds = vec![Deed::Nothing; all.len()];
    while let Some(node) = pending.pop() {
        if std::mem::replace(&mut deeds[node], all[node]) == all[node] {
            continue;
        }
        if all[node] == Deed::Remove {
            pending.extend(tree.nodes[node].children.values());
        } else if matches!(all[node], Deed::Move | Deed::Recreate) {
            let above = std::iter::successors(Some(node), |&at| Some(tree.nodes[at].origin.folder).filter(|_| at != 0));
            pending.extend(above.filter(|&at| matches!(all[at], Deed::Move | Deed::Recreate)));
            let may_stay = |&other: &_| {
                all[node] == Deed::Recreate
                    && all[other] == Deed::Remove
                    && tree.is_folder(node)
                    && tree.is_folder(other)
            };
            pending.extend(successor(tree, node).filter(|other| !may_stay(other)));
        }
    }
    Ok(deeds)
}

impl Planner<'_> {
    /// Someone else may have put a second entry where the step had found one. The first is what was there at the start.
    fn drop_second_claims(&mut self) {
        let mut claimed = HashSet::new();
        for (index, node) in self.tree.nodes.iter().enumerate() {
            let claims = matches!(self.plan.deeds[index], Deed::Move | Deed::Recreate | Deed::Mend | Deed::Retime);
            if claims && !claimed.insert((node.origin.folder, &node.origin.name)) {
                self.plan.deeds[index] = Deed::Nothing;
                self.plan.conflicts.extend((!self.tree.is_folder(index)).then(|| self.tree.first_path(index)));
            }
        }
    }

    /// Where the old file is lost, or means the same, the new one stays.
    fn spare(&mut self, node: NodeIndex) {
        let Some(original) = self.tree.original(node).filter(|original| original.state.facts.is_file()) else { return };
        let new =
            || successor(self.tree, node).filter(|&new| self.tree.nodes[new].is_made && !self.tree.is_folder(new));
        let deed = self.plan.deeds[node];
        let needs_content = deed == Deed::Recreate || deed != Deed::Nothing && original.is_rewritten;
        let is_lost = needs_content && !self.span.has_content(node);
        let mut has_moved_on = |new: NodeIndex| {
            let now = self.tree.path(new).map_or(Seen::Unknown, |path| self.folders.look(&path));
            now.state().is_none_or(|now| now.meaning != original.state.meaning)
        };
        let is_refresh = original.state.meaning.is_some()
            && new().is_some_and(|new| self.tree.means_the_same(node, new) && has_moved_on(new));
        self.plan.lost.extend(is_lost.then(|| self.tree.first_path(node)));
        if (is_lost || is_refresh) && deed != Deed::Move {
            self.plan.deeds[node] = Deed::Nothing;
            new().into_iter().for_each(|new| self.plan.deeds[new] = Deed::Nothing);
        }
    }

    fn check_entry(&mut self, node: NodeIndex) {
        let deed = self.plan.deeds[node];
        if self.tree.nodes[node].is_disturbed && deed != Deed::Nothing {
            self.plan.conflicts.push(self.tree.path(node).unwrap_or_else(|| self.tree.first_path(node)));
        }
        let Some(path) = self.tree.path(node).filter(|_| deed != Deed::Nothing) else { return };
        let (now, left) = (self.folders.look(&path), self.tree.expected(node).state());
        let kind = self.tree.original(node).map(|original| original.state.facts.kind());
        let is_gone = match &now {
            Seen::Unknown => return,
            Seen::Missing => true,
            Seen::There(now) => kind.is_some_and(|kind| kind != now.facts.kind()),
        };
        match (deed, now.state()) {
            (Deed::Remove, None) => {
                self.plan.deeds[node] = Deed::Nothing;
                let moved = path.ancestors().find(|at| self.span.later().moved_from.contains(*at));
                self.plan.conflicts.extend(moved.map(Path::to_owned));
            }
            // Git gives an object a new time when it is used again, and may have packed it since.
            (Deed::Mend, None) if repositories::holding_object(&path).is_some() && !self.is_rewritten(node) => {
                self.plan.deeds[node] = Deed::Nothing
            }
            (Deed::Retime, now) => {
                if is_gone || left.zip(now).is_some_and(|(left, now)| left.facts.modified != now.facts.modified) {
                    self.plan.deeds[node] = Deed::Nothing;
                }
            }
            (_, Some(now)) if !is_gone => {
                let old = self.tree.original(node).map(|_| node).or_else(|| self.tree.predecessor(node));
                let is_untouched = match (left, &self.tree.nodes[node].left) {
                    (Some(left), _) => self.is_untouched(deed, left, now),
                    (None, Some(Left { is_open: true, seen: Seen::There(open), .. })) => {
                        let is_restored = || self.span.later().restored.values().any(|id| *id == now.facts.id);
                        let is_it = open.facts.id.has_number_of(now.facts.id);
                        self.plan.still_open.extend(is_it.then(|| path.clone()));
                        is_it || is_restored()
                    }
                    (None, _) => true,
                };
                if !is_untouched && !old.is_some_and(|old| self.is_back(old, &path, now)) {
                    self.plan.conflicts.push(path);
                }
            }
            _ => {
                let can_return = match self.tree.original(node).map(|original| original.state.facts) {
                    Some(old) if old.is_file() => self.span.has_content(node),
                    _ => !self.tree.is_folder(node) || deed == Deed::Mend,
                };
                self.plan.deeds[node] = if can_return { Deed::Recreate } else { Deed::Nothing };
                self.plan.lost.extend((!can_return).then(|| self.tree.first_path(node)));
                self.plan.conflicts.push(path);
            }
        }
    }

    fn is_rewritten(&self, node: NodeIndex) -> bool {
        self.tree.original(node).is_some_and(|original| original.is_rewritten)
    }

    fn is_untouched(&self, deed: Deed, left: &State, now: &State) -> bool {
        if left.facts.is_folder() {
            return now.facts.is_folder() && (deed != Deed::Mend || left.facts.mode == now.facts.mode);
        }
        // An edit can keep a file's size and time, but not this one. Then a step must account for it.
        let is_accounted_for = || {
            let known = self.span.later().changed.get(&now.facts.id);
            known.is_some_and(|time| time.is_none_or(|time| time == now.facts.changed))
        };
        let may_hide_an_edit = now.facts.is_file() && now.meaning.is_none() && now.facts.changed != left.facts.changed;
        let has_links = left.facts.links > 1 || now.facts.links > 1;
        is_as_left(left, now) && (!may_hide_an_edit || has_links || is_accounted_for())
    }

    /// Whether someone has put the old entry back by other means, so that restoring it loses nothing.
    fn is_back(&mut self, old: NodeIndex, path: &Path, now: &State) -> bool {
        let Some(original) = self.tree.original(old).map(|original| &original.state) else { return false };
        let size = now.facts.size;
        let is_same = |(kept, _)| self.folders.read(path).is_ok_and(|now| content::is_same(&kept, &now, size));
        (original.facts.mode, &original.target) == (now.facts.mode, &now.target)
            && (!now.facts.is_file()
                || original.facts.size == size && (size == 0 || self.span.content(old).is_some_and(is_same)))
    }

    fn check_first_place(&mut self, node: NodeIndex) {
        if !self.plan.goes_back(node) {
            return;
        }
        let origin = &self.tree.nodes[node].origin;
        let folder = match self.plan.deeds[origin.folder] {
            Deed::Recreate => self.heirs.get(&origin.folder).cloned(),
            _ => self.tree.path(origin.folder),
        };
        let Some(folder) = folder else { return };
        let path = folder.join(&origin.name);
        let now = match self.folders.look(&path) {
            Seen::There(now) => now,
            Seen::Missing if self.folders.open(&folder).is_err() && !self.tree.nodes[origin.folder].is_made => {
                return self.plan.conflicts.push(folder);
            }
            _ => return,
        };
        let standing = self.tree.find(&path);
        let deed = standing.map_or(Deed::Nothing, |other| self.plan.deeds[other]);
        let is_recreated = self.plan.deeds[node] == Deed::Recreate;
        if deed == Deed::Move {
            return;
        }
        if is_recreated && self.tree.is_folder(node) && now.facts.is_folder() {
            self.plan.staying.extend(standing);
            self.heirs.insert(node, path);
        } else {
            self.plan.displace.insert(node);
            match (deed, standing) {
                (Deed::Remove, _) if now.facts.is_folder() => self.check_only_own(&path),
                // A file is there until the moment at which the old one returns.
                (Deed::Remove, Some(new)) if is_recreated && self.plan.deeds[origin.folder] != Deed::Recreate => {
                    self.plan.deeds[new] = Deed::Nothing
                }
                (Deed::Remove, _) => {}
                _ if is_recreated && self.is_back(node, &path, &now) => {}
                _ => self.plan.conflicts.push(path),
            }
        }
    }

    /// For a new folder that has to go, with all that is in it.
    fn check_only_own(&mut self, top: &Path) {
        let mut pending = vec![top.to_owned()];
        while let Some(folder) = pending.pop() {
            for (name, _, is_folder) in self.folders.list(&folder).unwrap_or_default() {
                let path = folder.join(name);
                match self.tree.find(&path).map(|node| self.plan.deeds[node]) {
                    Some(Deed::Remove) => pending.extend(is_folder.then_some(path)),
                    Some(Deed::Move) => {}
                    _ => self.plan.conflicts.push(path),
                }
            }
        }
    }
}
