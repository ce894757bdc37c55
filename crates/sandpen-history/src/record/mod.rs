//! Records one step: before each act, it logs what is there and keeps what the act would destroy.

mod keep;
mod rebuildable;
mod seal;
mod snapshot;

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

use self::rebuildable::Rebuildable;
pub use self::snapshot::{Scope, Snapshot};
use crate::facts::{self, Facts, FileId, State};
use crate::log::{self, Class, Moment, Record};
use crate::store::Store;
use crate::store::room::{BLOCK, Room};
use crate::store::summary::{Header, Kind};
use crate::tree::{NodeIndex, Tree};

/// A full store still takes logs, since making files destroys nothing. They may go this far past its limit.
const LOGS_BEYOND: u64 = 64 << 20;
const MOST_TRIES: usize = 200;

/// What a recorder needs of the system.
#[derive(Clone)]
pub struct Host {
    /// The host's own `/`. A sandbox's mounts differ from the store's, and no link can be made across mounts.
    pub root: Arc<OwnedFd>,
    /// Whether no other descriptor or mapping holds this file.
    pub is_alone: fn(&File) -> bool,
    /// False where that can't be told.
    pub has_writers: fn(&File) -> bool,
    /// For a recorder in a user namespace, which lacks most ids.
    pub true_ids: Option<Arc<TrueIds>>,
}

/// Corrects the group and the attributes of a name in a folder to those that the host sees.
pub type TrueIds = dyn Fn(BorrowedFd, &OsStr, &mut u32, &mut facts::Attributes) + Send + Sync;

/// A real path, and its folder.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub folder: BorrowedFd<'a>,
    pub path: &'a Path,
}

