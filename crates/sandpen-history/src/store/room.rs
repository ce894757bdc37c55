//! Keeps the store within its limits.
//!
//! Recorders claim room from one shared count, in pieces, and give none back. So the count is never too low, and the
//! store is measured only when it says that the store is full.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use sandpen_policy::files::{children, is_name_for_a_path};

use super::numbers::Numbers;
use super::summary::{self, Line, Summary};
use super::{LOG, Store, drop_step, ids_in};
use crate::log::Class;

/// In the store's root: the bytes in use, and when old steps were last dropped.
const USAGE: &str = "usage";
pub const BLOCK: u64 = 4096;
/// Small files are never dropped to make room before they are this old.
pub const SAFE_FOR: Duration = Duration::from_secs(24 * 3600);
const AGING_EVERY: Duration = Duration::from_secs(3600);
/// After a refusal, measuring again at once would only slow each further one.
const REFUSED_FOR: Duration = Duration::from_secs(2);

/// A file that takes more than this is large.
pub fn large_from(max_size: u64) -> u64 {
    (max_size / 128).max(1 << 20)
}

pub(super) fn workspaces(root: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    children(root).into_iter().filter(|folder| folder.file_name().is_some_and(is_name_for_a_path))
}

/// What one recorder has claimed.
#[derive(Default)]
pub struct Room {
    unspent: u64,
    claimed: u64,
    /// For each class, when it was last refused, and how much.
    refused: [Option<(Instant, u64)>; 3],
}

impl Room {
    /// Whether `bytes` more may be stored, with up to `beyond` past the limit. `own` is the asking step's folder.
    pub fn take(&mut self, store: &Store, own: &Path, (class, bytes): (Class, u64), beyond: u64) -> io::Result<bool> {
        let most = store.limits.max_size.saturating_add(beyond);
        let is_refused = |(at, least): (Instant, u64)| bytes >= least && at.elapsed() < REFUSED_FOR;
        if bytes > most || beyond == 0 && self.refused[class as usize].is_some_and(is_refused) {
            return Ok(false);
        }
        if bytes > self.unspent {
            let mut usage = Numbers::lock(&store.root.join(USAGE))?;
            let [mut used, aged] = usage.values;
            if used.saturating_add(bytes) > most {
                used = make_room(store, own, class, bytes);
            }
            let Some(free) = most.checked_sub(used + bytes) else {
                self.refused[class as usize] = Some((Instant::now(), bytes));
                return usage.store([used, aged]).map(|()| false);
            };
            let within_limit = store.limits.max_size.saturating_sub(used + bytes);
            self.unspent = bytes + self.claimed.clamp(4 * BLOCK, 4 << 20).min(free).min(within_limit / 4);
            self.claimed += self.unspent;
            usage.store([used + self.unspent, aged])?;
        }
        self.unspent -= bytes;
        Ok(true)
    }
}

struct Measured {
    workspace: PathBuf,
    id: u64,
    folder: PathBuf,
    last_change: SystemTime,
    /// By class. The log counts as small.
    bytes: [u64; 3],
}

fn kept_in(step: &Path) -> impl Iterator<Item = (fs::DirEntry, Class, u64)> + use<> {
    step.read_dir().into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name();
        let class = Class::ALL.into_iter().find(|class| name.as_encoded_bytes().starts_with(class.prefix().as_bytes()));
        let bytes = (entry.metadata().ok()?.blocks() * 512).max(BLOCK);
        Some((entry, class.unwrap_or(Class::Small), bytes))
    })
}

fn last_change(step: &Path) -> SystemTime {
    step.join(LOG).metadata().or_else(|_| step.metadata()).and_then(|it| it.modified()).unwrap_or(SystemTime::now())
}

/// All steps of all workspaces, the oldest first.
fn measure(root: &Path) -> Vec<Measured> {
    let mut steps = Vec::new();
    for workspace in workspaces(root) {
        for id in ids_in(&workspace) {
            let (folder, mut bytes) = (workspace.join(id.to_string()), [0, 0, BLOCK]);
            kept_in(&folder).for_each(|(_, class, size)| bytes[class as usize] += size);
            steps.push(Measured { workspace: workspace.clone(), id, last_change: last_change(&folder), folder, bytes });
        }
    }
    steps.sort_by_key(|step| step.last_change);
    steps
}

