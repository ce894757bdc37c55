//! `sandpen serve`: one long-lived sandbox as JSON lines on standard input and output.

mod files;
mod held;
mod history;
mod process;
mod protocol;
mod secrets;

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};

use sandpen::files::File;
use sandpen::{Answer, Question, Sandbox, Subject};

use self::held::Held;
use self::process::Process;
use self::protocol::{Event, Failure, Request, Spawn, reply};
use self::secrets::Secrets;
use crate::options::Options;

/// The largest file that can be written fits, in base64.
const LONGEST_LINE: usize = 96 << 20;

#[derive(clap::Args)]
pub struct Serve {
    /// Read secrets, with their values, from the first line of input
    #[arg(long)]
    read_secrets: bool,
    #[command(flatten)]
    options: Options,
}

impl Serve {
    pub fn run(self) -> anyhow::Result<u8> {
        let sandbox = match self.start() {
            Ok(sandbox) => sandbox,
            Err(failure) => {
                crate::output::say(failure.message());
                failure.send(None);
                return Ok(crate::FAILED);
            }
        };
        // A client may pass over the notices, and one of them is that reads and the network are open.
        sandbox.notices().iter().filter(|_| cfg!(windows)).for_each(crate::output::say);
        let workspace = sandbox.workspace().display().to_string();
        Event::Ready {
            backend: sandbox.backend(),
            workspace,
            unenforced: sandbox.unenforced(),
            notices: sandbox.notices(),
        }
        .send();
        let server =
            Arc::new(Server { sandbox, processes: Mutex::default(), questions: Mutex::default(), asked: 0.into() });
        let served = server.read_requests(io::stdin().lock());
        server.sandbox.end();
        Ok(served.map(|()| 0)?)
    }

    fn start(self) -> Result<Sandbox, Failure> {
        let secrets =
            if self.read_secrets { Secrets::parse(&read_line(io::stdin().lock())?)? } else { Secrets::default() };
        secrets.start(self.options.request(), |builder| {
            // Each request brings its own way to ask.
            let builder = builder.approver(|_| Answer::No).on_hint(|hint| Event::Hint { hint }.send());
            builder.on_denial(|denial| Event::Denial { denial }.send())
        })
    }
}

/// At most one byte past the limit.
fn read_line(input: impl BufRead) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    input.take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut line)?;
    Ok(line)
}

enum Stage {
    Starting,
    /// It was killed before it had started.
    Unwanted,
    Running(Process),
}

struct Asking {
    request: u64,
    asker: mpsc::Sender<Option<Answer>>,
}

