//! The process that starts commands and reaps them. They inherit its Landlock domain and its seccomp filter, so that
//! one command can signal, or connect to, what another left running.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;

use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, WaitOptions};

use super::{Doing, Step, drop_capabilities};
use crate::backend::linux::channel::Channel;
use crate::backend::linux::protocol::{Handles, Order, Progress, Setup, Spec};
use crate::backend::linux::sys::landlock::Ruleset;
use crate::backend::linux::sys::process::{self, Attachment};
use crate::backend::linux::sys::{seccomp, signals};
use crate::backend::linux::{family, filter};

/// The threads of the init and the spawner, which count against the user's limit on processes.
const OWN_THREADS: u64 = 4;

pub fn run(setup: &Setup, handles: &Handles, strict: Option<Ruleset>, init: Channel) {
    let confined = confine(handles, strict, &init);
    let (orders, ordered) = mpsc::channel::<Command>();
    let (started, starts) = mpsc::channel();
    let (filtered, filter_result) = mpsc::channel();
    let mediation = setup.mediation;
    // Only this thread is filtered: the other must be able to end the commands when the broker is dead.
    let starter = move || {
        let filter = filter::build(&mediation);
        let listener = match mediation.kernel.listener {
            true => seccomp::install_with_listener(&filter, mediation.kernel.killable).map(Some),
            false => seccomp::install(&filter).map(|()| None),
        };
        let failed = listener.is_err();
        if filtered.send(listener).is_ok() && !failed {
            ordered.iter().for_each(|mut command| _ = started.send(command.spawn().map(|child| child.id() as i32)));
        }
    };
    let ready = confined.and_then(|children| {
        std::thread::Builder::new().spawn(starter).doing("start a thread")?;
        let listener = filter_result.recv().map_err(io::Error::other).doing("build the seccomp filter")?;
        Ok((children, listener.doing("install the seccomp filter")?))
    });
    let Ok((children, listener)) = ready else {
        let _ = init.send(&ready.map(drop), &[]);
        return;
    };
    if init.send(&Step::Ok(()), &listener.iter().map(AsFd::as_fd).collect::<Vec<_>>()).is_ok() {
        drop(listener);
        let start = |command| {
            orders.send(command).ok().and_then(|()| starts.recv().ok()).unwrap_or(Err(io::ErrorKind::Other.into()))
        };
        let _ = Spawner { setup, handles, start: &start, running: HashMap::new() }.serve(&children, &init);
    }
    family::end_all(setup.has_mounts() || mediation.kernel.landlock >= 6);
}

/// Returns the descriptor that tells of children's changes.
fn confine(handles: &Handles, strict: Option<Ruleset>, init: &Channel) -> Step<OwnedFd> {
    strict.map_or(Ok(()), Ruleset::enforce).doing("enter the commands' Landlock domain")?;
    let kept: Vec<_> =
        handles.cgroups.iter().map(AsFd::as_fd).chain([handles.commands.as_fd(), init.as_fd()]).collect();
    process::close_all_but(&kept).doing("close the broker's descriptors")?;
    drop_capabilities(false)?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid())).doing("adopt orphans")?;
    signals::child_events().doing("watch for children")
}

struct Running {
    id: u64,
    terminal: Option<OwnedFd>,
}

struct Spawner<'a> {
    setup: &'a Setup,
    handles: &'a Handles,
    start: &'a dyn Fn(Command) -> io::Result<i32>,
    running: HashMap<i32, Running>,
}

impl Spawner<'_> {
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
                None => {
                    self.running.remove(&pid).map(|command| (command.id, Progress::Ended { status: status.as_raw() }))
                }
            };
            news.map_or(Ok(()), |news| self.handles.commands.send(&news, &[]))?;
        }
        Ok(())
    }

    fn obey(&mut self, order: Order, fds: Vec<OwnedFd>) -> io::Result<()> {
        let find = |id| self.running.iter().find(|(_, command)| command.id == id).map(|(&pid, command)| (pid, command));
        match order {
            Order::Spawn { id, spec } => {
                let progress = self.spawn(id, &spec, fds);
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
            Order::Kill { id } => find(id).into_iter().for_each(|(pid, _)| kill(pid)),
        }
        Ok(())
    }

    fn spawn(&mut self, id: u64, spec: &Spec, fds: Vec<OwnedFd>) -> Progress {
        let (Ok(streams), [program, arguments @ ..]) = (<[OwnedFd; 3]>::try_from(fds), &spec.argv[..]) else {
            return Progress::NotStarted { errno: libc::EINVAL };
        };
        if !Path::new(&spec.cwd).join(".").is_dir() {
            return Progress::NoFolder;
        }
        let terminal = match spec.attachment {
            Attachment::Job { stream, .. } => streams.get(stream as usize).and_then(|fd| fd.try_clone().ok()),
            _ => None,
        };
        let [input, output, errors] = streams;
        let mut command = Command::new(program);
        command
            .args(arguments)
            .env_clear()
            .envs(spec.env.iter().map(|(name, value)| (name, value)))
            .current_dir(&spec.cwd);
        command.stdin(input).stdout(output).stderr(errors);
        let processes = self.setup.process_rlimit.map(|most| u64::from(most) + OWN_THREADS);
        process::prepare_child(&mut command, spec.attachment, &self.handles.cgroups, processes);
        match (self.start)(command) {
            Ok(pid) => {
                self.running.insert(pid, Running { id, terminal });
                Progress::Started { pid }
            }
            // A folder on PATH that can't be searched turns "not found" into "not permitted".
            Err(error) if error.raw_os_error() == Some(libc::EACCES) && !is_on_path(spec) => {
                Progress::NotStarted { errno: libc::ENOENT }
            }
            Err(error) => Progress::NotStarted { errno: error.raw_os_error().unwrap_or(libc::EINVAL) },
        }
    }
}

fn is_on_path(spec: &Spec) -> bool {
    let program = &spec.argv[0];
    let mut folders =
        spec.env.iter().filter(|(name, _)| name == "PATH").flat_map(|(_, path)| std::env::split_paths(path));
    program.as_encoded_bytes().contains(&b'/')
        || folders.any(|folder| Path::new(&spec.cwd).join(folder).join(program).exists())
}

/// Kills a command's session and group, and whatever still descends from a member of them.
fn kill(pid: i32) {
    let _ = signals::send(-pid, libc::SIGSTOP);
    let mut doomed = std::collections::HashSet::from([pid]);
    // Parents come first.
    for member in family::descendants(std::process::id() as i32) {
        if member.session == pid || member.group == pid || doomed.contains(&member.parent) {
            doomed.insert(member.pid);
        }
    }
    doomed.into_iter().chain([-pid]).for_each(|target| _ = signals::send(target, libc::SIGKILL));
}
