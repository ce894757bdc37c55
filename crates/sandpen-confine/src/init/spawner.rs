//! The process that starts commands and reaps them. They inherit its Landlock domain and its seccomp filter, so that
//! one command can signal, or connect to, what another left running.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, WaitOptions};

use super::drop_capabilities;
use crate::calls::table;
use crate::channel::Channel;
use crate::compile::mediation::Mediation;
use crate::protocol::{Handles, LEADER, Order, Progress, ROLE, Setup, Spec};
use crate::sys::exec::{Attachment, Program};
use crate::sys::landlock::Ruleset;
use crate::sys::{process, seccomp, signals};
use crate::{Doing, Step, processes};

/// The threads of the init and the spawner, which count against the user's limit on processes.
const OWN_THREADS: u64 = 4;
/// How long what a command leaves behind gets to end by itself, as one that was just signalled does.
const LAST_MOMENTS: Duration = Duration::from_millis(50);
const MOST_NAMED: usize = 32;
/// Each takes a descriptor.
const MOST_STRAYS: usize = 64;
const LONGEST_LINE: usize = 2048;

pub fn run(setup: &Setup, handles: &Handles, strict: Option<Ruleset>, init: Channel) {
    let children = match confine(setup, handles, strict, &init) {
        Ok(children) => children,
        Err(failure) => return drop(init.send(&Step::<()>::Err(failure), &[])),
    };
    let (orders, ordered) = mpsc::channel::<Program>();
    let (started, starts) = mpsc::channel();
    let (filtered, filter_result) = mpsc::channel::<Result<Option<OwnedFd>, Errno>>();
    let init = &init;
    let server = move || {
        let listener = filter_result.recv().unwrap_or(Err(Errno::IO)).doing("install the seccomp filter");
        let (confined, listener) = listener.map_or_else(|failure| (Err(failure), None), |listener| (Ok(()), listener));
        let told = init.send(&confined, &listener.iter().map(AsFd::as_fd).collect::<Vec<_>>());
        drop(listener);
        // The other thread must outlive the commands, which die with it.
        let mut spawner = Spawner { setup, handles, orders, starts, running: HashMap::new() };
        if confined.is_ok() && told.is_ok() {
            let _ = spawner.serve(&children, init);
        }
        processes::end_all(setup.contains_signals());
        process::exit(0)
    };
    std::thread::scope(|scope| {
        if let Err(failure) = std::thread::Builder::new().spawn_scoped(scope, server).doing("start a thread") {
            return drop(init.send(&Step::<()>::Err(failure), &[]));
        }
        // Only this thread is filtered: the other must be able to end the commands when the broker is dead.
        let listener = install_filter(&setup.mediation);
        let failed = listener.is_err();
        if filtered.send(listener).is_ok() && !failed {
            ordered.iter().for_each(|program| _ = started.send(program.start()));
        }
    })
}

fn install_filter(mediation: &Mediation) -> Result<Option<OwnedFd>, Errno> {
    let filter = table::filter(mediation);
    match mediation.kernel.listener {
        true => seccomp::install_with_listener(&filter, mediation.kernel.killable).map(Some),
        false => seccomp::install(&filter).map(|()| None),
    }
}

/// Returns the descriptor that tells of children's changes.
fn confine(setup: &Setup, handles: &Handles, strict: Option<Ruleset>, init: &Channel) -> Step<OwnedFd> {
    strict.map_or(Ok(()), Ruleset::enforce).doing("enter the commands' Landlock domain")?;
    let kept: Vec<_> =
        handles.cgroups.iter().map(AsFd::as_fd).chain([handles.commands.as_fd(), init.as_fd()]).collect();
    process::close_all_but(&kept).doing("close the broker's descriptors")?;
    setup.hand_down_run_folder().doing("keep a descriptor for the temp folders")?;
    if !setup.is_in_guest() {
        drop_capabilities(false)?;
    }
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).doing("adopt orphans")?;
    signals::child_events().doing("watch for children")
}

