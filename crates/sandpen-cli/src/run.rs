//! `sandpen run`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use sandpen::{Builder, Denial, ErrorKind, Outcome, Sandbox, shell};
use sandpen_policy::Request;
use sandpen_policy::text::shell_words;

use crate::FAILED;
use crate::history::words;
use crate::named;
use crate::options::Options;
use crate::output::say;
use crate::report::{Report, ReportFile};
use crate::telling::{SCREENFUL, Telling};

const INTERRUPT: i32 = 2;

#[derive(clap::Args, Default, PartialEq)]
pub struct Run {
    /// Run this shell line
    #[arg(short = 'c', value_name = "LINE", conflicts_with = "program", allow_hyphen_values = true)]
    line: Option<OsString>,
    /// Run in this workspace's sandbox of that name, and start it if there is none. Temp files, servers and grants last
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Write how the run ended, and what was denied, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print no notices or denials
    #[arg(long)]
    quiet: bool,
    /// The program and its arguments [default: an interactive shell]
    #[arg(trailing_var_arg = true)]
    program: Vec<OsString>,
    #[command(flatten)]
    options: Options,
    #[arg(skip)]
    is_keeper: bool,
}

impl Run {
    /// The usual forms, `-- PROGRAM…` and `-c LINE` with or without a name, need no parser.
    pub fn without_flags(words: &[OsString]) -> Option<Self> {
        let is_value = |word: &OsString| !word.as_encoded_bytes().starts_with(b"-");
        let (name, words) = match words {
            [flag, name, rest @ ..] if flag == "--name" && is_value(name) => (Some(name.to_str()?.into()), rest),
            _ => (None, words),
        };
        match words {
            [dashes, program @ ..] if dashes == "--" => Some(Self { name, program: program.into(), ..Self::default() }),
            [flag, line] if flag == "-c" && is_value(line) => {
                Some(Self { name, line: Some(line.clone()), ..Self::default() })
            }
            _ => None,
        }
    }

    pub fn into_keeper(self) -> Self {
        Self { is_keeper: true, ..self }
    }

    /// This process's arguments without the command, which a keeper must not be found by.
    fn flags(&self) -> Vec<OsString> {
        let mut flags: Vec<_> = std::env::args_os().skip(2).collect();
        flags.truncate(flags.len().saturating_sub(self.program.len()));
        flags.pop_if(|last| last == "--");
        if let Some(line) = &self.line {
            let pair = flags.windows(2).position(|pair| pair[0] == "-c" && pair[1] == *line);
            pair.map(|at| flags.drain(at..at + 2));
            flags.retain(|flag| !flag.as_encoded_bytes().starts_with(b"-c"));
        }
        flags
    }

    pub fn run(self) -> anyhow::Result<u8> {
        let flags = if self.name.is_some() { self.flags() } else { Vec::new() };
        let mut request = self.options.request();
        if self.is_keeper {
            return Err(named::keep(&self.name.unwrap_or_default(), request));
        }
        request.outputs.extend(self.report.clone());
        let file = self.report.map(|path| ReportFile::create(&path, &request)).transpose()?;
        let mut report = Report::default();
        let argv = match self.line {
            Some(line) => shell::argv(&line),
            None if self.program.is_empty() => vec![std::env::var_os("SHELL").unwrap_or_else(shell::program)],
            None => self.program,
        };
        let status = match &self.name {
            None => confined(request, &argv, self.quiet, &mut report),
            Some(name) => joined(name, (request, flags), &argv, self.quiet, &mut report),
        };
        file.map_or(Ok(()), |file| file.write(&report))?;
        if report.signal == Some(INTERRUPT) {
            sandpen::pass_on_interrupt();
        }
        Ok(status)
    }
}

