//! Questions to the person: about access that a sandbox lacks, and about commands that the gate flags.

mod builder;
pub mod gate;
mod grants;
mod terminal;

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, Mutex};

use sandpen_policy::grants::Store;
use sandpen_policy::text::printable;
use serde::{Deserialize, Serialize};

pub use self::builder::{Hooks, Watcher, ask_about_commands_on_terminal};
pub use self::grants::Lease;
use crate::backend::{Context, Running};
use crate::{Error, Grant, lock};

/// In characters. A longer justification could push what is asked for out of sight.
const LONGEST_REASON: usize = 1000;

/// Puts a question to the person. `None` if there is nobody to ask.
pub type Ask = Arc<dyn Fn(&Question) -> Option<Answer> + Send + Sync>;

/// Something that only the person may decide. Its `Display` is safe to show.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Question {
    /// What is asked for.
    pub subject: Subject,
    /// The agent's justification, or why the gate asks. It is untrusted text.
    pub reason: String,
    makes_folder: bool,
}

/// What a [`Question`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// Access to a real path, or to a host.
    Access(Grant),
    /// Running this shell line.
    Command(String),
}

/// The person's answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Answer {
    /// No, which is also the answer when there is nobody to ask.
    No,
    /// For one command: the one in question, or for access the next that starts.
    Once,
    /// Until this sandbox ends.
    Sandbox,
    /// In every sandbox of this workspace, until `sandpen grants --clear`.
    Always,
}

impl Question {
    fn new(subject: Subject, reason: &str) -> Self {
        Self { subject, reason: shortened(reason.trim(), LONGEST_REASON), makes_folder: false }
    }
}

fn shortened(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

impl fmt::Display for Question {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let reason = printable(&self.reason);
        let new = if self.makes_folder { ", as a new folder" } else { "" };
        match &self.subject {
            Subject::Access(grant) => write!(to, "Allow {grant}{new}?\nThe agent says: {reason}"),
            Subject::Command(line) => write!(to, "Run this command? {}\nThe gate asks: {reason}", printable(line)),
        }
    }
}

/// Decides whether a sandbox's commands start, and with what access.
pub struct Warden {
    pub first: Arc<Running>,
    context: Context,
    gate: Option<sandpen_gate::Gate>,
    granted: Mutex<grants::Granted>,
    /// The digests of the commands that the person allowed for this sandbox.
    commands: Mutex<HashSet<String>>,
    /// True once a command has had a way to the launcher's terminal. Held while the person is asked there.
    terminal_is_shared: Mutex<bool>,
}

impl Warden {
    pub fn new(first: Arc<Running>, context: Context) -> Result<Self, Error> {
        let plan = &first.journal.plan;
        let is_gated = plan.gate.is_some() && !context.only_looking;
        let gate = is_gated.then(|| gate::build(&context.policy, &context.machine, plan)).transpose()?;
        context.hooks.watcher.iter().for_each(|watcher| first.journal.set_watcher(watcher.clone()));
        let (granted, commands, terminal_is_shared) = Default::default();
        Ok(Self { first, context, gate, granted, commands, terminal_is_shared })
    }

    /// `instead` stands in for the sandbox's own way of asking.
    fn ask(&self, question: &Question, instead: Option<&Ask>) -> Option<Answer> {
        let hooks = &self.context.hooks;
        if let Some(ask) = instead.or(hooks.ask.as_ref()) {
            return ask(question);
        }
        let is_shared = lock(&self.terminal_is_shared);
        (hooks.asks_on_terminal && !*is_shared).then(|| terminal::ask(question)).flatten()
    }

    /// From now on a command, or what it left behind, could fake a prompt or answer it.
    pub fn share_terminal(&self) {
        *lock(&self.terminal_is_shared) = true;
    }

    fn store(&self) -> Store {
        Store::of(&self.context.machine, &self.context.policy.workspace)
    }
}
