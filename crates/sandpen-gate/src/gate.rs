//! Turns what was found in a command into a verdict, by the approval mode.

use serde_json::json;

use crate::catalog::Catalog;
use crate::detect::Knowledge;
use crate::findings::{Finding, Findings};
use crate::judge::Judge;
use crate::places::{self, Places};
use crate::redact::Redactor;
use crate::rule::Rule;
use crate::trace::{Stop, trace};
use crate::{Approval, Decision, Error, Input, Request, Settings, Source, Verdict};

const LONGEST_COMMAND: usize = 1 << 20;
const MOST_LEVELS: usize = 100;
/// So many levels fit any caller's stack. A deeper line gets a thread with `DEEP_STACK`.
const SHALLOW_LEVELS: usize = 8;
const DEEP_STACK: usize = 32 << 20;
/// In characters.
const LONGEST_SUBJECT: usize = 120;
const LONGEST_JUDGE_REASON: usize = 500;

/// Checks commands. It keeps nothing from one to the next, and threads may share it.
pub struct Gate {
    knowledge: Knowledge,
    approval: Approval,
    judge: Option<Judge>,
    policy: String,
    redactor: Redactor,
}

impl Gate {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let rules = |texts: &[String]| texts.iter().map(|text| Rule::new(text)).collect::<Result<_, _>>();
        let places =
            Places { home: places::from_path(&settings.home), workspace: places::from_path(&settings.workspace) };
        let key = settings.judge.as_ref().and_then(|judge| judge.key.clone());
        Ok(Self {
            knowledge: Knowledge {
                catalog: Catalog::new(),
                places,
                deny: rules(&settings.deny)?,
                ask: rules(&settings.ask)?,
            },
            approval: settings.approval,
            judge: settings.judge.map(Judge::new).transpose()?,
            policy: settings.policy,
            redactor: Redactor::new(settings.secrets.into_iter().chain(key)),
        })
    }

    /// Blocks only while the judge is asked, at most for its timeout.
    pub fn check(&self, request: &Request) -> Verdict {
        let workspace = &self.knowledge.places.workspace;
        let folder = match &request.cwd {
            Some(cwd) => places::from_path(&std::path::Path::new(workspace).join(cwd)),
            None => workspace.clone(),
        };
        let findings = match self.examine(&request.input, &folder) {
            Ok(findings) => findings,
            Err(reason) => {
                return Verdict { decision: Decision::Deny, source: Source::Limit, reason, flags: Vec::new() };
            }
        };
        if let Some(denial) = &findings.denial {
            let reason = self.describe(denial);
            return Verdict { decision: Decision::Deny, source: Source::Rule, reason, flags: Vec::new() };
        }
        let flags: Vec<_> = findings.flags.iter().map(|flag| self.describe(flag)).collect();
        let (decision, reason) = match (self.approval, &self.judge) {
            (Approval::Ask, _) if flags.is_empty() && findings.may_change => {
                (Decision::Ask, "it isn't plainly read-only".into())
            }
            (Approval::Ask, _) if flags.is_empty() => (Decision::Allow, "it only reads".into()),
            _ if flags.is_empty() => (Decision::Allow, "nothing was flagged".into()),
            (Approval::Auto, Some(judge)) => return self.consult(judge, request, &folder, flags),
            (Approval::Ask | Approval::Auto, _) => (Decision::Ask, flags.join("; ")),
            (Approval::Never, _) => (Decision::Deny, flags.join("; ")),
            (Approval::Bypass, _) => (Decision::Allow, format!("approval is bypassed: {}", flags.join("; "))),
        };
        Verdict { decision, source: Source::Approval, reason, flags }
    }

    /// The text without the known secrets and what looks like one, as for a command in the audit log.
    pub fn redact(&self, text: &str) -> String {
        self.redactor.redact(text)
    }

    fn examine(&self, input: &Input, folder: &str) -> Result<Findings, String> {
        if input.length() > LONGEST_COMMAND {
            return Err("it is longer than 1 MiB".into());
        }
        let traced = match trace(&self.knowledge, input, folder, SHALLOW_LEVELS) {
            Err(Stop::TooDeep) => std::thread::scope(|scope| {
                let deep = || trace(&self.knowledge, input, folder, MOST_LEVELS);
                let thread = std::thread::Builder::new().stack_size(DEEP_STACK).spawn_scoped(scope, deep);
                let thread = thread.map_err(|error| format!("no thread could be started to check it: {error}"))?;
                thread.join().map_err(|_| "checking it failed".to_owned())
            })?,
            shallow => shallow,
        };
        traced.map_err(|stop| match stop {
            Stop::TooDeep => format!("it is nested more than {MOST_LEVELS} levels deep"),
            Stop::TooMuchWork => "it expands to too much text to check".into(),
        })
    }

    fn consult(&self, judge: &Judge, request: &Request, folder: &str, flags: Vec<String>) -> Verdict {
        let command = match &request.input {
            Input::Line(line) => json!(self.redact(line)),
            Input::Argv(argv) => json!(self.redact_argv(argv)),
        };
        let case = json!({
            "command": command,
            "directory": self.redact(folder),
            "flags": flags,
            "policy": self.redact(&self.policy),
            "justification": request.justification.as_deref().map(|text| self.redact(text)),
        });
        let (decision, source, preface, text) = match judge.ask(&case) {
            Ok((decision, reason)) => (decision, Source::Judge, "the judge says", reason),
            Err(cause) => (Decision::Deny, Source::JudgeFailure, "the judge failed", cause),
        };
        Verdict { decision, source, reason: format!("{preface}: {}", self.clean(&text, LONGEST_JUDGE_REASON)), flags }
    }

    /// A word is read with the option before it, as in `--password hunter2`.
    fn redact_argv(&self, argv: &[String]) -> Vec<String> {
        let previous = std::iter::once("").chain(argv.iter().map(String::as_str));
        let redact = |(word, previous): (&String, &str)| {
            let option = format!("{} ", if previous.starts_with("--") { previous } else { "" });
            let both = self.redact(&format!("{option}{word}"));
            both.strip_prefix(&option).map_or_else(|| self.redact(word), str::to_owned)
        };
        argv.iter().zip(previous).map(redact).collect()
    }

    fn describe(&self, finding: &Finding) -> String {
        let cause = self.clean(&finding.cause, usize::MAX);
        if finding.subject.is_empty() {
            cause
        } else {
            format!("{cause} ({})", self.clean(&finding.subject, LONGEST_SUBJECT))
        }
    }

    /// Makes hostile text fit for one line of a terminal.
    fn clean(&self, text: &str, most_characters: usize) -> String {
        let redacted = self.redact(text.trim());
        let mut characters = redacted.chars();
        let mut line = String::new();
        for character in characters.by_ref().take(most_characters) {
            match character {
                '"' | '\'' | '\\' => line.push(character),
                _ => line.extend(character.escape_debug()),
            }
        }
        line.extend(characters.next().map(|_| '…'));
        line
    }
}
