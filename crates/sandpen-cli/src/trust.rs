//! `sandpen trust`.

use std::path::PathBuf;

use sandpen_policy::{Machine, PROJECT_FILE, Policy, Request, locks};

use crate::output::say;

#[derive(clap::Args)]
pub struct Trust {
    /// The project's folder [default: the git checkout around the current directory, or else that directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Trust {
    pub fn run(self) -> anyhow::Result<u8> {
        let machine = Machine::current()?;
        let workspace =
            sandpen_policy::workspace(&machine, &Request { workspace: self.workspace, ..Request::default() })?;
        let settings = sandpen_policy::trust(&machine, &workspace)?;
        let file = workspace.join(PROJECT_FILE);
        let defaults = Policy { workspace, layers: Vec::new(), files: Vec::new(), notices: Vec::new() };
        let widened = Some(locks::widened(&defaults, &settings).join(", ")).filter(|keys| !keys.is_empty());
        say(format!(
            "trusted {} until its next edit; it widens {}",
            file.display(),
            widened.as_deref().unwrap_or("nothing")
        ));
        Ok(0)
    }
}
