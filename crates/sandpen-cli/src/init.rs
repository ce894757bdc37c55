//! `sandpen init`.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use sandpen::internal;
use sandpen_policy::{PROJECT_FILE, Request, layers};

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
        let path = layers::workspace(&internal::machine()?, &request)?.join(PROJECT_FILE);
        let written = File::create_new(&path).and_then(|mut file| file.write_all(include_bytes!("template.toml")));
        written.with_context(|| format!("cannot write {}", path.display()))?;
        say(format!("wrote {}; after an edit that grants anything, run `sandpen trust`", path.display()));
        Ok(0)
    }
}
