//! The sandbox's first process. It builds the view, confines itself, starts the spawner, and then is the broker.

mod caches;
mod landlock;
mod layers;
mod mounts;
mod spawner;
pub mod start;
mod terminals;
mod tree;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use rustix::process::{DumpableBehavior, PidfdFlags, Resource};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags};
use sandpen_policy::{Backend, STATUS_SOCKET, link_caches};

use crate::broker::{Broker, Watch};
use crate::channel::Channel;
use crate::compile::mediation::granted_terminals;
use crate::notes::Notes;
use crate::protocol::{Event, Handles, Setup, Wanted};
use crate::sys::process::{self, SingleThreaded};
use crate::sys::{net, seccomp, signals};
use crate::{Doing, Step, forbidden, processes};

/// In new namespaces, `parent` says when it has mapped the user ids.
pub fn run(setup: &Setup, handles: Handles, parent: Option<Channel>, single: SingleThreaded) -> ! {
    signals::block_all();
    let Handles { events, .. } = &handles;
    if let Err(failure) = serve(setup, &handles, parent, single) {
        setup.clear_run_folder();
        let _ = events.send(&Event::Failed(failure), &[]);
    }
    process::exit(1)
}

fn serve(setup: &Setup, handles: &Handles, parent: Option<Channel>, single: SingleThreaded) -> Step {
    process::close_all_but(&[handles.borrowed(), parent.iter().map(AsFd::as_fd).collect()].concat())
        .doing("close inherited descriptors")?;
    process::wipe_environment(single);
    process::use_one_heap();
    let null = File::options().read(true).write(true).open("/dev/null").doing("open /dev/null")?;
    let standard = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
    standard.into_iter().for_each(|stream| process::replace_fd(stream, null.as_fd()));
    // Out of the terminal's reach: its signals are for the command.
    if setup.is_launchers_child() {
        rustix::process::setpgid(None, None).doing("leave the launcher's job")?;
    }
    let umask = rustix::process::umask(Mode::from_raw_mode(0o022));

    setup.make_run_folder().doing("make a temp folder")?;
    let mut notices = Vec::new();
    let (status, layer) = match parent {
        Some(parent) => enter_namespaces(setup, &parent, &mut notices)?,
        None => (furnish(setup, Path::new("/"))?, None),
    };
    if setup.plan.backend == Backend::Bubblewrap && granted_terminals(&setup.plan.rules).next().is_some() {
        let folder = File::open("/dev/pts").doing("open /dev/pts")?;
        terminals::reserve(folder, &setup.plan.rules).doing("make room for the host's terminal")?;
    }
    std::env::set_current_dir("/").doing("leave the current directory")?;
    rustix::thread::set_no_new_privs(true).doing("give up new privileges")?;
    let notes = handles.caches.as_ref().map(|caches| Notes::open(caches, &setup.plan)).unwrap_or_default();
    let strict = landlock::confine(setup, handles, &notes)?;
    handles.streams.iter().for_each(|stream| process::replace_fd(stream.as_fd(), null.as_fd()));
    // Root stays root in a VM, which is confined from outside.
    if !setup.is_in_guest() {
        drop_capabilities(keeps_file_rights(setup))?;
    }
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).doing("hide the broker's memory")?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).doing("adopt orphans")?;

    let (ours, theirs) = Channel::pair().doing("make a channel")?;
    let spawner = single.fork(0, || {
        rustix::process::umask(umask);
        spawner::run(setup, handles, strict, theirs)
    });
    let spawner = spawner.doing("start the spawner")?;
    // The link caches and the launcher get ready while the spawner does. If that fails, no command can be started.
    if !setup.is_in_guest() {
        link_caches::refresh(&setup.plan);
    }
    announce(setup, handles, notices, status).doing("answer the launcher")?;
    process::replace_fd(handles.commands.as_fd(), null.as_fd());
    let spawner_ended = rustix::process::pidfd_open(spawner, PidfdFlags::empty()).doing("watch the spawner")?;
    // The broker acts for commands, which may raise their own.
    for resource in [Resource::Nofile, Resource::Fsize] {
        let limit = rustix::process::getrlimit(resource);
        if limit.current != limit.maximum {
            let _ = rustix::process::setrlimit(resource, rustix::process::Rlimit { current: limit.maximum, ..limit });
        }
    }
    let (confined, mut fds) = ours.receive::<Step>().doing("hear from the spawner")?;
    confined?;
    let listener = fds.pop().map(seccomp::Listener::new);

    let broker =
        listener.map(|listener| Broker::new(setup, handles, &notes, listener, spawner.as_raw_pid()).map(Mutex::new));
    let broker = broker.transpose().doing("start the broker")?;
    std::thread::scope(|scope| {
        if let Some(broker) = &broker {
            let serve = || {
                // However the broker ends, the commands end with it.
                let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| Broker::serve(broker)));
                process::exit(1)
            };
            std::thread::Builder::new().spawn_scoped(scope, serve).doing("start the broker")?;
        }
        watch(Watch::new(&setup.plan, notes.path()), handles, (spawner.as_raw_pid(), &spawner_ended), broker.as_ref());
        // The spawner can do no harm while it dies, and that takes a twentieth of a short run.
        if !(setup.has_own_processes() && processes::kill_last(spawner.as_raw_pid())) {
            processes::end_all(setup.contains_signals());
        }
        let _stopped = broker.as_ref().and_then(Broker::finish);
        setup.clear_run_folder();
        drop(layer);
        handles.events.finish();
        process::exit(0)
    })
}

