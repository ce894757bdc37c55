//! A running sandbox on Windows: one token and one job, and a job inside that for each command.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::OwnedHandle;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sandpen_policy::{Backend, Plan, TEMP};

use super::command_line::{self, Wide};
use super::entries::{self, Entry, Kind};
use super::ledger;
use super::sys::process::{self, Interrupts, JobObject, Start};
use super::sys::{security, system_folder};
use crate::backend::{self, Context, Job, Process, Running, Unavailable, accept_gaps, unmounted};
use crate::caches::{self, TempTree};
use crate::denials::Journal;
use crate::egress::{Egress, Network};
use crate::{Error, lock};

/// How long ended processes get to let go of the temp folder.
const PATIENCE: Duration = Duration::from_secs(5);
const KILL: i32 = 9;

pub fn start(backend: Backend, context: &Context) -> Result<Result<Running, Unavailable>, Error> {
    let mut plan = context.plan(backend, false)?;
    let gaps = super::gaps(&plan);
    let warning = super::warning(&plan);
    accept_gaps(&mut plan, gaps, context)
        .map_err(|error| Error::new(error.kind(), format!("{warning}. As it is, {error}")))?;
    plan.notices.push(warning);
    plan.history.enabled = false;
    super::tools::lead(&mut plan);
    plan.notices.extend(plan.trace_reads.then(|| "the windows back end sees no reads, so none is traced".into()));
    let Some(claim) = caches::prepare(&plan) else {
        return Ok(Err(Unavailable(format!("{} can't be written", plan.cache_root.display()))));
    };
    plan.without_overlays();
    caches::make_scratch(&mut plan);
    let run = unmounted::run_folder(&mut plan, context).map_err(Error::io("make a temp folder"))?;
    let temp = run.path().join(TEMP);
    plan.env.extend(["TEMP", "TMP"].map(|name| (name.into(), temp.clone().into())));
    let (egress, files) = Egress::prepare(&mut plan, context, Network::Shared, run.path())?;
    // Every file can be read anyway. What a tool needs is its settings beside its private cache.
    let files = [settings_in_link_caches(&plan), unmounted::finish_plan(&mut plan, run.path(), files)].concat();
    if let Some(folder) = plan.binary.clone().as_ref().and_then(|binary| Path::new(binary).parent()) {
        plan.extend_path(folder);
    }
    unmounted::furnish(&plan, &files, Some(&claim.in_use), || ()).map_err(Error::io("make the private folders"))?;
    let entries = entries::of(&plan.rules, &plan.home)?;
    let held = entries.iter().filter(|entry| matches!(entry.kind, Kind::Write | Kind::Protect | Kind::Pin));
    let own = entries.iter().find(|entry| entry.kind == Kind::Write && entry.path == temp);
    let own = own.ok_or_else(|| Error::confinement(format!("the policy denies the temp folder {}", temp.display())))?;
    let token =
        security::restricted_token(held.map(|entry| &entry.sid), &own.sid).map_err(Error::io("restrict a token"))?;
    let job = JobObject::limited(plan.memory, plan.processes).map_err(Error::io("make a job object"))?;
    let system = system_folder().map_err(Error::io("find the system folder"))?;
    let journal = Arc::new(Journal::new(plan));
    let open = Some(Open { entries, has_stopped: false, run, _in_use: claim.in_use }).into();
    let session = Session { token, job, system, journal: journal.clone(), open };
    Ok(Ok(Running { session: Box::new(session), journal, egress: egress.into() }))
}

fn settings_in_link_caches(plan: &Plan) -> Vec<(PathBuf, Vec<u8>)> {
    let in_link_cache = |path: &Path| {
        let link_cache = plan.link_caches.iter().find(|link_cache| path.parent() == Some(&link_cache.source))?;
        Some(link_cache.path.join(path.file_name()?))
    };
    plan.shown_files.iter().filter_map(|file| Some((in_link_cache(&file.path)?, file.content.clone()))).collect()
}

/// Reads what the launcher of the sandbox around this process wrote when it last started a command.
pub fn open_status(file: &Path) -> io::Result<File> {
    File::open(file)
}

struct Session {
    token: OwnedHandle,
    job: JobObject,
    system: PathBuf,
    journal: Arc<Journal>,
    /// `None` once the sandbox has been closed.
    open: Mutex<Option<Open>>,
}

struct Open {
    /// Those that are still to be made. That waits for the first command, so that `describe` changes no file.
    entries: BTreeSet<Entry>,
    has_stopped: bool,
    run: TempTree,
    _in_use: File,
}

