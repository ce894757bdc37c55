//! Running a command in a named sandbox, which is started or replaced if need be.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use sandpen_confine::channel::Channel;
use sandpen_confine::inherited::Inherited;
use sandpen_policy::files::{Existing, write_whole};
use sandpen_policy::{Machine, Request};
use serde::{Deserialize, Serialize};

use super::address::{self, Address, Folder};
use super::messages::{Ask, Reply, Run};
use super::streams::Copiers;
use crate::backend::linux::foreground::{Foreground, Steer};
use crate::backend::linux::runtime;
use crate::{Backend, Denial, Error, ErrorKind, Guarantee, Hint, Outcome, Question, Subject, lock};

/// A sandbox that keeps dying is not started for ever.
const MOST_TRIES: usize = 4;

/// How a named sandbox's keeper is started: this program again, with these arguments. It then calls [`keep`](super::keep).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    /// Without the program's name.
    pub arguments: Vec<OsString>,
    /// Where relative paths among them start.
    pub cwd: OsString,
}

/// It outlasts a keeper that is killed, so that the next has the same policy.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    has_options: bool,
    start: Start,
}

/// A command for a named sandbox. This process stands for it, as with [`Command::foreground`](crate::Command::foreground).
#[derive(Debug)]
pub struct Joining {
    /// Of the sandbox.
    pub name: String,
    /// Only its workspace and its folder to start in count here.
    pub request: Request,
    /// The policy options in any form that is equal for equal ones. `None` takes the sandbox as it is.
    pub options: Option<String>,
    /// For a new sandbox.
    pub start: Start,
    /// The program and its arguments.
    pub argv: Vec<OsString>,
}

