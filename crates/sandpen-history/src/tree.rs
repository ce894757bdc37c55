//! The entries that a log mentions: where each was at the start, and where it is at the end.
//!
//! An entry's place is a name in another entry, so a folder that moves takes all that is known of its content along.
//! The logs of several steps, one after the other, give the tree of what they did together.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::facts::{FileId, State};
use crate::log::{Kept, Left, Moment, Record, Seen};

pub type NodeIndex = usize;
const ROOT: NodeIndex = 0;

#[derive(Clone, Default, PartialEq)]
pub struct Slot {
    pub folder: NodeIndex,
    pub name: OsString,
}

#[derive(Default)]
pub struct Node {
    /// Where it was first seen. That folder comes earlier among the nodes.
    pub origin: Slot,
    /// `None` if it is gone.
    pub slot: Option<Slot>,
    pub children: BTreeMap<OsString, NodeIndex>,
    /// The first entry that was seen under each name.
    pub first_children: BTreeMap<OsString, NodeIndex>,
    pub has_held_any: bool,
    pub is_made: bool,
    /// An index among the originals. `None` if it was made, or is only on the way to others.
    pub original: Option<usize>,
    pub first_touched: Moment,
    pub left: Option<Left>,
    /// Someone else changed it between two of the steps.
    pub is_disturbed: bool,
}

/// What was there at the start. The names of a file with hard links share one.
pub struct Original {
    pub state: State,
    /// With the id of the step that has it.
    pub kept: Option<(u64, Kept)>,
    pub is_rewritten: bool,
    pub is_altered: bool,
    /// It may have changed under names that are not in the tree.
    pub is_shared: bool,
}

/// The entries that had a path at the start, and at the end.
pub type Differences = BTreeMap<OsString, (Option<NodeIndex>, Option<NodeIndex>)>;

pub struct Tree {
    pub nodes: Vec<Node>,
    pub originals: Vec<Original>,
    by_id: HashMap<FileId, usize>,
    /// The latest word on each file that has several names.
    shared: HashMap<FileId, Seen>,
}

impl Default for Tree {
    fn default() -> Self {
        let root = Node { slot: Some(Slot::default()), ..Node::default() };
        Self { nodes: vec![root], originals: Vec::new(), by_id: HashMap::new(), shared: HashMap::new() }
    }
}

impl Tree {
    pub fn apply(&mut self, step: u64, moment: Moment, record: Record) {
        match record {
            Record::Found(path, state) => self.found(&path, *state, moment),
            Record::Kept(id, kept) => self.change(id, |original| {
                original.kept = original.kept.filter(|(_, first)| !first.is_exposed()).or(Some((step, kept)));
            }),
            Record::Unchanged(id) => self.change(id, |original| _ = original.kept.take_if(|(its, _)| *its == step)),
            Record::Made(path) => {
                let slot = self.slot_at(&path);
                let node = self.add(slot);
                (self.nodes[node].is_made, self.nodes[node].first_touched) = (true, moment);
            }
            Record::Removed(path, _) => {
                let node = self.reach(&path);
                self.detach(node);
            }
            Record::Moved(from, to, _) => {
                let (node, slot) = (self.reach(&from), self.slot_at(&to));
                self.detach(node);
                self.attach(node, slot);
            }
            Record::Swapped(a, b, _) => {
                let nodes = [self.reach(&a), self.reach(&b)];
                if let [Some(first), Some(second)] = nodes.map(|node| self.detach(node)) {
                    self.attach(nodes[0], second);
                    self.attach(nodes[1], first);
                }
            }
            Record::Shared(id) => {
                self.change(id, |original| original.is_shared = true);
                self.shared.insert(id, Seen::Unknown);
            }
            Record::Restored(..) => {}
            Record::Disturbed(path) => self.find(&path).into_iter().for_each(|it| self.nodes[it].is_disturbed = true),
            Record::Left(path, left) => self.left(&path, left),
        }
    }