struct Running {
    id: u64,
    terminal: Option<OwnedFd>,
    is_last: bool,
    /// Once it is to end with all that it started: those of them that had left its session, with their pidfds.
    condemned: Option<Vec<(i32, OwnedFd)>>,
}

struct Spawner<'a> {
    setup: &'a Setup,
    handles: &'a Handles,
    orders: mpsc::Sender<Program<'a>>,
    starts: mpsc::Receiver<Result<i32, Errno>>,
    running: HashMap<i32, Running>,
}

impl<'a> Spawner<'a> {
    /// Returns when the launcher or the init is gone.
    fn serve(&mut self, children: &OwnedFd, init: &Channel) -> io::Result<()> {
        let launcher = &self.handles.commands;
        loop {
            let mut ready = [launcher.as_fd(), children.as_fd(), init.as_fd()]
                .map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
            let [ordered, changed, orphaned] = ready.map(|fd| !fd.revents().is_empty());
            if orphaned {
                return Ok(());
            }
            if changed {
                let _ = rustix::io::read(children, &mut [0; 128]);
                self.reap()?;
            }
            if ordered {
                let (order, fds) = launcher.receive()?;
                self.obey(order, fds)?;
            }
        }
    }

    fn reap(&mut self) -> io::Result<()> {
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            let pid = pid.as_raw_pid();
            let news = match status.stopping_signal() {
                Some(signal) => self.running.get(&pid).map(|command| (command.id, Progress::Stopped { signal })),
                None => self.running.remove(&pid).map(|command| {
                    // Its id is not given out again while its session or group has a member.
                    if let Some(strays) = &command.condemned {
                        kill(pid);
                        strays.iter().filter(|(_, held)| !has_ended(held)).for_each(|&(stray, _)| kill(stray));
                    }
                    let is_alone = command.is_last && self.running.is_empty();
                    let left_running = if is_alone { left_running() } else { Vec::new() };
                    (command.id, Progress::Ended { status: status.as_raw(), left_running })
                }),
            };
            news.map_or(Ok(()), |news| self.handles.commands.send(&news, &[]))?;
        }
        Ok(())
    }

    fn obey(&mut self, order: Order, fds: Vec<OwnedFd>) -> io::Result<()> {
        let find = |id| self.running.iter().find(|(_, command)| command.id == id).map(|(&pid, command)| (pid, command));
        match order {
            Order::Spawn { id, spec } => {
                let progress = self.spawn(id, spec, fds);
                return self.handles.commands.send(&(id, progress), &[]);
            }
            Order::Signal { id, signal, group } => {
                find(id).map(|(pid, _)| signals::send(if group { -pid } else { pid }, signal));
            }
            Order::Foreground { id } => {
                find(id).and_then(|(pid, command)| {
                    rustix::termios::tcsetpgrp(command.terminal.as_ref()?, Pid::from_raw(pid)?).ok()
                });
            }
            Order::Condemn { id } => {
                let meant = self.running.iter_mut().filter(|(_, command)| command.id == id);
                for (&pid, command) in meant {
                    let known = command.condemned.get_or_insert_default();
                    known.extend(strays(pid));
                    known.truncate(MOST_STRAYS);
                }
            }
            Order::Kill { id } => find(id).into_iter().for_each(|(pid, _)| kill(pid)),
        }
        Ok(())
    }

    fn spawn(&mut self, id: u64, spec: Spec, fds: Vec<OwnedFd>) -> Progress {
        if !Path::new(&spec.cwd).join(".").is_dir() {
            return Progress::NoFolder;
        }
        let terminal = match spec.attachment {
            Attachment::Job { stream, .. } => fds.get(stream as usize).and_then(|fd| fd.try_clone().ok()),
            _ => None,
        };
        if let Some(terminal) = terminal.as_ref().filter(|_| !self.setup.is_launchers_child()) {
            // We lead the terminal's session as a shell would: the kernel doesn't let Ctrl-Z stop a leader.
            let _ = rustix::process::setsid();
            let _ = rustix::process::ioctl_tiocsctty(terminal);
        }
        let is_last = spec.is_last;
        let ordered = self.program(spec, fds).and_then(|program| self.orders.send(program).ok());
        match ordered.and_then(|()| self.starts.recv().ok()).unwrap_or(Err(Errno::INVAL)) {
            Ok(pid) => {
                self.running.insert(pid, Running { id, terminal, is_last, condemned: None });
                Progress::Started { pid }
            }
            Err(errno) => Progress::NotStarted { errno: errno.raw_os_error() },
        }
    }

    /// `None` if there is a NUL byte in it.
    fn program(&self, mut spec: Spec, fds: Vec<OwnedFd>) -> Option<Program<'a>> {
        let file =
            if spec.is_led { self.setup.own_folder().join("sandpen").into() } else { spec.argv.first()?.clone() };
        spec.env.extend(spec.is_led.then(|| (ROLE.into(), LEADER.into())));
        Some(Program {
            cgroups: &self.handles.cgroups,
            processes: self.setup.process_rlimit.map(|most| u64::from(most) + OWN_THREADS),
            inherited: spec.inherited.as_deref().copied(),
            ..Program::new((file, spec.argv), spec.env, spec.cwd, fds.try_into().ok()?, spec.attachment)?
        })
    }
}

