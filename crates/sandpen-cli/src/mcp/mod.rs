//! `sandpen mcp`: one long-lived sandbox as an MCP server on standard input and output.

mod access;
mod call;
mod commands;
mod current;
mod excerpt;
mod files;
mod form;
mod history;
mod jobs;
mod tools;
mod using;

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, InputRequest, InputRequiredResult, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ProtocolVersion, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::time::{Instant, MissedTickBehavior};

use self::call::{Call, Reply, Step};
use self::current::Current;
use self::jobs::Jobs;
use crate::options::Options;

/// Past this many, the oldest question stays unanswered.
const MOST_PARKED: usize = 64;
const QUESTION: &str = "approval";
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Mcp {
    #[command(flatten)]
    options: Options,
}

impl Mcp {
    pub fn run(self) -> anyhow::Result<u8> {
        serve(self.options.request())
    }
}

pub fn serve(request: sandpen_policy::Request) -> anyhow::Result<u8> {
    let sandbox = Arc::new(Current::start(request)?);
    let server = Server { sandbox: sandbox.clone(), jobs: Arc::default(), parked: Mutex::default(), rounds: 0.into() };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        match server.serve(rmcp::transport::stdio()).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(0),
            started => Ok(started.context("cannot start the MCP session")?.waiting().await.map(|_| 0)?),
        }
    });
    sandbox.end();
    runtime.shutdown_background();
    served
}

struct Server {
    sandbox: Arc<Current>,
    jobs: Arc<Jobs>,
    /// From protocol 2026-07-28 on, a call returns its question, and the client calls again with the answer.
    parked: Mutex<VecDeque<(String, Call, Reply)>>,
    rounds: AtomicU64,
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("sandpen", env!("CARGO_PKG_VERSION")))
            .with_instructions(self.sandbox.get().describe())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = serde_json::from_str(include_str!("tools.json")).map_err(internal_error)?;
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // Dropping a call ends its command.
        tokio::select! {
            () = context.ct.cancelled() => Err(internal_error("the call was cancelled")),
            response = self.carry_out(request, &context) => response,
        }
    }
}

impl Server {
    async fn carry_out(
        &self,
        request: CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut call = match &request.request_state {
            Some(round) => self.resume(round, &request)?,
            None => {
                let unknown = || ErrorData::invalid_params(format!("there is no tool {:?}", request.name), None);
                let tool = tools::named(&request.name).ok_or_else(unknown)?;
                let arguments = request.arguments.unwrap_or_default().into();
                let (sandbox, jobs) = (self.sandbox.clone(), self.jobs.clone());
                Call::start(move |caller| tools::call(tool, (&sandbox, &jobs), arguments, caller))
                    .map_err(internal_error)?
            }
        };
        let elicitation = context.client_capabilities().and_then(|client| client.elicitation);
        let has_forms = elicitation.is_some_and(|ways| ways.form.is_some() || ways.url.is_none());
        let mut progress = Progress::of(context);
        loop {
            let step = loop {
                tokio::select! {
                    step = call.next() => break step,
                    () = progress.due() => progress.tell(call.progress()).await,
                }
            };
            let (question, reply) = match step.ok_or_else(|| internal_error("the call failed"))? {
                Step::Done(result) => return Ok(result.into()),
                Step::Question(question, reply) => (question, reply),
            };
            if !has_forms {
                reply.nobody();
                continue;
            }
            let form = form::of(&question).map_err(internal_error)?;
            if context
                .protocol_version()
                .is_none_or(|version| version.as_str() < ProtocolVersion::V_2026_07_28.as_str())
            {
                let mut shown = std::pin::pin!(form::show(&context.peer, form));
                reply.answer(loop {
                    tokio::select! {
                        result = &mut shown => break result,
                        () = progress.due() => progress.tell(Some("waiting for the user's answer".into())).await,
                    }
                });
                continue;
            }
            let round = self.rounds.fetch_add(1, Ordering::Relaxed).to_string();
            let mut parked = lock(&self.parked);
            if parked.len() == MOST_PARKED {
                parked.pop_front();
            }
            parked.push_back((round.clone(), call, reply));
            let requests = [(QUESTION.into(), InputRequest::Elicitation(form))];
            return Ok(CallToolResponse::InputRequired(InputRequiredResult::new(Some(requests.into()), Some(round))));
        }
    }

    /// The answer goes to the question that was shown, whatever arguments come with it.
    fn resume(&self, round: &str, request: &CallToolRequestParams) -> Result<Call, ErrorData> {
        let mut parked = lock(&self.parked);
        let found = parked.iter().position(|(known, ..)| known == round).and_then(|place| parked.remove(place));
        let (_, call, reply) =
            found.ok_or_else(|| ErrorData::invalid_params("that question is no longer open", None))?;
        let response = request.input_responses.as_ref().and_then(|responses| responses.get(QUESTION));
        reply.answer(response.and_then(|response| serde_json::from_value(response.clone()).ok()));
        Ok(call)
    }
}

/// Tells a client that has asked for it that its call is alive.
struct Progress<'a> {
    context: &'a RequestContext<RoleServer>,
    began: Instant,
    clock: tokio::time::Interval,
}

impl<'a> Progress<'a> {
    fn of(context: &'a RequestContext<RoleServer>) -> Self {
        let began = Instant::now();
        let mut clock = tokio::time::interval_at(began + PROGRESS_EVERY, PROGRESS_EVERY);
        clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { context, began, clock }
    }

    async fn due(&mut self) {
        self.clock.tick().await;
    }

    /// Its number is the seconds that have passed.
    async fn tell(&self, message: Option<String>) {
        if let Some(token) = self.context.meta.get_progress_token() {
            let mut news = ProgressNotificationParam::new(token, self.began.elapsed().as_secs_f64().round());
            news.message = message;
            let _ = self.context.peer.notify_progress(news).await;
        }
    }
}

/// No state behind a lock here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn internal_error(cause: impl ToString) -> ErrorData {
    ErrorData::internal_error(cause.to_string(), None)
}
