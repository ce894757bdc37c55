//! Asks a package manager for its default registry. It runs confined, and neither it nor its settings come from a folder
//! that commands can write. The answer is kept, since a start of npm or pip costs more than many sandboxes.

use std::time::Duration;

use sandpen_policy::catalog::{INSTALLED_SETTINGS, REGISTRY_QUESTIONS, REGISTRY_SETTINGS, REGISTRY_VARIABLES};
use sandpen_policy::files::{Existing, digest, private_folder, read_small, write_whole};
use sandpen_policy::{Machine, Plan};
use serde::{Deserialize, Serialize};

use crate::terms::Apart;
use crate::{DenialKind, Outcome};

const KEPT: Duration = Duration::from_secs(24 * 3600);

#[derive(Serialize, Deserialize)]
struct Answer {
    version: u32,
    /// A digest of what the answer depends on.
    state: String,
    urls: Vec<String>,
}

/// No URL, if the program is missing or fails.
pub fn ask(apart: &Apart, plan: &Plan, question: &str) -> Vec<String> {
    let Some((_, [line, programs @ ..])) = REGISTRY_QUESTIONS.iter().find(|(name, _)| *name == question) else {
        return Vec::new();
    };
    let machine = Machine { env: plan.variables_beyond_reach(&apart.machine), ..apart.machine.clone() };
    let Some(state) = state_of(&machine, plan, programs) else { return Vec::new() };
    let folder = machine.state_dir().join("registries");
    let file = folder.join(format!("{question}.json"));
    let is_fresh =
        file.metadata().and_then(|it| it.modified()).is_ok_and(|at| at.elapsed().is_ok_and(|age| age < KEPT));
    let kept = read_small(&file).ok().and_then(|bytes| serde_json::from_slice::<Answer>(&bytes).ok());
    if let Some(answer) = kept.filter(|answer| is_fresh && answer.version == 1 && answer.state == state) {
        return answer.urls;
    }
    let Ok(outcome) = (apart.run)(apart, machine, plan.backend, line) else { return Vec::new() };
    let answer = Answer { version: 1, state, urls: urls_in(&outcome) };
    // Where it can't be kept, it is asked again.
    if !answer.urls.is_empty() && private_folder().recursive(apart.machine.home.is_dir()).create(&folder).is_ok() {
        let _ = serde_json::to_vec(&answer).map(|bytes| write_whole(&file, &bytes, Existing::Replace));
    }
    answer.urls
}

/// Keeps commands from the files in which the programs find their answers.
pub fn protect_settings(plan: &mut Plan, machine: &Machine) {
    for file in REGISTRY_SETTINGS.iter().map(|name| machine.place(name)) {
        if plan.rules.writes_through(&sandpen_policy::resolve(&file).path) {
            plan.protect_settings(&file);
        }
    }
}

/// `None` if none of the programs is installed. Only the sandbox runs what is on PATH.
fn state_of(machine: &Machine, plan: &Plan, programs: &[&str]) -> Option<String> {
    let folders = machine.paths("PATH");
    let on_path = folders.iter().flat_map(|folder| programs.iter().map(|name| folder.join(name)));
    let programs: Vec<_> = on_path.filter(|program| program.is_file()).collect();
    let roots = programs.iter().filter_map(|program| program.parent()?.parent());
    let beside = roots.flat_map(|root| INSTALLED_SETTINGS.iter().map(|name| root.join(name)));
    let files = programs.iter().cloned().chain(beside).chain(REGISTRY_SETTINGS.iter().map(|name| machine.place(name)));
    let times: Vec<_> = files.map(|file| file.metadata().and_then(|it| it.modified()).ok()).collect();
    let variables: Vec<_> = REGISTRY_VARIABLES.iter().map(|name| machine.var(name)).collect();
    let state = format!("{:?}", (&programs, times, variables, &plan.isolation));
    (!programs.is_empty()).then(|| digest(state.as_bytes()))
}

fn urls_in(outcome: &Outcome) -> Vec<String> {
    let printed = String::from_utf8_lossy(&outcome.stdout);
    let words = printed.split(|c: char| c.is_whitespace() || "<>(),|'\"".contains(c));
    // A login in it must not be stored.
    let is_url =
        |word: &&str| ["http://", "https://"].iter().any(|start| word.starts_with(start)) && !word.contains('@');
    let urls: Vec<_> = words.filter(is_url).map(str::to_owned).collect();
    let denied = outcome.denials.iter().filter(|denial| denial.kind == DenialKind::Connect && !denial.harmless);
    let hosts =
        denied.filter(|denial| !denial.target.starts_with('/')).map(|denial| format!("https://{}/", denial.target));
    if urls.is_empty() { hosts.take(1).collect() } else { urls }
}
