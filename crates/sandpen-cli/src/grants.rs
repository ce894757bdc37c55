//! `sandpen grants`.

use std::path::PathBuf;

use sandpen_policy::grants::Store;
use sandpen_policy::text::printable;
use sandpen_policy::{Machine, Request};

use crate::output::show;

#[derive(clap::Args)]
pub struct Grants {
    /// Take them all back. Running sandboxes keep the access that they have
    #[arg(long)]
    clear: bool,
    /// The project's folder [default: the git checkout around the current directory, or else that directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
}

impl Grants {
    pub fn run(self) -> anyhow::Result<u8> {
        let machine = Machine::current()?;
        let workspace =
            sandpen_policy::workspace(&machine, &Request { workspace: self.workspace, ..Request::default() })?;
        let store = Store::of(&machine, &workspace);
        if self.clear {
            store.clear()?;
        }
        let record = store.read()?;
        let access = record.grants.iter().map(|entry| entry.grant.to_string());
        let commands = record.commands.iter().map(|command| format!("running {}", printable(&command.shown)));
        let lines: Vec<_> = access.chain(commands).collect();
        show(if lines.is_empty() { "Nothing is always allowed in this workspace.".into() } else { lines.join("\n") })?;
        Ok(0)
    }
}
