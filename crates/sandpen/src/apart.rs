//! Runs a shell line of sandpen's own in a sandbox that has nothing of the project's.

use std::time::Duration;

use sandpen_policy::layers::{Layer, Source};
use sandpen_policy::settings::Files;
use sandpen_policy::{Backend, Machine, Mode, Policy, Request, Settings};

use crate::terms::{Apart, Terms};
use crate::{Error, Outcome, Sandbox};

const PATIENCE: Duration = Duration::from_secs(30);

/// Of the policy there remains only what lets a back end start, and a toolchain be read.
pub fn run(apart: &Apart, mut machine: Machine, backend: Backend, line: &str) -> Result<Outcome, Error> {
    let temp = if cfg!(unix) { "/tmp".into() } else { std::env::temp_dir() };
    let folder =
        tempfile::Builder::new().prefix("sandpen-").tempdir_in(temp).map_err(Error::io("make a temp folder"))?;
    let workspace = sandpen_policy::resolve(folder.path()).path;
    let narrowed = |layer: &Layer| {
        let Settings { broker, accept_unenforced, container, microvm, files, .. } = layer.settings.clone();
        let files = Files { read: files.read, hide: files.hide, ..Files::default() };
        let (mode, backend) = (Some(Mode::ReadOnly), Some(backend));
        let settings =
            Settings { mode, backend, broker, accept_unenforced, container, microvm, files, ..Settings::default() };
        Layer { settings, ..layer.clone() }
    };
    let layers = apart.layers.iter().filter(|layer| layer.source != Source::Project).map(narrowed).collect();
    let policy = Policy { workspace: workspace.clone(), layers, files: Vec::new(), notices: Vec::new() };
    machine.cwd = workspace;
    let request = Request { binary: apart.binary.clone(), ..Request::default() };
    // Else what this one is denied would start the next.
    let run_apart = |_: &Apart, _, _, _: &str| Err(Error::ended());
    let sandbox = Sandbox::start(Terms::new(machine, request, policy, run_apart))?;
    let (outcome, caches) = (sandbox.shell(line).timeout(PATIENCE).output(), sandbox.plan().cache_root.clone());
    drop(sandbox);
    let _ = sandpen_policy::files::remove_tree(&caches);
    outcome
}
