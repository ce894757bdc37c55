//! Takes a described command through the gate and starts it. It borrows nothing, so any thread may do that.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::approval::{SharedAsk, Warden};
use crate::backend::{Guise, Job, Joined, Running};
use crate::stdio::Handle;
use crate::{Child, Error, ErrorKind, Terminal};

#[derive(Clone)]
pub struct Launch {
    pub warden: Arc<Warden>,
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    pub timeout: Option<Duration>,
    pub foreground: bool,
    pub justification: Option<String>,
    pub ask: Option<SharedAsk>,
    pub joined: Option<Joined>,
    pub guise: Option<Guise>,
}

pub enum Streams {
    /// The command's end of each, and ours if it is a pipe.
    Opened {
        ends: [(Handle, Option<Handle>); 3],
        may_reach_terminal: bool,
    },
    Terminal {
        rows: u16,
        columns: u16,
    },
}

impl Launch {
    pub fn start(self, streams: Streams) -> Result<Child, Error> {
        let Self { warden, argv, mut env, cwd, timeout, foreground, joined, guise, .. } = self;
        check(&argv, &env)?;
        let Running { egress, journal, .. } = &*warden.first;
        let redacted = |words: Vec<OsString>| words.iter().map(|word| egress.redact(word)).collect::<Vec<_>>();
        let argv = redacted(argv);
        let guise = guise.map(|Guise { title, like }| Guise { title: redacted(title), like: redacted(like) });
        egress.complete(&mut env, &journal.plan.env);
        journal.note_command(&argv);
        env.values_mut().for_each(|value| *value = egress.redact(value));
        #[cfg(feature = "gate")]
        warden.admit(
            guise.as_ref().map_or(&argv, |guise| &guise.like),
            &cwd,
            self.justification.as_deref(),
            self.ask.as_deref().map(|ask| ask as _),
        )?;

        let (running, lease) = warden.next_place()?;
        let ([(input, stdin), (output, stdout), (errors, stderr)], terminal) = match streams {
            Streams::Opened { ends, may_reach_terminal } => {
                may_reach_terminal.then(|| warden.share_terminal());
                (ends, None)
            }
            Streams::Terminal { rows, columns } => {
                let (ends, terminal) = open_terminal(&running, rows, columns).map_err(Error::io("make a terminal"))?;
                (ends.map(|end| (end, None)), Some(terminal))
            }
        };
        let (recorder, own_terminal) = (journal.recorder(), terminal.is_some());
        let number =
            recorder.record_run(guise.as_ref().map_or(&argv, |guise| &guise.title), &journal.plan.workspace)?;
        let (streams, foreground) = ([input, output, errors], foreground && !own_terminal);
        let job = |entry| Job {
            entry,
            argv: crate::shell::startable(argv),
            env,
            cwd,
            streams,
            foreground,
            own_terminal,
            joined,
            guise,
        };
        let mut child =
            Child::start(running, job, timeout).or_else(|error| recorder.record_exit(number, None).and(Err(error)))?;
        (child.stdin, child.stdout) = (stdin.map(Into::into), stdout.map(Into::into));
        (child.stderr, child.terminal, child.lease, child.number) = (stderr.map(Into::into), terminal, lease, number);
        child.is_last = warden.terms.shares_streams;
        Ok(child)
    }
}

/// The system would only say "invalid argument", or take `A=B` for a value of `A`.
fn check(argv: &[OsString], env: &BTreeMap<OsString, OsString>) -> Result<(), Error> {
    let has = |text: &OsString, byte| text.as_encoded_bytes().contains(&byte);
    // Windows has variables whose names start with `=`.
    let is_bad_name = |name: &OsString| name.as_encoded_bytes().get(1..).is_none_or(|rest| rest.contains(&b'='));
    let problem = if argv.iter().chain(env.keys()).chain(env.values()).any(|text| has(text, 0)) {
        "it has a NUL byte in an argument or a variable"
    } else if env.keys().any(is_bad_name) {
        "a variable's name is empty, or has `=` in it"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::NotExecutable, format!("cannot run the command: {problem}")))
}

fn open_terminal(running: &Running, rows: u16, columns: u16) -> io::Result<([Handle; 3], Terminal)> {
    let terminal = Terminal(running.session.terminal()?.into());
    let follower = terminal.follower()?;
    terminal.resize(rows, columns)?;
    Ok(([follower.try_clone()?, follower.try_clone()?, follower], terminal))
}
