//! The record of a run: JSON lines in a file, and the same events as OpenTelemetry spans.

mod export;
mod spans;
mod wire;

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use sandpen_policy::files::append_whole;
use serde::Serialize;

use crate::inside::random_hex;
use crate::{Error, Trust, Variables, lock};
use spans::Tracer;

/// One line of the log.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Record {
    /// Written before the command starts.
    Run {
        /// Pairs it with its exit, in a sandbox that can run several commands.
        #[serde(skip_serializing_if = "Option::is_none")]
        process: Option<u64>,
        command: Vec<String>,
        workspace: String,
    },
    Connection {
        target: String,
        address: String,
    },
    Denial {
        kind: String,
        target: String,
        rule: String,
        fix: Option<Vec<String>>,
    },
    Grant {
        kind: String,
        target: String,
    },
    /// The gate's decision on a command.
    Verdict {
        command: String,
        decision: String,
        reason: String,
    },
    Exit {
        #[serde(skip_serializing_if = "Option::is_none")]
        process: Option<u64>,
        exit_code: Option<i32>,
        signal: Option<i32>,
        timed_out: bool,
    },
}

/// What every line of a run carries.
#[derive(Serialize)]
struct Run {
    run: String,
    label: Option<String>,
    policy: String,
}

#[derive(Serialize)]
struct Line<'a> {
    version: u32,
    time: String,
    #[serde(flatten)]
    record: &'a Record,
    #[serde(flatten)]
    run: &'a Run,
}

/// Dropping it sends the last spans, and waits only briefly for the collector.
pub struct Audit {
    run: Run,
    log: Option<(PathBuf, Mutex<File>)>,
    tracer: Option<Tracer>,
    notice: Option<String>,
}

impl Audit {
    /// Whether the launcher's environment asks for spans.
    pub fn wants_spans(launcher: &Variables) -> bool {
        export::is_wanted(launcher)
    }

    /// `log` must be open for appending. `policy` is the policy's hash.
    pub fn new(
        log: Option<(PathBuf, File)>,
        label: Option<String>,
        policy: String,
        launcher: &Variables,
        trust: Arc<Trust>,
    ) -> Result<Self, Error> {
        // A log may be closed to reading. If it can't be written, its first line says so.
        log.iter().for_each(|(path, file)| _ = end_torn_line(path, file));
        let run = Run { run: random_hex(32)?, label, policy };
        let (tracer, notice) = match Tracer::start(launcher, trust, &run) {
            Ok(tracer) => (tracer, None),
            Err(problem) => (None, Some(format!("no spans are sent: {problem}"))),
        };
        Ok(Self { run, log: log.map(|(path, file)| (path, file.into())), tracer, notice })
    }

    /// Why spans were asked for and can't be sent. That never fails a run.
    pub fn notice(&self) -> Option<&str> {
        self.notice.as_deref()
    }

    /// An error means that the log is incomplete, and the run must stop.
    pub fn record(&self, record: &Record) -> Result<(), Error> {
        let now = SystemTime::now();
        if let Some(tracer) = &self.tracer {
            tracer.record(record, now);
        }
        let Some((path, file)) = &self.log else { return Ok(()) };
        let line = Line { version: 1, time: humantime::format_rfc3339_millis(now).to_string(), record, run: &self.run };
        append(&lock(file), &line).map_err(|source| Error::Audit { path: path.clone(), source })
    }
}

fn append(file: &File, line: &Line) -> io::Result<()> {
    let mut bytes = serde_json::to_vec(line)?;
    bytes.push(b'\n');
    append_whole(file, &bytes)
}

/// Ends a line that a crash cut short, which would spoil the next one too.
fn end_torn_line(path: &Path, log: &File) -> io::Result<()> {
    let entry = log.metadata()?;
    if !entry.is_file() || entry.len() == 0 {
        return Ok(());
    }
    let (mut reader, mut last) = (File::open(path)?, [0]);
    reader.seek(SeekFrom::Start(entry.len() - 1))?;
    reader.read_exact(&mut last)?;
    if last == *b"\n" {
        return Ok(());
    }
    // Another run may be in the middle of its line.
    std::thread::sleep(Duration::from_millis(100));
    if log.metadata()?.len() == entry.len() { append_whole(log, b"\n") } else { Ok(()) }
}
