//! The tools that run commands. A client gives up on a call that takes too long, so a command that lasts becomes a job.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use sandpen::{Denial, Hint, Stdio};
use sandpen_policy::units::Timeout;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::jobs::{Job, MOST_JOBS, News};
use super::using::Using;
use crate::report::Report;

const MOST_DENIALS: usize = 20;
/// Many clients give up after 60 seconds, whatever progress they are told of.
const USUAL_WAIT: Duration = Duration::from_secs(50);
/// Long enough to see a command fail at its start.
const GLANCE: Duration = Duration::from_secs(1);
/// How long a job that is stopped gets to end by itself.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Run {
    command: String,
    cwd: Option<PathBuf>,
    timeout: Option<Timeout>,
    wait: Option<f64>,
    justification: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Which {
    job: Option<Value>,
    wait: Option<f64>,
}

#[derive(Default, Serialize)]
pub struct Ran {
    version: u32,
    exit_code: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<u64>,
    running: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<&'static str>,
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
    #[serde(skip)]
    pub is_failure: bool,
}

impl Ran {
    pub fn failed(cause: &str) -> Self {
        let stderr = format!("sandpen: {cause}\n");
        Self { version: 1, exit_code: Some(crate::FAILED), stderr, is_failure: true, ..Self::default() }
    }
}

fn seconds(wait: Option<f64>, usual: Duration) -> anyhow::Result<Duration> {
    wait.map_or(Ok(usual), Duration::try_from_secs_f64).context("`wait` is a number of seconds, from 0 on")
}

pub fn run(using: &Using, arguments: Value) -> anyhow::Result<Ran> {
    start(using, arguments, false)
}

pub fn start_job(using: &Using, arguments: Value) -> anyhow::Result<Ran> {
    if using.jobs.all().values().filter(|job| job.is_running()).count() >= MOST_JOBS {
        bail!("{MOST_JOBS} jobs are running, which is the limit; end one with `stop_job`");
    }
    start(using, arguments, true)
}

fn start(using: &Using, arguments: Value, is_job: bool) -> anyhow::Result<Ran> {
    let Run { command: line, cwd, timeout, wait, justification } =
        serde_json::from_value(arguments).context("bad arguments")?;
    let wait = seconds(wait, if is_job { GLANCE } else { USUAL_WAIT })?;
    let Using { sandbox, caller, jobs, .. } = using;
    let mut command = sandbox.shell(&line);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).ask_with(caller.asker());
    cwd.map(|folder| command.current_dir(using.path(&folder)));
    timeout.map(|Timeout(time)| command.timeout(time));
    justification.map(|text| command.justification(text));
    let denied = sandbox.denials();
    let job = Job::follow(line, sandbox, command.spawn()?, denied).context("cannot start a thread")?;
    caller.watch(&job, true);
    // The client's clock ran while the gate was asked.
    job.wait(wait.saturating_sub(caller.began.elapsed()).max(wait.min(GLANCE)), || caller.is_cancelled());
    if caller.is_cancelled() {
        // A client cancels when its time is up, too. What the command printed is kept for `job_output`.
        jobs.add(job);
        bail!("the call was cancelled");
    }
    let news = job.take_news();
    let number = (is_job || news.end.is_none()).then(|| jobs.add(job.clone()));
    Ok(told(using, &job, number, news))
}

pub fn job_output(using: &Using, arguments: Value) -> anyhow::Result<Ran> {
    let (number, job, wait) = named(using, arguments, Duration::ZERO)?;
    look(using, number, &job, wait)
}

pub fn stop_job(using: &Using, arguments: Value) -> anyhow::Result<Ran> {
    let (number, job, grace) = named(using, arguments, GRACE)?;
    if !job.is_running() {
        let message =
            "It had ended, so nothing was stopped. What it left in the background lives on: use `ps` and `kill`.";
        return Ok(Ran { message: Some(message), ..look(using, number, &job, Duration::ZERO)? });
    }
    job.control.terminate();
    job.wait(grace, || false);
    job.control.kill();
    look(using, number, &job, USUAL_WAIT.saturating_sub(grace).max(GRACE))
}

pub fn list_jobs(using: &Using, _: Value) -> anyhow::Result<Value> {
    const LONGEST_LINE: usize = 200;
    let listed = |(number, job): (u64, Arc<Job>)| {
        let line: String = job.line.chars().take(LONGEST_LINE).collect();
        json!({ "job": number, "command": line, "running": job.is_running() })
    };
    Ok(json!({ "version": 1, "jobs": using.jobs.all().into_iter().map(listed).collect::<Vec<_>>() }))
}

/// Models give a number as a string too.
fn named(using: &Using, arguments: Value, usual_wait: Duration) -> anyhow::Result<(u64, Arc<Job>, Duration)> {
    let Which { job, wait } = serde_json::from_value(arguments).context("bad arguments")?;
    let number = job.and_then(|job| job.as_u64().or_else(|| job.as_str()?.trim().parse().ok()));
    let found = number.and_then(|number| using.jobs.all().remove_entry(&number));
    let (number, job) = found.context("there is no such job; `list_jobs` has their numbers")?;
    Ok((number, job, seconds(wait, usual_wait)?))
}

fn look(using: &Using, number: u64, job: &Arc<Job>, wait: Duration) -> anyhow::Result<Ran> {
    using.caller.watch(job, false);
    job.wait(wait, || using.caller.is_cancelled());
    if using.caller.is_cancelled() {
        bail!("the call was cancelled, and the output stays unread");
    }
    Ok(told(using, job, Some(number), job.take_news()))
}

fn told(using: &Using, job: &Job, number: Option<u64>, News { stdout, mut stderr, mut denials, end }: News) -> Ran {
    denials.retain(|denial| !denial.harmless);
    let more_denials = denials.len().checked_sub(MOST_DENIALS).filter(|&more| more > 0);
    denials.truncate(MOST_DENIALS);
    let ran = match end {
        None => {
            let message = Some("It is still running. `job_output` gives what it prints next, and `stop_job` ends it.");
            Ran { version: 1, running: true, message, ..Ran::default() }
        }
        Some(Err(error)) => Ran::failed(&using.explain(&error, &job.sandbox)),
        Some(Ok(outcome)) => {
            if let Some((loss, step)) = outcome.loss.as_ref().zip(outcome.step.as_ref()) {
                let line = crate::history::words::loss(loss, step, job.sandbox.workspace());
                stderr += &format!("sandpen: {}\n", line.replace("`sandpen undo`", "the tool `undo`"));
            }
            let mut report = Report::default();
            report.record(&outcome);
            let (exit_code, Report { timed_out, hints, changed_startup_files, step, .. }) =
                (Some(report.status()), report);
            Ran { version: 1, exit_code, timed_out, hints, changed_startup_files, step, ..Ran::default() }
        }
    };
    if let Some(fix) = crate::named::grantable(job.sandbox.plan(), &denials, &ran.hints) {
        stderr += &format!("sandpen: {}\n", crate::named::offer(&std::process::id().to_string(), &fix));
    }
    Ran { job: number, stdout, stderr: stderr + &ran.stderr, denials, more_denials, ..ran }
}
