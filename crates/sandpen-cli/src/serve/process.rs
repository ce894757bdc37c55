//! One command of `sandpen serve`, from its request to its exit.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender, TrySendError};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use sandpen::{Answer, Child, Control, Question, Sandbox, Stdio, Stream, Terminal};

use super::held::Held;
use super::protocol::{Event, Failure, Program, Spawn, WhenFull, decode, reply};
use crate::report::Report;
use crate::telling::SCREENFUL;

/// Each `input` is answered once it is written, so a client that waits for answers never gets near this.
const MOST_WAITING_INPUTS: usize = 64;
/// How long a command that is stopped gets to end by itself.
const GRACE: Duration = Duration::from_secs(2);
const LONGEST_INPUT: usize = 8 << 20;

/// What later requests need of a running command.
pub struct Process {
    pub control: Control,
    pub terminal: Option<Terminal>,
    /// Takes a request's id with its bytes. Dropping it closes the pipe, after what is waiting.
    pub input: Option<SyncSender<(u64, Vec<u8>)>>,
    pub held: Option<Arc<Held>>,
}

pub fn start(
    sandbox: &Sandbox,
    id: u64,
    spawn: Spawn,
    ask: impl Fn(&Question) -> Option<Answer> + Send + Sync + 'static,
) -> Result<(Child, Process), Failure> {
    if spawn.when_full.is_some() && spawn.max_output.is_none() {
        return Err(Failure::protocol("`when_full` needs `max_output`"));
    }
    let cuts = spawn.when_full == Some(WhenFull::Cut);
    let pass = move |stream, bytes: &[u8], cut| send_output(id, stream, bytes, cut);
    let held = spawn.max_output.map(|limit| Arc::new(Held::new(limit, cuts, pass)));
    let mut command = match &spawn.command {
        Program::Line(line) => sandbox.shell(line),
        Program::Argv(argv) => {
            let (program, arguments) = argv.split_first().ok_or_else(|| Failure::protocol("`command` is empty"))?;
            let mut command = sandbox.command(program);
            command.args(arguments);
            command
        }
    };
    let stdin = if spawn.stdin == Some(true) { Stdio::piped() } else { Stdio::null() };
    command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());
    spawn.cwd.map(|folder| command.current_dir(folder));
    spawn.timeout.map(|time| command.timeout(time.0));
    spawn.terminal.map(|size| command.terminal(size.rows, size.columns));
    spawn.justification.map(|text| command.justification(text));
    for (name, value) in spawn.env.unwrap_or_default() {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.ask_with(ask);
    let mut child = command.spawn()?;
    let process = Process::of(&mut child, held).inspect_err(|_| child.kill())?;
    Ok((child, process))
}

impl Process {
    fn of(child: &mut Child, held: Option<Arc<Held>>) -> io::Result<Self> {
        let terminal = child.terminal.as_ref().map(Terminal::try_clone).transpose()?;
        let input = match &terminal {
            Some(terminal) => Some(feed(terminal.try_clone()?, held.clone())?),
            None => child.stdin.take().map(|pipe| feed(pipe, held.clone())).transpose()?,
        };
        Ok(Self { control: child.control(), terminal, input, held })
    }

    pub fn stop(&self) -> io::Result<()> {
        let (control, held) = (self.control.clone(), self.held.clone());
        control.terminate();
        let kill_later = move || {
            std::thread::sleep(GRACE);
            control.kill();
            held.inspect(|held| held.make_room_for_the_end());
        };
        std::thread::Builder::new().spawn(kill_later).map(drop)
    }

    pub fn kill(&self) {
        self.control.kill();
        self.held.iter().for_each(|held| held.make_room_for_the_end());
    }

    pub fn write(&self, id: u64, data: &str) -> Result<(), Failure> {
        if data.len() > LONGEST_INPUT {
            return Err(Failure::protocol("an input's `data` is longer than the limit of 8 MiB; send it in parts"));
        }
        let bytes = decode(data)?;
        match self.input.as_ref().map(|input| input.try_send((id, bytes))) {
            Some(Ok(())) => Ok(()),
            Some(Err(TrySendError::Full(_))) => {
                Err(Failure::protocol(format!("{MOST_WAITING_INPUTS} inputs are waiting; wait for their results")))
            }
            _ => Err(io::Error::other("its input is closed; spawn it with `stdin` or `terminal`").into()),
        }
    }
}

/// A command that doesn't read holds up nothing but its own input.
fn feed(mut input: impl Write + Send + 'static, held: Option<Arc<Held>>) -> io::Result<SyncSender<(u64, Vec<u8>)>> {
    let (sender, waiting) = mpsc::sync_channel::<(u64, Vec<u8>)>(MOST_WAITING_INPUTS);
    let mut write = move |bytes: &[u8]| match &held {
        Some(held) => held.while_writing(|| input.write_all(bytes)),
        None => input.write_all(bytes),
    };
    std::thread::Builder::new().spawn(move || waiting.iter().for_each(|(id, bytes)| reply(id, write(&bytes))))?;
    Ok(sender)
}

fn send_output(process: u64, stream: Stream, bytes: &[u8], cut: Option<u64>) {
    Event::Output { process, stream, data: BASE64_STANDARD.encode(bytes), cut }.send();
}

/// Sends the command's output, and returns how it ended.
pub fn follow(sandbox: &Sandbox, process: u64, child: Child, held: Option<&Held>) -> Report {
    let mut report = Report {
        backend: Some(sandbox.backend()),
        unenforced: sandbox.unenforced(),
        started: true,
        ..Report::default()
    };
    let ended = child.wait_streaming(|stream, bytes| match held {
        Some(held) => held.add(stream, bytes),
        None => send_output(process, stream, bytes, None),
    });
    held.inspect(|held| held.read());
    match ended {
        Ok(outcome) => {
            report.record(&outcome);
            report.denials = outcome.denials;
        }
        Err(error) => report.error = Some(error.to_string()),
    }
    report
}

/// The denials and hints as `sandpen run` says them.
pub fn explanation(report: &Report) -> String {
    let denials: Vec<_> = report.denials.iter().filter(|denial| !denial.harmless).collect();
    let more = (denials.len() > SCREENFUL).then(|| format!("and {} more denials", denials.len() - SCREENFUL));
    let denials = denials.iter().take(SCREENFUL).map(ToString::to_string);
    let lines = denials.chain(more).chain(report.hints.iter().map(ToString::to_string));
    lines.map(|line| format!("sandpen: {line}\n")).collect()
}
