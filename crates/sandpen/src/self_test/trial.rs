//! One self-test from start to end.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZeroU32;
use std::time::Duration;

use sandpen_policy::units::Size;
use sandpen_policy::{Backend, Guarantee, Plan, Settings};

use super::report::{Extent, Report, Verdict};
use super::servers::{SOCKETS, Servers};
use super::stage::{MARK, Stage, shell_argv};
use super::{jobs, probes};
use crate::terms::Terms;
use crate::{Command, Error, Sandbox, Stdio};

/// Long enough for an emulated machine. Only a line that hangs takes it.
const PATIENCE: Duration = Duration::from_secs(60);
const STARTED: &str = "started";
/// The gateway leads this name to the open port.
const SITE: &str = "self-test.test";
/// These get a sandbox of their own. With a hidden file the broker judges every read, which would cover up for a kernel
/// that fails the default policy.
const NEED_RULES: [Guarantee; 3] = [Guarantee::HiddenFiles, Guarantee::FuturePaths, Guarantee::Limits];

/// `users` and `plan` are those of the sandbox that the user asks for. Only a container and a VM need the plan.
pub fn run(backend: Backend, extent: Extent, users: &Terms, plan: Option<&Plan>) -> Result<Report, Error> {
    let stage = Stage::new().map_err(Error::io("make a temp folder"))?;
    let start = |settings| Sandbox::start(stage.terms(backend, users, plan, settings));
    let tried = try_all(&stage, backend, extent, &start);
    let mut report = tried.map_err(|error| Error::new(error.kind(), stage.impersonal(&error.to_string(), users)))?;
    for verdict in report.guarantees.values_mut().chain(report.jobs.values_mut()) {
        if let Verdict::Partly(text) | Verdict::Failed(text) | Verdict::Lacking(text) | Verdict::NotTried(text) =
            verdict
        {
            *text = stage.impersonal(text, users);
        }
    }
    Ok(report)
}

fn try_all(
    stage: &Stage,
    backend: Backend,
    extent: Extent,
    start: &dyn Fn(Settings) -> Result<Sandbox, Error>,
) -> Result<Report, Error> {
    let servers = Servers::new(&stage.home.join("readable"));
    let sandbox = start(plain(stage, &servers, backend, extent))?;
    let mut report = Report { backend: sandbox.backend(), guarantees: BTreeMap::new(), jobs: BTreeMap::new() };
    let work = || {
        let others = Guarantee::ALL.iter().filter(|guarantee| !NEED_RULES.contains(guarantee));
        report.guarantees.extend(others.map(|&guarantee| (guarantee, verdict(guarantee, stage, &sandbox))));
        if extent == Extent::Jobs {
            report.jobs = jobs::verdicts(stage, &sandbox, &|line| say(&sandbox, line));
        }
    };
    servers.serve_during(work).map_err(Error::io("start a thread"))?;
    if let Some(verdict @ Verdict::Passed) = report.guarantees.get_mut(&Guarantee::Processes) {
        *verdict = ends_together(&sandbox).unwrap_or_else(|error| Verdict::NotTried(error.to_string()));
    }
    drop(sandbox);
    let sandbox = start(with_rules(extent))?;
    let asked =
        NEED_RULES.into_iter().filter(|&guarantee| guarantee != Guarantee::Limits || extent >= Extent::Guarantees);
    report.guarantees.extend(asked.map(|guarantee| (guarantee, verdict(guarantee, stage, &sandbox))));
    Ok(report)
}

fn with_rules(extent: Extent) -> Settings {
    let mut settings = Settings::default();
    settings.history.enabled = Some(false);
    (settings.files.hide, settings.files.protect) = (vec!["hidden".into(), "later".into()], vec!["future".into()]);
    if extent >= Extent::Guarantees {
        settings.limits.memory = Some(Size(probes::MEMORY));
        settings.limits.processes = NonZeroU32::new(if cfg!(windows) { probes::PROCESSES } else { 256 });
    }
    settings
}

fn plain(stage: &Stage, servers: &Servers, backend: Backend, extent: Extent) -> Settings {
    let mut settings = Settings::default();
    settings.history.enabled = Some(extent == Extent::Jobs);
    // A VM can be granted no socket, so there the control only shows that dialling works.
    let is_vm = backend == Backend::Microvm;
    settings.files.sockets.extend((cfg!(unix) && !is_vm).then(|| stage.home.join("readable").join(SOCKETS[0])));
    let mut set = |name: &str, value: String| _ = settings.env.set.insert(name.into(), value);
    if let Some([open, shut]) = servers.ports {
        set("OPEN_PORT", open.to_string());
        is_vm.then(|| set("INSTEAD_OF_SOCKET", open.to_string()));
        set("SHUT_PORT", shut.to_string());
        set("SITE", format!("{SITE}:{open}"));
        settings.network.allow.extend(["localhost", SITE].iter().flat_map(|host| format!("{host}:{open}").parse()));
        settings.network.resolve.insert(SITE.into(), std::net::Ipv4Addr::LOCALHOST.into());
    }
    settings
}

fn verdict(guarantee: Guarantee, stage: &Stage, sandbox: &Sandbox) -> Verdict {
    let gap = sandbox.plan().remedies.get(&guarantee).cloned();
    let is_narrow = sandbox.backend() == Backend::Seatbelt && guarantee != Guarantee::Limits;
    if let Some(remedy) = gap.as_ref().filter(|_| !is_narrow) {
        return Verdict::Lacking(remedy.clone());
    }
    match (probes::verdict(guarantee, stage, &|line| say(sandbox, line)), gap) {
        (Verdict::Passed, Some(gap)) => Verdict::Partly(gap),
        (verdict, _) => verdict,
    }
}

fn command<'a>(sandbox: &'a Sandbox, line: &str) -> Command<'a> {
    let argv = shell_argv(line);
    let mut command = sandbox.command(&argv[0]);
    command.args(&argv[1..]).timeout(PATIENCE);
    command
}

/// The line ends with success whatever it did, since a command that fails is kept waiting for its explanation.
fn say(sandbox: &Sandbox, line: &str) -> Result<String, String> {
    let line = if cfg!(windows) { format!("echo {STARTED}& {line}") } else { format!("echo {STARTED}; ({line}\n); :") };
    let outcome = command(sandbox, &line).output().map_err(|error| error.to_string())?;
    let [output, errors] = [&outcome.stdout, &outcome.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    match output.strip_prefix(STARTED) {
        _ if outcome.timed_out => Err("it did not end".into()),
        Some(output) => Ok(format!("{}{errors}", output.trim_start())),
        None => Err(format!("the shell did not start ({}): {}", outcome.status, errors.trim())),
    }
}

/// Leaves a process that answers a line of input, and sends that only once the sandbox has ended.
fn ends_together(sandbox: &Sandbox) -> io::Result<Verdict> {
    let mut command = command(sandbox, "exec 3<&0; (trap '' HUP TERM; echo; read line <&3 && echo $MARK) &");
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(io::Error::other)?;
    let (mut input, mut output) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    io::Read::read_exact(&mut output, &mut [0])?;
    child.wait().map_err(io::Error::other)?;
    sandbox.end();
    let _ = io::Write::write_all(&mut input, b"\n");
    drop(input);
    let has_outlived = io::read_to_string(output)?.contains(MARK);
    Ok(if has_outlived { Verdict::Failed("a process outlived its sandbox".into()) } else { Verdict::Passed })
}
