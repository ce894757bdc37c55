//! The profile, judged by a model of Seatbelt on made-up machines.

mod agreement;
mod cases;
mod git;
mod history;
mod seatbelt;
mod tools;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use sandpen_policy::layers::{Layer, Source};
use sandpen_policy::{Backend, Machine, Plan, Policy, Request, Settings};

use self::seatbelt::{Kernel, Seatbelt};
use super::profile::{self, COMMAND, Run, STREAMS, TERMINAL};
use super::sbpl::Profile;
use crate::Error;
use crate::backend::unmounted;

const RUN: &str = "/private/tmp/sandpen-RUN";
const TAG: &str = "sandpen.RUN";
const GATEWAY: u16 = 50123;
const USUAL: Kernel = Kernel { narrow_wins: true, folds_case: true };

fn machine_at(home: &Path, workspace: &Path) -> Machine {
    Machine { home: home.into(), cwd: workspace.into(), env: [].into(), system_policy: PathBuf::new(), user: None }
}

/// The plan as the back end completes it.
fn plan_for(home: &Path, workspace: &Path, settings: Settings) -> Result<Plan, sandpen_policy::Error> {
    let machine = machine_at(home, workspace);
    let settings = Settings { backend: Some(Backend::Seatbelt), ..settings };
    let layers = vec![Layer { name: "test".into(), source: Source::Flags, base: workspace.into(), settings }];
    let policy = Policy { workspace: workspace.into(), layers, files: Vec::new(), notices: Vec::new() };
    let mut plan = Plan::of(&policy, &machine, &Request::default(), false)?;
    plan.without_overlays();
    plan.use_link_caches();
    plan.with_temp_at(&Path::new(RUN).join(sandpen_policy::TEMP));
    unmounted::finish_plan(&mut plan, RUN.as_ref(), Vec::new());
    Ok(plan)
}

fn profile_of(plan: &Plan) -> Result<Profile, Error> {
    let gateway = (!plan.egress.hosts.is_empty()).then_some(GATEWAY);
    profile::of(plan, &Run { folder: RUN.as_ref(), tag: TAG, gateway })
}

fn model_of(profile: &Profile, kernel: Kernel) -> Seatbelt {
    let numbered = profile.parameters.iter().enumerate().map(|(index, value)| (format!("P{index}"), value.clone()));
    let mut parameters: HashMap<_, _> = numbered.collect();
    let own = [(COMMAND, "sandpen.RUN.0"), (TERMINAL, "/dev/ttys001")].into_iter();
    parameters
        .extend(own.chain(STREAMS.map(|name| (name, "/dev/null"))).map(|(name, value)| (name.into(), value.into())));
    Seatbelt::new(&profile.text, &parameters, kernel)
}

/// A home, and a workspace of this name in it.
fn machine(name: impl AsRef<Path>) -> (tempfile::TempDir, PathBuf, PathBuf) {
    let top = tempfile::tempdir().unwrap();
    let home = top.path().canonicalize().unwrap().join("home");
    let workspace = home.join(name);
    std::fs::create_dir_all(&workspace).unwrap();
    (top, home, workspace)
}
