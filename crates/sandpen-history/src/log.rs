//! A step's log. Each record is written before its act, so a log that is cut off anywhere still tells the whole change.
//!
//! Users have these on disk: add variants at the end, and change none.

use std::path::PathBuf;
use std::time::SystemTime;

use sandpen_policy::files::raw_path;
use serde::{Deserialize, Serialize};

use crate::facts::{FileId, State, Time};

/// Nanoseconds since 1970. They order the records of steps that ran side by side.
pub type Moment = u64;

pub fn time_of(moment: Moment) -> Time {
    ((moment / 1_000_000_000) as i64, (moment % 1_000_000_000) as u32)
}

pub fn now() -> Moment {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as Moment)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    /// What was there before the step first touched it.
    Found(#[serde(with = "raw_path")] PathBuf, Box<State>),
    /// A file's content is about to be at risk.
    Kept(FileId, Kept),
    Made(#[serde(with = "raw_path")] PathBuf),
    Removed(#[serde(with = "raw_path")] PathBuf, FileId),
    /// Whatever was at the second path is gone.
    Moved(#[serde(with = "raw_path")] PathBuf, #[serde(with = "raw_path")] PathBuf, FileId),
    /// The id is that of the entry at the first path.
    Swapped(#[serde(with = "raw_path")] PathBuf, #[serde(with = "raw_path")] PathBuf, FileId),
    /// A file may change, and it has names that the step never mentions.
    Shared(FileId),
    /// An undo has put the second file in the place of the first.
    Restored(FileId, FileId),
    /// How the step left an entry. These come when it ends.
    Left(#[serde(with = "raw_path")] PathBuf, Left),
    /// The content that this step kept turned out to be the same still, and was let go.
    Unchanged(FileId),
    /// Someone else changed it between a step's being cut off and the end of its log.
    Disturbed(#[serde(with = "raw_path")] PathBuf),
}

/// The order in which kept content is dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Class {
    Rebuildable,
    Large,
    Small,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Rebuildable, Self::Large, Self::Small];

    pub fn prefix(self) -> &'static str {
        ["rebuildable-", "large-", "small-"][self as usize]
    }
}

/// It is lost if the step's folder has no file of that name. An empty file needs none.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Kept {
    pub class: Class,
    pub number: u64,
    pub size: u64,
    /// For the very file and not a copy: the time that shows that nobody has changed it since.
    pub modified: Option<Time>,
}

impl Kept {
    /// It may still have other names, through which it can be changed.
    pub fn is_exposed(&self) -> bool {
        self.class == Class::Rebuildable && self.modified.is_some()
    }

    pub fn name(&self) -> String {
        format!("{}{}", self.class.prefix(), self.number)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Seen {
    Missing,
    /// As in a folder that can't be entered.
    Unknown,
    There(Box<State>),
}

impl Seen {
    pub fn state(&self) -> Option<&State> {
        if let Self::There(state) = self { Some(state) } else { None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Left {
    pub seen: Seen,
    /// A file that was there before has other content.
    pub is_rewritten: bool,
    /// An entry that was there before has another mode, owner, time or attribute.
    pub is_altered: bool,
    /// A process still has it open, and what that writes belongs to this step.
    pub is_open: bool,
}

pub fn encode(moment: Moment, record: &Record, into: &mut Vec<u8>) {
    // Only a writer can fail here, and a vector doesn't.
    let _ = postcard::to_io(&(moment, record), into);
}

/// The records up to the first that is cut off, each with the length of the log before it, and their whole length.
pub fn decode(log: &[u8]) -> (Vec<(u64, Moment, Record)>, u64) {
    let (mut rest, mut records) = (log, Vec::new());
    // A machine that loses power may leave zeros at the end of a file.
    while let Ok(((moment @ 1.., record), after)) = postcard::take_from_bytes::<(Moment, Record)>(rest) {
        records.push(((log.len() - rest.len()) as u64, moment, record));
        rest = after;
    }
    (records, (log.len() - rest.len()) as u64)
}
