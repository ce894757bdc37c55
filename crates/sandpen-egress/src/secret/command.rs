//! Gets a secret's value from a program on the host, at the start and again when a server turns it down.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use sandpen_policy::SecretCommand;
use sandpen_policy::hosts::HostPattern;
use sandpen_policy::text::printable;

use crate::limits;

const MINUTE: Duration = Duration::from_secs(60);

pub struct Supplier {
    command: SecretCommand,
    variables: BTreeMap<OsString, OsString>,
    /// What git would ask a credential helper. Other programs don't read it.
    question: String,
    last_runs: VecDeque<Instant>,
}

pub(super) struct Login {
    pub user: Option<String>,
    pub value: String,
}

impl Supplier {
    /// `variables` are all that the program gets.
    pub fn new(command: SecretCommand, variables: BTreeMap<OsString, OsString>, hosts: &[HostPattern]) -> Self {
        let host = hosts.iter().find_map(|pattern| Some((pattern.host()?, pattern.port())));
        let question = host.map(|(host, port)| {
            let port = port.filter(|port| *port != 443).map(|port| format!(":{port}")).unwrap_or_default();
            format!("protocol=https\nhost={host}{port}\n\n")
        });
        Self { command, variables, question: question.unwrap_or_default(), last_runs: VecDeque::new() }
    }

    /// Blocks. A command can provoke a 401 at will, and the program may ask the user each time, so the rate is limited.
    pub(super) fn run(&mut self) -> Result<Login, String> {
        let program = self.command.program.to_string_lossy().into_owned();
        if self.command.runs_once && !self.last_runs.is_empty() {
            return Err(format!("commands can write your home, so {program} runs only at the start; start again"));
        }
        self.last_runs.retain(|run| run.elapsed() < MINUTE);
        if self.last_runs.len() == limits::RENEWALS {
            return Err(format!("{program} has run {} times within a minute", limits::RENEWALS));
        }
        self.last_runs.push_back(Instant::now());
        let output = self.output().map_err(|cause| format!("{program} {cause}"))?;
        let text = String::from_utf8_lossy(&output);
        let text = text.trim_start_matches('\u{feff}');
        let field = |name| text.lines().find_map(|line| line.strip_prefix(name)).map(str::to_owned);
        match field("password=").unwrap_or_else(|| text.trim().into()) {
            value if value.is_empty() => Err(format!("{program} printed no value")),
            value => Ok(Login { user: field("username="), value }),
        }
    }

    fn output(&self) -> Result<Vec<u8>, String> {
        let unstarted = |cause: io::Error| format!("can't be run: {cause}");
        let mut command = Command::new(&self.command.program);
        // Not in the workspace, where programs look for settings.
        command.args(&self.command.arguments).current_dir(std::path::MAIN_SEPARATOR_STR);
        command.env_clear().envs(&self.variables).env("GIT_TERMINAL_PROMPT", "0");
        // Written first, so that a program that ends at once breaks no pipe.
        let (input, mut question) = io::pipe().map_err(unstarted)?;
        question.write_all(self.question.as_bytes()).map_err(unstarted)?;
        drop(question);
        let mut child =
            command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(unstarted)?;
        let (output, errors) = (collect(child.stdout.take()), collect(child.stderr.take()));
        let deadline = Instant::now() + limits::COMMAND_TIME;
        let output = output.recv_timeout(limits::COMMAND_TIME).unwrap_or_default();
        let status = loop {
            match child.try_wait().map_err(unstarted)? {
                Some(status) => break status,
                None if Instant::now() < deadline => std::thread::sleep(Duration::from_micros(200)),
                None => {
                    let _ = (child.kill(), child.wait());
                    return Err(format!("did not end within {} seconds", limits::COMMAND_TIME.as_secs()));
                }
            }
        };
        if status.success() {
            return Ok(output);
        }
        // An agent that it started may keep the pipe open.
        let errors = errors.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
        let said: String = String::from_utf8_lossy(&errors).trim().chars().take(300).collect();
        Err(format!("failed ({status}): {}", printable(&said)))
    }
}

fn collect(stream: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    let (send, receive) = mpsc::channel();
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        stream.map(|stream| stream.take(limits::HEAD_BYTES as u64).read_to_end(&mut bytes));
        send.send(bytes)
    });
    receive
}