struct Server {
    sandbox: Sandbox,
    /// By the id of their `spawn`.
    processes: Mutex<HashMap<u64, Stage>>,
    questions: Mutex<HashMap<u64, Asking>>,
    asked: AtomicU64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Server {
    fn read_requests(self: &Arc<Self>, mut input: impl BufRead) -> io::Result<()> {
        loop {
            let line = read_line(&mut input)?;
            if line.is_empty() {
                return Ok(());
            }
            if line.len() > LONGEST_LINE && !line.ends_with(b"\n") {
                Failure::protocol("a line is longer than the limit of 96 MiB").send(None);
                input.skip_until(b'\n')?;
            } else if !line.trim_ascii().is_empty() {
                match protocol::parse(&line) {
                    Ok((_, Request::Close {})) => return Ok(()),
                    Ok((id, request)) => self.obey(id, request).unwrap_or_else(|failure| failure.send(Some(id))),
                    Err((id, failure)) => failure.send(id),
                }
            }
        }
    }

    /// What can take long is done on a thread, which then sends the reply.
    fn obey(self: &Arc<Self>, id: u64, request: Request) -> Result<(), Failure> {
        let (server, thread) = (self.clone(), std::thread::Builder::new());
        let value = match request {
            Request::Spawn(spawn) => {
                if lock(&self.processes).contains_key(&id) {
                    return Err(Failure::protocol(format!("process {id} is still running")));
                }
                lock(&self.processes).insert(id, Stage::Starting);
                thread.spawn(move || server.run(id, spawn)).inspect_err(|_| drop(lock(&self.processes).remove(&id)))?;
                return Ok(());
            }
            Request::Access { grant, justification } => {
                let request = move || server.sandbox.request_with(grant, &justification, server.ask(id));
                thread.spawn(move || reply(id, request()))?;
                return Ok(());
            }
            Request::ReadFile { path, offset, length } => {
                return self.on_file(id, path, move |file| files::read(file, offset, length));
            }
            Request::WriteFile { path, data, keep_line_ends } => {
                return self.on_file(id, path, move |file| files::write(file, &data, keep_line_ends == Some(true)));
            }
            Request::EditFile { path, old, new, all } => {
                return self.on_file(id, path, move |file| files::edit(file, &old, &new, all == Some(true)));
            }
            Request::ListFolder { path } => return self.on_file(id, path, files::list),
            Request::History {} => return self.apart(id, history::steps),
            Request::Diff(which) => return self.apart(id, |sandbox| history::diff(sandbox, which)),
            Request::Undo(which) => return self.apart(id, |sandbox| history::undo(sandbox, which)),
            Request::Redo(which) if which.step.is_some() || which.paths.is_some() => {
                return Err(Failure::protocol("`redo` takes only `force`"));
            }
            Request::Redo(which) => return self.apart(id, move |sandbox| history::redo(sandbox, &which)),
            Request::Input { process, data } => {
                let written = self.with(process, |process| process.write(id, &data))?;
                return written
                    .unwrap_or_else(|| Err(io::Error::other(format!("process {process} is not running")).into()));
            }
            Request::Describe {} => Some(self.sandbox.describe()),
            Request::Answer { question, answer } => {
                let asker = lock(&self.questions).remove(&question).map(|asking| asking.asker);
                let _ =
                    asker.ok_or_else(|| Failure::protocol(format!("question {question} is not open")))?.send(answer);
                None
            }
            Request::CloseInput { process } => self.with(process, |process| process.input = None)?.and(None),
            Request::Close {} => None,
            Request::Kill { process } => {
                self.kill(process);
                None
            }
            Request::Stop { process } => self.with(process, |process| process.stop())?.transpose()?.and(None),
            Request::ReadOutput { process } => self.held(process)?.inspect(|held| held.read()).and(None),
            Request::CutOutput { process } => self.held(process)?.inspect(|held| held.cut_from_now_on()).and(None),
            Request::Signal { process, signal } => {
                self.with(process, |process| process.control.signal(signal.into()))?.and(None)
            }
            Request::Resize { process, rows, columns } => {
                let missing = || io::Error::other("it has no terminal");
                let resize =
                    |process: &mut Process| process.terminal.as_ref().ok_or_else(missing)?.resize(rows, columns);
                self.with(process, resize)?.transpose()?.and(None)
            }
        };
        Event::Result { id, value: value.into() }.send();
        Ok(())
    }

    fn on_file(
        self: &Arc<Self>,
        id: u64,
        path: PathBuf,
        work: impl FnOnce(&File) -> Result<serde_json::Value, Failure> + Send + 'static,
    ) -> Result<(), Failure> {
        let mut file = self.sandbox.file(path);
        file.ask_with(self.ask(id));
        self.apart(id, move |_| work(&file))
    }

    fn apart<E: Into<Failure>>(
        self: &Arc<Self>,
        id: u64,
        work: impl FnOnce(&Sandbox) -> Result<serde_json::Value, E> + Send + 'static,
    ) -> Result<(), Failure> {
        let server = self.clone();
        std::thread::Builder::new().spawn(move || reply(id, work(&server.sandbox)))?;
        Ok(())
    }

    /// `None` if it has ended, which a client can't always know yet.
    fn with<T>(&self, process: u64, act: impl FnOnce(&mut Process) -> T) -> Result<Option<T>, Failure> {
        match lock(&self.processes).get_mut(&process) {
            Some(Stage::Running(process)) => Ok(Some(act(process))),
            Some(_) => Err(Failure::protocol(format!("process {process} has not started; wait for its result"))),
            None => Ok(None),
        }
    }

    fn held(&self, process: u64) -> Result<Option<Arc<Held>>, Failure> {
        let missing = || Failure::protocol(format!("process {process} was spawned without `max_output`"));
        self.with(process, |process| process.held.clone().ok_or_else(missing))?.transpose()
    }

    fn kill(&self, process: u64) {
        match lock(&self.processes).get_mut(&process) {
            Some(Stage::Running(process)) => process.kill(),
            Some(stage) => *stage = Stage::Unwanted,
            None => return,
        }
        // A question that is dropped is answered with no.
        lock(&self.questions).retain(|_, asking| asking.request != process);
    }

    fn run(self: &Arc<Self>, id: u64, spawn: Spawn) {
        let ended = process::start(&self.sandbox, id, spawn, self.ask(id)).map(|(child, process)| {
            let held = process.held.clone();
            let before = lock(&self.processes).insert(id, Stage::Running(process));
            if matches!(before, Some(Stage::Unwanted)) {
                self.kill(id);
            }
            Event::Result { id, value: ().into() }.send();
            process::follow(&self.sandbox, id, child, held.as_deref())
        });
        lock(&self.processes).remove(&id);
        match ended {
            Ok(report) => {
                Event::Exit { process: id, explanation: process::explanation(&report), report: &report }.send()
            }
            Err(failure) => failure.send(Some(id)),
        }
    }

    fn ask(self: &Arc<Self>, id: u64) -> impl Fn(&Question) -> Option<Answer> + use<> {
        let server = self.clone();
        move |asked| {
            let (question, (asker, answered)) = (server.asked.fetch_add(1, Ordering::Relaxed), mpsc::channel());
            lock(&server.questions).insert(question, Asking { request: id, asker });
            if matches!(lock(&server.processes).get(&id), Some(Stage::Unwanted)) {
                lock(&server.questions).remove(&question);
                return Some(Answer::No);
            }
            let (grant, command) = match &asked.subject {
                Subject::Access(grant) => (Some(grant), None),
                Subject::Command(line) => (None, Some(&**line)),
                _ => (None, None),
            };
            Event::Question { question, id, text: asked.to_string(), reason: &asked.reason, grant, command }.send();
            answered.recv().unwrap_or(Some(Answer::No))
        }
    }
}
