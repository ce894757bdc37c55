//! The container back end: Podman or Docker makes the view, and sandpen's own init runs in it. See docs/container.md.

mod arguments;
mod docker;
pub mod inside;
mod stage;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use sandpen_confine::channel::Channel;
use sandpen_confine::protocol::{Handles, Setup};
use sandpen_confine::{Doing, Failure, Step};
use sandpen_policy::settings::Engine;
use sandpen_policy::{Effect, Found, Frozen, Plan, Reason, Rule};

use self::stage::Stage;
use super::launch::Started;
use super::runtime::{self, Runtime};
use crate::backend::Context;

const START_TIME: Duration = Duration::from_secs(120);
/// The engine starts its helpers by name.
const ENGINE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/wrappers/bin";
const ENGINE_VARIABLES: [&str; 6] = ["HOME", "XDG_", "CONTAINERS_", "DOCKER_", "DBUS_SESSION_BUS_ADDRESS", "USER"];
/// The shell outlives a launcher that is killed, and clears up once the engine has removed the container.
const THEN_CLEAR_UP: &str = r#""$@"; rm -rf -- "$0""#;

pub fn engine(asked: Option<Engine>) -> Result<(Engine, PathBuf), String> {
    let mut wanted = Engine::ALL.iter().filter(|&&engine| asked.is_none_or(|asked| asked == engine));
    wanted.find_map(|&engine| Some((engine, runtime::installed(engine.name())?))).ok_or_else(|| match asked {
        Some(Engine::Docker) => "there is no /usr/bin/docker; run `sudo apt-get install docker.io`".into(),
        _ => "there is no /usr/bin/podman; run `sudo apt-get install podman`".into(),
    })
}

pub fn is_docker(plan: &Plan) -> bool {
    engine(plan.isolation.container.engine).is_ok_and(|(engine, _)| engine == Engine::Docker)
}

/// With an image, the host's system and toolchains stay out, and so do the variables that lead to them.
pub fn adapt(plan: &mut Plan) {
    if plan.isolation.container.image.is_none() {
        return;
    }
    let is_hosts = |rule: &Rule| match rule.reason {
        Reason::System | Reason::Assistant => rule.effect == Effect::Read && rule.path != Path::new("/proc"),
        reason => reason == Reason::Toolchain,
    };
    plan.retain_rules(|rule| !is_hosts(rule));
    for toolchain in sandpen_policy::catalog::TOOLCHAINS {
        let has_link_cache = plan.link_caches.iter().any(|link_cache| link_cache.variable == toolchain.variable);
        if !has_link_cache && !plan.isolation.named_variables.contains(toolchain.variable) {
            plan.env.remove(std::ffi::OsStr::new(toolchain.variable));
        }
    }
    if plan.home.parent().is_some() && plan.rules.around(&plan.home).next().is_none() {
        plan.rules.add(Rule::built_in(plan.home.clone(), Found::Folder, Effect::Closed, Reason::System));
    }
}

