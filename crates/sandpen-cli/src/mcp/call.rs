//! A tool call on a thread of its own, and the questions that it puts to the person.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use rmcp::model::{CallToolResult, ElicitResult, ElicitationAction};
use sandpen::{Answer, Question};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::jobs::Job;

/// Dropping it before its result ends the command that it has started.
pub struct Call {
    events: UnboundedReceiver<Event>,
    job: Option<Watched>,
}

pub enum Step {
    Question(Question, Reply),
    Done(CallToolResult),
}

enum Event {
    Watching(Watched),
    Step(Step),
}

struct Watched {
    job: Arc<Job>,
    ends_with_call: bool,
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.ends_with_call.then(|| self.job.control.kill());
    }
}

/// A tool's way back to its call.
#[derive(Clone)]
pub struct Caller {
    events: UnboundedSender<Event>,
    is_unanswered: Arc<AtomicBool>,
    pub began: Instant,
}

impl Caller {
    /// `None` if the client can't ask the person. A question that was left unanswered allows nothing.
    pub fn ask(&self, question: &Question) -> Option<Answer> {
        let (reply, replied) = mpsc::channel();
        let _ = self.events.send(Event::Step(Step::Question(question.clone(), Reply(reply))));
        let answer = replied.recv();
        self.is_unanswered.store(answer.is_err(), Ordering::SeqCst);
        answer.unwrap_or(Some(Answer::No))
    }

    /// The same, for the sandbox to keep.
    pub fn asker(&self) -> impl Fn(&Question) -> Option<Answer> + Send + Sync + 'static {
        let caller = self.clone();
        move |question| caller.ask(question)
    }

    /// Whether the last form was closed without an answer.
    pub fn is_unanswered(&self) -> bool {
        self.is_unanswered.load(Ordering::SeqCst)
    }

    /// The job's last line becomes the call's progress.
    pub fn watch(&self, job: &Arc<Job>, ends_with_call: bool) {
        let _ = self.events.send(Event::Watching(Watched { job: job.clone(), ends_with_call }));
    }

    pub fn is_cancelled(&self) -> bool {
        self.events.is_closed()
    }
}

impl Call {
    pub fn start(tool: impl FnOnce(&Caller) -> CallToolResult + Send + 'static) -> io::Result<Self> {
        let (sender, events) = unbounded_channel();
        std::thread::Builder::new().spawn(move || {
            let caller = Caller { events: sender, is_unanswered: Arc::default(), began: Instant::now() };
            let result = tool(&caller);
            let _ = caller.events.send(Event::Step(Step::Done(result)));
        })?;
        Ok(Self { events, job: None })
    }

    /// `None` if its thread has failed. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Step> {
        loop {
            match self.events.recv().await? {
                Event::Watching(job) => self.job = Some(job),
                Event::Step(step) => {
                    self.job.iter_mut().for_each(|job| job.ends_with_call &= !matches!(step, Step::Done(_)));
                    return Some(step);
                }
            }
        }
    }

    pub fn progress(&self) -> Option<String> {
        self.job.as_ref()?.job.last_line()
    }
}

/// Dropping it leaves the question unanswered.
pub struct Reply(mpsc::Sender<Option<Answer>>);

impl Reply {
    pub fn nobody(self) {
        let _ = self.0.send(None);
    }

    /// Only an accepted form with one of its choices is more than a no.
    pub fn answer(self, result: Option<ElicitResult>) {
        let Some(result) = result.filter(|result| result.action != ElicitationAction::Cancel) else { return };
        let content = result.content.filter(|_| result.action == ElicitationAction::Accept);
        let answer = content.and_then(|content| serde_json::from_value(content.get("answer")?.clone()).ok());
        let _ = self.0.send(answer.or(Some(Answer::No)));
    }
}
