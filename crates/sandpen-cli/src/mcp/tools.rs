//! What the tools do. tools.json describes them to the model.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::{Context, bail};
use rmcp::model::{CallToolResult, ContentBlock};
use sandpen::{Answer, Denial, DenialKind, ErrorKind, Grant, Hint, Sandbox, Stdio, Stream};
use sandpen_policy::hosts::{Destination, HostPattern};
use sandpen_policy::units::Timeout;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::Caller;
use super::current::Current;
use super::excerpt::Excerpt;
use super::history;
use crate::report::Report;

const MOST_DENIALS: usize = 20;
const RENEWED: &str = "sandpen: a new one has started, without the earlier temp files and grants\n";

#[derive(Clone, Copy)]
pub enum Tool {
    Run,
    DescribePolicy,
    RequestAccess,
    History,
    Diff,
    Undo,
}

pub fn named(name: &str) -> Option<Tool> {
    match name {
        "run" => Some(Tool::Run),
        "describe_policy" => Some(Tool::DescribePolicy),
        "request_access" => Some(Tool::RequestAccess),
        "history" => Some(Tool::History),
        "diff" => Some(Tool::Diff),
        "undo" => Some(Tool::Undo),
        _ => None,
    }
}

/// A failure is a result too, and has the tool's usual shape, so that the model can act on it.
pub fn call(tool: Tool, current: &Current, arguments: Value, caller: &Caller) -> CallToolResult {
    let sandbox = &current.get();
    match tool {
        Tool::DescribePolicy => CallToolResult::success(vec![ContentBlock::text(sandbox.describe())]),
        Tool::Run => match run(sandbox, arguments, caller) {
            Ok(ran) => CallToolResult::structured(json!(ran)),
            Err(error) => {
                let mut stderr = format!("sandpen: {error:#}\n");
                if error.downcast_ref().is_some_and(|error: &sandpen::Error| error.kind() == ErrorKind::Ended) {
                    stderr +=
                        &current.renew(sandbox).map_or_else(|error| format!("sandpen: {error}\n"), |()| RENEWED.into());
                }
                CallToolResult::structured_error(json!(Ran {
                    version: 1,
                    exit_code: crate::FAILED,
                    stderr,
                    ..Ran::default()
                }))
            }
        },
        Tool::History => told(history::steps(sandbox)),
        Tool::Diff => told(history::diff(sandbox, arguments)),
        Tool::Undo => told(history::undo(sandbox, arguments)),
        Tool::RequestAccess => match request_access(sandbox, arguments, caller) {
            Ok((answer, message)) => CallToolResult::structured(answered(answer, &message)),
            Err(error) => CallToolResult::structured_error(answered(Answer::No, &format!("{error:#}"))),
        },
    }
}

