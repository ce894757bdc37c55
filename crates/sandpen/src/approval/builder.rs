//! The builder's methods for the gate, and for who is asked and told.

use std::sync::Arc;

use super::{Answer, Question};
use crate::{Approval, Builder, Denial};

impl Builder {
    /// Turns the gate on, and says what happens to a command that it flags.
    pub fn approval(mut self, approval: Approval) -> Self {
        self.request.flags.gate.approval = Some(approval);
        self
    }

    /// Turns the gate on, and never runs this program with these words, in this order, among its arguments.
    pub fn deny_command(mut self, rule: impl Into<String>) -> Self {
        self.request.flags.gate.deny.push(rule.into());
        self
    }

    /// Puts requests for access, and the gate's questions, to the person through this function. It is called on the
    /// thread that asks, and may block. Never let a model answer.
    pub fn approver(mut self, ask: impl Fn(&Question) -> Answer + Send + Sync + 'static) -> Self {
        self.hooks.ask = Some(Arc::new(move |question| Some(ask(question))));
        self.hooks.takes_grants = true;
        self
    }

    /// Puts them to the person at this process's terminal. Once a command has inherited a stream, or been given a
    /// terminal, it could fake the prompt or answer it, so from then on the answer is no.
    pub fn ask_on_terminal(mut self) -> Self {
        self.hooks.takes_grants = true;
        self.hooks.asks_on_terminal = true;
        self
    }

    /// Calls this with each denial as it happens, but not for a command's repeats. The sandbox waits meanwhile, so the
    /// function must not use it.
    pub fn on_denial(mut self, tell: impl Fn(&Denial) + Send + Sync + 'static) -> Self {
        self.hooks.watcher = Some(Arc::new(tell));
        self
    }

    /// The same for the hints that can't wait for a command's end, such as that of a server which nothing reaches.
    pub fn on_hint(mut self, tell: impl Fn(&crate::Hint) + Send + Sync + 'static) -> Self {
        self.hooks.hint_watcher = Some(Arc::new(tell));
        self
    }
}