fn wide(text: impl AsRef<OsStr>) -> Wide {
    text.as_ref().encode_wide().collect()
}

/// The current directory is searched only for a name with a path in it. Whatever is found runs confined.
fn locate(program: &OsStr, job: &Job) -> Option<PathBuf> {
    let variable =
        |name: &str| job.env.iter().rfind(|(other, _)| other.eq_ignore_ascii_case(name)).map(|(_, value)| value);
    let names = command_line::file_names(program.to_str()?, variable("PATHEXT").and_then(|value| value.to_str()));
    let folders: Vec<_> = match Path::new(program).components().count() {
        1 => std::env::split_paths(variable("PATH")?).filter(|folder| folder.is_absolute()).collect(),
        _ => vec![job.cwd.clone()],
    };
    let found =
        folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name))).find(|file| file.is_file());
    std::path::absolute(found?).ok()
}

impl backend::Session for Session {
    fn spawn(&self, job: Job) -> Result<Box<dyn Process>, Error> {
        let mut open = lock(&self.open);
        let open = open.as_mut().filter(|open| !open.has_stopped).ok_or_else(Error::ended)?;
        if job.own_terminal {
            return Err(Error::confinement("the windows back end can't give a command a terminal of its own"));
        }
        if !job.cwd.is_dir() {
            return Err(Error::confinement(format!("the sandbox has no folder {} to start in", job.cwd.display())));
        }
        if !open.entries.is_empty() {
            ledger::apply(&self.journal.plan.cache_root, &open.entries, &mut security::edit_list)
                .map_err(|cause| Error::confinement(format!("cannot change the permissions of {cause}")))?;
            open.entries.clear();
        }
        process::ensure_console().map_err(Error::io("make a console"))?;
        let _ = fs::write(open.run.path().join(sandpen_policy::STATUS_SOCKET), self.journal.status());
        let (name, arguments) = job.argv.split_first().map_or((OsStr::new(""), &[][..]), |(name, rest)| (name, rest));
        let started = self.start(name, arguments, &job).map_err(|cause| Error::not_started(name, cause))?;
        Ok(Box::new(started))
    }

    fn socket(&self, _: bool, _: bool) -> io::Result<crate::stdio::SocketHandle> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "the sandbox has the host's network"))
    }

    fn stop(&self) {
        lock(&self.open).iter_mut().for_each(|open| open.has_stopped = true);
        self.job.end(KILL);
    }

    fn close(&self) {
        let open = lock(&self.open).take();
        self.job.end(KILL);
        let deadline = Instant::now() + PATIENCE;
        while open.is_some() && !self.job.is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Session {
    fn start(&self, name: &OsStr, arguments: &[OsString], job: &Job) -> io::Result<Command> {
        let program = wide(locate(name, job).ok_or(io::ErrorKind::NotFound)?);
        let line = command_line::line(&program, &arguments.iter().map(wide).collect::<Vec<_>>())?;
        let own_job = JobObject::new()?;
        let interrupts = job.foreground.then(Interrupts::leave_to_the_command).transpose()?;
        let process = process::start(Start {
            token: &self.token,
            jobs: [&self.job, &own_job],
            program: if command_line::is_script(&program) { wide(self.system.join("cmd.exe")) } else { program },
            line,
            environment: command_line::environment(job.env.iter().map(|(name, value)| (wide(name), wide(value))))?,
            folder: wide(&job.cwd),
            streams: &job.streams,
        })?;
        Ok(Command { process, job: own_job, interrupts: interrupts.into() })
    }
}

struct Command {
    process: OwnedHandle,
    job: JobObject,
    interrupts: Mutex<Option<Interrupts>>,
}

impl Process for Command {
    fn wait(&self, deadline: Option<Instant>) -> Result<Option<ExitStatus>, Error> {
        let status = process::wait(&self.process, deadline).map_err(Error::io("wait for the command"))?;
        Ok(status.inspect(|_| drop(lock(&self.interrupts).take())))
    }

    fn is_running(&self) -> bool {
        matches!(process::wait(&self.process, Some(Instant::now())), Ok(None))
    }

    /// Windows has no signals. Those that end a process by default end the command; the others are dropped.
    fn signal(&self, signal: i32) {
        if matches!(signal, 1 | 2 | 3 | KILL | 15) {
            self.job.end(signal);
        }
    }

    fn kill(&self) {
        self.job.end(KILL);
    }
}
