//! A run in a named sandbox, and the keeper that this program becomes for it.

use std::ffi::OsString;

use sandpen::named::{Joining, Start, Told};
pub use sandpen::named::{Listing, grantable};
use sandpen::{Builder, Child, Error, Outcome, Sandbox};
use sandpen_policy::{Request, Settings};

use crate::history::words;
use crate::output::say;
use crate::report::Report;
use crate::telling::Telling;

/// The hidden subcommand that takes the flags of `run`.
const KEEP: &str = "keep";

/// The policy options, alike from whichever folder they were given.
fn options(request: &Request) -> Option<String> {
    let Request { mut flags, mut policy_files, trace_reads, label, .. } = request.clone();
    let (files, machine) = (&mut flags.files, sandpen_policy::Machine::current().ok()?);
    let lists = [&mut files.read, &mut files.write, &mut files.cache, &mut files.protect, &mut files.hide];
    for paths in lists {
        paths.iter_mut().for_each(|path| *path = sandpen_policy::resolve(&machine.cwd.join(machine.expand(path))).path);
        paths.sort();
    }
    policy_files
        .iter_mut()
        .chain(&mut flags.audit.file)
        .for_each(|path| *path = machine.cwd.join(machine.expand(path)));
    Some(format!("{:?}", (flags, policy_files, trace_reads, label)))
}

fn has_options(request: &Request) -> bool {
    request.flags != Settings::default()
        || !request.policy_files.is_empty()
        || request.trace_reads
        || request.label.is_some()
}

pub fn keep(name: &str, request: Request) -> anyhow::Error {
    let options = options(&request).unwrap_or_default();
    sandpen::named::keep(Builder::from(Request { cwd: None, ..request }), name, &options).into()
}

/// `flags` are those of `run`, without the command.
pub fn join(
    name: &str,
    (request, flags): (Request, Vec<OsString>),
    argv: &[OsString],
    telling: Option<&Telling>,
    report: &mut Report,
) -> anyhow::Result<Outcome> {
    super::check()?;
    let cwd = std::env::current_dir().unwrap_or_default().into();
    let start = Start { arguments: [KEEP.into()].into_iter().chain(flags).collect(), cwd };
    let options = has_options(&request).then(|| options(&request).unwrap_or_default());
    let joined = Joining { name: name.into(), request, options, start, argv: argv.into() }.run(|told| {
        match (told, telling) {
            (Told::Started { backend, unenforced }, _) => {
                (report.started, report.backend, report.unenforced) = (true, Some(backend), unenforced.into())
            }
            (Told::Notice(notice), Some(_)) => say(notice),
            (Told::Denial(denial), Some(telling)) => telling.tell_denial(denial),
            (Told::Hint(hint), Some(telling)) => telling.tell_hint(hint),
            (Told::Grantable(fix), Some(_)) => report.grantable = Some(fix.into()),
            _ => {}
        }
    })?;
    let outcome = joined.outcome;
    report.denials = outcome.denials.clone();
    if let Some((loss, step)) = outcome.loss.as_ref().zip(outcome.step.as_ref()).filter(|_| telling.is_some()) {
        say(words::loss(loss, step, &joined.workspace));
    }
    Ok(outcome)
}

pub fn wait(sandbox: &Sandbox, child: &mut Child) -> Result<Outcome, Error> {
    sandbox.wait_listed(child)
}

pub fn list(sandbox: &Sandbox) -> Option<Listing> {
    sandbox.list()
}
