//! The command gate on its own: its verdict on a shell line, with no sandbox. Needs the feature `gate`.

use std::ffi::OsStr;
use std::fmt;
use std::path::PathBuf;

use sandpen_gate::{Api, JudgeSettings, Request, Settings};
pub use sandpen_gate::{Decision, Source, Verdict};
use sandpen_policy::secrecy::{secret_name, secret_value};
use sandpen_policy::settings::{Judge, JudgeApi};
use sandpen_policy::{Machine, Plan, Policy};

use crate::{Approval, Error, ErrorKind};

/// The gate that a policy describes. [`Builder::gate`](crate::Builder::gate) makes one.
pub struct Gate {
    gate: sandpen_gate::Gate,
    cwd: PathBuf,
    notices: Vec<String>,
}

impl Gate {
    pub(crate) fn new(policy: Policy, machine: &Machine, plan: Plan) -> Result<Self, Error> {
        Ok(Self { gate: build(&policy, machine, &plan)?, cwd: plan.cwd, notices: policy.notices })
    }

    /// Runs nothing and asks no person. It blocks while the judge is asked.
    pub fn check(&self, line: impl AsRef<OsStr>) -> Verdict {
        self.gate.check(&Request::line(line).cwd(&self.cwd))
    }

    /// What the user should be told about the policy, such as settings that wait for `sandpen trust`.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }
}

impl fmt::Debug for Gate {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.debug_struct("Gate").field("cwd", &self.cwd).finish_non_exhaustive()
    }
}

pub(crate) fn build(policy: &Policy, machine: &Machine, plan: &Plan) -> Result<sandpen_gate::Gate, Error> {
    let rules = policy.gate_rules();
    let mut settings = Settings::new(&plan.home, &plan.workspace);
    (settings.deny, settings.ask) = (rules.deny, rules.ask);
    settings.approval = match rules.approval {
        Approval::Auto => sandpen_gate::Approval::Auto,
        Approval::Never => sandpen_gate::Approval::Never,
        Approval::Bypass => sandpen_gate::Approval::Bypass,
        _ => sandpen_gate::Approval::Ask,
    };
    let variables = machine.env.iter().map(|(name, value)| (name.to_string_lossy(), value.to_string_lossy()));
    let secrets = variables.filter(|(name, value)| {
        secret_name(name) || plan.egress.secrets.contains_key(&**name) || name != "PATH" && secret_value(value)
    });
    settings.secrets = secrets.map(|(_, value)| value.into_owned()).collect();
    if let Some(judge) = policy.judge() {
        (settings.judge, settings.policy) = (Some(judge_settings(judge, machine)?), plan.describe().to_string());
    }
    sandpen_gate::Gate::new(settings).map_err(|error| Error::new(ErrorKind::Policy, error.to_string()))
}

fn judge_settings(Judge { api, url, model, key_env }: Judge, machine: &Machine) -> Result<JudgeSettings, Error> {
    let mut settings =
        JudgeSettings::new(if api == JudgeApi::Anthropic { Api::Anthropic } else { Api::OpenAi }, url, model);
    if let Some(variable) = key_env {
        let missing = || Error::new(ErrorKind::Policy, format!("the judge's key is missing: export {variable}"));
        settings.key = Some(machine.var(&variable).ok_or_else(missing)?.to_string_lossy().into());
    }
    Ok(settings)
}
