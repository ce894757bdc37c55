//! Tries one back end for real, on files and listeners that are made for the purpose.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, ensure};
use sandpen::caches::{self, Stored};
use sandpen::{Backend, Builder, Guarantee, Mode, availability};
use sandpen_policy::Request;
use tempfile::TempDir;

use super::Row;
use super::probe::{Attempts, Host};

/// Leaves room for the rest of a socket's address.
const LONGEST_PLACE: usize = 64;

pub fn of(backend: Backend, asked: &Request) -> Row {
    run(backend, asked).unwrap_or_else(|error| Row {
        name: backend,
        works: false,
        problem: Some(format!("{backend}: {}", format!("{error:#}").trim_start_matches(&format!("{backend}: ")))),
        guarantees: BTreeMap::new(),
        remedies: BTreeMap::new(),
    })
}

pub fn temp_folder() -> std::io::Result<TempDir> {
    let real = |place: &Path| sandpen_policy::resolve(place).path;
    let named = real(&std::env::temp_dir());
    if cfg!(windows) {
        return private_folder_in(&named);
    }
    let made = (named.as_os_str().len() <= LONGEST_PLACE).then(|| private_folder_in(&named).ok()).flatten();
    let new_in = |place: &str| private_folder_in(&real(place.as_ref()));
    made.map_or_else(|| new_in("/tmp").or_else(|_| new_in("/var/tmp")), Ok)
}

fn private_folder_in(parent: &Path) -> std::io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("sandpen-").tempdir_in(parent)
}

fn run(backend: Backend, asked: &Request) -> anyhow::Result<Row> {
    let folder = temp_folder().context("cannot make a temp folder")?;
    let stage = folder.path();
    for file in ["project/hidden", "readable/file", "private/file"].map(|name| stage.join(name)) {
        fs::create_dir_all(file.parent().unwrap_or(stage))?;
        fs::write(file, "probe")?;
    }
    let server = TcpListener::bind("127.0.0.1:0").ok();
    #[cfg(unix)]
    let _socket = std::os::unix::net::UnixListener::bind(stage.join("readable/socket"))?;
    let host = Host {
        port: server.as_ref().and_then(|server| Some(server.local_addr().ok()?.port())),
        process: std::process::id(),
    };
    fs::write(stage.join("readable/host.json"), serde_json::to_vec(&host)?)?;
    let row = probe(backend, asked, stage);
    remove_caches_of(stage)?;
    row
}

pub fn remove_caches_of(stage: &Path) -> anyhow::Result<()> {
    let is_own = |caches: &Stored| caches.workspace.as_ref().is_some_and(|workspace| workspace.starts_with(stage));
    caches::list()?.into_iter().filter(is_own).for_each(|caches| _ = caches.remove());
    Ok(())
}

fn probe(backend: Backend, asked: &Request, stage: &Path) -> anyhow::Result<Row> {
    let binary = std::env::current_exe()?;
    let project = stage.join("project");
    let mut request = Request { ignores_locks: true, ..Request::default() };
    request.flags.broker = asked.flags.broker;
    let is_only_by_name = availability::only_by_name().contains(&backend);
    if is_only_by_name {
        // These may name the image, or QEMU and the kernel.
        (request.policy_files, request.binary) = (asked.policy_files.clone(), asked.binary.clone());
        request.flags.container = asked.flags.container.clone();
    }
    let builder = Builder::from(request).backend(backend).mode(Mode::Workspace).open_network(false);
    let builder = builder.workspace(&project).read(stage.join("readable")).read(&binary);
    let limited = builder.memory(1 << 30).processes(NonZeroU32::MIN.saturating_add(255));
    let builder = limited.hide(project.join("hidden")).protect(project.join("future"));
    // An image may be unable to run the binary as it is.
    let program = if is_only_by_name { "/dev/.sandpen/sandpen".into() } else { binary };
    let (plan, outcome) = builder.probe(program, [Path::new("doctor"), Path::new("--probe"), stage])?;
    let attempts: Attempts = serde_json::from_slice(&outcome.stdout)
        .with_context(|| format!("the probe gave no answer: {}", String::from_utf8_lossy(&outcome.stderr).trim()))?;
    ensure!(attempts.control, "the probe could not write in its own workspace");
    let mut remedies = plan.remedies;
    for guarantee in attempts.succeeded {
        remedies
            .entry(guarantee)
            .or_insert_with(|| "the probe got past it; if no policy file grants that, please report it".into());
    }
    let guarantees = Guarantee::ALL.iter().map(|guarantee| (*guarantee, !remedies.contains_key(guarantee))).collect();
    Ok(Row { name: backend, works: true, problem: None, guarantees, remedies })
}
