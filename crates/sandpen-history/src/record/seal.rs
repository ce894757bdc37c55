//! Ending a step: it notes how each entry was left, so that an undo can tell whether anyone has been there since.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::path::Path;

use super::{Begun, Host, Recorder};
use crate::facts::{self, State};
use crate::folders::{Folders, split};
use crate::log::{self, Left, Record, Seen};
use crate::store::Store;
use crate::store::summary::{End, Kind, Line, Summary};
use crate::tree::{NodeIndex, Original};
use crate::{ChangeKind, content};

impl Recorder {
    /// `goes_on` says that the command's processes may have outlived it. Then `tend` is to be called while it has open files.
    pub fn seal(&mut self, goes_on: bool) -> io::Result<()> {
        let all = (0..self.tree.nodes.len()).filter(|&node| self.tree.is_known(node)).collect();
        self.seal_nodes(all, goes_on, false)
    }

    /// Notes how those files were left that have been closed since.
    pub fn tend(&mut self, goes_on: bool) {
        let mut folders = Folders::below(&self.host.root);
        let (open, closed): (Vec<_>, Vec<_>) = std::mem::take(&mut self.still_open)
            .into_iter()
            .partition(|&node| goes_on && self.tree.path(node).is_some_and(|path| self.is_open(&mut folders, &path)));
        self.still_open = open;
        // One that has been replaced or undone is no longer this step's.
        let is_ours = |&node: &NodeIndex| {
            let facts = self.tree.path(node).and_then(|path| folders.facts(&path).ok()?);
            facts.zip(self.ids.get(&node)).is_some_and(|(facts, id)| facts.id.has_number_of(*id))
        };
        let closed: Vec<_> = closed.into_iter().filter(is_ours).collect();
        if !closed.is_empty() {
            let _ = self.seal_nodes(closed, false, false);
        }
    }

    pub fn has_open_files(&self) -> bool {
        !self.still_open.is_empty()
    }

    /// For an undo that failed.
    pub(crate) fn give_up(&mut self) -> io::Result<()> {
        let all = (0..self.tree.nodes.len()).filter(|&node| self.tree.is_known(node)).collect();
        self.seal_nodes(all, false, true)
    }

    /// Ends a step whose recorder was killed. `log` is locked.
    pub(crate) fn recover(store: &Store, host: &Host, summary: &Summary, mut log: File) -> io::Result<()> {
        let (mut bytes, last_written) = (Vec::new(), facts::Facts::of(&log)?.modified);
        log.read_to_end(&mut bytes)?;
        let (mut records, mut length) = log::decode(&bytes);
        // Only the last act can have been logged and not done.
        let is_there = |path: &Path, id: &facts::FileId| {
            Folders::default().facts(path).ok().flatten().is_some_and(|facts| facts.id == *id)
        };
        let replaces = matches!(&records[..], [.., (.., Record::Removed(a, _)), (.., Record::Made(b))] if a == b);
        let last = records.len().saturating_sub(if replaces { 2 } else { 1 });
        if let Some((before, _, Record::Removed(path, id) | Record::Moved(path, _, id) | Record::Swapped(path, _, id))) =
            records.get(last)
            && is_there(path, id)
        {
            length = *before;
            records.truncate(last);
        }
        log.set_len(length)?;
        let mut recorder = Self::with_header(store.clone(), host.clone(), summary.header.clone());
        let path = store.step_folder(summary.id);
        recorder.step = Some(Begun { id: summary.id, folder: File::open(&path)?, path, log, length, paid: length });
        for (_, moment, record) in records {
            recorder.clock = moment;
            recorder.apply(record);
        }
        if summary.header.kind != Kind::Command {
            recorder.note_edits_after(last_written);
        }
        recorder.give_up()
    }

    /// An undo finishes each file before it logs the next, so only its last can be newer than its log.
    fn note_edits_after(&mut self, time: facts::Time) {
        let mut known: Vec<_> = (0..self.tree.nodes.len()).filter(|&node| self.tree.is_known(node)).collect();
        known.sort_by_key(|&node| self.tree.nodes[node].first_touched);
        known.pop();
        let mut folders = Folders::default();
        for path in known.into_iter().filter_map(|node| self.tree.path(node)).collect::<Vec<_>>() {
            let is_edited = |facts: facts::Facts| facts.is_file() && facts.modified.min(facts.changed) > time;
            if folders.facts(&path).ok().flatten().is_some_and(is_edited) {
                self.note(Record::Disturbed(path));
            }
        }
    }

    /// For a folder whose time is set only since entries came and went in it. That is no change of its own.
    pub(crate) fn excuse_time(&mut self, folder: &Path) {
        self.tree.find(folder).into_iter().for_each(|node| self.tree.nodes[node].has_held_any = true);
    }

