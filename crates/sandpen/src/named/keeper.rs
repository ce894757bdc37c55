//! The process that holds a named sandbox, and runs in it the commands of those who join.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{io, thread};

use rustix::event::{PollFd, PollFlags, Timespec};
use sandpen_confine::channel::Channel;
use sandpen_confine::inherited::Inherited;
use sandpen_confine::sys::process::{self, SingleThreaded};

use super::address::{Address, Folder};
use super::attend::Reachable;
use super::freshness::FirstTerms;
use super::messages::{Ask, Reply, Run};
use crate::backend::Joined;
use crate::{Answer, Builder, Child, DenialKind, Error, ErrorKind, Question, Sandbox, Subject, Terminal, lock};

const IDLE: Duration = Duration::from_secs(3600);
/// For tests: the idle time in milliseconds.
const IDLE_VARIABLE: &str = "SANDPEN_IDLE_MS";

/// One caller's way back. Several threads send on it.
#[derive(Clone)]
struct Line(Arc<(Channel, Mutex<()>)>);

impl Line {
    fn send(&self, reply: &Reply) {
        let _turn = lock(&self.0.1);
        let _ = self.0.0.send(reply, &[]);
    }

    /// For news that the sandbox waits for. A caller that is stopped doesn't read, and gets it at the end.
    fn offer(&self, reply: &Reply) {
        let mut ready = [PollFd::new(&self.0.0, PollFlags::OUT)];
        if rustix::event::poll(&mut ready, Some(&Timespec::default())) == Ok(1) {
            self.send(reply);
        }
    }

    fn receive(&self) -> Option<(Ask, Vec<OwnedFd>)> {
        self.0.0.receive().ok()
    }
}

struct Callers {
    connected: u64,
    commands: u64,
    running: HashMap<u64, Line>,
    last_used: Instant,
}

struct Keeper {
    sandbox: Sandbox,
    reachable: Reachable,
    address: Address,
    options: String,
    terms: FirstTerms,
    /// No command can have more than the first one had.
    inherited: Inherited,
    told_lacks: Mutex<HashSet<String>>,
    callers: Arc<Mutex<Callers>>,
    /// The next command is told.
    notices: Mutex<Vec<String>>,
}

/// Starts the sandbox, and holds it until it is stopped. This is for the program that [`Start`](super::Start) names, which
/// must have one thread. It returns only with an error, which that program then prints to standard error.
pub fn keep(builder: Builder, name: &str, options: &str) -> Error {
    let Some(single) = SingleThreaded::check() else { return Error::confinement("a keeper must have one thread") };
    // Apart from the caller's session and from its descendants, either of which an agent may kill as a whole.
    let serve = || {
        let _ = rustix::process::setsid();
        let Err(error) = Keeper::start(builder, name, options).and_then(Keeper::serve);
        eprintln!("{error}");
        process::exit(1)
    };
    match process::close_all_but(&[]).and_then(|()| single.fork(0, serve)) {
        Ok(_) => process::exit(0),
        Err(errno) => Error::io("start a process")(errno.into()),
    }
}

impl Keeper {
    fn start(mut builder: Builder, name: &str, options: &str) -> Result<Arc<Self>, Error> {
        let callers = Callers { connected: 0, commands: 0, running: HashMap::new(), last_used: Instant::now() };
        let callers = Arc::new(Mutex::new(callers));
        let tell = |callers: Arc<Mutex<Callers>>| {
            move |reply: Reply| {
                let lines: Vec<_> = lock(&callers).running.values().cloned().collect();
                // With several, each learns of its own at its end.
                if let [line] = &lines[..] {
                    line.offer(&reply);
                }
            }
        };
        let (denied, hinted) = (tell(callers.clone()), tell(callers.clone()));
        builder.request.name = Some(name.into());
        // Each caller brings its own way to ask. A file's denial can wait for its command's end.
        let builder = builder.approver(|_| Answer::No).on_hint(move |hint| hinted(Reply::Hinted(hint.clone())));
        let builder = builder.on_denial(move |denial| {
            matches!(denial.kind, DenialKind::Connect | DenialKind::Request)
                .then(|| denied(Reply::Denied(denial.clone())));
        });
        let sandbox = builder.build()?;
        let folder = Folder::make(&sandbox.warden.terms.machine)
            .map_err(Error::io("make sandpen's folder for running sandboxes"))?;
        Ok(Arc::new(Self {
            address: folder.address(sandbox.workspace(), name),
            reachable: Reachable { warden: sandbox.warden.clone(), name: name.into(), started: SystemTime::now() },
            notices: sandbox.notices().to_vec().into(),
            terms: FirstTerms::of(&sandbox.warden)?,
            inherited: Inherited::of_this_process(0),
            told_lacks: Mutex::default(),
            sandbox,
            options: options.into(),
            callers,
        }))
    }

