//! The tools by which a model sees and takes back what its own commands changed.

use std::path::PathBuf;

use anyhow::Context;
use sandpen::Sandbox;
use sandpen::history::Undo;
use serde::Deserialize;
use serde_json::{Value, json};

use super::excerpt::Excerpt;
use crate::history::{self, words};

const MOST_STEPS: usize = 30;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Which {
    step: Option<Value>,
    paths: Option<Vec<PathBuf>>,
}

/// Models give an id as a number too, and fill in fields that they don't need.
fn selection(arguments: Value) -> anyhow::Result<sandpen::history::Selection> {
    let Which { step, paths } = serde_json::from_value(arguments).context("bad arguments")?;
    let step = step.map(|id| id.as_str().map_or_else(|| id.to_string(), Into::into)).filter(|id| !id.is_empty());
    Ok(history::selection(step, None, paths.into_iter().flatten().filter(|path| !path.as_os_str().is_empty())))
}

pub fn steps(sandbox: &Sandbox) -> anyhow::Result<Value> {
    let mut steps = sandbox.history().steps()?;
    steps.truncate(MOST_STEPS);
    Ok(json!({ "version": 1, "steps": steps }))
}

pub fn diff(sandbox: &Sandbox, arguments: Value) -> anyhow::Result<Value> {
    let (history, selection) = (sandbox.history(), selection(arguments)?);
    let (changes, patch) = (history.changes(&selection)?, history.patch(&selection)?);
    let cut = |bytes: &[u8]| {
        let mut excerpt = Excerpt::default();
        excerpt.add(bytes);
        excerpt.to_string()
    };
    let listing = history::listing(&changes, sandbox.workspace());
    Ok(
        json!({ "version": 1, "changes": cut(listing.as_bytes()), "patch": cut(&patch.text), "notices": cut(patch.notices.join("\n").as_bytes()) }),
    )
}

/// A model can't overwrite what the user has changed since.
pub fn undo(sandbox: &Sandbox, arguments: Value) -> anyhow::Result<Value> {
    let done = sandbox.history().undo(&selection(arguments)?, Undo::default())?;
    let mut lines = words::troubles(&done, sandbox.workspace(), "the user's own `sandpen undo --force`");
    lines.splice(..0, done.step.is_some().then(|| words::summary(&done, true)));
    Ok(json!({ "version": 1, "undone": done.is_whole(), "step": done.step, "message": lines.join("\n") }))
}