fn told(result: anyhow::Result<Value>) -> CallToolResult {
    match result {
        Ok(value) if value["undone"] == false => CallToolResult::structured_error(value),
        Ok(value) => CallToolResult::structured(value),
        Err(error) => CallToolResult::structured_error(json!({ "version": 1, "message": format!("{error:#}") })),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Run {
    command: String,
    cwd: Option<PathBuf>,
    timeout: Option<Timeout>,
    justification: Option<String>,
}

#[derive(Default, Serialize)]
struct Ran {
    version: u32,
    exit_code: u8,
    stdout: String,
    stderr: String,
    timed_out: bool,
    denials: Vec<Denial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    more_denials: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hints: Vec<Hint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changed_startup_files: Vec<String>,
    step: Option<sandpen::history::Step>,
}

fn run(sandbox: &Sandbox, arguments: Value, caller: &Caller) -> anyhow::Result<Ran> {
    let Run { command: line, cwd, timeout, justification } =
        serde_json::from_value(arguments).context("bad arguments")?;
    let mut command = sandbox.shell(line);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    cwd.map(|folder| command.current_dir(with_home(sandbox, &folder)));
    timeout.map(|Timeout(time)| command.timeout(time));
    justification.map(|text| command.justification(text));
    let asker = caller.clone();
    command.ask_with(move |question| asker.ask(question));
    let child = command.spawn()?;
    caller.started(child.control());

    let excerpts = Mutex::new([Excerpt::default(), Excerpt::default()]);
    let outcome = child.wait_streaming(|stream, bytes| {
        excerpts.lock().unwrap_or_else(PoisonError::into_inner)[usize::from(stream == Stream::Stderr)].add(bytes);
    })?;
    let [stdout, mut stderr] =
        excerpts.into_inner().unwrap_or_else(PoisonError::into_inner).map(|kept| kept.to_string());
    if let Some((loss, step)) = outcome.loss.as_ref().zip(outcome.step.as_ref()) {
        let line = crate::history::words::loss(loss, step, sandbox.workspace());
        stderr += &format!("sandpen: {}\n", line.replace("`sandpen undo`", "the tool `undo`"));
    }
    let mut report = Report::default();
    report.record(&outcome);
    let mut denials: Vec<_> = outcome.denials.into_iter().filter(|denial| !denial.harmless).collect();
    let more_denials = denials.len().checked_sub(MOST_DENIALS).filter(|&more| more > 0);
    denials.truncate(MOST_DENIALS);
    let (exit_code, Report { timed_out, hints, changed_startup_files, step, .. }) = (report.status(), report);
    Ok(Ran {
        version: 1,
        exit_code,
        stdout,
        stderr,
        timed_out,
        denials,
        more_denials,
        hints,
        changed_startup_files,
        step,
    })
}

/// Models write `~` as they would in a shell.
fn with_home(sandbox: &Sandbox, path: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| sandbox.workspace().join(path), |rest| sandbox.plan().home.join(rest))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RequestAccess {
    path: Option<PathBuf>,
    access: Option<DenialKind>,
    host: Option<String>,
    justification: String,
}

fn request_access(sandbox: &Sandbox, arguments: Value, caller: &Caller) -> anyhow::Result<(Answer, String)> {
    let RequestAccess { path, access, host, justification } =
        serde_json::from_value(arguments).context("bad arguments")?;
    // Some models fill in every field.
    let grant = match (path.filter(|path| !path.as_os_str().is_empty()), host.filter(|host| !host.is_empty()), access) {
        _ if justification.trim().is_empty() => bail!("the justification is empty; say why the task needs it"),
        (None, Some(host), _) => Grant::Connect(refused_address(sandbox, &host).unwrap_or(host)),
        (Some(path), None, Some(DenialKind::Write)) => Grant::Write(path),
        (Some(path), None, None) if write_was_denied(sandbox, &path) => Grant::Write(path),
        (Some(path), None, None | Some(DenialKind::Read)) => Grant::Read(path),
        _ => bail!("give either a `path`, with `access` as read or write, or a `host`"),
    };
    let reply = OnceLock::new();
    let answer =
        sandbox.request_with(grant.clone(), &justification, |question| *reply.get_or_init(|| caller.ask(question)))?;
    let span = if answer == Answer::Once { "for the next command only" } else { "from now on" };
    let message = match (reply.get(), &grant) {
        (None, _) => format!("The sandbox already allows {grant}."),
        (Some(None), _) => "This client can't put a question to the user, so the answer is no. The user can start sandpen with the flag in the denial's `fix`.".into(),
        _ if answer == Answer::No => "The user said no. Don't work around it.".into(),
        (_, Grant::Connect(_)) => format!("The user allowed {grant}, {span}."),
        _ => format!("The user allowed {grant}, {span}. Commands with that access reach earlier servers on localhost, but can't see or signal earlier processes."),
    };
    Ok((answer, message))
}

/// Where an allowed name led to a private address, that address is what must be granted. `host` is the name, or the pin
/// that the denial's fix has.
fn refused_address(sandbox: &Sandbox, host: &str) -> Option<String> {
    let asked: HostPattern = host.split('=').next()?.parse().ok()?;
    sandbox.denials().iter().find_map(|denial| {
        let (fix, refused) = (denial.fix.as_ref()?, denial.target.parse::<Destination>().ok()?);
        let (_, address) = fix.get(1).filter(|_| fix[0] == "--resolve")?.split_once('=')?;
        let is_meant = asked.allows(&refused) || host == fix[1];
        is_meant.then_some(SocketAddr::new(address.parse().ok()?, refused.port).to_string())
    })
}

fn write_was_denied(sandbox: &Sandbox, path: &Path) -> bool {
    let path = with_home(sandbox, path);
    sandbox.denials().iter().any(|denial| {
        denial.kind == DenialKind::Write && !denial.harmless && Path::new(&denial.target).starts_with(&path)
    })
}

fn answered(answer: Answer, message: &str) -> Value {
    json!({ "version": 1, "granted": answer != Answer::No, "answer": answer, "message": message })
}
