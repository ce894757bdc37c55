//! The steps of history that are one sandbox's.

use std::sync::Mutex;

use crate::lock;

/// Each with the number of its command, the oldest first.
#[derive(Default)]
pub struct OwnSteps(Mutex<Vec<(u64, Option<u64>)>>);

impl OwnSteps {
    pub fn add(&self, step: u64, command: Option<u64>) {
        lock(&self.0).push((step, command));
    }

    /// This command's, or all.
    pub fn of(&self, command: Option<u64>) -> Vec<u64> {
        let steps = lock(&self.0);
        steps.iter().filter(|(_, its)| command.is_none() || *its == command).map(|(step, _)| *step).collect()
    }
}
