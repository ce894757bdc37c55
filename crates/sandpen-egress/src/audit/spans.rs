//! Turns records into spans: one for the run, under `TRACEPARENT`, and one below it for each event.

use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde_json::Value as Json;

use super::export::Exporter;
use super::wire::{KIND_INTERNAL, KeyValue, STATUS_ERROR, Span, Status, Value};
use super::{Record, Run};
use crate::inside::first_set;
use crate::{Trust, Variables, lock};

pub(super) struct Tracer {
    exporter: Exporter,
    of_run: Vec<KeyValue>,
    /// Sent when the tracer is dropped.
    root: Mutex<Span>,
}

impl Tracer {
    pub fn start(launcher: &Variables, trust: Arc<Trust>, run: &Run) -> Result<Option<Self>, String> {
        let (trace_id, parent_span_id) = match first_set(launcher, &["TRACEPARENT"]).and_then(parse_traceparent) {
            Some(Parent { is_sampled: false, .. }) => return Ok(None),
            Some(parent) => (parent.trace_id, parent.span_id),
            None => (hex::decode(&run.run).map_err(|error| error.to_string())?, Vec::new()),
        };
        let Some(exporter) = Exporter::start(launcher, trust)? else { return Ok(None) };
        let of_run = attributes(run);
        let root = span("sandpen.run".to_owned(), trace_id, parent_span_id, of_run.clone(), SystemTime::now());
        Ok(Some(Self { exporter, of_run, root: root.into() }))
    }

    pub fn record(&self, record: &Record, now: SystemTime) {
        let mut root = lock(&self.root);
        let name = match record {
            Record::Run { process: None, .. } | Record::Exit { process: None, .. } => {
                if matches!(record, Record::Exit { exit_code, .. } if *exit_code != Some(0)) {
                    root.status.code = STATUS_ERROR;
                }
                return root.attributes.extend(attributes(record));
            }
            Record::Run { .. } => "sandpen.command",
            Record::Exit { .. } => "sandpen.exit",
            Record::Connection { .. } => "sandpen.connection",
            Record::Denial { .. } => "sandpen.denial",
            Record::Grant { .. } => "sandpen.grant",
            Record::Verdict { .. } => "sandpen.verdict",
        };
        let all = [self.of_run.clone(), attributes(record)].concat();
        self.exporter.send(span(name.to_owned(), root.trace_id.clone(), root.span_id.clone(), all, now));
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        let mut root = std::mem::take(&mut *lock(&self.root));
        root.end_time_unix_nano = nanoseconds(SystemTime::now());
        self.exporter.finish(root);
    }
}

fn span(name: String, trace_id: Vec<u8>, parent_span_id: Vec<u8>, attributes: Vec<KeyValue>, at: SystemTime) -> Span {
    let now = nanoseconds(at);
    Span {
        trace_id,
        span_id: getrandom::u64().unwrap_or(now).to_be_bytes().to_vec(),
        parent_span_id,
        name,
        kind: KIND_INTERNAL,
        start_time_unix_nano: now,
        end_time_unix_nano: now,
        attributes,
        status: Status::default(),
    }
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64
}

/// The fields of the log's line, so that the two can't drift apart. A list is given as JSON.
fn attributes(fields: &impl Serialize) -> Vec<KeyValue> {
    let Ok(Json::Object(fields)) = serde_json::to_value(fields) else { return Vec::new() };
    let attribute = |(key, value): (String, Json)| {
        let value = match value {
            Json::Null => return None,
            Json::String(text) => Value::Text(text),
            Json::Bool(flag) => Value::Flag(flag),
            Json::Number(number) => Value::Number(number.as_i64()?),
            list => Value::Text(list.to_string()),
        };
        (key != "event").then(|| KeyValue::new(format!("sandpen.{key}"), value))
    };
    fields.into_iter().filter_map(attribute).collect()
}

struct Parent {
    trace_id: Vec<u8>,
    span_id: Vec<u8>,
    is_sampled: bool,
}

/// W3C Trace Context asks that a malformed value start a new trace.
fn parse_traceparent(text: &str) -> Option<Parent> {
    let mut fields = text.split('-').map(|field| hex::decode(field).ok());
    let mut field = |length| fields.next()?.filter(|bytes| bytes.len() == length);
    let (version, trace_id, span_id, flags) = (field(1)?, field(16)?, field(8)?, field(1)?);
    let is_valid = version != [0xff] && trace_id != [0; 16] && span_id != [0; 8];
    is_valid.then(|| Parent { trace_id, span_id, is_sampled: flags[0] & 1 == 1 })
}
