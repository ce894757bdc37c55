//! `sandpen gate`, and the flags that turn the gate on.

use std::ffi::OsString;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use sandpen::{Approval, internal};
use sandpen_gate::{Decision, Verdict};
use sandpen_policy::{Plan, Policy, Request};

use crate::options::Options;
use crate::output::{say, show, show_json};

#[derive(clap::Args, Clone, Default, PartialEq)]
#[command(next_help_heading = "Gate")]
pub struct GateOptions {
    /// What happens to a command that the gate flags [default: auto]
    #[arg(long, value_name = "MODE", value_parser = approval())]
    approval: Option<Approval>,
    /// Never run this program with these words among its arguments: 'git push --force'
    #[arg(long, value_name = "RULE")]
    deny_command: Vec<String>,
}

fn approval() -> impl TypedValueParser<Value = Approval> {
    PossibleValuesParser::new(Approval::ALL.iter().map(|mode| mode.name())).try_map(|word| word.parse::<Approval>())
}

impl GateOptions {
    pub fn add_to(self, request: &mut Request) {
        (request.flags.gate.approval, request.flags.gate.deny) = (self.approval, self.deny_command);
    }
}

#[derive(clap::Args)]
pub struct Gate {
    /// The shell line to check
    #[arg(short = 'c', value_name = "LINE", allow_hyphen_values = true)]
    line: OsString,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(serde::Serialize)]
struct Versioned<'a> {
    version: u32,
    #[serde(flatten)]
    verdict: &'a Verdict,
}

impl Gate {
    pub fn run(self) -> anyhow::Result<u8> {
        let (machine, request) = (internal::machine()?, self.options.question());
        let policy = Policy::load(&machine, &request)?;
        let plan = Plan::of(&policy, &machine, &request, policy.broker())?;
        policy.notices.iter().for_each(say);
        let gate = internal::build_gate(&policy, &machine, &plan)?;
        let verdict = gate.check(&sandpen_gate::Request::line(self.line).cwd(plan.cwd));
        let (word, status) = match verdict.decision {
            Decision::Allow => ("allow", 0),
            Decision::Deny => ("deny", 1),
            Decision::Ask => ("ask", 2),
        };
        if self.json {
            show_json(&Versioned { version: 1, verdict: &verdict })?;
        } else {
            show(format_args!("{word}: {}", verdict.reason))?;
        }
        Ok(status)
    }
}
