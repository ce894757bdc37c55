//! `sandpen why`.

use std::path::PathBuf;

use sandpen_policy::text::{printable, shell_words};
use sandpen_policy::{Access, Machine};

use crate::options::Options;
use crate::output::{show, show_json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verb {
    Read,
    Write,
    Connect,
    Request,
}

#[derive(clap::Args)]
pub struct Why {
    /// Print JSON
    #[arg(long)]
    json: bool,
    access: Verb,
    /// A path; for `connect`, a host, a URL or a socket's path; for `request`, 'METHOD URL'
    target: PathBuf,
    #[command(flatten)]
    options: Options,
}

impl Why {
    pub fn run(self) -> anyhow::Result<u8> {
        let machine = Machine::current()?;
        let path = machine.cwd.join(machine.expand(&self.target));
        let plan = self.options.plan_for(vec![path.clone().into()])?;
        let answer = match self.access {
            Verb::Read => plan.why(Access::Read, &path),
            Verb::Write => plan.why(Access::Write, &path),
            Verb::Connect if plan.backend == sandpen::Backend::Windows => plan.why(Access::Connect, &path),
            Verb::Connect if self.target.to_string_lossy().starts_with(['/', '.', '~']) => {
                plan.why(Access::Connect, &path)
            }
            Verb::Connect => plan.why_connect(&self.target.to_string_lossy().parse()?),
            Verb::Request => plan.why_request(&self.target.to_string_lossy().parse()?),
        };
        if self.json {
            show_json(&answer)?;
        } else {
            let (verdict, aim) = if answer.allowed { ("allowed", "show it whole") } else { ("denied", "allow it") };
            let fix = answer.fix.as_ref().map(|fix| format!("\nto {aim}: {}", shell_words(fix))).unwrap_or_default();
            show(format_args!("{verdict}: {} ({}){fix}", printable(&answer.rule), printable(&answer.layer)))?;
        }
        Ok((!answer.allowed).into())
    }
}
