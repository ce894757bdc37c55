//! `sandpen describe`.

use crate::options::Options;
use crate::output::{show, show_json};

#[derive(clap::Args)]
pub struct Describe {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

impl Describe {
    pub fn run(self) -> anyhow::Result<u8> {
        let description = self.options.plan()?.describe();
        if self.json { show_json(&description) } else { show(description.to_string().trim_end()) }.map(|()| 0)
    }
}