impl Entry<'_> {
    pub(crate) fn name(&self) -> &OsStr {
        self.path.file_name().unwrap_or_default()
    }

    fn facts(&self) -> io::Result<Option<Facts>> {
        match Facts::at(self.folder, self.name()) {
            // The act will fail in the same way.
            Err(Errno::ACCESS | Errno::NAMETOOLONG | Errno::NOTDIR) => Ok(None),
            found => Ok(found?),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Act<'a> {
    /// It fails if the name is taken.
    Make(Entry<'a>),
    /// Gives the first a second name.
    Link(Entry<'a>, Entry<'a>),
    Remove(Entry<'a>),
    Move(Entry<'a>, Entry<'a>),
    Swap(Entry<'a>, Entry<'a>),
    /// Puts a new entry there in one go, whether or not there is one.
    Replace(Entry<'a>),
    /// Changes its content, or opens it so that this can be done.
    Write(Entry<'a>),
    /// Changes its mode, owner, times or attributes.
    Alter(Entry<'a>),
}

/// A step that is on disk.
struct Begun {
    id: u64,
    path: PathBuf,
    folder: File,
    log: File,
    length: u64,
    /// How much of the log has been given room.
    paid: u64,
}

pub struct Recorder {
    store: Store,
    host: Host,
    header: Header,
    /// Made by the first record.
    step: Option<Begun>,
    tree: Tree,
    /// What the step last saw at each node. Another file there is someone else's.
    ids: HashMap<NodeIndex, FileId>,
    unwritten: Vec<u8>,
    clock: Moment,
    room: Room,
    rebuildable: Rebuildable,
    next_number: u64,
    has_lost: bool,
    /// The files that processes still had open when the step ended.
    still_open: Vec<NodeIndex>,
}

/// The records that hold only if the act succeeds.
#[derive(Default)]
struct Pending {
    records: Vec<Record>,
    /// The name of a file that was linked into the store, and must not stay there if it keeps its own name.
    linked: Option<String>,
}

impl Recorder {
    /// Nothing is stored until something changes.
    pub fn new(store: Store, host: Host, command: &str) -> Self {
        let header = Header::new(Kind::Command, command, store.limits.max_age);
        Self::with_header(store, host, header)
    }

    pub(crate) fn with_header(store: Store, host: Host, header: Header) -> Self {
        Self {
            rebuildable: Rebuildable::new(&store),
            store,
            host,
            header,
            step: None,
            tree: Tree::default(),
            ids: HashMap::new(),
            unwritten: Vec::new(),
            clock: 0,
            room: Room::default(),
            next_number: 0,
            has_lost: false,
            still_open: Vec::new(),
        }
    }

    pub fn id(&self) -> Option<u64> {
        self.step.as_ref().map(|step| step.id)
    }

    pub(crate) fn changes(&self) -> Vec<crate::Change> {
        self.tree.changes()
    }

    /// Calls `perform` once the act can be undone. The outer error says why it couldn't be.
    pub fn record<T, E>(&mut self, act: Act, perform: impl FnOnce() -> Result<T, E>) -> io::Result<Result<T, E>> {
        let mut pending = Pending::default();
        let mut prepared = self.prepare(act, &mut pending);
        for _ in 0..MOST_TRIES {
            // Someone else has just removed or shortened what was looked at.
            let is_stale = |cause: &io::Error| matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof);
            if !prepared.as_ref().is_err_and(is_stale) || !pending.records.is_empty() {
                break;
            }
            prepared = self.prepare(act, &mut pending);
        }
        let written = prepared.and_then(|()| self.write(&pending.records));
        let (done, length) = match written {
            Ok(length) => (Ok(perform()), Some(length)),
            Err(cause) => (Err(cause), None),
        };
        if matches!(done, Ok(Ok(_))) {
            pending.records.into_iter().for_each(|record| self.apply(record));
            if let Act::Make(entry) | Act::Link(_, entry) | Act::Replace(entry) | Act::Move(_, entry) = act {
                self.note_id(entry);
            }
        } else if let Some(step) = &mut self.step {
            if let Some(length) = length.filter(|&length| length < step.length) {
                step.log.set_len(length)?;
                step.length = length;
            }
            pending.linked.map(|name| rustix::fs::unlinkat(&step.folder, name, rustix::fs::AtFlags::empty()));
        }
        done
    }

    fn prepare(&mut self, act: Act, pending: &mut Pending) -> io::Result<()> {
        match act {
            Act::Make(entry) | Act::Link(_, entry) if entry.facts()?.is_some() => {}
            Act::Make(entry) => self.arrive(entry, pending)?,
            Act::Link(from, to) => {
                self.touch(from)?;
                self.arrive(to, pending)?;
            }
            Act::Remove(entry) => {
                let gone = self.lose(entry, pending)?;
                pending.records.extend(gone.map(|id| Record::Removed(entry.path.into(), id)));
            }
            Act::Replace(entry) => {
                self.prepare(Act::Remove(entry), pending)?;
                self.arrive(entry, pending)?;
            }
            Act::Move(from, to) | Act::Swap(from, to) => {
                let Some(facts) = from.facts()? else { return Ok(()) };
                // Between two names of one file, the kernel does nothing.
                if to
                    .facts()?
                    .is_some_and(|other| other.id == facts.id && (facts.has_other_names() || from.path == to.path))
                {
                    return Ok(());
                }
                for entry in [from, to] {
                    self.touch_folder_of(entry)?;
                }
                self.leave(from, to)?;
                if let Act::Swap(..) = act {
                    self.leave(to, from)?;
                    pending.records.push(Record::Swapped(from.path.into(), to.path.into(), facts.id));
                } else {
                    // Where letter case is ignored, both may be the same name.
                    if to.facts()?.is_some_and(|other| other.id != facts.id) {
                        self.lose(to, pending)?;
                    }
                    pending.records.push(Record::Moved(from.path.into(), to.path.into(), facts.id));
                }
            }
            Act::Write(entry) if !entry.facts()?.is_some_and(|facts| facts.is_file()) => {}
            Act::Write(entry) | Act::Alter(entry) => {
                let Some((node, facts)) = self.touch(entry)? else { return Ok(()) };
                let Some(original) = self.original_of(node, &facts) else { return Ok(()) };
                if facts.has_other_names() && !self.tree.originals[original].is_shared {
                    self.note(Record::Shared(self.tree.originals[original].state.facts.id));
                }
                if let Act::Write(_) = act {
                    self.keep(entry, node, &facts, None)?;
                }
            }
        }
        Ok(())
    }

    fn arrive(&mut self, entry: Entry, pending: &mut Pending) -> io::Result<()> {
        self.touch_folder_of(entry)?;
        pending.records.push(Record::Made(entry.path.into()));
        Ok(())
    }

    fn leave(&mut self, from: Entry, to: Entry) -> io::Result<()> {
        let touched = self.touch(from)?;
        let is_new_file = |(node, facts): (NodeIndex, Facts)| facts.is_file() && self.tree.nodes[node].is_made;
        if !touched.is_none_or(is_new_file) && self.rebuildable.is_cheapened(from.path, to.path) {
            self.begin()?;
            self.rebuildable.except(to.path)?;
        }
        Ok(())
    }

    /// For an entry that is about to lose its name.
    fn lose(&mut self, entry: Entry, pending: &mut Pending) -> io::Result<Option<FileId>> {
        let Some((node, facts)) = self.touch(entry)? else { return Ok(None) };
        self.touch_folder_of(entry)?;
        if facts.is_file() {
            self.keep(entry, node, &facts, Some(pending))?;
        }
        Ok(Some(facts.id))
    }

    /// What a name that the step made leads to may have been there before, under another.
    fn original_of(&self, node: NodeIndex, facts: &Facts) -> Option<usize> {
        let linked = || self.tree.original_with(facts.id).filter(|_| facts.has_other_names());
        self.tree.nodes[node].original.or_else(linked)
    }

    fn touch(&mut self, entry: Entry) -> io::Result<Option<(NodeIndex, Facts)>> {
        let Some(facts) = entry.facts()? else { return Ok(None) };
        if let Some(node) = self.tree.find(entry.path).filter(|&node| self.tree.is_known(node)) {
            match self.ids.get(&node).copied().filter(|known| !known.has_number_of(facts.id)) {
                Some(replaced) => self.note(Record::Removed(entry.path.into(), replaced)),
                None => return Ok(Some((node, facts))),
            }
        }
        self.find(entry.folder, entry.name(), entry.path, facts).map(|node| Some((node, facts)))
    }

    /// For its times.
    fn touch_folder_of(&mut self, entry: Entry) -> io::Result<()> {
        let path = entry.path.parent().unwrap_or(entry.path);
        if !self.tree.find(path).is_some_and(|node| self.tree.is_known(node)) {
            self.find(entry.folder, ".".as_ref(), path, Facts::of(entry.folder)?)?;
        }
        Ok(())
    }

    fn find(&mut self, folder: BorrowedFd, name: &OsStr, path: &Path, mut facts: Facts) -> io::Result<NodeIndex> {
        let mut attributes = facts::attributes(folder, name).or_else(|errno| match errno {
            Errno::ACCESS => Ok(Vec::new()),
            _ => Err(errno),
        })?;
        self.host.true_ids.iter().for_each(|correct| correct(folder, name, &mut facts.owner.1, &mut attributes));
        self.note(Record::Found(path.into(), State { attributes, ..State::read(folder, name, path, facts)? }.into()));
        let node = self.tree.find(path).ok_or(io::ErrorKind::NotFound)?;
        self.ids.insert(node, facts.id);
        Ok(node)
    }

    fn note_id(&mut self, entry: Entry) {
        if let Some((node, facts)) = self.tree.find(entry.path).zip(entry.facts().ok().flatten()) {
            self.ids.insert(node, facts.id);
        }
    }

    /// Adds a record that holds whether or not an act follows. It is written with the next.
    pub(crate) fn note(&mut self, record: Record) {
        self.clock = self.clock.max(log::now());
        log::encode(self.clock, &record, &mut self.unwritten);
        self.apply(record);
    }

    fn apply(&mut self, record: Record) {
        self.tree.apply(self.id().unwrap_or_default(), self.clock, record);
    }

    /// Returns the log's length without `records`.
    fn write(&mut self, records: &[Record]) -> io::Result<u64> {
        if records.is_empty() && self.unwritten.is_empty() {
            return Ok(u64::MAX);
        }
        let (noted, mut bytes) = (self.unwritten.len() as u64, self.unwritten.clone());
        self.clock = self.clock.max(log::now());
        records.iter().for_each(|record| log::encode(self.clock, record, &mut bytes));
        let step = self.begin()?;
        let owed = (step.length + bytes.len() as u64).saturating_sub(step.paid).next_multiple_of(4 * BLOCK);
        // The end of a log is always written.
        if owed > 0 && !self.take_room(Class::Small, owed, if records.is_empty() { u64::MAX } else { LOGS_BEYOND })? {
            return Err(self.full());
        }
        let step = self.begin()?;
        step.paid += owed;
        step.log.write_all(&bytes).inspect_err(|_| _ = step.log.set_len(step.length))?;
        let before = step.length + noted;
        step.length += bytes.len() as u64;
        self.unwritten.clear();
        Ok(before)
    }

    pub(crate) fn start(&mut self) -> io::Result<u64> {
        self.begin().map(|step| step.id)
    }

    fn begin(&mut self) -> io::Result<&mut Begun> {
        if self.step.is_none() {
            self.store.drop_old(false);
            self.header.time = log::now();
            let (id, log) = self.store.begin(&self.header)?;
            let path = self.store.step_folder(id);
            self.step = Some(Begun { id, folder: File::open(&path)?, path, log, length: 0, paid: 0 });
        }
        self.step.as_mut().ok_or(io::ErrorKind::NotFound.into())
    }

    /// An undo must be able to make room in the project, so it may go past the limit.
    fn take_room(&mut self, class: Class, bytes: u64, beyond: u64) -> io::Result<bool> {
        let beyond = if self.header.kind == Kind::Command { beyond } else { u64::MAX };
        let own = self.step.as_ref().map_or(Path::new(""), |step| &step.path);
        self.room.take(&self.store, own, (class, bytes), beyond)
    }

    fn full(&self) -> io::Error {
        let size = sandpen_policy::text::size(self.store.limits.max_size);
        let problem = format!(
            "its {size} are taken by the last day's files; raise `history.max_size`, or run `sandpen history --clear`"
        );
        io::Error::new(io::ErrorKind::QuotaExceeded, problem)
    }
}
