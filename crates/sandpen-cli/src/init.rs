//! `sandpen init`.

use std::path::PathBuf;

use anyhow::Context;
use sandpen_policy::files::{Existing, write_whole};
use sandpen_policy::{Machine, PROJECT_FILE, Request};

use crate::output::say;

#[derive(clap::Args)]
pub struct Init {
    /// The project's folder [default: the git checkout around the current directory, or else that directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Init {
    pub fn run(self) -> anyhow::Result<u8> {
        let request = Request { workspace: self.workspace, ..Request::default() };
        let machine = Machine::current()?;
        let workspace = sandpen_policy::workspace(&machine, &request)?;
        let path = workspace.join(PROJECT_FILE);
        let written = write_whole(&path, include_bytes!("template.toml"), Existing::Keep);
        written.with_context(|| format!("cannot write {}", path.display()))?;
        say(format!("wrote {}; after an edit that grants anything, run `sandpen trust`", path.display()));
        if workspace == sandpen_policy::resolve(&machine.home).path {
            let own = machine.config_dir().join("policy.toml");
            say(format!(
                "it holds only with the home as the workspace; rules for all projects go in {}",
                own.display()
            ));
        }
        Ok(0)
    }
}
