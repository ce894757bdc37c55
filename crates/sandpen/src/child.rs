//! A command that has been started.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant, SystemTime};
use std::{fmt, thread};

use crate::approval::Lease;
use crate::backend::{Job, Process, Running};
use crate::explain::{self, Begun};
use crate::stdio::Handle;
use crate::{Denial, Error, ErrorKind, Hint, Outcome, Stream, Terminal, lock, output};

/// How long a command that is out of time gets to end by itself, and then to die.
const GRACE: Duration = Duration::from_secs(1);
const HANG_UP: i32 = 1;
const TERMINATE: i32 = 15;

/// A running command, shaped like [`std::process::Child`]. Dropping it leaves the command running until the sandbox ends.
pub struct Child {
    /// The pipe to its standard input, if one was asked for.
    pub stdin: Option<PipeWriter>,
    /// The pipe from its standard output, if one was asked for.
    pub stdout: Option<PipeReader>,
    /// The pipe from its standard error, if one was asked for.
    pub stderr: Option<PipeReader>,
    /// Its terminal, if one was asked for.
    pub terminal: Option<Terminal>,
    pub(crate) lease: Lease,
    /// In the audit log.
    pub(crate) number: Option<u64>,
    /// The sandbox ends with it.
    pub(crate) is_last: bool,
    begun: Begun,
    process: Arc<dyn Process>,
    entry: Entry,
    began: Instant,
    timed_out: Arc<AtomicBool>,
    /// Dropping it calls the timeout off.
    timer: Option<mpsc::Sender<()>>,
    outcome: Option<Outcome>,
}

/// The command's page in the journal.
struct Entry(Arc<Running>, u64);

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.journal.end(self.1);
    }
}

impl Child {
    pub(crate) fn start(
        running: Arc<Running>,
        job: impl FnOnce(u64) -> Job,
        timeout: Option<Duration>,
    ) -> Result<Self, Error> {
        let entry = Entry(running.clone(), running.journal.begin());
        let began = Instant::now();
        let job = job(entry.1);
        let argv = job.guise.as_ref().map_or(&job.argv, |guise| &guise.like).clone();
        let begun = Begun { argv, cwd: job.cwd.clone(), at: SystemTime::now() };
        let explained = |error: Error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::NotExecutable => {
                let program =
                    Begun { argv: begun.argv.iter().take(1).cloned().collect(), cwd: begun.cwd.clone(), ..begun };
                let hint = guess(&running, &program, &[], &[]).into_iter().next();
                hint.map(|hint| Error::new(error.kind(), format!("cannot run the program: {hint}"))).unwrap_or(error)
            }
            _ => error,
        };
        let process: Arc<dyn Process> = running.session.spawn(job).map_err(explained)?.into();
        let mut child = Self {
            stdin: None,
            stdout: None,
            stderr: None,
            terminal: None,
            lease: Lease::default(),
            number: None,
            is_last: false,
            begun,
            process,
            entry,
            began,
            timed_out: Arc::default(),
            timer: None,
            outcome: None,
        };
        if let Some(time) = timeout {
            child.set_timer(time).inspect_err(|_| child.kill()).map_err(Error::io("start a thread"))?;
        }
        Ok(child)
    }

    /// The limit holds whether or not anyone waits.
    fn set_timer(&mut self, time: Duration) -> io::Result<()> {
        let (timer, called_off) = mpsc::channel();
        let (process, timed_out, running) =
            (self.process.clone(), self.timed_out.clone(), Arc::downgrade(&self.entry.0));
        thread::Builder::new().spawn(move || {
            let deadline = Instant::now().checked_add(time);
            // A child that is dropped unwaited disconnects, and its time still runs out.
            let passes = |time: Duration| {
                let began = Instant::now();
                called_off.recv_timeout(time).is_err() && {
                    while began.elapsed() < time {
                        if !process.is_running() {
                            return false;
                        }
                        thread::sleep(time.saturating_sub(began.elapsed()).min(GRACE));
                    }
                    true
                }
            };
            if deadline.is_some() && passes(time) {
                timed_out.store(true, Ordering::SeqCst);
                process.condemn();
                process.signal(TERMINATE);
                let lingers = passes(GRACE);
                process.kill();
                // A command can stop the process that would kill it. Ending the sandbox needs no help from inside.
                if lingers && passes(3 * GRACE) && process.is_running() {
                    running.upgrade().inspect(|running| running.session.close());
                }
            }
        })?;
        self.timer = Some(timer);
        Ok(())
    }

    /// Ends the command, and the processes that it started.
    pub fn kill(&self) {
        self.process.kill();
    }

    /// Sends a signal to the command's own process.
    pub fn signal(&self, signal: i32) {
        self.process.signal(signal);
    }

    /// A way to do both from another thread.
    pub fn control(&self) -> Control {
        Control(self.process.clone())
    }

    /// Waits for the command to end, after closing its input. What it left in the background lives on.
    pub fn wait(&mut self) -> Result<Outcome, Error> {
        self.stdin = None;
        self.wait_until(None)?.ok_or_else(Error::ended)
    }

    /// The outcome, if the command has ended.
    pub fn try_wait(&mut self) -> Result<Option<Outcome>, Error> {
        self.wait_until(Some(Instant::now()))
    }

    pub(crate) fn wait_until(&mut self, deadline: Option<Instant>) -> Result<Option<Outcome>, Error> {
        if self.outcome.is_none() {
            let status = match self.process.wait(deadline) {
                Err(_) if self.timed_out.load(Ordering::SeqCst) => Some(killed()),
                status => self.entry.0.journal.recorder().check().and(status)?,
            };
            self.outcome = status.map(|status| self.conclude(status));
            if self.outcome.is_some() {
                self.entry.0.journal.recorder().record_exit(self.number, self.outcome.as_ref())?;
            }
        }
        Ok(self.outcome.clone())
    }

    fn conclude(&mut self, status: ExitStatus) -> Outcome {
        self.timer.take().map(|timer| timer.send(()));
        self.lease = Lease::default();
        let was_stopped = self.timed_out.load(Ordering::SeqCst) || explain::was_stopped(status);
        let mut page = self.entry.0.journal.conclude(self.entry.1, was_stopped);
        if !status.success() && !was_stopped {
            page.hints.append(&mut page.suspects);
            page.hints.extend(guess(&self.entry.0, &self.begun, &page.denials, &page.hints));
            page.hints.extend(cfg!(windows).then(|| explain::broken_on_windows(&self.begun.argv)).flatten());
        }
        page.hints.extend(page.left_running.filter(|_| self.is_last && !was_stopped));
        let journal = &self.entry.0.journal;
        let (step, loss) = crate::last_step::among(&journal.plan, &journal.steps.of(Some(self.entry.1)));
        Outcome {
            step,
            loss,
            status,
            timed_out: self.timed_out.load(Ordering::SeqCst),
            duration: self.began.elapsed(),
            stdout: Vec::new(),
            stderr: Vec::new(),
            denials: page.denials,
            hints: page.hints,
            changed_startup_files: page.changed_startup_files,
        }
    }

    /// Waits for the command to end, and collects what it wrote to its pipes or its terminal until then.
    pub fn wait_with_output(self) -> Result<Outcome, Error> {
        let (stdout, stderr) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
        let outcome = self.wait_streaming(|stream, bytes| {
            lock(if stream == Stream::Stdout { &stdout } else { &stderr }).extend_from_slice(bytes);
        })?;
        let [stdout, stderr] = [stdout, stderr].map(|bytes| std::mem::take(&mut *lock(&bytes)));
        Ok(Outcome { stdout, stderr, ..outcome })
    }

    /// The same, but passes each piece on as it comes, from other threads. What the processes that the command left in
    /// the background write after its end is discarded.
    pub fn wait_streaming(mut self, pass_on: impl Fn(Stream, &[u8]) + Sync) -> Result<Outcome, Error> {
        let (running, is_running) = io::pipe().map_err(Error::io("make a pipe"))?;
        let file = |pipe: PipeReader| File::from(Handle::from(pipe));
        // The terminal stays open until the end, or the command would be hung up on for closing its streams.
        let shown = self.terminal.as_ref().map(|terminal| terminal.0.try_clone()).transpose();
        let stdout = shown.map_err(Error::io("read the terminal"))?.or(self.stdout.take().map(file));
        let sources = [(Stream::Stdout, stdout), (Stream::Stderr, self.stderr.take().map(file))];
        thread::scope(|scope| {
            let (running, pass_on) = (&running, &pass_on);
            let followers = sources.map(|(stream, source)| {
                let follow = move |source| output::follow(source, running, |bytes| pass_on(stream, bytes));
                source.map(|source| thread::Builder::new().spawn_scoped(scope, move || follow(source)))
            });
            let outcome = self.wait();
            drop(is_running);
            for follower in followers.into_iter().flatten() {
                let read =
                    follower.and_then(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
                read.map_err(Error::io("read the command's output"))?;
            }
            outcome
        })
    }
}