/// The command lines of the processes that no running command accounts for. With none, it costs one call.
fn left_running() -> Vec<String> {
    let began = Instant::now();
    while began.elapsed() < LAST_MOMENTS {
        match rustix::process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => std::thread::sleep(Duration::from_millis(1)),
            Err(_) => return Vec::new(),
        }
    }
    let members = processes::descendants(std::process::id() as i32);
    // What these have started goes with them.
    let tops = members.iter().filter(|member| member.parent == std::process::id() as i32);
    let leader = |top| {
        // A shell that only waits has its parent's command line, which says little.
        let child = |parent: &&processes::Member| {
            let is_copy = processes::is_unchanged_fork(parent.pid);
            members.iter().find(|member| is_copy && member.parent == parent.pid)
        };
        std::iter::successors(Some(top), child).last()
    };
    let line =
        |pid| processes::arguments(pid).join("\0".as_ref()).to_string_lossy().chars().take(LONGEST_LINE).collect();
    let lines = tops.filter_map(leader).map(|member| line(member.pid));
    // One that has ended has none.
    lines.filter(|line: &String| !line.is_empty()).take(MOST_NAMED).collect()
}

/// A command's session and group, and whatever still descends from a member of them.
fn family(pid: i32) -> Vec<processes::Member> {
    let mut known = std::collections::HashSet::from([pid]);
    let mut members = processes::descendants(std::process::id() as i32);
    // Parents come first.
    members.retain(|member| {
        (member.session == pid || member.group == pid || known.contains(&member.parent)) && known.insert(member.pid)
    });
    members
}

/// The leaders of other sessions in a command's family. Once their parents have ended, nothing shows whose they are.
fn strays(pid: i32) -> impl Iterator<Item = (i32, OwnedFd)> {
    let held = |pid| rustix::process::pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok();
    let leaders = family(pid).into_iter().filter(|member| member.session == member.pid).take(MOST_STRAYS);
    leaders.filter_map(move |member| Some((member.pid, held(member.pid)?)))
}

fn has_ended(process: &OwnedFd) -> bool {
    rustix::event::poll(&mut [PollFd::new(process, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

/// With its family.
fn kill(pid: i32) {
    let _ = signals::send(-pid, libc::SIGSTOP);
    let doomed = family(pid).into_iter().map(|member| member.pid);
    doomed.chain([pid, -pid]).for_each(|target| _ = signals::send(target, libc::SIGKILL));
}