fn announce(setup: &Setup, handles: &Handles, notices: Vec<String>, status: UnixListener) -> std::io::Result<()> {
    let is_new = setup.has_mounts() && !setup.plan.open_network && setup.generation == 0 && !setup.is_in_guest();
    let network = is_new.then(|| socket(false, true)).transpose()?;
    let fds: Vec<_> = [status.as_fd()].into_iter().chain(network.as_ref().map(AsFd::as_fd)).collect();
    handles.events.send(&Event::Ready { notices }, &fds)
}

fn socket(ipv6: bool, datagram: bool) -> rustix::io::Result<OwnedFd> {
    let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let kind = if datagram { SocketType::DGRAM } else { SocketType::STREAM };
    rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)
}

fn terminal() -> rustix::io::Result<OwnedFd> {
    // A blocking write would wait for ever for a command that has ended.
    rustix::fs::open("/dev/ptmx", OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC | OFlags::NONBLOCK, Mode::empty())
}

/// Serves the launcher's requests until it, or the spawner, is gone.
fn watch(
    mut dotenvs: Watch,
    handles: &Handles,
    (spawner, spawner_ended): (i32, &OwnedFd),
    broker: Option<&Mutex<Broker>>,
) {
    let tick = handles.history.as_ref().map(|_| Duration::from_millis(400));
    loop {
        let (changes, patience) = dotenvs.waits_for();
        let tick = tick.into_iter().chain(patience).min().and_then(|time| Timespec::try_from(time).ok());
        let watched = [handles.sockets.as_fd(), spawner_ended.as_fd()].into_iter().chain(changes.map(AsFd::as_fd));
        let mut ready: Vec<_> = watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        if rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, tick.as_ref())).is_err()
            || !ready[1].revents().is_empty()
        {
            return;
        }
        if ready[0].revents().is_empty() {
            broker.into_iter().for_each(|broker| dotenvs.tend(broker));
            broker.into_iter().for_each(Broker::tend_steps);
            continue;
        }
        let made = match handles.sockets.receive() {
            Ok((Wanted::Socket { ipv6, datagram }, _)) => socket(ipv6, datagram).map(Some),
            Ok((Wanted::Terminal, _)) => terminal().map(Some),
            Ok((Wanted::EndOfSteps(command), _)) => {
                broker.into_iter().for_each(|broker| Broker::end_steps(broker, command));
                Ok(None)
            }
            Ok((Wanted::Entry(path), _)) => {
                rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).map(Some)
            }
            Ok((Wanted::Idleness, _)) if processes::descendants(spawner).is_empty() => Ok(None),
            Ok((Wanted::Idleness, _)) => Err(rustix::io::Errno::BUSY),
            Ok((Wanted::Gateway, _)) => broker.map(Broker::use_gateway).map(|()| None).ok_or(rustix::io::Errno::NOTSUP),
            Ok((Wanted::Spawner, _)) => rustix::io::fcntl_dupfd_cloexec(spawner_ended, 0).map(Some),
            Ok((Wanted::Readiness, _)) => {
                broker.into_iter().for_each(Broker::await_command);
                broker.map_or(Ok(()), |broker| dotenvs.prepare(broker)).map(|()| None)
            }
            Ok((Wanted::SettledDotenvs, _)) => {
                broker.into_iter().for_each(Broker::settle_dotenvs);
                Ok(None)
            }
            Ok((Wanted::ReadDotenv(path), _)) if broker.is_some_and(|it| Broker::has_read(it, path.as_ref())) => {
                Ok(None)
            }
            Ok((Wanted::ReadDotenv(_), _)) => Err(rustix::io::Errno::NOENT),
            Err(_) => return,
        };
        let errno = made.as_ref().err().map(|errno| errno.raw_os_error());
        let _ = handles.sockets.send(&errno, &made.iter().flatten().map(AsFd::as_fd).collect::<Vec<_>>());
    }
}