/// Drops what matters no more than `class`, if that makes room for `bytes`. Returns what is then in use.
fn make_room(store: &Store, own: &Path, class: Class, bytes: u64) -> u64 {
    let (mut steps, most) = (measure(&store.root), store.limits.max_size);
    let mut used: u64 = steps.iter().flat_map(|step| step.bytes).sum();
    let may_drop = |step: &Measured, dropped: Class| match dropped {
        Class::Small => class == dropped && step.last_change.elapsed().is_ok_and(|age| age > SAFE_FOR),
        // An undo has just promised that a redo brings these back.
        Class::Large if bytes == 0 => step.folder != own,
        _ => dropped < class || dropped == class && step.folder != own,
    };
    let droppable = |step: &Measured| -> u64 {
        Class::ALL.into_iter().filter(|&class| may_drop(step, class)).map(|class| step.bytes[class as usize]).sum()
    };
    let could_stay = used - steps.iter().map(droppable).sum::<u64>();
    if used + bytes <= most || could_stay + bytes > most && class != Class::Small {
        return used;
    }
    for dropped in Class::ALL {
        // Some room to spare keeps the next measuring away, but is no reason to go on to what matters more.
        let goal = if used + bytes > most { (most - most / 10).saturating_sub(bytes) } else { break };
        for step in steps.iter_mut().filter(|step| may_drop(step, dropped) && step.bytes[dropped as usize] > 0) {
            if used > goal {
                used -= step.drop_class(dropped, used - goal);
            }
        }
    }
    used
}

impl Measured {
    /// Returns how much it freed.
    fn drop_class(&mut self, class: Class, wanted: u64) -> u64 {
        if class == Class::Small {
            return if drop_step(&self.workspace, self.id).unwrap_or(false) { self.bytes.iter().sum() } else { 0 };
        }
        let _ = Line::Lost.add_to(&self.folder);
        let mut files: Vec<_> = kept_in(&self.folder).filter(|(_, its, _)| *its == class).collect();
        files.sort_by_key(|(.., bytes)| std::cmp::Reverse(*bytes));
        let mut freed = 0;
        // A part of a folder that is rebuilt as a whole is of no use.
        for (entry, _, bytes) in files {
            if (class == Class::Rebuildable || freed < wanted) && fs::remove_file(entry.path()).is_ok() {
                freed += bytes;
            }
        }
        freed = freed.min(self.bytes[class as usize]);
        self.bytes[class as usize] -= freed;
        freed
    }
}

impl Store {
    /// Drops the steps that are past their age: this workspace's at once, and the others' once an hour.
    pub(crate) fn drop_old(&self, is_urgent: bool) {
        let Ok(mut usage) = Numbers::lock(&self.root.join(USAGE)) else { return };
        let ([used, aged], now) = (usage.values, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
        let is_due = now.abs_diff(aged) >= AGING_EVERY.min(self.limits.max_age).as_secs();
        if !is_due && !is_urgent || is_due && usage.store([used, now]).is_err() {
            return;
        }
        drop(usage);
        for workspace in workspaces(&self.root).filter(|folder| is_due || *folder == self.folder) {
            let is_old = |&id: &u64| {
                let step = workspace.join(id.to_string());
                let its_own = || Some(Duration::from_secs(Summary::read(&step, id).ok()??.header.max_age_seconds));
                let is_whole = step.join(summary::FILE).exists();
                let most = if workspace == self.folder || !is_whole { Some(self.limits.max_age) } else { its_own() };
                most.is_some_and(|most| last_change(&step).elapsed().is_ok_and(|age| age > most))
            };
            ids_in(&workspace).into_iter().take_while(is_old).for_each(|id| _ = drop_step(&workspace, id));
        }
    }

    /// After an undo, which may store past the limit. Returns what is then in use.
    pub(crate) fn shrink(&self, undo: Option<u64>) -> io::Result<u64> {
        let mut usage = Numbers::lock(&self.root.join(USAGE))?;
        let [used, aged] = usage.values;
        if used > self.limits.max_size {
            let own = undo.map(|id| self.step_folder(id)).unwrap_or_default();
            usage.store([make_room(self, &own, Class::Small, 0), aged])?;
        }
        Ok(usage.values[0])
    }
}
