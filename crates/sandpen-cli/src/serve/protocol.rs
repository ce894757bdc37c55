//! The lines that `sandpen serve` reads and writes. docs/serve.md is the reference.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use sandpen::{Answer, Backend, Denial, ErrorKind, Grant, Guarantee, Hint, Stream};
use sandpen_policy::units::Timeout;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::report::Report;

pub const VERSION: u64 = 1;

/// Each comes with an `id`, and gets one `result` or `error` with that id.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Request {
    Spawn(Spawn),
    Input {
        process: u64,
        data: String,
    },
    CloseInput {
        process: u64,
    },
    Resize {
        process: u64,
        rows: u16,
        columns: u16,
    },
    Signal {
        process: u64,
        signal: u8,
    },
    Kill {
        process: u64,
    },
    Stop {
        process: u64,
    },
    ReadOutput {
        process: u64,
    },
    CutOutput {
        process: u64,
    },
    ReadFile {
        path: PathBuf,
        offset: Option<u64>,
        length: Option<usize>,
    },
    WriteFile {
        path: PathBuf,
        data: String,
        keep_line_ends: Option<bool>,
    },
    EditFile {
        path: PathBuf,
        old: String,
        new: String,
        all: Option<bool>,
    },
    ListFolder {
        path: PathBuf,
    },
    Close {},
    Describe {},
    History {},
    Diff(Which),
    Undo(Which),
    Redo(Which),
    #[serde(rename = "request_access")]
    Access {
        grant: Grant,
        justification: String,
    },
    Answer {
        question: u64,
        answer: Option<Answer>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Spawn {
    pub command: Program,
    pub cwd: Option<PathBuf>,
    /// Null takes a variable out.
    pub env: Option<BTreeMap<String, Option<String>>>,
    pub timeout: Option<Timeout>,
    pub stdin: Option<bool>,
    pub terminal: Option<Size>,
    pub justification: Option<String>,
    /// The most bytes of each stream to hold until they are read. Without it, output is sent as it comes.
    pub max_output: Option<usize>,
    pub when_full: Option<WhenFull>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum WhenFull {
    Wait,
    Cut,
}

/// Which of the sandbox's own changes, and how to take them back.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Which {
    pub step: Option<String>,
    pub paths: Option<Vec<PathBuf>>,
    pub force: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`command` is a shell line, or a list of a program and its arguments")]
pub enum Program {
    Line(String),
    Argv(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event<'a> {
    Ready {
        backend: Backend,
        workspace: String,
        unenforced: Vec<Guarantee>,
        notices: &'a [String],
    },
    Result {
        id: u64,
        value: Value,
    },
    Error {
        id: Option<u64>,
        kind: &'static str,
        message: String,
        denials: Vec<Denial>,
        hints: Vec<Hint>,
    },
    Output {
        process: u64,
        stream: Stream,
        data: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        cut: Option<u64>,
    },
    Exit {
        process: u64,
        explanation: String,
        #[serde(flatten)]
        report: &'a Report,
    },
    Denial {
        denial: &'a Denial,
    },
    Hint {
        hint: &'a Hint,
    },
    Question {
        question: u64,
        id: u64,
        text: String,
        reason: &'a str,
        grant: Option<&'a Grant>,
        command: Option<&'a str>,
    },
}

impl Event<'_> {
    /// It waits for a client that is slow to read. One that has gone closes our input too.
    pub fn send(&self) {
        let mut event = json!(self);
        event["version"] = VERSION.into();
        let _ = io::stdout().write_all(format!("{event}\n").as_bytes());
    }
}

/// Why a request failed.
pub struct Failure {
    kind: &'static str,
    message: String,
    denials: Vec<Denial>,
    hints: Vec<Hint>,
}

impl Failure {
    fn new(kind: &'static str, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), denials: Vec::new(), hints: Vec::new() }
    }

    pub fn protocol(message: impl ToString) -> Self {
        Self::new("protocol", message)
    }

    pub fn policy(message: String) -> Self {
        Self::new("policy", message)
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn send(self, id: Option<u64>) {
        Event::Error { id, kind: self.kind, message: self.message, denials: self.denials, hints: self.hints }.send();
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::new("io", error)
    }
}

impl From<sandpen::Error> for Failure {
    fn from(error: sandpen::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::Policy => "policy",
            ErrorKind::Unenforced => "unenforced",
            ErrorKind::Confinement => "confinement",
            ErrorKind::NotFound => "not_found",
            ErrorKind::NotExecutable => "not_executable",
            ErrorKind::Ended => "ended",
            ErrorKind::Refused => "refused",
            ErrorKind::NoSuchStep => "no_such_step",
            ErrorKind::Denied => "denied",
            ErrorKind::NoSuchFile => "no_such_file",
            ErrorKind::WrongKind => "wrong_kind",
            ErrorKind::TooLarge => "too_large",
            ErrorKind::NoMatch => "no_match",
            ErrorKind::SeveralMatches => "several_matches",
            _ => "io",
        };
        Self { denials: error.denials().into(), hints: error.hints().into(), ..Self::new(kind, &error) }
    }
}

pub fn reply(id: u64, result: Result<impl Serialize, impl Into<Failure>>) {
    match result {
        Ok(value) => Event::Result { id, value: json!(value) }.send(),
        Err(failure) => failure.into().send(Some(id)),
    }
}

pub fn decode(data: &str) -> Result<Vec<u8>, Failure> {
    BASE64_STANDARD.decode(data).map_err(|error| Failure::protocol(format!("`data` is not base64: {error}")))
}

pub fn without_bom(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)
}

/// An error has the id if that much could be read.
pub fn parse(line: &[u8]) -> Result<(u64, Request), (Option<u64>, Failure)> {
    let mut fields: serde_json::Map<String, Value> = serde_json::from_slice(without_bom(line))
        .map_err(|error| (None, Failure::protocol(format!("not a JSON object: {error}"))))?;
    let id = fields.remove("id").as_ref().and_then(Value::as_u64);
    let id = id.ok_or_else(|| (None, Failure::protocol("a request needs a whole number as its `id`")))?;
    if fields.remove("version").is_some_and(|version| version != VERSION) {
        return Err((Some(id), Failure::protocol(format!("this sandpen speaks version {VERSION}"))));
    }
    serde_json::from_value(fields.into())
        .map(|request| (id, request))
        .map_err(|error| (Some(id), Failure::protocol(error)))
}
