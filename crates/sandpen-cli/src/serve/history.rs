//! The requests about the sandbox's own steps.

use base64::prelude::{BASE64_STANDARD, Engine};
use sandpen::history::{Selection, Undo};
use sandpen::{Error, Sandbox};
use serde_json::{Value, json};

use super::protocol::Which;

fn selection(which: Which) -> Selection {
    crate::history::selection(which.step, None, which.paths.unwrap_or_default())
}

fn how(which: &Which) -> Undo {
    Undo { force: which.force == Some(true), dry_run: false }
}

pub fn steps(sandbox: &Sandbox) -> Result<Value, Error> {
    Ok(json!(sandbox.history().steps()?))
}

pub fn diff(sandbox: &Sandbox, which: Which) -> Result<Value, Error> {
    let (history, selection) = (sandbox.history(), selection(which));
    let (changes, patch) = (history.changes(&selection)?, history.patch(&selection)?);
    Ok(json!({ "changes": changes, "patch": BASE64_STANDARD.encode(patch.text), "notices": patch.notices }))
}

pub fn undo(sandbox: &Sandbox, which: Which) -> Result<Value, Error> {
    let how = how(&which);
    Ok(json!(sandbox.history().undo(&selection(which), how)?))
}

pub fn redo(sandbox: &Sandbox, which: &Which) -> Result<Value, Error> {
    Ok(json!(sandbox.history().redo(how(which))?))
}
