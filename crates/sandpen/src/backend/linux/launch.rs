//! Starting the init: in a copy of this process if it has one thread, and otherwise by running this program again.

use std::fs;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, WaitOptions};
use sandpen_policy::Backend;

use super::bubblewrap::Bwrap;
use super::channel::Channel;
use super::init::{self, Doing, Step, forbidden};
use super::protocol::{Event, Handles, Setup};
use super::sys::entry;
use super::sys::process::SingleThreaded;

/// The process to reap when the sandbox has ended.
pub enum Started {
    Forked(Pid),
    Program(Child),
    /// The init is no child of ours, so the commands can't join the launcher's session.
    Apart {
        /// The `/dev/pts` in which to make their terminals.
        terminals: OwnedFd,
        end: Box<dyn FnOnce() -> String + Send>,
    },
}

impl Started {
    /// What it wrote to standard error, if that was kept.
    pub fn reap(self) -> String {
        match self {
            Self::Forked(pid) => {
                let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(pid), WaitOptions::empty()));
                String::new()
            }
            Self::Program(child) => child
                .wait_with_output()
                .map(|end| String::from_utf8_lossy(&end.stderr).trim().into())
                .unwrap_or_default(),
            Self::Apart { end, .. } => end(),
        }
    }
}

/// What is there for the init before it starts.
#[derive(Default)]
pub struct Given {
    /// A socket in the network that it is to join.
    pub network: Option<OwnedFd>,
    pub bwrap: Option<Bwrap>,
}

pub fn start(setup: &Setup, handles: Handles, given: Given) -> Step<Started> {
    let network = given.network.as_ref();
    let init = match (setup.plan.backend, SingleThreaded::check().filter(|_| network.is_none())) {
        (Backend::Bubblewrap, _) => super::bubblewrap::start(setup, given.bwrap, network)?,
        (_, Some(single)) => return fork(setup, handles, single).map(Started::Forked),
        (_, None) => Again::start(Command::new("/proc/self/exe"), &[], network)?,
    };
    // If this fails the child is gone, and its last words say why.
    let _ = init.channel.send(setup, &handles.borrowed());
    Ok(Started::Program(init.child))
}

/// This program, started again to be an init. It waits for its setup.
pub struct Again {
    child: Child,
    channel: Channel,
}

impl Again {
    pub fn start(mut program: Command, inherited: &[BorrowedFd], network: Option<&OwnedFd>) -> Step<Self> {
        if !entry::is_in_program() {
            let cause = "sandpen is in a loaded library, not in the program; run the sandpen binary instead";
            return Err(std::io::Error::other(cause)).doing("start this program again");
        }
        let (channel, theirs) = Channel::pair().doing("make a channel")?;
        program
            .env_clear()
            .env(entry::VARIABLE, "1")
            .envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        program.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped()).process_group(0);
        if SingleThreaded::check().is_some() {
            // No other thread can start a program meanwhile, and without a hook the start copies no memory.
            let keep_open = |fd| rustix::io::fcntl_setfd(fd, rustix::io::FdFlags::empty());
            inherited.iter().try_for_each(keep_open).doing("pass descriptors on")?;
        } else if !inherited.is_empty() {
            super::sys::process::inherit(&mut program, inherited);
        }
        if let Some(socket) = network {
            super::sys::join::join_network(&mut program, socket).doing("find the sandbox's network")?;
        }
        let child = program.spawn().doing(format_args!("run {}", program.get_program().display()))?;
        Ok(Self { child, channel })
    }

    pub fn cancel(mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Runs before `main` in the program that `start` ran again.
pub fn restarted(role: &std::ffi::OsStr) {
    if role == entry::IN_CONTAINER {
        return super::container::inside::run().unwrap_or_default();
    } else if role == entry::IN_GUEST {
        return super::microvm::guest::run();
    }
    let received =
        rustix::io::dup(rustix::stdio::stdin()).ok().and_then(|fd| Channel::from(fd).receive::<Setup>().ok());
    let Some(((setup, fds), single)) = received.zip(SingleThreaded::check()) else { return };
    let Some(handles) = Handles::from_list(fds, &setup) else { return };
    if setup.plan.backend != Backend::Namespaces {
        init::run(&setup, handles, None, single);
    }
    let Ok(events) = rustix::io::fcntl_dupfd_cloexec(&handles.events, 0).map(Channel::from) else { return };
    match fork(&setup, handles, single) {
        Ok(init) => {
            let _ = super::sys::process::close_all_but(&[]);
            Started::Forked(init).reap();
            super::sys::process::exit(0)
        }
        Err(failure) => _ = events.send(&Event::Failed(failure), &[]),
    }
}

fn fork(setup: &Setup, handles: Handles, single: SingleThreaded) -> Step<Pid> {
    if setup.plan.backend != Backend::Namespaces {
        return single.fork(0, || init::run(setup, handles, None, single)).doing("start a process");
    }
    let (ours, theirs) = Channel::pair().doing("make a channel")?;
    let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC;
    let init = single.fork(namespaces, || init::run(setup, handles, Some(theirs), single));
    let init = init.doing("make user namespaces").map_err(forbidden)?;
    let _ = ours.send(&map_ids(init).doing("map user ids").map_err(forbidden), &[]);
    Ok(init)
}

/// Every id stands for itself. Only root may map more than its own.
fn map_ids(init: Pid) -> std::io::Result<()> {
    let file = |name: &str| format!("/proc/{}/{name}", init.as_raw_pid());
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    fs::write(file("setgroups"), "deny")?;
    for (name, own) in [("uid_map", user.as_raw()), ("gid_map", group.as_raw())] {
        let all = || {
            let ours = fs::read_to_string(format!("/proc/self/{name}"))?;
            let ranges = ours.lines().map(|range| range.split_whitespace().collect::<Vec<_>>());
            fs::write(
                file(name),
                ranges
                    .filter_map(|range| Some(format!("{0} {0} {1}\n", range.first()?, range.last()?)))
                    .collect::<String>(),
            )
        };
        if !user.is_root() || all().is_err() {
            fs::write(file(name), format!("{own} {own} 1"))?;
        }
    }
    Ok(())
}
