//! Tries one back end for real, on files and listeners that are made for the purpose.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::{Context, ensure};
use sandpen::internal::{self, Stored, TempTree};
use sandpen::{Backend, Guarantee, Mode};
use sandpen_policy::Request;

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

pub fn temp_folder() -> std::io::Result<TempTree> {
    let real = |place: &Path| sandpen_policy::resolve(place).path;
    let named = real(&std::env::temp_dir());
    if cfg!(windows) {
        return TempTree::new_in(&named);
    }
    let made = (named.as_os_str().len() <= LONGEST_PLACE).then(|| TempTree::new_in(&named).ok()).flatten();
    let new_in = |place: &str| TempTree::new_in(&real(place.as_ref()));
    made.map_or_else(|| new_in("/tmp").or_else(|_| new_in("/var/tmp")), Ok)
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
    internal::stored(&internal::machine()?).into_iter().filter(is_own).for_each(|caches| _ = caches.remove());
    Ok(())
}

fn probe(backend: Backend, asked: &Request, stage: &Path) -> anyhow::Result<Row> {
    let binary = std::env::current_exe()?;
    let project = stage.join("project");
    let mut request = Request { ignores_locks: true, ..Request::default() };
    request.flags.broker = asked.flags.broker;
    let is_wall = internal::WALLS.contains(&backend);
    if is_wall {
        // These may name the image, or QEMU and the kernel.
        (request.policy_files, request.binary) = (asked.policy_files.clone(), asked.binary.clone());
        request.flags.container = asked.flags.container.clone();
    }
    let builder =
        internal::from_request(request, false, true).backend(backend).mode(Mode::Workspace).open_network(false);
    let builder = builder.workspace(&project).read(stage.join("readable")).read(&binary);
    let limited = builder.memory(1 << 30).processes(NonZeroU32::MIN.saturating_add(255));
    let sandbox = limited.hide(project.join("hidden")).protect(project.join("future")).build()?;
    // An image may be unable to run the binary as it is.
    let program = if is_wall { "/dev/.sandpen/sandpen".into() } else { binary };
    let outcome = sandbox.command(program).args(["doctor", "--probe"]).arg(stage).output()?;
    let attempts: Attempts = serde_json::from_slice(&outcome.stdout)
        .with_context(|| format!("the probe gave no answer: {}", String::from_utf8_lossy(&outcome.stderr).trim()))?;
    ensure!(attempts.control, "the probe could not write in its own workspace");
    let mut remedies = internal::plan_of(&sandbox).remedies.clone();
    for guarantee in attempts.succeeded {
        remedies
            .entry(guarantee)
            .or_insert_with(|| "the probe got past it; if no policy file grants that, please report it".into());
    }
    let guarantees = Guarantee::ALL.iter().map(|guarantee| (*guarantee, !remedies.contains_key(guarantee))).collect();
    Ok(Row { name: backend, works: true, problem: None, guarantees, remedies })
}
