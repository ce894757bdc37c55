//! Waiting for processes without ever hanging the suite.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};
use std::{fmt, thread};

/// Only a failing test waits this long. An emulated machine sets more seconds.
fn patience() -> Duration {
    Duration::from_secs(std::env::var("SANDPEN_TEST_PATIENCE").map_or(90, |seconds| seconds.parse().unwrap()))
}

/// Whether the check came true in time.
#[must_use]
pub fn eventually(mut check: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !check() {
        if start.elapsed() > patience() {
            return false;
        }
        thread::sleep(Duration::from_millis(3));
    }
    true
}

pub trait Finish {
    /// Starts it with a pipe for each stream.
    fn start(&mut self) -> Running;

    /// Runs it to its end, with no input.
    #[track_caller]
    fn finish(&mut self) -> Done {
        self.start().finish()
    }
}

impl Finish for Command {
    fn start(&mut self) -> Running {
        let what = format!("{:?} {:?}", self.get_program(), self.get_args().collect::<Vec<_>>());
        let child = self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| panic!("cannot start {what}: {error}"));
        Running {
            stdout: lines(child.stdout.take().unwrap()),
            stderr: lines(child.stderr.take().unwrap()),
            child,
            what,
        }
    }
}

fn lines(stream: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    thread::spawn(move || {
        let (mut stream, mut line) = (BufReader::new(stream), Vec::new());
        while stream.read_until(b'\n', &mut line).is_ok_and(|count| count > 0) {
            let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
            line.clear();
        }
    });
    receiver
}

/// A process that is killed when this is dropped.
pub struct Running {
    pub child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    what: String,
}

impl Running {
    /// The next line of its output, without the line's end.
    #[track_caller]
    pub fn line(&mut self) -> String {
        match self.stdout.recv_timeout(patience()) {
            Ok(line) => line.trim_end_matches(['\r', '\n']).into(),
            Err(_) => {
                let _ = self.child.kill();
                panic!("no line came: {}", self.finish())
            }
        }
    }

    /// Writes a line to its input.
    pub fn send(&mut self, line: &str) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Closes its input, and waits until it has ended and nothing holds its output open.
    #[track_caller]
    pub fn finish(&mut self) -> Done {
        self.child.stdin = None;
        let deadline = Instant::now() + patience();
        let mut streams = [String::new(), String::new()];
        for (index, stream) in [&self.stdout, &self.stderr].into_iter().enumerate() {
            loop {
                match stream.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                    Ok(line) => streams[index] += &line,
                    Err(RecvTimeoutError::Disconnected) => break,
                    Err(RecvTimeoutError::Timeout) => {
                        streams[1].extend(self.stderr.try_iter());
                        panic!("{} never closed its output: {streams:?}", self.what)
                    }
                }
            }
        }
        assert!(eventually(|| self.child.try_wait().unwrap().is_some()), "{} never ended", self.what);
        let [stdout, stderr] = streams;
        Done { code: self.child.wait().unwrap().code(), stdout, stderr, what: self.what.clone() }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// How a process ended. Its `Display` is for the message of an assertion.
#[derive(Debug)]
pub struct Done {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    what: String,
}

impl Done {
    /// Expects success, and returns its output, trimmed.
    #[track_caller]
    pub fn ok(&self) -> String {
        self.exits(0).stdout.trim().into()
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        assert!(self.code == Some(code), "expected exit {code}: {self}");
        self
    }

    /// Expects this on standard error.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "expected {words:?} on standard error: {self}");
        self
    }

    /// Whether either stream has this.
    pub fn shows(&self, words: &str) -> bool {
        self.stdout.contains(words) || self.stderr.contains(words)
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }
}

impl fmt::Display for Done {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}\nexit {:?}\n--- stdout\n{}--- stderr\n{}", self.what, self.code, self.stdout, self.stderr)
    }
}
