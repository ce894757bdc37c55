//! The flags that turn the gate on.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use sandpen::Approval;
use sandpen_policy::Request;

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
