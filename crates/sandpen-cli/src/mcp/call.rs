//! A tool call on a thread of its own, and the questions that it puts to the person.

use std::io;
use std::sync::mpsc;

use rmcp::model::{CallToolResult, ElicitRequestParams, ElicitResult, ElicitationAction};
use sandpen::{Answer, Control, Question};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

/// Dropping it ends the call's command.
pub struct Call {
    events: UnboundedReceiver<Event>,
    command: Option<KillOnDrop>,
}

pub enum Step {
    Question(Question, Reply),
    Done(CallToolResult),
}

enum Event {
    Started(KillOnDrop),
    Step(Step),
}

struct KillOnDrop(Control);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}

/// A tool's way back to its call.
#[derive(Clone)]
pub struct Caller(UnboundedSender<Event>);

impl Caller {
    /// `None` if the client can't ask the person.
    pub fn ask(&self, question: &Question) -> Option<Answer> {
        let (reply, replied) = mpsc::channel();
        let _ = self.0.send(Event::Step(Step::Question(question.clone(), Reply(reply))));
        replied.recv().unwrap_or(Some(Answer::No))
    }

    pub fn started(&self, command: Control) {
        let _ = self.0.send(Event::Started(KillOnDrop(command)));
    }
}

impl Call {
    pub fn start(tool: impl FnOnce(&Caller) -> CallToolResult + Send + 'static) -> io::Result<Self> {
        let (caller, events) = unbounded_channel();
        std::thread::Builder::new().spawn(move || {
            let caller = Caller(caller);
            let result = tool(&caller);
            let _ = caller.0.send(Event::Step(Step::Done(result)));
        })?;
        Ok(Self { events, command: None })
    }

    /// `None` if its thread has failed.
    pub async fn next(&mut self) -> Option<Step> {
        loop {
            match self.events.recv().await? {
                Event::Started(command) => self.command = Some(command),
                Event::Step(step) => return Some(step),
            }
        }
    }
}

/// Dropping it says no.
pub struct Reply(mpsc::Sender<Option<Answer>>);

impl Reply {
    pub fn nobody(self) {
        let _ = self.0.send(None);
    }

    /// Only an accepted form with one of its choices is more than a no.
    pub fn answer(self, result: Option<ElicitResult>) {
        let content =
            result.filter(|result| result.action == ElicitationAction::Accept).and_then(|result| result.content);
        let answer = content.and_then(|content| serde_json::from_value(content.get("answer")?.clone()).ok());
        let _ = self.0.send(answer.or(Some(Answer::No)));
    }
}

pub fn form(question: &Question) -> serde_json::Result<ElicitRequestParams> {
    let answer = json!({
        "type": "string",
        "title": "Allow",
        "enum": ["once", "sandbox", "always", "no"],
        "enumNames": ["Once", "For this sandbox", "Always in this workspace", "No"],
    });
    let schema = json!({ "type": "object", "properties": { "answer": answer }, "required": ["answer"] });
    let requested_schema = serde_json::from_value(schema)?;
    Ok(ElicitRequestParams::FormElicitationParams { meta: None, message: question.to_string(), requested_schema })
}
