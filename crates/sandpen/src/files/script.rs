//! Runs `work.sh` for one operation, talks with it, and says why it failed. What it prints is as hostile as any output.
//!
//! It is a script because a sandbox need not hold any program of sandpen's, but each has a shell.

use std::ffi::{OsStr, OsString};
use std::io::{PipeWriter, Write};
use std::path::Path;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use sandpen_policy::text::printable;
use sandpen_policy::{Access, resolve};

use super::File;
use crate::backend::Guise;
use crate::launch::{Launch, Streams};
use crate::{Denial, DenialKind, Error, ErrorKind, Outcome, Stdio, Stream, lock};

/// A file can be swapped for a FIFO after it was looked at.
const PATIENCE: Duration = Duration::from_secs(120);
const LONGEST_COMPLAINT: usize = 16 << 10;
const LONGEST_LINE: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Operation {
    Read,
    Write,
    Edit,
    List,
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Edit => "edit",
            Self::List => "list",
        }
    }

    fn like(self) -> &'static str {
        match self {
            Self::Read => "cat",
            Self::Write | Self::Edit => "tee",
            Self::List => "ls",
        }
    }
}

/// The script's input and output. Dropping it tells the script to change nothing more.
pub struct Talk {
    input: Option<PipeWriter>,
    output: mpsc::Receiver<Vec<u8>>,
    heard: Vec<u8>,
}

impl Talk {
    /// Fewer only if the script has ended.
    pub fn bytes(&mut self, most: usize) -> Vec<u8> {
        while self.heard.len() < most
            && let Ok(piece) = self.output.recv()
        {
            self.heard.extend(piece);
        }
        let rest = self.heard.split_off(most.min(self.heard.len()));
        std::mem::replace(&mut self.heard, rest)
    }

    pub fn line(&mut self) -> Option<String> {
        let mut line = String::new();
        while line.len() < LONGEST_LINE {
            match *self.bytes(1).first()? {
                b'\n' => return Some(line),
                byte => line.push(byte.into()),
            }
        }
        None
    }

    /// Lets the script go on, which gives up to `most` bytes of the file, and then `mark`. True if there is no file yet.
    pub fn old_content(&mut self, mark: &str, most: usize) -> Option<(bool, Vec<u8>)> {
        writeln!(self.input.as_mut()?, "{mark}").ok()?;
        if self.line()? == "new" {
            return Some((true, Vec::new()));
        }
        while !self.heard.ends_with(mark.as_bytes()) {
            let piece = (self.heard.len() < most + mark.len()).then(|| self.output.recv().ok())??;
            self.heard.extend(piece);
        }
        self.heard.truncate(self.heard.len() - mark.len());
        Some((false, std::mem::take(&mut self.heard)))
    }

    /// From a thread that nobody waits for, since another process of the sandbox may hold the pipe and never read. If an
    /// edit fails halfway, the script asks for the `old` content again.
    pub fn send(&mut self, new: Vec<u8>, old: Vec<u8>) -> Result<(), Error> {
        let (input, (ask, asked)) = (self.input.take(), mpsc::channel());
        let send = move || {
            let mut input = input?;
            writeln!(input, "{}", new.len()).and_then(|()| input.write_all(&new)).ok()?;
            asked.recv().ok().and_then(|()| input.write_all(&old).ok())
        };
        thread::Builder::new().spawn(send).map_err(Error::io("start a thread"))?;
        self.line().map(|_| ask.send(()));
        Ok(())
    }
}

pub struct Ended<'a> {
    file: &'a File,
    operation: Operation,
    /// Taken before the start, which may use up a grant.
    pub unreadable: Option<Denial>,
    pub outcome: Outcome,
}

