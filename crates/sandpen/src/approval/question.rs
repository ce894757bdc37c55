//! What the person is asked, and what they can answer.

use std::fmt;

use sandpen_policy::text::printable;
use serde::{Deserialize, Serialize};

use crate::Grant;

/// In characters. A longer justification could push what is asked for out of sight.
const LONGEST_REASON: usize = 1000;

/// Something that only the person may decide. Its `Display` is safe to show.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Question {
    /// What is asked for.
    pub subject: Subject,
    /// The agent's justification, or why the gate asks. It is untrusted text.
    pub reason: String,
    /// What sort of thing a yes would make.
    pub(super) makes: Option<&'static str>,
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
    pub(crate) fn new(subject: Subject, reason: &str) -> Self {
        Self { subject, reason: shortened(reason.trim(), LONGEST_REASON), makes: None }
    }
}

pub(super) fn shortened(text: &str, characters: usize) -> String {
    text.char_indices().nth(characters).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

impl fmt::Display for Question {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        let reason = printable(&self.reason);
        let new = self.makes.map(|sort| format!(", as a new {sort}")).unwrap_or_default();
        match &self.subject {
            Subject::Access(grant) => write!(to, "Allow {grant}{new}?\nThe agent says: {reason}"),
            Subject::Command(line) => write!(to, "Run this command? {}\nThe gate asks: {reason}", printable(line)),
        }
    }
}
