//! Sends spans to an OTLP collector from a thread of its own. What can't be sent is dropped: a run never waits for long.

use std::error::Error;
use std::sync::{Arc, mpsc as blocking};
use std::time::Duration;

use percent_encoding::percent_decode_str;
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::wire::{ExportRequest, KeyValue, Resource, ResourceSpans, Scope, ScopeSpans, Span, Value};
use crate::client::{Client, Endpoint, Post};
use crate::inside::first_set;
use crate::{Trust, Variables};

const QUEUED_SPANS: usize = 4096;
const BATCH_INTERVAL: Duration = Duration::from_secs(1);
const EXPORT_TIME: Duration = Duration::from_secs(10);
/// All that a dead collector can add to a run.
const LAST_EXPORT_TIME: Duration = Duration::from_millis(500);

type Failure = Box<dyn Error + Send + Sync>;

pub(super) fn is_wanted(launcher: &Variables) -> bool {
    let is_disabled = first_set(launcher, &["OTEL_SDK_DISABLED"]).is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
    let is_chosen = first_set(launcher, &["OTEL_TRACES_EXPORTER"]).is_none_or(|exporters| exporters.contains("otlp"));
    is_chosen && !is_disabled && setting(launcher, "ENDPOINT").is_some()
}

fn setting<'a>(launcher: &'a Variables, name: &str) -> Option<&'a str> {
    first_set(launcher, &[&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"), &format!("OTEL_EXPORTER_OTLP_{name}")])
}

/// Reads `key=value,key=value`.
fn pairs(list: Option<&str>) -> Vec<(String, String)> {
    let decode = |text: &str| percent_decode_str(text.trim()).decode_utf8_lossy().into_owned();
    let pairs = list.unwrap_or_default().split(',').filter_map(|pair| pair.split_once('='));
    pairs.map(|(key, value)| (decode(key), decode(value))).collect()
}

pub(super) struct Exporter {
    queue: mpsc::Sender<Span>,
    last: Option<oneshot::Sender<Span>>,
    /// Disconnects when the thread is done. A mutex only to make it `Sync`.
    done: std::sync::Mutex<blocking::Receiver<()>>,
}

impl Exporter {
    pub fn start(launcher: &Variables, trust: Arc<Trust>) -> Result<Option<Self>, String> {
        if !is_wanted(launcher) {
            return Ok(None);
        }
        let collector = Arc::new(Collector::new(launcher, trust)?);
        let (queue, queued) = mpsc::channel(QUEUED_SPANS);
        let (last, awaited_last) = oneshot::channel();
        let (running, done) = blocking::channel();
        let export = move || {
            crate::block_sigpipe();
            if let Ok(runtime) = tokio::runtime::Builder::new_current_thread().enable_all().build() {
                runtime.block_on(export_batches(collector, queued, awaited_last));
                runtime.shutdown_background();
            }
            drop(running);
        };
        std::thread::Builder::new()
            .name("sandpen-spans".to_owned())
            .spawn(export)
            .map_err(|error| error.to_string())?;
        Ok(Some(Self { queue, last: Some(last), done: done.into() }))
    }

    pub fn send(&self, span: Span) {
        let _ = self.queue.try_send(span);
    }

    pub fn finish(&mut self, last: Span) {
        if self.last.take().is_some_and(|sender| sender.send(last).is_ok()) {
            let _ = crate::lock(&self.done).recv_timeout(LAST_EXPORT_TIME);
        }
    }
}

async fn export_batches(
    collector: Arc<Collector>,
    mut queued: mpsc::Receiver<Span>,
    mut last: oneshot::Receiver<Span>,
) {
    let mut exports = tokio::task::JoinSet::new();
    loop {
        let ending = timeout(BATCH_INTERVAL, &mut last).await.ok();
        let is_last = ending.is_some();
        let batch: Vec<_> = std::iter::from_fn(|| queued.try_recv().ok()).chain(ending.and_then(Result::ok)).collect();
        if !batch.is_empty() {
            exports.spawn(timeout(EXPORT_TIME, collector.clone().export(batch)));
        }
        if is_last {
            let _ = timeout(LAST_EXPORT_TIME, exports.join_all()).await;
            return;
        }
        while exports.try_join_next().is_some() {}
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Protobuf,
    Json,
    Grpc,
}

struct Collector {
    endpoint: Endpoint,
    protocol: Protocol,
    headers: Vec<(String, String)>,
    resource: Vec<KeyValue>,
    client: Client,
}

impl Collector {
    fn new(launcher: &Variables, mut trust: Arc<Trust>) -> Result<Self, String> {
        let protocol = match setting(launcher, "PROTOCOL").map(str::to_ascii_lowercase).as_deref() {
            None | Some("http/protobuf") => Protocol::Protobuf,
            Some("http/json") => Protocol::Json,
            Some("grpc") => Protocol::Grpc,
            Some(_) => {
                return Err("OTEL_EXPORTER_OTLP_PROTOCOL is none of http/protobuf, http/json and grpc".to_owned());
            }
        };
        let base = setting(launcher, "ENDPOINT").unwrap_or_default().trim_end_matches('/');
        let url = match first_set(launcher, &["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"]) {
            _ if protocol == Protocol::Grpc => {
                let is_insecure = setting(launcher, "INSECURE").is_some_and(|flag| flag.eq_ignore_ascii_case("true"));
                let scheme = if is_insecure { "http://" } else { "https://" };
                let scheme = if base.contains("://") { "" } else { scheme };
                format!("{scheme}{base}/opentelemetry.proto.collector.trace.v1.TraceService/Export")
            }
            Some(whole) => whole.to_owned(),
            None => format!("{base}/v1/traces"),
        };
        let endpoint = Endpoint::parse(&url).ok_or("OTEL_EXPORTER_OTLP_ENDPOINT is not an http:// or https:// URL")?;
        if let Some(bundle) = setting(launcher, "CERTIFICATE") {
            trust = Arc::new(Trust::new(&[("SSL_CERT_FILE".to_owned(), bundle.to_owned())].into()));
        }
        let mut resource = Variables::from([("service.name".to_owned(), "sandpen".to_owned())]);
        resource.extend(pairs(first_set(launcher, &["OTEL_RESOURCE_ATTRIBUTES"])));
        resource.extend(first_set(launcher, &["OTEL_SERVICE_NAME"]).map(|name| ("service.name".into(), name.into())));
        let resource = resource.into_iter().map(|(key, value)| KeyValue::new(key, Value::Text(value))).collect();
        let headers = pairs(setting(launcher, "HEADERS"));
        Ok(Self { endpoint, protocol, headers, resource, client: Client::new(launcher, trust) })
    }

    async fn export(self: Arc<Self>, spans: Vec<Span>) -> Result<(), Failure> {
        let scope = Scope { name: "sandpen".to_owned(), version: env!("CARGO_PKG_VERSION").to_owned() };
        let resource = Resource { attributes: self.resource.clone() };
        let message = ExportRequest {
            resource_spans: vec![ResourceSpans { resource, scope_spans: vec![ScopeSpans { scope, spans }] }],
        };
        let (content_type, body) = match self.protocol {
            Protocol::Protobuf => ("application/x-protobuf", message.encode_to_vec()),
            Protocol::Json => ("application/json", serde_json::to_vec(&message)?),
            Protocol::Grpc => {
                let length = u32::try_from(message.encoded_len())?.to_be_bytes();
                ("application/grpc", [&[0], &length[..], &message.encode_to_vec()].concat())
            }
        };
        let (mut headers, is_h2) = (self.headers.clone(), self.protocol == Protocol::Grpc);
        headers.push(("content-type".into(), content_type.into()));
        headers.extend(is_h2.then(|| ("te".into(), "trailers".into())));
        self.client.send(Post { to: &self.endpoint, headers, body, is_h2 }).await?;
        Ok(())
    }
}