    fn found(&mut self, path: &Path, state: State, moment: Moment) {
        let (index, facts) = (self.reach(path), state.facts);
        let is_disturbed = self.expected(index).state().is_some_and(|left| !is_as_left(left, &state));
        let node = &mut self.nodes[index];
        node.is_disturbed |= is_disturbed;
        node.left = None;
        if node.original.is_none() && !node.is_made {
            let is_same = |known: &usize| facts.has_other_names() || self.originals[*known].state.facts.links > 1;
            let known = self.by_id.get(&facts.id).copied().filter(is_same).filter(|_| facts.is_file());
            (node.original, node.first_touched) = (known.or(Some(self.originals.len())), moment);
            let new = Original { state, kept: None, is_rewritten: false, is_altered: false, is_shared: false };
            self.originals.extend(known.is_none().then_some(new));
        }
        match node.original {
            Some(original) => _ = self.by_id.insert(facts.id, original),
            // Without a time of birth, this may be the number of a file that is gone.
            None if facts.links == 1 && facts.id.born == (0, 0) => _ = self.by_id.remove(&facts.id),
            None => {}
        }
    }

    fn left(&mut self, path: &Path, left: Left) {
        let node = self.reach(path);
        let facts = left.seen.state().map(|state| state.facts);
        if let Some(facts) = facts.filter(|facts| facts.has_other_names() || self.shared.contains_key(&facts.id)) {
            self.shared.insert(facts.id, left.seen.clone());
        }
        // A name that one step made may be a link to what another found.
        let linked = || self.by_id.get(&facts?.id).copied();
        if let Some(original) = self.nodes[node].original.or_else(linked).map(|index| &mut self.originals[index]) {
            original.is_rewritten |= left.is_rewritten;
            original.is_altered |= left.is_altered;
        }
        self.nodes[node].left = Some(left);
    }

    fn change(&mut self, id: FileId, change: impl FnOnce(&mut Original)) {
        self.by_id.get(&id).map(|&original| &mut self.originals[original]).map(change);
    }

    fn add(&mut self, slot: Slot) -> NodeIndex {
        let node = self.nodes.len();
        self.nodes.push(Node { origin: slot.clone(), ..Node::default() });
        self.nodes[slot.folder].first_children.entry(slot.name.clone()).or_insert(node);
        self.attach(node, slot);
        node
    }

    fn attach(&mut self, node: NodeIndex, slot: Slot) {
        if let Some(replaced) = self.nodes[slot.folder].children.insert(slot.name.clone(), node) {
            self.nodes[replaced].slot = None;
        }
        self.nodes[slot.folder].has_held_any = true;
        self.nodes[node].slot = Some(slot);
    }

    fn detach(&mut self, node: NodeIndex) -> Option<Slot> {
        self.nodes[node].slot.take().inspect(|slot| _ = self.nodes[slot.folder].children.remove(&slot.name))
    }

    fn slot_at(&mut self, path: &Path) -> Slot {
        Slot { folder: self.reach(path.parent().unwrap_or(path)), name: path.file_name().unwrap_or_default().into() }
    }

    fn reach(&mut self, path: &Path) -> NodeIndex {
        path.iter().skip(1).fold(ROOT, |folder, name| {
            let known = self.nodes[folder].children.get(name).copied();
            known.unwrap_or_else(|| self.add(Slot { folder, name: name.into() }))
        })
    }

    /// What has this path at the end.
    pub fn find(&self, path: &Path) -> Option<NodeIndex> {
        path.iter().skip(1).try_fold(ROOT, |folder, name| self.nodes[folder].children.get(name).copied())
    }

    /// The entry that had this node's place at the start.
    pub fn predecessor(&self, node: NodeIndex) -> Option<NodeIndex> {
        let slot = self.nodes[node].slot.as_ref()?;
        self.nodes[slot.folder].first_children.get(&slot.name).copied().filter(|&old| old != node)
    }

    pub fn original(&self, node: NodeIndex) -> Option<&Original> {
        self.nodes[node].original.map(|original| &self.originals[original])
    }

    pub fn original_with(&self, id: FileId) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// Whether the log says more of it than that it is on the way to others.
    pub fn is_known(&self, node: NodeIndex) -> bool {
        self.nodes[node].is_made || self.nodes[node].original.is_some()
    }

    /// Whether it was there at the start, and has moved or gone.
    pub fn is_displaced(&self, node: NodeIndex) -> bool {
        let Node { origin, slot, .. } = &self.nodes[node];
        // A file that is gone without a word on its content was removed by someone else.
        let is_ours = |it: &Original| slot.is_some() || it.kept.is_some() || !it.state.facts.is_file();
        slot.as_ref() != Some(origin) && self.original(node).is_some_and(is_ours)
    }

