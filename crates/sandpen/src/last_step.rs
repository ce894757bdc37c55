//! What the end of a command or a sandbox needs of the history. It reads only their own steps.

use sandpen_history::{Loss, Step};
use sandpen_policy::Plan;

/// The newest of these that has ended, and changed something. One whose broker was killed is ended now.
#[cfg(unix)]
pub fn among(plan: &Plan, ids: &[u64]) -> (Option<Step>, Option<Loss>) {
    let read = |&id: &u64| {
        let store = sandpen_history::Store::new(plan.history_root.clone(), &plan.workspace, plan.history);
        let past = sandpen_history::Past::of_one(store, crate::backend::platform::recording::host().ok()?, id).ok()?;
        let step = past.steps().pop().filter(|step| !step.running)?;
        Some((Some(step), past.loss()))
    };
    ids.iter().rev().find_map(read).unwrap_or_default()
}

#[cfg(windows)]
pub fn among(_: &Plan, _: &[u64]) -> (Option<Step>, Option<Loss>) {
    (None, None)
}