    fn serve(self: Arc<Self>) -> Result<std::convert::Infallible, Error> {
        let listener = self.address.listen().map_err(Error::io("listen for commands"))?;
        let null = File::options().write(true).open("/dev/null").map_err(Error::io("open /dev/null"))?;
        let _ = std::env::set_current_dir("/");
        // The starter waits for this.
        process::replace_fd(rustix::stdio::stderr(), null.as_fd());
        let idle =
            std::env::var(IDLE_VARIABLE).ok().and_then(|text| text.parse().ok()).map_or(IDLE, Duration::from_millis);
        loop {
            let tick = Timespec::try_from(idle / 20).ok();
            if rustix::event::poll(&mut [PollFd::new(&listener, PollFlags::IN)], tick.as_ref()) != Ok(1) {
                self.end_if_idle(idle);
            } else if let Ok((stream, _)) = listener.accept() {
                let keeper = self.clone();
                let _ = thread::Builder::new().spawn(move || keeper.attend(stream));
            }
        }
    }

    fn end_if_idle(&self, idle: Duration) {
        let is_idle = |callers: &Callers| callers.connected == 0 && callers.last_used.elapsed() > idle;
        if is_idle(&lock(&self.callers)) && !self.sandbox.warden.first.session.has_processes() {
            // While this is held, no caller is greeted.
            let callers = lock(&self.callers);
            if is_idle(&callers) {
                self.address.forget();
                self.address.stop_listening();
                self.sandbox.warden.first.session.stop();
                drop(callers);
                self.end();
            }
        }
    }

    fn end(&self) -> ! {
        self.sandbox.end();
        // Those whose commands have just been ended are told so.
        let began = Instant::now();
        while !lock(&self.callers).running.is_empty() && began.elapsed() < Duration::from_secs(1) {
            thread::sleep(Duration::from_millis(1));
        }
        process::exit(0)
    }

    fn attend(&self, stream: UnixStream) {
        let mut callers = lock(&self.callers);
        callers.connected += 1;
        let (commands, running) = (callers.commands, callers.running.len() as u64);
        drop(callers);
        if let Some(channel) = self.reachable.greet(stream, commands, running) {
            self.obey(&Line(Arc::new((channel, Mutex::new(())))));
        }
        lock(&self.callers).connected -= 1;
    }

    fn obey(&self, line: &Line) {
        let mut terminals = Vec::new();
        while let Some((ask, fds)) = line.receive() {
            match ask {
                Ask::Stop => {
                    self.address.stop_listening();
                    self.end()
                }
                Ask::Allow { access, always } => {
                    let reply = self.reachable.allow(access, always);
                    self.terms.note_grant(&self.sandbox.warden);
                    line.send(&reply);
                }
                Ask::Terminal => match self.sandbox.warden.new_terminal() {
                    Ok(leader) => {
                        let _ = line.0.0.send(&Reply::Terminal, &[leader.as_fd()]);
                        terminals.push(Terminal(leader.into()));
                    }
                    Err(error) => line.send(&Reply::Unfit(format!("can make no terminal ({error})"))),
                },
                Ask::Run(run) => {
                    self.run(line, *run, fds);
                    break;
                }
                Ask::Answer(_) | Ask::Signal { .. } => {}
            }
        }
        // The caller may still be reading the command's last output.
        if !terminals.is_empty() {
            let _ = rustix::io::retry_on_intr(|| {
                rustix::event::poll(&mut [PollFd::new(&line.0.0, PollFlags::RDHUP)], None)
            });
        }
        // What it left in the background may write on, and must not wait for a reader.
        for mut terminal in terminals {
            let _ = thread::Builder::new().spawn(move || io::copy(&mut terminal, &mut io::sink()));
        }
    }

