//! `sandpen denials`.

use anyhow::Context;
use sandpen::inside::Status;

use crate::output::{say, show, show_json};

#[derive(clap::Args)]
pub struct Denials {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Denials {
    pub fn run(self) -> anyhow::Result<u8> {
        let status =
            Status::read().context("this works inside a sandbox; from outside, give `sandpen run` --report FILE")?;
        let Status { denials, plan, .. } = status.context("cannot ask the sandbox around this process")?;
        match &denials[..] {
            _ if self.json => show_json(&serde_json::json!({ "version": 1, "denials": denials }))?,
            [] => show("Nothing has been denied.")?,
            _ => {
                denials.iter().try_for_each(show)?;
                let fix = crate::named::grantable(&plan, &denials, &[]);
                plan.name.zip(fix).iter().for_each(|(name, fix)| say(crate::named::offer(name, fix)));
            }
        }
        Ok(0)
    }
}