/// Signals or ends a command from another thread than the one that waits for it. After its end this does nothing.
#[derive(Clone)]
pub struct Control(Arc<dyn Process>);

impl Control {
    /// See [`Child::kill`].
    pub fn kill(&self) {
        self.0.kill();
    }

    /// See [`Child::signal`].
    pub fn signal(&self, signal: i32) {
        self.0.signal(signal);
    }

    /// Sends SIGTERM to the command's process group. Once the command has ended, all that it started is killed.
    pub fn terminate(&self) {
        self.pass_on(TERMINATE, true);
    }

    /// For a signal that the process got which stands for the command. One that asks it to end means all of it.
    pub(crate) fn pass_on(&self, signal: i32, group: bool) {
        matches!(signal, HANG_UP | TERMINATE).then(|| self.0.condemn());
        if group { self.0.signal_group(signal) } else { self.0.signal(signal) }
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.debug_struct("Control").finish_non_exhaustive()
    }
}

fn guess(running: &Running, begun: &Begun, denials: &[Denial], known: &[Hint]) -> Vec<Hint> {
    // A copy, since the init is asked meanwhile, and may be waiting for the thread that keeps the journal.
    let plan = running.journal.with_current(Clone::clone);
    let mut hints = explain::failure(&plan, begun, (denials, known), &|path| running.session.has_entry(path));
    if hints.is_empty() && known.is_empty() && denials.iter().all(|denial| denial.harmless) {
        hints.extend(explain::read_stand_ins(&plan, |path| running.session.has_read_dotenv(path)));
    }
    hints
}

fn killed() -> ExitStatus {
    #[cfg(unix)]
    return std::os::unix::process::ExitStatusExt::from_raw(9);
    #[cfg(windows)]
    return std::os::windows::process::ExitStatusExt::from_raw(1);
}

impl fmt::Debug for Child {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.debug_struct("Child").field("outcome", &self.outcome).finish_non_exhaustive()
    }
}