    /// What should be at its path, if nobody has been there since.
    pub fn expected(&self, node: NodeIndex) -> &Seen {
        let left = self.nodes[node].left.as_ref().filter(|left| !left.is_open);
        let seen = left.map_or(&Seen::Unknown, |left| &left.seen);
        seen.state().and_then(|state| self.shared.get(&state.facts.id)).unwrap_or(seen)
    }

    /// The path that these slots give it.
    pub fn path_by<'a>(&'a self, node: NodeIndex, slot: impl Fn(NodeIndex) -> Option<&'a Slot>) -> Option<PathBuf> {
        let (mut names, mut at) = (Vec::new(), node);
        while at != ROOT {
            // Only a damaged log has a folder that holds itself.
            let slot = slot(at).filter(|_| names.len() < self.nodes.len())?;
            names.push(&*slot.name);
            at = slot.folder;
        }
        Some(["/".as_ref()].into_iter().chain(names.into_iter().rev()).collect())
    }

    pub fn path(&self, node: NodeIndex) -> Option<PathBuf> {
        self.path_by(node, |node| self.nodes[node].slot.as_ref())
    }

    pub fn first_path(&self, node: NodeIndex) -> PathBuf {
        self.path_by(node, |node| Some(&self.nodes[node].origin)).unwrap_or_default()
    }

    /// Each path at which the end differs from the start. A folder that has moved stands for all that is in it.
    pub fn differences(&self) -> Differences {
        let mut found = Differences::new();
        for (index, node) in self.nodes.iter().enumerate() {
            let is_changed = self.original(index).is_some_and(|original| original.is_rewritten || original.is_altered);
            let is_displaced = self.is_displaced(index);
            if !(node.is_made || is_displaced || is_changed) {
                continue;
            }
            let path = self.path(index).filter(|_| !matches!(self.expected(index), Seen::Missing));
            let before =
                if is_displaced { Some(self.first_path(index)) } else { path.clone().filter(|_| !node.is_made) };
            before.map(|path| found.entry(path.into()).or_default().0.get_or_insert(index));
            path.map(|path| found.entry(path.into()).or_default().1.insert(index));
        }
        found.retain(|_, &mut (before, after)| !before.zip(after).is_some_and(|(a, b)| self.means_the_same(a, b)));
        found
    }

    pub fn means_the_same(&self, before: NodeIndex, after: NodeIndex) -> bool {
        let old = self.original(before).and_then(|original| original.state.meaning.as_ref());
        old.is_some() && old == self.expected(after).state().and_then(|state| state.meaning.as_ref())
    }

    pub fn is_folder(&self, node: NodeIndex) -> bool {
        let left = || self.nodes[node].left.as_ref()?.seen.state();
        self.original(node).map(|it| &it.state).or_else(left).is_some_and(|state| state.facts.is_folder())
    }

    /// The differences as people count them: a folder that came or went with its content is not named beside that.
    pub fn changes(&self) -> Vec<crate::Change> {
        use crate::ChangeKind::{Created, Deleted, Modified};
        let differences = self.differences();
        let parents: std::collections::HashSet<_> =
            differences.keys().filter_map(|path| Some(Path::new(path).parent()?.as_os_str())).collect();
        let is_whole_folder = |node: NodeIndex| self.is_displaced(node) && self.nodes[node].slot.is_some();
        let is_implied = |node: NodeIndex| self.is_folder(node) && !is_whole_folder(node);
        let change = |(path, &(before, after)): (&OsString, &(Option<_>, Option<_>))| {
            let is_only_a_way = before != after && before.into_iter().chain(after).all(is_implied);
            let kind = before.map_or(Created, |_| after.map_or(Deleted, |_| Modified));
            (!(is_only_a_way && parents.contains(&**path))).then(|| crate::Change { path: path.into(), kind })
        };
        differences.iter().filter_map(change).collect()
    }
}

/// Whether `now` shows nobody's work on what was `left`. Work in a folder is no work on it.
pub fn is_as_left(left: &State, now: &State) -> bool {
    match (&left.meaning, &now.meaning) {
        (Some(left), Some(now)) => left == now,
        _ if left.facts.is_file() => left.facts.looks_like(&now.facts),
        _ => left.facts.kind() == now.facts.kind() && left.target == now.target,
    }
}
