//! Builds the gate from the policy, and passes each command through it.

use std::ffi::OsString;
use std::path::Path;

use sandpen_egress::audit::Record;
use sandpen_gate::{Api, Decision, Gate, JudgeSettings, Request, Settings};
use sandpen_policy::files::digest;
use sandpen_policy::gate::Judge;
use sandpen_policy::secrecy::{secret_name, secret_value};
use sandpen_policy::settings::JudgeApi;
use sandpen_policy::text::shell_words;
use sandpen_policy::{Machine, Plan, Policy};

use super::{Answer, Ask, Question, Subject, Warden, shortened};
use crate::{Approval, Error, ErrorKind, lock};

/// In characters, of a command in the list of stored grants.
const STORED_BEGINNING: usize = 200;

/// The gate that a policy describes, whether or not it turns it on.
pub fn build(policy: &Policy, machine: &Machine, plan: &Plan) -> Result<Gate, Error> {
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
    Gate::new(settings).map_err(|error| Error::new(ErrorKind::Policy, error.to_string()))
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

/// A command that is about to start.
pub struct Case<'a> {
    pub argv: &'a [OsString],
    pub cwd: &'a Path,
    pub justification: Option<&'a str>,
    pub ask: Option<&'a Ask>,
}

impl Warden {
    /// An error unless the command may start. It blocks while the judge or the person is asked.
    pub fn admit(&self, case: &Case) -> Result<(), Error> {
        let Some(gate) = &self.gate else { return Ok(()) };
        let (request, line) = match crate::shell::line_of(case.argv) {
            Some(line) => (Request::line(line), line.to_string_lossy().into_owned()),
            None => {
                let words: Vec<_> = case.argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
                (Request::argv(case.argv), shell_words(&words))
            }
        };
        let verdict = gate.check(&case.justification.into_iter().fold(request.cwd(case.cwd), Request::justification));
        let (allowed, reason) = match verdict.decision {
            Decision::Ask => {
                let (allowed, outcome) = self.put_to_person(gate, case, &line, &verdict.reason)?;
                (allowed, format!("{}; {outcome}", verdict.reason))
            }
            decision => (decision == Decision::Allow, verdict.reason),
        };
        self.first.journal.recorder().record(|| Record::Verdict {
            command: gate.redact(&line),
            decision: if allowed { "allow" } else { "deny" }.into(),
            reason: reason.clone(),
        })?;
        if allowed { Ok(()) } else { Err(Error::new(ErrorKind::Refused, format!("the gate said no: {reason}"))) }
    }

    fn put_to_person(&self, gate: &Gate, case: &Case, line: &str, why: &str) -> Result<(bool, &'static str), Error> {
        let sha256 = digest(format!("{:?}", (case.cwd, case.argv)).as_bytes());
        // A lock keeps an answer from widening the gate for later commands.
        let remembers = self.context.policy.lock("gate.approval").is_none();
        let is_stored = || self.store().read().is_ok_and(|all| all.commands.iter().any(|one| one.sha256 == sha256));
        if remembers && (lock(&self.commands).contains(&sha256) || is_stored()) {
            return Ok((true, "the person allowed it earlier"));
        }
        match self.ask(&Question::new(Subject::Command(line.into()), why), case.ask) {
            // Assistant mode is for editing start-up files and the like, and it alone does not ask for a strict gate.
            None if !self.context.policy.sets_gate() => return Ok((true, "nobody to ask, and no gate option is set")),
            None => return Ok((false, "there is nobody to ask; see --approval")),
            Some(Answer::No) => return Ok((false, "the person said no")),
            Some(Answer::Sandbox) if remembers => _ = lock(&self.commands).insert(sha256),
            Some(Answer::Always) if remembers => {
                self.store().add_command(sha256, shortened(&gate.redact(line), STORED_BEGINNING))?;
            }
            Some(_) => {}
        }
        Ok((true, "the person allowed it"))
    }
}
