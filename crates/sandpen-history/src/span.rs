//! What some steps did together, and what the other steps have to say of the same files.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::facts::{FileId, State, Time};
use crate::log::{self, Kept, Moment, Record, Seen};
use crate::store::summary::{Kind, Summary};
use crate::store::{LOG, Store};
use crate::tree::{NodeIndex, Tree};

pub struct Span<'a> {
    pub store: &'a Store,
    /// The oldest first.
    pub steps: Vec<Summary>,
    pub tree: Tree,
    /// If there are any, only what is at or below these is meant.
    pub paths: Vec<PathBuf>,
    others: Vec<&'a Summary>,
    later: OnceCell<Later>,
}

/// What became of files afterwards, by the word of other steps.
#[derive(Default)]
pub struct Later {
    /// The last time of change that a step accounts for. `None` where it left the file without a name that it knew.
    pub changed: HashMap<FileId, Option<Time>>,
    /// The file that an undo put in another's place.
    pub restored: HashMap<FileId, FileId>,
    /// The paths from which commands that are not undone have moved something.
    pub moved_from: HashSet<PathBuf>,
    /// By the file and its time.
    kept: HashMap<(FileId, Time), (u64, Kept)>,
}

impl Later {
    /// This file, and each that an undo has put in its place.
    pub fn lives_on(&self, first: FileId) -> impl Iterator<Item = FileId> {
        std::iter::successors(Some(first), |id| self.restored.get(id).copied()).take(self.restored.len() + 1)
    }
}

fn records(store: &Store, id: u64) -> io::Result<impl Iterator<Item = (Moment, Record)> + use<>> {
    let log = std::fs::read(store.step_folder(id).join(LOG))?;
    Ok(log::decode(&log).0.into_iter().map(|(_, moment, record)| (moment, record)))
}

fn ended(step: &Summary) -> Moment {
    step.end.map_or(Moment::MAX, |end| end.time)
}

impl<'a> Span<'a> {
    pub fn load(store: &'a Store, all: &'a [Summary], steps: Vec<Summary>, paths: Vec<PathBuf>) -> io::Result<Self> {
        let (mut merged, mut era, mut last) = (Vec::new(), 0, 0);
        for step in &steps {
            // The clock has been set back.
            era += usize::from(std::mem::replace(&mut last, step.header.time) > step.header.time);
            let before = merged.len();
            merged.extend(records(store, step.id)?.map(|(moment, record)| (era, moment, step.id, record)));
            let has_end = merged[before..]
                .last()
                .is_some_and(|(.., last)| matches!(last, Record::Left(..) | Record::Unchanged(_)));
            if !has_end && step.end.is_some_and(|end| end.created + end.modified + end.deleted > 0) {
                return Err(io::Error::other(format!(
                    "the log of step {} is damaged, as after a loss of power",
                    step.id
                )));
            }
        }
        merged.sort_by_key(|(era, moment, ..)| (*era, *moment));
        let mut tree = Tree::default();
        merged.into_iter().for_each(|(_, moment, step, record)| tree.apply(step, moment, record));
        let (ids, start): (HashSet<_>, _) = (steps.iter().map(|step| step.id).collect(), steps.first());
        let is_relevant = |other: &&Summary| {
            start.is_some_and(|start| {
                !ids.contains(&other.id) && (other.id > start.id || ended(other) > start.header.time)
            })
        };
        let others = all.iter().filter(is_relevant).collect();
        let mut span = Self { store, steps, tree, paths, others, later: OnceCell::new() };
        span.leave_out_work_of_others();
        Ok(span)
    }

    /// What a step notes at its end may be the work of one that ran beside it. What that one found is the step's own.
    fn leave_out_work_of_others(&mut self) {
        let end = self.steps.iter().map(ended).max().unwrap_or_default();
        let mut corrected = HashSet::new();
        for other in self.others.iter().filter(|other| other.header.time < end) {
            for (moment, record) in records(self.store, other.id).into_iter().flatten() {
                let Record::Found(path, state) = record else { continue };
                let node =
                    self.tree.find(&path).filter(|&node| (self.tree.nodes[node].first_touched..end).contains(&moment));
                if let Some(node) = node.filter(|&node| !state.facts.is_folder() && corrected.insert(node))
                    && let Some(left) = &mut self.tree.nodes[node].left
                {
                    left.seen = Seen::There(state);
                }
            }
        }
    }

    pub fn start(&self) -> Time {
        log::time_of(self.steps.first().map_or(0, |step| step.header.time))
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|wanted| path.starts_with(wanted))
    }

    pub fn later(&self) -> &Later {
        self.later.get_or_init(|| {
            let mut later = Later::default();
            for other in &self.others {
                let mut times = HashMap::new();
                for (_, record) in records(self.store, other.id).into_iter().flatten() {
                    match record {
                        Record::Found(_, state) => {
                            times.entry(state.facts.id).or_insert(state.facts.modified);
                            later.changed.insert(state.facts.id, None);
                        }
                        Record::Left(_, left) => {
                            later.changed.extend(left.seen.state().map(|it| (it.facts.id, Some(it.facts.changed))))
                        }
                        Record::Kept(id, kept) if self.store.has_content(other.id, &kept) => {
                            times.get(&id).map(|&time| later.kept.entry((id, time)).or_insert((other.id, kept)));
                        }
                        Record::Restored(old, new) => _ = later.restored.insert(old, new),
                        Record::Moved(from, ..) if other.header.kind == Kind::Command && !other.is_undone => {
                            later.moved_from.insert(from);
                        }
                        _ => {}
                    }
                }
            }
            later
        })
    }

    /// Whether a file's content at the start is kept, if it has to be.
    pub fn has_content(&self, node: NodeIndex) -> bool {
        let kept = self.tree.original(node).and_then(|original| original.kept.as_ref());
        kept.is_some_and(|(step, kept)| self.store.has_content(*step, kept))
    }

    /// With its size. `None` for an empty one too.
    pub fn content(&self, node: NodeIndex) -> Option<(File, u64)> {
        let (step, kept) = self.tree.original(node)?.kept.as_ref()?;
        Some((self.store.content(*step, kept)?, kept.size))
    }

    /// A file as it was left, from a later step that destroyed it.
    pub fn content_left(&self, left: &State) -> Option<File> {
        let (step, kept) = self.later().kept.get(&(left.facts.id, left.facts.modified))?;
        self.store.content(*step, kept)
    }
}
