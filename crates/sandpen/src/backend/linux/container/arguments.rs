//! The command line of `podman run` or `docker run`.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use rustix::process::{Resource, getegid, geteuid, getrlimit};
use sandpen_confine::protocol::Setup;
use sandpen_policy::Machine;
use sandpen_policy::settings::Engine;

use super::stage::{Source, Stage};
use crate::backend::linux::entry;
use crate::backend::linux::runtime::Runtime;

const FOR_BOTH: &str = "run --rm --pull=never --read-only --cap-drop=all --security-opt=no-new-privileges \
    --security-opt=label=disable --ipc=private --uts=host --init=false --log-driver=none --no-healthcheck --workdir=/ \
    --label=sandpen --env=LD_PRELOAD=";
/// These undo what Podman would add of the host's or the image's by itself.
const FOR_PODMAN: &str = "--pid=private --read-only-tmpfs=false --image-volume=ignore --http-proxy=false \
    --env-host=false --systemd=false";

/// runc passes all the mounts' paths in one netlink attribute, whose length has 16 bits.
const MOST_PATH_BYTES: usize = 60_000;

pub fn of(
    engine: Engine,
    setup: &Setup,
    stage: &Stage,
    runtime: &Runtime,
    machine: &Machine,
) -> io::Result<Vec<OsString>> {
    let (plan, is_podman) = (&setup.plan, engine == Engine::Podman);
    let mut words: Vec<String> =
        FOR_BOTH.split(' ').chain(FOR_PODMAN.split(' ').filter(|_| is_podman)).map(Into::into).collect();
    words.push(format!("--network={}", if plan.open_network { "host" } else { "none" }));
    words.push(format!("--env={}={}", entry::VARIABLE, entry::IN_CONTAINER));
    words.extend(user(engine, machine));
    // An engine's own defaults may be more than this process may give.
    for (name, resource, setting) in
        [("nofile", Resource::Nofile, "fs/nr_open"), ("nproc", Resource::Nproc, "kernel/pid_max")]
    {
        let most = std::fs::read_to_string(Path::new("/proc/sys").join(setting)).ok();
        let most = most.and_then(|text| text.trim().parse().ok()).unwrap_or(1 << 15);
        let limit = getrlimit(resource);
        let [soft, hard] = [limit.current, limit.maximum].map(|limit| limit.unwrap_or(most).min(most));
        words.push(format!("--ulimit={name}={soft}:{hard}"));
    }
    let length = |source: &Source| if let Source::Host { path, .. } = source { path.as_os_str().len() + 1 } else { 1 };
    if stage.mounts.iter().map(|(_, source)| length(source)).sum::<usize>() > MOST_PATH_BYTES {
        return Err(io::Error::other(format!("an engine takes {MOST_PATH_BYTES} bytes of paths; grant fewer paths")));
    }
    for (path, source) in &stage.mounts {
        words.push(match source {
            Source::Memory => {
                let copy = if is_podman { ",notmpcopyup" } else { "" };
                format!("--tmpfs={}:rw,exec,nosuid,nodev,mode=1777{copy}", without_colon(path)?)
            }
            Source::Device => format!("--device={}", without_colon(path)?),
            Source::Host { path: from, writable } => {
                let access = if *writable { "" } else { ",readonly" };
                format!("--mount=type=bind,{},{}{access}", field("source", from)?, field("target", path)?)
            }
        });
    }
    let mut words: Vec<OsString> = words.into_iter().map(Into::into).collect();
    words.extend(["--entrypoint".into(), runtime.argv[0].clone()]);
    match &plan.isolation.container.image {
        Some(image) => words.extend(["--".into(), image.into()]),
        None if is_podman => {
            words.extend(["--passwd=false", "--no-hosts", "--rootfs", without_colon(&stage.root())?].map(Into::into))
        }
        None => return Err(io::Error::other("Docker runs nothing without an image; add --image, or install Podman")),
    }
    Ok(words.into_iter().chain(runtime.argv[1..].iter().cloned()).collect())
}

/// Whoever the commands are inside, on the host they are this user.
fn user(engine: Engine, machine: &Machine) -> Vec<String> {
    let same = format!("--user={}:{}", geteuid().as_raw(), getegid().as_raw());
    let variable = |name: &str| machine.env.get(std::ffi::OsStr::new(name)).and_then(|value| value.to_str());
    let has_spare_ids = || {
        let (table, number) =
            (std::fs::read_to_string("/etc/subuid").unwrap_or_default(), geteuid().as_raw().to_string());
        let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
        let known = users.lines().find(|line| line.split(':').nth(2) == Some(&number));
        let name = known.and_then(|line| line.split(':').next()).or(variable("USER"));
        table.lines().map(|line| line.split(':').next()).any(|owner| owner == name || owner == Some(&number))
    };
    match engine {
        _ if geteuid().is_root() => vec![same],
        Engine::Podman if has_spare_ids() => vec!["--userns=keep-id".into(), same],
        Engine::Docker if !super::docker::is_rootless(machine) => vec![same],
        // A rootless engine's root is the user.
        _ => vec!["--user=0:0".into()],
    }
}

fn text(path: &Path) -> io::Result<&str> {
    let text = path.to_str().filter(|text| !text.contains('\r'));
    text.ok_or_else(|| io::Error::other(format!("an engine can't be given the path {path:?}; rename it")))
}

/// Both engines read `--mount` as a line of CSV.
fn field(name: &str, path: &Path) -> io::Result<String> {
    Ok(format!("\"{name}={}\"", text(path)?.replace('"', "\"\"")))
}

fn without_colon(path: &Path) -> io::Result<&str> {
    let text = Some(text(path)?).filter(|text| !text.contains(':'));
    text.ok_or_else(|| io::Error::other(format!("an engine would misread the colon in {}", path.display())))
}
