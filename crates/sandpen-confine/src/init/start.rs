//! Making the init's process, in new namespaces where the back end has them.

use std::fs;

use rustix::process::{Pid, WaitOptions};
use sandpen_policy::Backend;

use crate::channel::Channel;
use crate::protocol::{Event, Handles, Setup};
use crate::sys::process::{self, SingleThreaded};
use crate::{Doing, Step, forbidden};

/// For a program that was started again to be the init. Its setup comes on standard input.
pub fn from_input() {
    let received =
        rustix::io::dup(rustix::stdio::stdin()).ok().and_then(|fd| Channel::from(fd).receive::<Setup>().ok());
    let Some(((setup, fds), single)) = received.zip(SingleThreaded::check()) else { return };
    let Some(handles) = Handles::from_list(fds, &setup) else { return };
    if setup.plan.backend != Backend::Namespaces {
        super::run(&setup, handles, None, single);
    }
    let Ok(events) = rustix::io::fcntl_dupfd_cloexec(&handles.events, 0).map(Channel::from) else { return };
    match fork(&setup, handles, single) {
        Ok(init) => {
            let _ = process::close_all_but(&[]);
            let _ = rustix::io::retry_on_intr(|| rustix::process::waitpid(Some(init), WaitOptions::empty()));
            process::exit(0)
        }
        Err(failure) => _ = events.send(&Event::Failed(failure), &[]),
    }
}

pub fn fork(setup: &Setup, handles: Handles, single: SingleThreaded) -> Step<Pid> {
    if setup.plan.backend != Backend::Namespaces {
        return single.fork(0, || super::run(setup, handles, None, single)).doing("start a process");
    }
    let (ours, theirs) = Channel::pair().doing("make a channel")?;
    let processes = if setup.has_own_processes() { libc::CLONE_NEWPID } else { 0 };
    let namespaces = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | processes | libc::CLONE_NEWIPC;
    let init = single.fork(namespaces, || super::run(setup, handles, Some(theirs), single));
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