/// Runs one command in the sandbox of that name, and returns sandpen's exit status.
pub fn joined(name: &str, policy: (Request, Vec<OsString>), argv: &[OsString], quiet: bool, report: &mut Report) -> u8 {
    let telling = (!quiet).then(Telling::default);
    let outcome = named::join(name, policy, argv, telling.as_ref(), report);
    let status = conclude(outcome, telling.as_ref(), report);
    report.grantable.iter().for_each(|fix| say(named::offer(name, fix)));
    status
}

/// Runs one command in a sandbox of its own, and returns sandpen's exit status.
pub fn confined(request: Request, argv: &[OsString], quiet: bool, report: &mut Report) -> u8 {
    confined_with(request, argv, quiet, report, |_| {})
}

/// The same; `ready` gets the sandbox before the command starts.
pub fn confined_with(
    mut request: Request,
    argv: &[OsString],
    quiet: bool,
    report: &mut Report,
    ready: impl FnOnce(&Sandbox),
) -> u8 {
    let run = |sandbox: Sandbox, report: &mut Report| {
        (report.backend, report.unenforced) = (Some(sandbox.backend()), sandbox.unenforced());
        // That reads and the network are open is said on every way in.
        sandbox.notices().iter().filter(|_| !quiet || cfg!(windows)).for_each(say);
        ready(&sandbox);
        let child = sandbox.command(&argv[0]).args(&argv[1..]).foreground(true).spawn();
        report.started = child.is_ok();
        let outcome = child.and_then(|mut child| named::wait(&sandbox, &mut child));
        sandbox.end();
        report.denials = sandbox.denials();
        let (step, loss) = sandbox.last_step();
        if let Some((loss, step)) = loss.as_ref().zip(step.as_ref()).filter(|_| !quiet) {
            say(words::loss(loss, step, sandbox.workspace()));
        }
        outcome.map(|mut outcome| {
            (outcome.step, outcome.loss) = (step, loss);
            outcome
        })
    };
    request.name = cfg!(target_os = "linux").then(|| std::process::id().to_string());
    let (builder, telling) = (Builder::from(request).for_one_command(argv), Telling::default());
    let builder = if quiet { builder } else { telling.watch(builder) };
    let outcome = builder.build().and_then(|sandbox| run(sandbox, report));
    conclude(outcome.map_err(Into::into), Some(&telling).filter(|_| !quiet), report)
}

fn conclude(outcome: anyhow::Result<Outcome>, telling: Option<&Telling>, report: &mut Report) -> u8 {
    telling.into_iter().for_each(|telling| closing_lines(telling, &report.denials, outcome.as_ref().ok()));
    match outcome {
        Ok(outcome) => {
            report.record(&outcome);
            report.status()
        }
        Err(error) => {
            say(&error);
            report.error = Some(error.to_string());
            match error.downcast_ref().map(sandpen::Error::kind) {
                Some(ErrorKind::NotFound) => 127,
                Some(ErrorKind::NotExecutable) => 126,
                _ => FAILED,
            }
        }
    }
}

fn closing_lines(telling: &Telling, denials: &[Denial], outcome: Option<&Outcome>) {
    let failed = !outcome.is_some_and(Outcome::success);
    // Their hooks and config stay, and a list of those would read as if the deletion had been stopped.
    let deleted = outcome.and_then(|outcome| outcome.loss.as_ref()).map_or(&[][..], |loss| &loss.repositories);
    let is_told = |denial: &&Denial| !deleted.iter().any(|git| Path::new(&denial.target).starts_with(git));
    telling.close(denials.iter().filter(is_told), outcome.map_or(&[], |outcome| &outcome.hints), failed);
    for file in outcome.iter().flat_map(|outcome| &outcome.changed_startup_files).take(SCREENFUL / 2) {
        let fix = shell_words(&["--protect".into(), file.display().to_string()]);
        say(format!("changed {}, which runs later outside the sandbox; to prevent that: {fix}", file.display()));
    }
    if let Some(outcome) = outcome.filter(|outcome| outcome.timed_out) {
        say(format!("timed out after {:.1} s; --timeout sets the limit", outcome.duration.as_secs_f64()));
    }
}