impl File {
    pub(super) fn run<T>(
        &self,
        operation: Operation,
        arguments: Vec<OsString>,
        talk: impl FnOnce(&mut Talk) -> T,
    ) -> Result<(T, Ended<'_>), Error> {
        if cfg!(windows) {
            return Err(self.error(operation, ErrorKind::Refused, "the windows back end has no file operations"));
        }
        if self.path.as_os_str().as_encoded_bytes().contains(&0) {
            return Err(self.error(operation, ErrorKind::NoSuchFile, "a path can't hold a NUL byte"));
        }
        let unreadable = self.unreadable(operation);
        let pipe = |stream| Stdio::piped().open(stream).map_err(Error::io("open a stream"));
        let streams = Streams::Opened { ends: [pipe(0)?, pipe(1)?, pipe(2)?], may_reach_terminal: false };
        let mut child = self.launch_of(operation, arguments).start(streams)?;
        let ((pass_on, output), complaint) = (mpsc::sync_channel(1), &Mutex::new(Vec::new()));
        let (input, control) = (child.stdin.take(), child.control());
        let wait = move || {
            child.wait_streaming(|stream, bytes| match stream {
                Stream::Stdout => _ = pass_on.send(bytes.to_vec()),
                _ if lock(complaint).len() < LONGEST_COMPLAINT => lock(complaint).extend(bytes),
                _ => {}
            })
        };
        let (said, outcome) = thread::scope(|scope| {
            let waiter = thread::Builder::new().spawn_scoped(scope, wait);
            let waiter = waiter.inspect_err(|_| control.kill()).map_err(Error::io("start a thread"))?;
            let said = talk(&mut Talk { input, output, heard: Vec::new() });
            waiter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|outcome| (said, outcome))
        })?;
        let outcome = Outcome { stderr: std::mem::take(&mut lock(complaint)), ..outcome };
        Ok((said, Ended { file: self, operation, unreadable, outcome }))
    }

    fn launch_of(&self, operation: Operation, arguments: Vec<OsString>) -> Launch {
        let mut launch = self.launch.clone();
        let workspace = launch.warden.first.journal.plan.workspace.clone();
        let start = ["/bin/sh", "-c", include_str!("work.sh"), "sh", operation.name()].map(OsString::from);
        launch.argv = start.into_iter().chain([self.path.clone().into()]).chain(arguments).collect();
        let short = self.path.strip_prefix(&workspace).ok().filter(|short| !short.as_os_str().is_empty());
        let short = short.filter(|short| !short.as_os_str().as_encoded_bytes().starts_with(b"-")).unwrap_or(&self.path);
        let with_path = |program: &str| vec![program.into(), short.into()];
        launch.guise = Some(Guise { title: with_path(operation.name()), like: with_path(operation.like()) });
        // The user's variables could change what the shell and the tools do, and their PATH may lead to others.
        let path = ["/usr/bin:/bin".as_ref()].into_iter().chain(launch.env.get(OsStr::new("PATH")).map(|it| &**it));
        let path = path.collect::<Vec<_>>().join(":".as_ref());
        launch.env.retain(|name, _| name == "TMPDIR");
        launch.env.extend([("PATH".into(), path), ("LC_ALL".into(), "C".into())]);
        launch.timeout = Some(launch.timeout.map_or(PATIENCE, |most| most.min(PATIENCE)));
        Launch { cwd: workspace, ..launch }
    }

    /// A file that can't be read only looks missing, so no call tells of it. But here it is known what was wanted.
    fn unreadable(&self, operation: Operation) -> Option<Denial> {
        let why = |access| Some(self.with_plan(|plan| plan.why(access, &self.path))).filter(|answer| !answer.allowed);
        let (reading, found) = (why(Access::Read)?, resolve(&self.path));
        let (kind, answer) = match operation {
            Operation::Write | Operation::Edit => (DenialKind::Write, why(Access::Write)?),
            Operation::Read | Operation::List => (DenialKind::Read, reading),
        };
        let target = found.path.display().to_string();
        found.exists().then_some(Denial { kind, target, count: 1, rule: answer.rule, fix: answer.fix, harmless: false })
    }
}

impl Ended<'_> {
    /// A guarded file that was left as long as it was is judged only after the writer has gone.
    pub fn was_refused_afterwards(&self) -> bool {
        self.denials().any(|denial| denial.kind == DenialKind::Write)
    }

    /// What processes in the background were denied meanwhile is on this command's page too.
    fn denials(&self) -> impl Iterator<Item = &Denial> {
        let paths = [resolve(&self.file.path).path, self.file.path.clone()];
        let is_on_the_way = move |target: &Path| paths.iter().any(|path| path.starts_with(target));
        self.outcome.denials.iter().filter(move |denial| is_on_the_way(denial.target.as_ref()))
    }

    pub fn error(&self) -> Error {
        let Self { file, operation, outcome, .. } = self;
        let mut denials: Vec<_> = self.denials().map(|denial| Denial { harmless: false, ..denial.clone() }).collect();
        if let Some(denial) = self.unreadable.as_ref().filter(|it| denials.iter().all(|seen| seen.target != it.target))
        {
            file.launch.warden.first.journal.found_denied(denial);
            denials = vec![denial.clone()];
        }
        let complaint = String::from_utf8_lossy(&outcome.stderr);
        let words = printable(complaint.trim_end().rsplit(": ").next().unwrap_or_default());
        let hints = if denials.is_empty() { outcome.hints.clone() } else { Vec::new() };
        let (kind, cause) = match (denials.first(), hints.first(), outcome.status.code()) {
            (Some(denial), ..) if file.path == *denial.target => {
                return Error::new(ErrorKind::Denied, denial.to_string()).with_causes(denials, hints);
            }
            (Some(denial), ..) => (ErrorKind::Denied, denial.to_string()),
            _ if outcome.timed_out => (ErrorKind::Io, "it ran out of time".into()),
            (_, _, Some(64)) => (ErrorKind::WrongKind, "it is a folder".into()),
            (_, _, Some(65)) => (ErrorKind::WrongKind, "it is a FIFO, a socket or a device".into()),
            (_, _, Some(66)) => (ErrorKind::WrongKind, "it is not a folder".into()),
            (_, Some(hint), _) => (ErrorKind::Denied, hint.to_string()),
            (_, _, Some(127)) => {
                (ErrorKind::NotFound, format!("the sandbox lacks a standard tool: {}", printable(&complaint)))
            }
            _ if words == "No such file or directory" => {
                (ErrorKind::NoSuchFile, "there is no such file or folder".into())
            }
            _ if words == "Not a directory" || words == "File exists" => {
                (ErrorKind::WrongKind, "a part of the path is not a folder".into())
            }
            _ if words.is_empty() => (ErrorKind::Io, format!("its process ended early ({})", outcome.status)),
            _ => (ErrorKind::Io, words),
        };
        file.error(*operation, kind, &cause).with_causes(denials, hints)
    }
}
