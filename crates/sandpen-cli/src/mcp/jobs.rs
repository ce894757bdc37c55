//! Commands that may outlast the call that started them, and the output that the model has yet to read.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use sandpen::{Child, Control, Denial, Error, Outcome, Sandbox, Stream};
use sandpen_policy::text::printable;

use super::excerpt::Excerpt;
use super::lock;

/// Of those that run, and of those that have ended.
pub const MOST_JOBS: usize = 64;
const LONGEST_LINE: usize = 200;

pub struct Job {
    pub line: String,
    pub sandbox: Arc<Sandbox>,
    pub control: Control,
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    unread: [Excerpt; 2],
    last_line: Option<String>,
    end: Option<Result<Outcome, Arc<Error>>>,
    /// How often the sandbox had denied each target when the model last looked.
    denied: HashMap<(String, String), u64>,
}

/// What has happened since the last look.
pub struct News {
    pub stdout: String,
    pub stderr: String,
    /// Until its end they can't be told from those of other commands.
    pub denials: Vec<Denial>,
    pub end: Option<Result<Outcome, Arc<Error>>>,
}

impl Job {
    /// `denied` is what the sandbox had denied before the command started.
    pub fn follow(line: String, sandbox: &Arc<Sandbox>, child: Child, denied: Vec<Denial>) -> io::Result<Arc<Self>> {
        let denied = denied.into_iter().map(|denial| ((denial.target, denial.rule), denial.count)).collect();
        let (state, control) = (State { denied, ..State::default() }.into(), child.control());
        let job = Arc::new(Self { line, sandbox: sandbox.clone(), control, state, ended: Condvar::new() });
        let followed = job.clone();
        let follow = move || {
            let end = child.wait_streaming(|stream, bytes| followed.add(stream, bytes));
            lock(&followed.state).end = Some(end.map_err(Arc::new));
            followed.ended.notify_all();
        };
        std::thread::Builder::new().spawn(follow).inspect_err(|_| job.control.kill())?;
        Ok(job)
    }

    fn add(&self, stream: Stream, bytes: &[u8]) {
        let line = bytes.trim_ascii_end().rsplit(|byte| b"\r\n".contains(byte)).next().filter(|line| !line.is_empty());
        let line = line.map(|line| printable(&String::from_utf8_lossy(&line[..line.len().min(LONGEST_LINE)])));
        let mut state = lock(&self.state);
        state.unread[usize::from(stream == Stream::Stderr)].add(bytes);
        state.last_line = line.or(state.last_line.take());
    }

    pub fn last_line(&self) -> Option<String> {
        lock(&self.state).last_line.clone()
    }

    pub fn is_running(&self) -> bool {
        lock(&self.state).end.is_none()
    }

    /// Until it ends, the time is up, or nobody waits any more.
    pub fn wait(&self, time: Duration, is_cancelled: impl Fn() -> bool) {
        let (began, mut state) = (Instant::now(), lock(&self.state));
        while state.end.is_none() && began.elapsed() < time && !is_cancelled() {
            let slice = time.saturating_sub(began.elapsed()).min(Duration::from_secs(1));
            state = self.ended.wait_timeout(state, slice).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub fn take_news(&self) -> News {
        let state = &mut *lock(&self.state);
        let [stdout, stderr] = state.unread.each_mut().map(|unread| unread.take(state.end.is_some()));
        let denials = match &state.end {
            Some(end) => end.iter().flat_map(|outcome| outcome.denials.clone()).collect(),
            None => {
                let since = |mut denial: Denial| {
                    let before = state.denied.insert((denial.target.clone(), denial.rule.clone()), denial.count);
                    denial.count = denial.count.saturating_sub(before.unwrap_or(0));
                    (denial.count > 0).then_some(denial)
                };
                self.sandbox.denials().into_iter().filter_map(since).collect()
            }
        };
        News { stdout, stderr, denials, end: state.end.clone() }
    }
}

/// The jobs that have a number.
#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<u64, Arc<Job>>>);

impl Jobs {
    pub fn add(&self, job: Arc<Job>) -> u64 {
        let mut jobs = lock(&self.0);
        let number = jobs.last_key_value().map_or(1, |(last, _)| last + 1);
        let ended: Vec<_> = jobs.iter().filter(|(_, job)| !job.is_running()).map(|(&number, _)| number).collect();
        ended.iter().rev().skip(MOST_JOBS - 1).for_each(|old| _ = jobs.remove(old));
        jobs.insert(number, job);
        number
    }

    pub fn all(&self) -> BTreeMap<u64, Arc<Job>> {
        lock(&self.0).clone()
    }
}
