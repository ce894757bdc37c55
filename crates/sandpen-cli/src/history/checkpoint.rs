//! `sandpen checkpoint`.

use sandpen_policy::text::{printable, shell_words};

use super::Whose;
use crate::output::{say, show};

#[derive(clap::Args)]
pub struct Checkpoint {
    /// A name for this moment. One that is in use moves here
    name: String,
    #[command(flatten)]
    whose: Whose,
}

impl Checkpoint {
    pub fn run(self) -> anyhow::Result<u8> {
        self.whose.with(|history| {
            history.checkpoint(&self.name)?;
            for step in history.steps()?.iter().filter(|step| step.running) {
                say(format!("step {} is still running, and counts as before this checkpoint", step.id));
            }
            show(format!("to come back here: sandpen undo --since {}", printable(&shell_words(&[self.name]))))
                .map(|()| 0)
        })
    }
}
