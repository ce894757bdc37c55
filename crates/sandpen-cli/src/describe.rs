//! `sandpen describe`.

use sandpen::Builder;

use crate::options::Options;
use crate::output::{show, show_json};

#[derive(clap::Args)]
pub struct Describe {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print the Seatbelt profile, or the access-control entries for Windows, on any system
    #[arg(long, conflicts_with = "json")]
    native: bool,
    #[command(flatten)]
    options: Options,
}

impl Describe {
    pub fn run(self) -> anyhow::Result<u8> {
        if self.native {
            return show(Builder::from(self.options.question()).native_policy()?.trim_end()).map(|()| 0);
        }
        let description = self.options.plan()?.describe();
        if self.json { show_json(&description) } else { show(description.to_string().trim_end()) }.map(|()| 0)
    }
}
