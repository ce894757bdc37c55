//! What a step was, in a few lines of JSON. Lines are only ever added, and a later one overrides an earlier.

use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::Step;
use crate::log::Moment;

pub const FILE: &str = "step.jsonl";
const VERSION: u32 = 1;
const LONGEST_COMMAND: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Command,
    Undo,
    Redo,
    /// It takes back an undo or a redo that was cut off.
    Repair,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    version: u32,
    pub time: Moment,
    pub command: String,
    pub kind: Kind,
    pub undoes: Vec<u64>,
    /// It takes back only some of their paths.
    pub is_partial: bool,
    /// For whichever workspace's sandbox comes to clear up.
    pub max_age_seconds: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct End {
    pub time: Moment,
    pub created: u64,
    pub modified: u64,
    pub deleted: u64,
    /// It did not end in order, so the end of its log was written later.
    pub is_cut_off: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Line {
    Began(Header),
    Ended(End),
    /// Some content was not kept, or has been dropped.
    Lost,
    /// What was not kept has turned out to be unchanged.
    Whole,
}

#[derive(Clone, Debug)]
pub struct Summary {
    pub id: u64,
    pub header: Header,
    pub end: Option<End>,
    pub is_complete: bool,
    pub is_undone: bool,
}

impl Header {
    pub fn new(kind: Kind, command: &str, max_age: Duration) -> Self {
        let mut short: String = command.chars().take(LONGEST_COMMAND).collect();
        short.extend((short.len() < command.len()).then_some('…'));
        let (undoes, max_age_seconds) = (Vec::new(), max_age.as_secs());
        Self { version: VERSION, time: 0, command: short, kind, undoes, is_partial: false, max_age_seconds }
    }

    pub fn write(&self, step: &Path) -> io::Result<()> {
        super::open_file(&step.join(FILE), true)?;
        Line::Began(self.clone()).add_to(step)
    }
}

impl Line {
    /// The line before it may have been cut off.
    pub fn add_to(&self, step: &Path) -> io::Result<()> {
        let line = format!("\n{}\n", serde_json::to_string(self)?);
        std::fs::File::options().append(true).open(step.join(FILE))?.write_all(line.as_bytes())
    }
}

impl Summary {
    /// `None` for a folder that is being made or removed.
    pub fn read(step: &Path, id: u64) -> io::Result<Option<Self>> {
        let bytes = match std::fs::read(step.join(FILE)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        // Its log still tells what it did.
        let header = Header::new(Kind::Command, "(a step whose summary is damaged)", Duration::from_secs(7 * 86_400));
        let damaged = Self { id, header, end: None, is_complete: true, is_undone: false };
        let mut summary = Some(damaged).filter(|_| !bytes.is_empty());
        for line in bytes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            match (line, &mut summary) {
                (Line::Began(header), _) if header.version > VERSION => {
                    return Err(io::Error::other(format!("step {id} was stored by a newer sandpen; use that one")));
                }
                (Line::Began(header), _) => {
                    summary = Some(Self { id, header, end: None, is_complete: true, is_undone: false })
                }
                (Line::Ended(end), Some(summary)) => summary.end = Some(end),
                (Line::Lost, Some(summary)) => summary.is_complete = false,
                (Line::Whole, Some(summary)) => summary.is_complete = true,
                (_, None) => {}
            }
        }
        Ok(summary)
    }

    pub fn is_cut_off(&self) -> bool {
        self.end.is_some_and(|end| end.is_cut_off)
    }

    /// Others are kept only so that later ones add up.
    pub fn is_listed(&self) -> bool {
        match self.header.kind {
            Kind::Command => self.end.is_none_or(|end| end.created + end.modified + end.deleted > 0),
            Kind::Undo | Kind::Redo => !(self.is_cut_off() && self.is_undone),
            Kind::Repair => false,
        }
    }

    pub fn step(&self) -> Step {
        let End { created, modified, deleted, .. } = self.end.unwrap_or_default();
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.header.time);
        Step {
            id: self.id.to_string(),
            time: humantime::format_rfc3339_seconds(time).to_string(),
            command: self.header.command.clone(),
            undone: self.is_undone,
            complete: self.is_complete,
            running: self.end.is_none(),
            created,
            modified,
            deleted,
        }
    }
}