    fn seal_nodes(&mut self, nodes: Vec<NodeIndex>, goes_on: bool, is_cut_off: bool) -> io::Result<()> {
        let Some(folder) = self.step.as_ref().map(|step| step.path.clone()) else { return Ok(()) };
        let mut folders = Folders::below(&self.host.root);
        for node in nodes {
            let Some(path) = self.tree.path(node) else { continue };
            let left = self.left(&mut folders, node, &path, goes_on);
            self.still_open.extend(left.is_open.then_some(node));
            self.note(Record::Left(path, left));
        }
        let unneeded = self.let_go_of_unchanged();
        self.write(&[])?;
        unneeded.iter().for_each(|name| _ = std::fs::remove_file(folder.join(name)));
        let changes = self.tree.changes();
        if changes.is_empty() && self.header.kind == Kind::Command && !self.has_left_traces() {
            let _ = std::fs::remove_file(folder.join(crate::store::summary::FILE));
            return std::fs::remove_dir_all(folder);
        }
        let mut kept = self.tree.originals.iter().filter_map(|original| original.kept.as_ref());
        if self.has_lost && kept.all(|(step, kept)| self.store.has_content(*step, kept)) {
            Line::Whole.add_to(&folder)?;
        }
        let count = |kind| changes.iter().filter(|change| change.kind == kind).count() as u64;
        let [created, modified, deleted] = [ChangeKind::Created, ChangeKind::Modified, ChangeKind::Deleted].map(count);
        Line::Ended(End { time: log::now(), created, modified, deleted, is_cut_off }).add_to(&folder)
    }

    fn is_open(&self, folders: &mut Folders, path: &Path) -> bool {
        // A lease is held by a writer too.
        folders.read(path).map_or_else(|errno| errno == rustix::io::Errno::AGAIN, |file| (self.host.has_writers)(&file))
    }

    fn left(&self, folders: &mut Folders, node: NodeIndex, path: &Path, goes_on: bool) -> Left {
        let seen = folders.look(path);
        let original = match &seen {
            Seen::There(now) => self.original_of(node, &now.facts),
            _ => self.tree.nodes[node].original,
        };
        let original = original.map(|original| &self.tree.originals[original]);
        let may_be_written = self.tree.nodes[node].is_made || original.is_some_and(|original| original.kept.is_some());
        let is_file = seen.state().is_some_and(|now| now.facts.is_file());
        let is_open = goes_on && is_file && may_be_written && self.is_open(folders, path);
        let (is_rewritten, is_altered) = match (original, &seen) {
            (Some(original), Seen::There(now)) => {
                (self.is_rewritten(folders, path, original, now), self.is_altered(folders, node, path, original, now))
            }
            (Some(original), Seen::Unknown) => (original.kept.is_some(), true),
            _ => (false, false),
        };
        Left { seen, is_rewritten, is_altered, is_open }
    }

    /// Times don't always show a write: one through a mapping, or one that they were set back after.
    fn is_rewritten(&self, folders: &mut Folders, path: &Path, original: &Original, now: &State) -> bool {
        let Some((step, kept)) = &original.kept else { return false };
        let is_same = |old: File, folders: &mut Folders| {
            folders.read(path).is_ok_and(|new| content::is_same(&old, &new, kept.size))
        };
        let is_untouched = now.facts.changed == original.state.facts.changed;
        now.facts.size != kept.size
            || kept.size > 0 && !self.store.content(*step, kept).map_or(is_untouched, |old| is_same(old, folders))
    }

    fn is_altered(&self, folders: &mut Folders, node: NodeIndex, path: &Path, old: &Original, now: &State) -> bool {
        let (old, now) = (&old.state, &now.facts);
        let mut ids_and_attributes = || {
            let (folder, name) = split(path)?;
            let (folder, mut group) = (folders.open(folder)?, now.owner.1);
            let mut found = facts::attributes(&folder, name)?;
            self.host.true_ids.iter().for_each(|correct| correct(folder.as_fd(), name, &mut group, &mut found));
            rustix::io::Result::Ok((group, found))
        };
        // Otherwise a folder's time only tells of what came and went in it.
        let has_own_time = !self.tree.nodes[node].has_held_any;
        (old.facts.mode, old.facts.owner.0) != (now.mode, now.owner.0)
            || has_own_time && old.facts.modified != now.modified
            || (old.facts.changed, old.facts.owner) != (now.changed, now.owner)
                && ids_and_attributes().map_or(old.facts.owner != now.owner, |(group, found)| {
                    group != old.facts.owner.1 || found != old.attributes
                })
    }

    /// Returns the names of the copies that nothing needs.
    fn let_go_of_unchanged(&mut self) -> Vec<String> {
        let mut is_needed: Vec<_> = self.tree.originals.iter().map(|it| it.is_rewritten || it.kept.is_none()).collect();
        for (index, node) in self.tree.nodes.iter().enumerate() {
            let left = node.left.as_ref().filter(|_| self.tree.path(index).is_some());
            let has_it = left.is_some_and(|left| !left.is_open && left.seen.state().is_some());
            let linked = || self.tree.original_with(left.filter(|left| left.is_open)?.seen.state()?.facts.id);
            node.original.or_else(linked).into_iter().for_each(|original| is_needed[original] |= !has_it);
        }
        let unneeded = self.tree.originals.iter().zip(is_needed).filter(|(_, is_needed)| !is_needed);
        let unneeded: Vec<_> = unneeded.filter_map(|(it, _)| Some((it.state.facts.id, it.kept?.1.name()))).collect();
        unneeded.iter().for_each(|(id, _)| self.note(Record::Unchanged(*id)));
        unneeded.into_iter().map(|(_, name)| name).collect()
    }

    /// A step that changed nothing may still change something, or be needed to explain a file's time of change.
    fn has_left_traces(&self) -> bool {
        let has_new_time = |node: NodeIndex| {
            let times = self.tree.original(node).zip(self.tree.expected(node).state());
            times.is_some_and(|(old, now)| now.facts.is_file() && old.state.facts.changed != now.facts.changed)
        };
        !self.still_open.is_empty() || (0..self.tree.nodes.len()).any(has_new_time)
    }
}