/// What happens before a joined command ends.
#[derive(Debug)]
#[non_exhaustive]
pub enum Told<'a> {
    /// Something that the user should know.
    Notice(&'a str),
    /// The command is running.
    Started {
        /// The sandbox's.
        backend: Backend,
        /// See [`Sandbox::unenforced`](crate::Sandbox::unenforced).
        unenforced: &'a [Guarantee],
    },
    /// A connection of some command in the sandbox was denied.
    Denial(&'a Denial),
    /// See [`Builder::on_hint`](crate::Builder::on_hint).
    Hint(&'a Hint),
    /// See [`grantable`](super::grantable).
    Grantable(&'a [String]),
}

/// How a joined command ended.
#[derive(Debug)]
#[non_exhaustive]
pub struct Joined {
    /// The real path of the workspace.
    pub workspace: PathBuf,
    /// As for any command.
    pub outcome: Outcome,
}

#[derive(Clone)]
struct Keeper(Arc<(Channel, Mutex<()>)>);

impl Keeper {
    fn ask(&self, ask: &Ask, fds: &[OwnedFd]) {
        let _turn = lock(&self.0.1);
        // If it is gone, the next reply says so.
        let _ = self.0.0.send(ask, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    }

    fn hear(&self) -> Result<(Reply, Vec<OwnedFd>), Error> {
        self.0.0.receive().or(Err(Error::ended()))
    }
}

impl Steer for Keeper {
    fn signal(&self, signal: i32, group: bool) {
        self.ask(&Ask::Signal { signal, group }, &[]);
    }

    /// Its terminal is its own.
    fn give_terminal(&self) {}
}

impl Joining {
    /// Runs it to its end.
    pub fn run(self, mut tell: impl FnMut(Told)) -> Result<Joined, Error> {
        if !address::is_name(&self.name) {
            let problem =
                "a sandbox's name has up to 100 letters, digits, dots, dashes or underscores, and not only digits";
            return Err(Error::new(ErrorKind::Policy, problem));
        }
        let machine = Machine::current()?;
        let workspace = sandpen_policy::workspace(&machine, &self.request)?;
        let cwd = match &self.request.cwd {
            Some(named) => sandpen_policy::resolve(&machine.cwd.join(machine.expand(named))).path,
            None => if machine.cwd.starts_with(&workspace) { &machine.cwd } else { &workspace }.clone(),
        };
        let folder = Folder::make(&machine).map_err(|cause| {
            Error::confinement(format!("a named sandbox needs {}: {cause}", machine.running_dir().display()))
        })?;
        let (address, mut unfit) = (folder.address(&workspace, &self.name), None);
        for _ in 0..MOST_TRIES {
            let keeper = Keeper(Arc::new((self.reach(&address, unfit.take(), &mut tell)?, Mutex::new(()))));
            let run = Run {
                argv: self.argv.clone(),
                env: machine.env.clone().into_iter().collect(),
                cwd: cwd.clone().into(),
                inherited: Inherited::of_this_process(runtime::umask()),
                options: self.options.clone(),
                has_terminal: false,
            };
            let of_withheld = |names: &[String]| {
                let notice = sandpen_policy::withheld_notice(names, &machine, &self.argv)?;
                Some(format!("{notice}, after `sandpen stop {}`", self.name))
            };
            match converse(&keeper, run, of_withheld, &mut tell)? {
                Ok(outcome) => return Ok(Joined { workspace, outcome }),
                Err(why) => {
                    unfit = Some((why, rustix::net::sockopt::socket_peercred(&keeper.0.0).ok().map(|it| it.pid)))
                }
            }
        }
        let why = unfit.map(|(why, _)| why).unwrap_or_default();
        Err(Error::confinement(format!("sandbox {} {why}, and so did each new one", self.name)))
    }

    /// `unfit` is why the keeper with that id must go.
    fn reach(
        &self,
        address: &Address,
        unfit: Option<(String, Option<rustix::process::Pid>)>,
        tell: &mut impl FnMut(Told),
    ) -> Result<Channel, Error> {
        if let Some(Ok(Some(channel))) = unfit.is_none().then(|| address.greet()) {
            return Ok(channel);
        }
        let _turn = address.take_turn().map_err(Error::io("wait for another sandbox to start"))?;
        let pid = |channel: &Channel| rustix::net::sockopt::socket_peercred(channel).ok().map(|peer| peer.pid);
        let why = match (address.greet(), unfit) {
            (Ok(Some(channel)), Some((why, old))) if pid(&channel) == old => why,
            // Another caller was faster.
            (Ok(Some(channel)), _) => return Ok(channel),
            (Ok(None), _) => "was started by another version of sandpen".into(),
            (Err(cause), _) if cause.kind() == io::ErrorKind::WouldBlock => "did not answer".into(),
            (Err(_), _) => "had died".into(),
        };
        address.stop().map_err(Error::io("stop the old sandbox"))?;
        let earlier = std::fs::read(address.record()).ok().map(|bytes| serde_json::from_slice::<Record>(&bytes));
        let start = match (&earlier, &self.options) {
            (Some(Ok(Record { has_options: true, start, .. })), None) => start,
            (Some(Err(_)), None) => {
                let problem =
                    format!("sandbox {} {why}, and its options are lost; give them again, such as --mode", self.name);
                return Err(Error::new(ErrorKind::Policy, problem));
            }
            _ => &self.start,
        };
        let has_options = self.options.is_some() || matches!(earlier, Some(Ok(Record { has_options: true, .. })));
        if !std::path::Path::new(&start.cwd).is_dir() {
            let (name, folder) = (&self.name, start.cwd.display());
            let fix = format!("give them again, or drop them with `sandpen stop {name}`");
            return Err(Error::new(
                ErrorKind::Policy,
                format!("sandbox {name} {why}, and its options start from {folder}, which is gone; {fix}"),
            ));
        }
        start_keeper(address, &Record { version: 1, has_options, start: start.clone() })
            .inspect_err(|_| _ = earlier.is_none().then(|| address.forget()))?;
        if earlier.is_some() {
            let name = &self.name;
            tell(Told::Notice(&format!(
                "sandbox {name} {why}, so this is a new one, without its temp files, servers and grants"
            )));
        }
        address.greet().ok().flatten().ok_or_else(Error::ended)
    }
}

fn start_keeper(address: &Address, record: &Record) -> Result<(), Error> {
    let run = || {
        write_whole(&address.record(), &serde_json::to_vec(record)?, Existing::Refresh)?;
        // By its name, which it needs to put itself on PATH inside.
        let mut program = Command::new(std::env::current_exe()?);
        program.args(&record.start.arguments).current_dir(&record.start.cwd);
        let mut keeper = program.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
        let mut last_words = String::new();
        keeper.stderr.take().map(|mut words| words.read_to_string(&mut last_words));
        // Where SIGCHLD is ignored, there is nothing to wait for.
        let _ = keeper.wait();
        io::Result::Ok(last_words)
    };
    let last_words = run().map_err(Error::io("start the sandbox's keeper"))?;
    match last_words.trim().trim_start_matches("sandpen: ") {
        "" => Ok(()),
        why => Err(Error::confinement(why)),
    }
}

/// The inner error says why this sandbox can't run it.
fn converse(
    keeper: &Keeper,
    mut run: Run,
    of_withheld: impl Fn(&[String]) -> Option<String>,
    tell: &mut impl FnMut(Told),
) -> Result<Result<Outcome, String>, Error> {
    let inherited =
        |stream| crate::Stdio::inherit().open(stream).map(|(end, _)| end).map_err(Error::io("open a stream"));
    let mut streams = [inherited(0)?, inherited(1)?, inherited(2)?];
    let mut terminals = Vec::new();
    // One for keys and one for the screen, in case they must be kept apart.
    let is_on_terminal = streams.each_ref().map(rustix::termios::isatty);
    for _ in [is_on_terminal[0], is_on_terminal[1] || is_on_terminal[2]].into_iter().filter(|&is_needed| is_needed) {
        keeper.ask(&Ask::Terminal, &[]);
        match keeper.hear()? {
            (Reply::Unfit(why), _) => return Ok(Err(why)),
            (_, fds) => terminals.extend(fds),
        }
    }
    let new_terminal = || terminals.first().ok_or(io::ErrorKind::NotFound)?.try_clone();
    let foreground = Foreground::new(&mut streams, Some(&new_terminal));
    let mut foreground = Some(foreground.map_err(Error::io("take over signals and the terminal"))?);
    run.has_terminal = foreground.as_ref().is_some_and(Foreground::is_relayed);
    let copiers = (!run.has_terminal).then(|| Copiers::replace(terminals, &mut streams));
    let mut copiers = copiers.transpose().map_err(Error::io("stand in for the terminal"))?;
    keeper.ask(&Ask::Run(run.into()), &streams);
    drop(streams);
    let mut attended: Option<Arc<Foreground>> = None;
    loop {
        match keeper.hear().map(|(reply, _)| reply) {
            Ok(Reply::Unfit(why)) => return Ok(Err(why)),
            Ok(Reply::Question { line, reason }) => {
                let answer = crate::approval::ask_on_terminal(&Question::new(Subject::Command(line), &reason));
                keeper.ask(&Ask::Answer(answer), &[]);
            }
            Ok(Reply::Started { backend, unenforced, notices, withheld }) => {
                notices.iter().chain(&of_withheld(&withheld)).for_each(|notice| tell(Told::Notice(notice)));
                tell(Told::Started { backend, unenforced: &unenforced });
                let started = copiers.iter_mut().try_for_each(Copiers::start);
                let mut attend = || foreground.take().map(|foreground| foreground.attend(keeper.clone())).transpose();
                attended = started.and_then(|()| attend()).map_err(Error::io("start a thread"))?;
            }
            Ok(Reply::Denied(denial)) => tell(Told::Denial(&denial)),
            Ok(Reply::Hinted(hint)) => tell(Told::Hint(&hint)),
            Ok(Reply::Stopped(signal)) => attended.iter().for_each(|foreground| foreground.stopped(signal, keeper)),
            Ok(Reply::Allowed(_) | Reply::Terminal) => {}
            last => {
                let outcome = match last {
                    Ok(Reply::Ended(ended, fix)) => {
                        fix.iter().for_each(|fix| tell(Told::Grantable(fix)));
                        Ok(ended.outcome())
                    }
                    Ok(Reply::Failed(kind, message)) => Err(Error::new(kind, message)),
                    _ => Err(Error::ended()),
                };
                copiers.into_iter().for_each(Copiers::finish);
                attended
                    .iter()
                    .for_each(|it| it.ended(outcome.as_ref().ok().and_then(|outcome| outcome.status.signal())));
                return outcome.map(Ok);
            }
        }
    }
}
