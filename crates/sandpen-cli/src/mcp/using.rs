//! What a tool works with, and how its errors are put to the model.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rmcp::model::CallToolResult;
use sandpen::{ErrorKind, Sandbox};
use serde_json::json;

use super::call::Caller;
use super::current::Current;
use super::jobs::Jobs;

pub struct Using<'a> {
    pub sandbox: Arc<Sandbox>,
    pub caller: &'a Caller,
    pub jobs: &'a Jobs,
    pub current: &'a Current,
}

impl Using<'_> {
    /// Models write `~` as they would in a shell.
    pub fn path(&self, named: &Path) -> PathBuf {
        let in_home = |rest| self.sandbox.plan().home.join(rest);
        named.strip_prefix("~").map_or_else(|_| self.sandbox.workspace().join(named), in_home)
    }

    /// If the error says that this sandbox has ended, it is replaced.
    pub fn explain(&self, error: &sandpen::Error, sandbox: &Arc<Sandbox>) -> String {
        match error.kind() {
            ErrorKind::Ended => match self.current.renew(sandbox) {
                Ok(()) => format!("{error}; a new one has started, without the earlier temp files and grants"),
                Err(cause) => format!("{error}; {cause}"),
            },
            ErrorKind::Refused if self.caller.is_unanswered() => {
                "the gate's form was closed without an answer, so nothing was done; check with the user, and try again"
                    .into()
            }
            _ => error.to_string(),
        }
    }

    pub fn words(&self, error: &anyhow::Error) -> String {
        error.downcast_ref().map_or_else(|| format!("{error:#}"), |error| self.explain(error, &self.sandbox))
    }

    pub fn failure(&self, error: &anyhow::Error) -> CallToolResult {
        let mut failure = json!({ "version": 1, "message": self.words(error) });
        if let Some(error) = error.downcast_ref::<sandpen::Error>().filter(|error| error.kind() == ErrorKind::Denied) {
            (failure["denials"], failure["hints"]) = (json!(error.denials()), json!(error.hints()));
        }
        CallToolResult::structured_error(failure)
    }
}