pub fn start(setup: &mut Setup, handles: Handles, context: &Context) -> Step<Started> {
    let unavailable = |message| Failure { message, unavailable: true };
    let (engine, program) = engine(setup.plan.isolation.container.engine).map_err(unavailable)?;
    let runtime = Runtime::of_this_program().doing("find this program's files")?;
    let stage = Stage::new(setup, &runtime).doing("prepare the container's mounts in sandpen's cache")?;
    let socket = stage.listen().doing("listen for the container")?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", THEN_CLEAR_UP]).arg(stage.folder.path()).arg(program);
    command.args(arguments::of(engine, setup, &stage, &runtime, context.machine).doing("describe the container")?);
    let is_engines = |name: &OsString| ENGINE_VARIABLES.iter().any(|start| name.to_string_lossy().starts_with(start));
    command.env_clear().envs(context.machine.env.iter().filter(|(name, _)| is_engines(name))).env("PATH", ENGINE_PATH);
    command.current_dir("/").process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = command.spawn().doing(format_args!("run {engine}"))?;
    let last_words = last_words(&mut child).doing("start a thread")?;
    let (channel, variables, terminals) = greet(socket, &mut child).map_err(|cause| {
        let _ = rustix::process::kill_process_group(
            rustix::process::Pid::from_child(&child),
            rustix::process::Signal::TERM,
        );
        let _ = child.wait();
        let said = last_words.recv_timeout(Duration::from_secs(2)).unwrap_or_default();
        let image = setup.plan.isolation.container.image.as_ref();
        let is_missing = ["image not known", "No such image"].iter().any(|words| said.contains(words));
        unavailable(match image.filter(|_| is_missing) {
            Some(image) => format!("{engine} has no image {image}; run `{engine} pull {image}`"),
            None => format!("{engine} {cause}: {said}"),
        })
    })?;
    if setup.plan.isolation.container.image.is_some() {
        setup.plan = with_variables(Plan::clone(&setup.plan), variables);
    }
    // If this fails the init is gone, and the engine's last words say why.
    let _ = channel.send(&(&*setup, runtime::umask()), &handles.borrowed());
    let end = move || {
        let _ = child.wait();
        drop(stage);
        last_words.recv_timeout(Duration::from_millis(100)).unwrap_or_default()
    };
    Ok(Started::Apart { terminals, end: Box::new(end) })
}

/// The last line that the engine wrote, once it has ended.
fn last_words(child: &mut Child) -> io::Result<mpsc::Receiver<String>> {
    let (words, heard) = mpsc::channel();
    let lines = child.stderr.take().map(|stream| io::BufRead::lines(io::BufReader::new(stream)));
    let is_telling = |line: &String| !line.trim().is_empty() && !line.contains("--help");
    let read = move || {
        words.send(lines.into_iter().flatten().map_while(Result::ok).filter(is_telling).last().unwrap_or_default())
    };
    std::thread::Builder::new().spawn(read).map(|_| heard)
}

type Variables = Vec<(OsString, OsString)>;

/// Waits for the init's call. Nothing can call after it, since the listener is closed.
fn greet(socket: UnixListener, engine: &mut Child) -> io::Result<(Channel, Variables, OwnedFd)> {
    let (began, tick) = (Instant::now(), Timespec { tv_sec: 0, tv_nsec: 50_000_000 });
    while rustix::event::poll(&mut [PollFd::from_borrowed_fd(socket.as_fd(), PollFlags::IN)], Some(&tick)) != Ok(1) {
        if engine.try_wait()?.is_some() {
            return Err(io::Error::other("could not start the container"));
        } else if began.elapsed() > START_TIME {
            return Err(io::Error::other(format!("started no container in {} s", START_TIME.as_secs())));
        }
    }
    let channel = Channel::from(OwnedFd::from(socket.accept()?.0));
    let (variables, mut fds) = channel.receive()?;
    Ok((channel, variables, fds.pop().ok_or(io::ErrorKind::InvalidData)?))
}

/// The image's variables, PATH above all, beat the host's, but not those that the policy names or sandpen sets.
fn with_variables(mut plan: Plan, variables: Variables) -> Frozen {
    let mut kept: BTreeSet<&str> = ["HOME", "TERM", "TMPDIR", "PWD", "HOSTNAME", "LD_PRELOAD"].into();
    kept.extend(plan.isolation.named_variables.iter().map(String::as_str));
    kept.extend(plan.link_caches.iter().map(|link_cache| &*link_cache.variable));
    let is_kept = |name: &str| {
        kept.contains(name) || name.starts_with("SANDPEN") || name.to_ascii_lowercase().ends_with("_proxy")
    };
    let is_gateways = |value: &OsString| Path::new(value).starts_with(sandpen_confine::protocol::OWN_FOLDER);
    let adopted: Variables = variables
        .into_iter()
        .filter(|(name, _)| !is_kept(&name.to_string_lossy()) && !plan.env.get(name).is_some_and(is_gateways))
        .collect();
    let has_path = adopted.iter().any(|(name, _)| name == "PATH");
    plan.env.extend(adopted);
    if has_path && plan.binary.is_some() {
        plan.extend_path(Path::new(sandpen_confine::protocol::OWN_FOLDER));
    }
    plan.freeze()
}
