//! On random trees and policies, what `sandpen why` says is what a confined process can do.
//!
//! Each seed makes one case. `SANDPEN_TEST_SEED` is the first seed, and `SANDPEN_TEST_ROUNDS` how many are tried.

mod case;

use std::fs;

use serde_json::{Value, json};

use self::case::{Act, Case, Probe};
use crate::common::{Finish, Pen, backend, text};

/// What came of a probe.
struct Outcome {
    /// It saw the host's content, or changed it. A call can succeed on a private copy, so its result doesn't tell.
    reached_host: bool,
    /// What the call returned, or its error.
    result: Value,
}

/// Does all that the case lists in one process, confined if there are flags.
fn outcomes(case: &Case, pen: &Pen, flags: Option<&[&str]>) -> Vec<Outcome> {
    let list: Vec<_> = case.probes.iter().map(|it| json!([format!("{:?}", it.act), pen.path(&it.path)])).collect();
    let argv = ["python3", "-ISc", include_str!("probe.py"), &json!(list).to_string()];
    let done = match flags {
        Some(flags) => pen.confined(&argv, flags).finish(),
        None => pen.program(argv[0]).args(&argv[1..]).finish(),
    };
    assert!(done.code == Some(0), "the probes did not run: {done}\n{case}");
    let results: Vec<Value> = serde_json::from_value(done.json()).unwrap();
    assert_eq!(results.len(), case.probes.len());
    let outcome = |(probe, result): (&Probe, Value)| {
        let shows = |words: &str| result["ok"].as_str().is_some_and(|seen| seen.contains(words));
        let reached_host = match probe.act {
            Act::Read => shows(&case::label(&probe.real)),
            Act::List => shows(case::IN_EVERY_FOLDER),
            Act::Write | Act::Create => fs::read_to_string(pen.path(&probe.real)).is_ok_and(|it| it.contains("probed")),
            Act::Remove => !pen.exists(&probe.real),
        };
        Outcome { reached_host, result }
    };
    case.probes.iter().zip(results).map(outcome).collect()
}

fn why(pen: &Pen, flags: &[&str], access: &str, path: &str) -> Value {
    // `why` starts the back end to try it, which is too slow for these two. Each has the files of a native one.
    let mut command = match &*backend() {
        "container" => pen.sandpen(&["why", "--backend", "bubblewrap"]),
        "microvm" => pen.sandpen(&["why", "--backend", "namespaces"]),
        _ => pen.subcommand("why", &[]),
    };
    command.args(flags).args(["--json", access, text(&pen.path(path))]).finish().json()
}

/// The cases in which `why` is known to answer otherwise than the sandbox.
fn is_known_gap(pen: &Pen, flags: &[&str], probe: &Probe, verdict: &Value, outcome: &Outcome) -> bool {
    let rule = verdict["rule"].as_str().unwrap();
    let is_denied = |access, path| why(pen, flags, access, path)["allowed"] == false;
    // `why` has no word for removing. That plants nothing, so the guards forbid it only for the workspace's own.
    if outcome.reached_host {
        let is_guard = rule.starts_with("git guard") || rule.starts_with("settings that");
        return probe.act == Act::Remove && is_guard && !probe.is_the_workspaces_own();
    }
    // And it changes the folder, which a grant of the file alone doesn't allow.
    let only_the_file_is_granted =
        probe.act == Act::Remove && rule == format!("write {}", text(&pen.path(&probe.real)));
    // `why` follows any link of the host's, but a sandbox with mounts lacks those in the folders that it can't read.
    let link_is_missing = backend() != "landlock" && probe.folder_of_link().is_some_and(|it| is_denied("read", it));
    only_the_file_is_granted || link_is_missing
}

fn number_from(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |value| value.parse().unwrap())
}

#[test]
fn why_says_what_a_confined_process_can_do() {
    let first = number_from("SANDPEN_TEST_SEED", 1);
    let (mut failures, mut answers) = (Vec::new(), Vec::new());
    for seed in first..first + number_from("SANDPEN_TEST_ROUNDS", 3) {
        let case = Case::new(seed);
        for (probe, control) in case.probes.iter().zip(outcomes(&case, &case.build(), None)) {
            assert!(control.reached_host, "{probe} fails unconfined too: {}\n{case}", control.result);
        }
        let pen = case.build();
        let flags: Vec<_> = case.flags.iter().map(String::as_str).collect();
        let ask = |probe: &Probe| why(&pen, &flags, if probe.act.changes() { "write" } else { "read" }, &probe.path);
        let verdicts: Vec<_> = case.probes.iter().map(ask).collect();
        let mut lines = String::new();
        for ((probe, verdict), outcome) in case.probes.iter().zip(&verdicts).zip(outcomes(&case, &pen, Some(&flags))) {
            answers.push(verdict["allowed"] == true);
            let may_reach_host = verdict["allowed"] == true && verdict["rule"] != "private to the sandbox";
            if may_reach_host != outcome.reached_host && !is_known_gap(&pen, &flags, probe, verdict, &outcome) {
                let did = if outcome.reached_host { "reached" } else { "did not reach" };
                lines += &format!("{probe} {did} the host, with {}, but `why` says {verdict}\n", outcome.result);
            }
        }
        if !lines.is_empty() {
            failures.push(format!("{lines}{case}"));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
    assert!(answers.contains(&true) && answers.contains(&false), "every verdict was the same");
}