fn enter_namespaces(setup: &Setup, parent: &Channel, notices: &mut Vec<String>) -> Step<(UnixListener, Option<File>)> {
    parent.receive::<Step>().doing("hear from the launcher")?.0?;
    let has_network = setup.plan.open_network || setup.generation > 0;
    mounts::build(setup, notices, || if has_network { Ok(()) } else { own_network().map_err(forbidden) })
}

fn own_network() -> Step {
    process::unshare(UnshareFlags::NEWNET).doing("make a network namespace")?;
    socket(false, true).and_then(net::raise_loopback).doing("bring up the loopback")
}

/// Fills sandpen's own folder, which is below `root`.
fn furnish(setup: &Setup, root: &Path) -> Step<UnixListener> {
    let own = setup.own_folder();
    let own = root.join(own.strip_prefix("/").unwrap_or(&own));
    for (name, content) in &setup.files {
        let path = own.join(name);
        let folder = std::fs::create_dir_all(path.parent().unwrap_or(&own));
        folder.and_then(|()| std::fs::write(&path, content)).doing(format_args!("write {}", path.display()))?;
    }
    // Without mounts the generations share this folder, and the first one answers for all.
    let is_taken = !setup.has_mounts() && setup.generation > 0;
    let socket = own.join(if is_taken { setup.generation.to_string() } else { STATUS_SOCKET.into() });
    UnixListener::bind(&socket).doing(format_args!("listen at {}", socket.display()))
}

/// Root often works in a folder that belongs to another user, as in a container. The broker can write there for it.
fn keeps_file_rights(setup: &Setup) -> bool {
    let foreign = |owner: u32| owner != 0 && rustix::process::geteuid().is_root();
    setup.mediation.files && rustix::fs::stat(&setup.plan.workspace).is_ok_and(|folder| foreign(folder.st_uid))
}

fn drop_capabilities(keep_file_rights: bool) -> Step {
    let drop = || {
        let held = rustix::thread::capabilities(None)?.effective;
        if held.contains(CapabilitySet::SETPCAP) && rustix::process::getuid().is_root() {
            // Root would get its capabilities back at exec, but for `no_new_privs`; this is the second lock.
            let mut each = (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit));
            each.find(|&one| rustix::thread::remove_capability_from_bounding_set(one).is_err());
        }
        let file_rights = CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
        let kept = if keep_file_rights { held & file_rights } else { CapabilitySet::empty() };
        rustix::thread::set_capabilities(
            None,
            CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
        )
    };
    drop().doing("drop capabilities")
}
