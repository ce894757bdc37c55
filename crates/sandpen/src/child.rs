//! A command that has been started.

use std::io::{self, PipeReader, PipeWriter, Read};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use crate::backend::{Job, Process, Running};
use crate::{Error, Outcome};

/// How long a command that is out of time gets to end by itself, and then to die.
const GRACE: Duration = Duration::from_secs(1);
const TERMINATE: i32 = 15;

/// A running command, shaped like [`std::process::Child`]. Dropping it leaves the command running until the sandbox ends.
pub struct Child {
    /// The pipe to its standard input, if one was asked for.
    pub stdin: Option<PipeWriter>,
    /// The pipe from its standard output, if one was asked for.
    pub stdout: Option<PipeReader>,
    /// The pipe from its standard error, if one was asked for.
    pub stderr: Option<PipeReader>,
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
        let process: Arc<dyn Process> = running.session.spawn(job(entry.1))?.into();
        let mut child = Self {
            stdin: None,
            stdout: None,
            stderr: None,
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
                    thread::sleep(time.saturating_sub(began.elapsed()));
                    true
                }
            };
            if deadline.is_some() && passes(time) {
                timed_out.store(true, Ordering::SeqCst);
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

    /// Waits for the command to end, after closing its input. What it left in the background lives on.
    pub fn wait(&mut self) -> Result<Outcome, Error> {
        self.stdin = None;
        self.wait_until(None)?.ok_or_else(Error::ended)
    }

    /// The outcome, if the command has ended.
    pub fn try_wait(&mut self) -> Result<Option<Outcome>, Error> {
        self.wait_until(Some(Instant::now()))
    }

    fn wait_until(&mut self, deadline: Option<Instant>) -> Result<Option<Outcome>, Error> {
        if self.outcome.is_none() {
            let status = match self.process.wait(deadline) {
                Err(_) if self.timed_out.load(Ordering::SeqCst) => Some(killed()),
                status => self.entry.0.journal.recorder().check().and(status)?,
            };
            self.outcome = status.map(|status| self.conclude(status));
            if self.outcome.is_some() {
                self.entry.0.journal.recorder().record_exit(self.outcome.as_ref())?;
            }
        }
        Ok(self.outcome.clone())
    }

    fn conclude(&mut self, status: ExitStatus) -> Outcome {
        self.timer.take().map(|timer| timer.send(()));
        let page = self.entry.0.journal.end(self.entry.1);
        Outcome {
            status,
            timed_out: self.timed_out.load(Ordering::SeqCst),
            duration: self.began.elapsed(),
            stdout: Vec::new(),
            stderr: Vec::new(),
            denials: page.denials,
            changed_startup_files: page.changed_startup_files,
        }
    }

    /// Waits for the command to end, and collects what it wrote to its pipes until then.
    pub fn wait_with_output(mut self) -> Result<Outcome, Error> {
        let (running, is_running) = io::pipe().map_err(Error::io("make a pipe"))?;
        let (stdout, stderr) = (self.stdout.take(), self.stderr.take());
        thread::scope(|scope| {
            let collect = |pipe: Option<PipeReader>| {
                let running = &running;
                thread::Builder::new()
                    .spawn_scoped(scope, move || pipe.map_or(Ok(Vec::new()), |pipe| collect(pipe, running)))
            };
            let collectors = [collect(stdout), collect(stderr)];
            let outcome = self.wait();
            drop(is_running);
            let [stdout, stderr] = collectors.map(|collector| {
                let collected =
                    collector.and_then(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
                collected.map_err(Error::io("read the command's output"))
            });
            Ok(Outcome { stdout: stdout?, stderr: stderr?, ..outcome? })
        })
    }
}

/// A process in the background may hold the pipe for ever, so this stops with what is in it when `running` closes.
#[cfg(unix)]
fn collect(mut pipe: PipeReader, running: &PipeReader) -> io::Result<Vec<u8>> {
    use rustix::event::{PollFd, PollFlags};
    let mut bytes = Vec::new();
    loop {
        let mut ready = [PollFd::new(&pipe, PollFlags::IN), PollFd::new(running, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
        let ended = !ready[1].revents().is_empty();
        let waiting = rustix::io::ioctl_fionread(&pipe)?;
        pipe.by_ref().take(waiting).read_to_end(&mut bytes)?;
        if ended || waiting == 0 {
            return Ok(bytes);
        }
    }
}

#[cfg(not(unix))]
fn collect(mut pipe: PipeReader, _: &PipeReader) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.read_to_end(&mut bytes).map(|_| bytes)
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
