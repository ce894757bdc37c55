//! Keeping a file's content: as the file itself if it is about to lose its last name, and otherwise as a copy.

use std::fs::File;
use std::io;
use std::time::Duration;

use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::{Entry, Pending, Recorder};
use crate::content;
use crate::facts::{self, Facts};
use crate::log::{Class, Kept, Record};
use crate::store::room::{BLOCK, large_from};
use crate::store::summary::Line;
use crate::tree::NodeIndex;

/// Copies leave this much of the disk, and some for each file, so that the step can still end and be undone.
const LEFT_FREE: u64 = 16 * BLOCK;
/// A file that holds more room than this beyond its content is copied.
const SPARE_ROOM: u64 = 16 * BLOCK;
const LEASE_TRIES: usize = 2500;

impl Recorder {
    /// `removal` is given if the act takes the entry's name away.
    pub(super) fn keep(
        &mut self,
        entry: Entry,
        node: NodeIndex,
        facts: &Facts,
        removal: Option<&mut Pending>,
    ) -> io::Result<()> {
        let original = self.original_of(node, facts).map(|original| &self.tree.originals[original]);
        let Some(original) = original.filter(|it| it.kept.is_none_or(|(_, kept)| kept.is_exposed())) else {
            return Ok(());
        };
        let is_made = self.tree.nodes[node].is_made;
        let is_cheap = !is_made && self.rebuildable.holds(&self.tree.first_path(node));
        // A further name that the step gave it takes nothing along, nor does a second cheap one.
        if removal.is_some() && (is_made || is_cheap && original.kept.is_some()) {
            return Ok(());
        }
        // Room can be set aside beyond a file's end.
        let (id, bytes) = (original.state.facts.id, facts.room.min(facts.size.next_multiple_of(BLOCK)).max(BLOCK));
        let class = match () {
            () if is_cheap => Class::Rebuildable,
            () if bytes > large_from(self.store.limits.max_size) => Class::Large,
            () => Class::Small,
        };
        self.next_number += 1;
        let kept = Kept { class, number: self.next_number, size: facts.size, modified: None };
        self.begin()?;
        if facts.size > 0 && !self.take_room(class, bytes, 0)? {
            if class == Class::Small {
                return Err(self.full());
            }
            self.lose_content()?;
        } else if facts.size > 0 {
            let open = || facts::open(entry.folder, entry.name(), OFlags::RDONLY);
            let mut file = facts::as_owner(entry.folder, entry.name(), open);
            // The holder of a lease has now been asked to give it up.
            for _ in 0..if removal.is_none() { LEASE_TRIES } else { 0 } {
                if file.as_ref().err() != Some(&Errno::AGAIN) {
                    break;
                }
                std::thread::sleep(Duration::from_millis(2));
                file = open();
            }
            // Whoever can still change a file would change what is kept. Build tools link much, and change nothing.
            let is_safe = |file: &File| class == Class::Rebuildable || facts.links == 1 && (self.host.is_alone)(file);
            let is_lean = facts.room <= bytes + SPARE_ROOM;
            if let Some(pending) = removal.filter(|_| file.as_ref().map_or(true, |file| is_lean && is_safe(file)))
                && self.link(entry, facts, &kept)?
            {
                pending.linked = Some(kept.name());
                pending.records.push(Record::Kept(id, Kept { modified: Some(facts.modified), ..kept }));
                return Ok(());
            }
            match file.map_err(io::Error::from).and_then(|file| self.copy(&file, bytes, &kept)) {
                // It is another user's, which no command can bring about.
                Err(cause) if class == Class::Rebuildable || Errno::from_io_error(&cause) == Some(Errno::ACCESS) => {
                    self.lose_content()?
                }
                copied => copied?,
            }
        }
        self.note(Record::Kept(id, kept));
        Ok(())
    }

    pub(super) fn lose_content(&mut self) -> io::Result<()> {
        if !self.has_lost {
            Line::Lost.add_to(&self.begin()?.path)?;
            self.has_lost = true;
        }
        Ok(())
    }

    /// False where that can't be done, as on another file system.
    fn link(&mut self, entry: Entry, facts: &Facts, kept: &Kept) -> io::Result<bool> {
        let (root, name) = (self.host.root.clone(), kept.name());
        let (from_root, step) = (entry.path.strip_prefix("/").unwrap_or(entry.path), &self.begin()?.folder);
        if rustix::fs::linkat(root, from_root, step, &name, AtFlags::empty()).is_err() {
            return Ok(false);
        }
        // That path was not held open, so it may have led elsewhere.
        let is_it = Facts::at(step, name.as_ref())?.is_some_and(|linked| linked.id.has_number_of(facts.id));
        if !is_it {
            rustix::fs::unlinkat(step, name, AtFlags::empty())?;
        }
        Ok(is_it)
    }

    fn copy(&mut self, from: &File, bytes: u64, kept: &Kept) -> io::Result<()> {
        let (step, name) = (self.begin()?, kept.name());
        let to = facts::open(&step.folder, name.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
        let has_room = |bytes| {
            let disk = rustix::fs::fstatfs(&to)?;
            // Some file systems don't tell.
            let free = disk.f_bavail.saturating_mul(disk.f_bsize as u64);
            if disk.f_blocks > 0 && free < LEFT_FREE + 4 * step.length + bytes { Err(Errno::NOSPC) } else { Ok(()) }
        };
        let copy = || {
            rustix::fs::fchmod(&to, Mode::RUSR | Mode::WUSR)?;
            // A clone takes no room.
            has_room(bytes).or_else(|full| crate::system::share_blocks(&to, from).or(Err(full)))?;
            content::copy(from, &to, kept.size)
        };
        copy().inspect_err(|_| _ = rustix::fs::unlinkat(&step.folder, &name, AtFlags::empty()))
    }
}