    fn run(&self, line: &Line, run: Run, streams: Vec<OwnedFd>) {
        let mut callers = lock(&self.callers);
        callers.commands += 1;
        let number = callers.commands;
        callers.running.insert(number, line.clone());
        drop(callers);
        let reply = match self.spawn(line, run, streams) {
            Ok(Ok((child, withheld))) => self.follow(line, child, withheld),
            Ok(Err(unfit)) => Reply::Unfit(unfit),
            Err(error) if error.kind() == ErrorKind::Ended => Reply::Unfit("had died".into()),
            Err(error) => Reply::Failed(error.kind(), error.to_string()),
        };
        line.send(&reply);
        let mut callers = lock(&self.callers);
        callers.running.remove(&number);
        callers.last_used = Instant::now();
    }

    /// With the names of the variables that may be worth a notice.
    fn spawn(
        &self,
        line: &Line,
        run: Run,
        streams: Vec<OwnedFd>,
    ) -> Result<Result<(Child, Vec<String>), String>, Error> {
        let (warden, name) = (&self.sandbox.warden, &self.reachable.name);
        if run.options.is_some_and(|options| options != self.options) {
            let problem = format!(
                "sandbox {name} was started with other policy options; give the same or none, or first run `sandpen stop {name}`"
            );
            return Err(Error::new(ErrorKind::Policy, problem));
        }
        let fit = match self.terms.fit(warden, run.env.into_iter().collect(), &run.argv)? {
            Ok(fit) => fit,
            Err(why) => return Ok(Err(why)),
        };
        lock(&self.notices).extend(fit.notices);
        let mut lacks = run.inherited.beyond(&self.inherited);
        lacks.retain(|lack| lock(&self.told_lacks).insert(lack.clone()));
        if !lacks.is_empty() {
            let lacks = lacks.join(" and ");
            let notice = format!(
                "this sandbox began with {lacks}, which its commands keep; for a new one, run `sandpen stop {name}`"
            );
            lock(&self.notices).push(notice);
        }
        let (Some(program), Ok([input, output, errors])) = (run.argv.first(), <[OwnedFd; 3]>::try_from(streams)) else {
            return Err(Error::new(ErrorKind::Io, "the command came without its streams"));
        };
        let mut command = self.sandbox.command(program);
        let (asking, telling) = (line.clone(), line.clone());
        command.launch.env = fit.env;
        let on_stop = Arc::new(move |signal| telling.offer(&Reply::Stopped(signal)));
        command.launch.joined = Some(Joined { inherited: run.inherited, has_terminal: run.has_terminal, on_stop });
        command.args(&run.argv[1..]).current_dir(run.cwd).stdin(input).stdout(output).stderr(errors);
        command.ask_with(move |Question { subject, reason, .. }| {
            let Subject::Command(line) = subject else { return None };
            asking.send(&Reply::Question { line: line.clone(), reason: reason.clone() });
            if let Some((Ask::Answer(answer), _)) = asking.receive() { answer } else { Some(Answer::No) }
        });
        command.spawn().map(|child| Ok((child, fit.withheld)))
    }

    /// A caller that is killed takes its command along, as a launcher does.
    fn follow(&self, line: &Line, mut child: Child, withheld: Vec<String>) -> Reply {
        let (backend, unenforced) = (self.sandbox.backend(), self.sandbox.unenforced());
        line.send(&Reply::Started { backend, unenforced, notices: std::mem::take(&mut lock(&self.notices)), withheld });
        let (control, orders, (running, has_ended)) = (child.control(), line.clone(), mpsc::channel::<()>());
        let steer = move || {
            while let Some((Ask::Signal { signal, group }, _)) = orders.receive() {
                control.pass_on(signal, group);
            }
            (has_ended.try_recv() == Err(mpsc::TryRecvError::Empty)).then(|| control.kill())
        };
        let steered =
            thread::Builder::new().spawn(steer).inspect_err(|_| child.kill()).map_err(Error::io("start a thread"));
        let outcome = steered.and_then(|_| child.wait());
        drop(running);
        match outcome {
            Ok(outcome) => {
                let fix = super::grantable(self.sandbox.plan(), &outcome.denials, &outcome.hints);
                Reply::Ended(Box::new(outcome.into()), fix)
            }
            Err(error) if error.kind() == ErrorKind::Ended => {
                let why = "it was stopped, has died, or was replaced for another command's sake";
                Reply::Failed(error.kind(), format!("sandbox {} has ended: {why}", self.reachable.name))
            }
            Err(error) => Reply::Failed(error.kind(), error.to_string()),
        }
    }
}
