//! Writes a sandbox's audit trail, and ends the sandbox when it can't.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, OnceLock};

use sandpen_egress::audit::{Audit, Record};
use sandpen_egress::{Event, Trust};

use super::launcher::variables;
use crate::terms::Terms;
use crate::{Denial, DenialKind, Error, ErrorKind, Outcome, lock};

/// The default one records nothing.
#[derive(Default)]
pub struct Recorder {
    audit: Mutex<Option<Audit>>,
    /// The next command's number. A sandbox that shares the launcher's streams runs only one.
    next: Option<AtomicU64>,
    failure: OnceLock<String>,
    stop: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Recorder {
    /// Comes before the plan is made, so that the log exists and can be protected without the broker too.
    pub fn open(terms: &mut Terms) -> Result<Self, Error> {
        let Terms { machine, request, policy, only_looking, shares_streams, .. } = terms;
        let (named, launcher) = (policy.audit_file(machine), variables(machine));
        let wants_spans = Audit::wants_spans(&launcher);
        if *only_looking || named.is_none() && !wants_spans {
            return Ok(Self::default());
        }
        let mut log = None;
        if let Some(named) = named {
            let path = sandpen_policy::output_path(machine, request, &named)?;
            let file = open_log(&path).map_err(|source| sandpen_egress::Error::Audit { path: path.clone(), source })?;
            log = Some((path, file));
        }
        let trust = if wants_spans { Trust::new(&launcher) } else { Trust::default() };
        let audit = Audit::new(log, request.label.clone(), policy.hash(), &launcher, trust.into())?;
        policy.notices.extend(audit.notice().map(str::to_owned));
        Ok(Self { audit: Some(audit).into(), next: (!*shares_streams).then(|| 1.into()), ..Self::default() })
    }

    /// `stop` ends the sandbox.
    pub fn on_failure(&self, stop: impl Fn() + Send + Sync + 'static) {
        let _ = self.stop.set(Box::new(stop));
    }

    /// Returns the number that `record_exit` takes.
    pub fn record_run(&self, argv: &[OsString], workspace: &Path) -> Result<Option<u64>, Error> {
        let process = self.next.as_ref().map(|next| next.fetch_add(1, Ordering::Relaxed));
        let command = || argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        self.record(|| Record::Run { process, command: command(), workspace: workspace.display().to_string() })?;
        Ok(process)
    }

    /// There is no outcome if the command did not start.
    pub fn record_exit(&self, process: Option<u64>, outcome: Option<&Outcome>) -> Result<(), Error> {
        let status = outcome.map(|outcome| outcome.status);
        #[cfg(unix)]
        let signal = status.and_then(|status| std::os::unix::process::ExitStatusExt::signal(&status));
        #[cfg(not(unix))]
        let signal = None;
        let timed_out = outcome.is_some_and(|outcome| outcome.timed_out);
        self.record(|| Record::Exit { process, exit_code: status.and_then(|status| status.code()), signal, timed_out })
    }

    pub fn record_denial(&self, denial: &Denial) {
        let kind = match denial.kind {
            DenialKind::Read => "read",
            DenialKind::Write => "write",
            DenialKind::Connect => "connect",
            DenialKind::Request => "request",
        };
        let Denial { target, rule, fix, .. } = denial;
        // A failure ends the sandbox, and whoever waits for a command hears of it.
        let _ = self.record(|| Record::Denial {
            kind: kind.into(),
            target: target.clone(),
            rule: rule.clone(),
            fix: fix.clone(),
        });
    }

    pub fn record_event(&self, event: Event) -> Result<(), Error> {
        self.record(|| match event {
            Event::Connection { target, address } => Record::Connection { target, address },
            Event::Denial { target, rule, fix } => Record::Denial { kind: "connect".into(), target, rule, fix },
            Event::RequestDenial { target, rule, fix } => Record::Denial { kind: "request".into(), target, rule, fix },
            Event::RequestGrant { target } => Record::Grant { kind: "request".into(), target },
            Event::Grant { target } => Record::Grant { kind: "connect".into(), target },
        })
    }

    /// Once a line is lost, so is every later one.
    pub fn record(&self, record: impl FnOnce() -> Record) -> Result<(), Error> {
        self.check()?;
        let written = lock(&self.audit).as_ref().map(|audit| audit.record(&record()));
        if let Some(Err(error)) = written
            && self.failure.set(format!("{error}; nothing runs without it")).is_ok()
            && let Some(stop) = self.stop.get()
        {
            stop();
        }
        self.check()
    }

    /// An error if a line could not be written.
    pub fn check(&self) -> Result<(), Error> {
        self.failure.get().map_or(Ok(()), |failure| Err(Error::new(ErrorKind::Io, failure)))
    }

    /// Sends the last spans.
    pub fn close(&self) {
        let audit = lock(&self.audit).take();
        drop(audit);
    }
}

#[cfg(unix)]
fn open_log(path: &Path) -> io::Result<File> {
    use std::os::unix::fs::OpenOptionsExt;
    // A pipe that nobody reads would hang the start for ever.
    let file = File::options().append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK).open(path)?;
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::APPEND)?;
    Ok(file)
}

#[cfg(not(unix))]
fn open_log(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}
