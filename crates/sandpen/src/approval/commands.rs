//! Passes each command through the gate, and puts the gate's questions to the person.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Mutex;

use sandpen_egress::audit::Record;
use sandpen_gate::{Decision, Gate, Request};
use sandpen_policy::Plan;
use sandpen_policy::files::digest;
use sandpen_policy::text::shell_words;

use super::question::shortened;
use super::{Answer, Ask, Question, Subject, Warden};
use crate::terms::Terms;
use crate::{Error, ErrorKind, lock};

/// In characters, of a command in the list of stored grants.
const STORED_BEGINNING: usize = 200;

/// What a sandbox has if its policy turns the gate on.
pub struct Gated {
    gate: Gate,
    /// The digests of the commands that the person allowed for this sandbox.
    allowed: Mutex<HashSet<String>>,
}

impl Gated {
    pub fn of(terms: &Terms, plan: &Plan) -> Result<Option<Self>, Error> {
        let is_gated = plan.gate.is_some() && !terms.only_looking;
        let gate = is_gated.then(|| crate::gate::build(&terms.policy, &terms.machine, plan)).transpose()?;
        Ok(gate.map(|gate| Self { gate, allowed: Mutex::default() }))
    }
}

impl Warden {
    /// An error unless the command may start. It blocks while the judge or the person is asked.
    pub fn admit(
        &self,
        argv: &[OsString],
        cwd: &Path,
        justification: Option<&str>,
        ask: Option<Ask>,
    ) -> Result<(), Error> {
        let Some(gated @ Gated { gate, .. }) = &self.gate else { return Ok(()) };
        let (request, line) = match crate::shell::line_of(argv) {
            Some(line) => (Request::line(line), line.to_string_lossy().into_owned()),
            None => {
                let words: Vec<_> = argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
                (Request::argv(argv), shell_words(&words))
            }
        };
        let justification =
            justification.map(|text| self.first.egress.redact(text.as_ref()).to_string_lossy().into_owned());
        let verdict = gate.check(&justification.into_iter().fold(request.cwd(cwd), Request::justification));
        let (allowed, reason) = match verdict.decision {
            Decision::Ask => {
                let sha256 = digest(format!("{:?}", (cwd, argv)).as_bytes());
                let (allowed, outcome) = self.put_to_person(gated, sha256, &line, &verdict.reason, ask)?;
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

    fn put_to_person(
        &self,
        Gated { gate, allowed }: &Gated,
        sha256: String,
        line: &str,
        why: &str,
        ask: Option<Ask>,
    ) -> Result<(bool, &'static str), Error> {
        // A lock keeps an answer from widening the gate for later commands.
        let remembers = self.terms.policy.lock("gate.approval").is_none();
        let is_stored = || self.store().read().is_ok_and(|all| all.commands.iter().any(|one| one.sha256 == sha256));
        if remembers && (lock(allowed).contains(&sha256) || is_stored()) {
            return Ok((true, "the person allowed it earlier"));
        }
        match self.ask(&Question::new(Subject::Command(line.into()), why), ask) {
            // Assistant mode is for editing start-up files and the like, and it alone does not ask for a strict gate.
            None if !self.terms.policy.sets_gate() => return Ok((true, "nobody to ask, and no gate option is set")),
            None => return Ok((false, "there is nobody to ask; see --approval")),
            Some(Answer::No) => return Ok((false, "the person said no")),
            Some(Answer::Sandbox) if remembers => _ = lock(allowed).insert(sha256),
            Some(Answer::Always) if remembers => {
                self.store().add_command(sha256, shortened(&gate.redact(line), STORED_BEGINNING))?;
            }
            Some(_) => {}
        }
        Ok((true, "the person allowed it"))
    }
}
