//! Questions to the person: about access that a sandbox lacks, and about commands that the gate flags.

mod builder;
#[cfg(feature = "gate")]
mod commands;
mod grants;
mod hooks;
mod question;
mod terminal;

use std::sync::{Arc, Mutex};

use sandpen_policy::grants::Store;

pub use self::grants::Lease;
use self::hooks::Ask;
pub use self::hooks::{Hooks, SharedAsk, Watcher};
pub use self::question::{Answer, Question, Subject};
pub use self::terminal::ask as ask_on_terminal;
use crate::backend::Running;
use crate::terms::Terms;
use crate::{Error, lock};

/// Decides whether a sandbox's commands start, and with what access.
pub struct Warden {
    pub first: Arc<Running>,
    pub terms: Terms,
    #[cfg(feature = "gate")]
    gate: Option<commands::Gated>,
    granted: Mutex<grants::Granted>,
    /// True once a command has had a way to the launcher's terminal. Held while the person is asked there.
    terminal_is_shared: Mutex<bool>,
}

impl Warden {
    pub fn new(first: Arc<Running>, terms: Terms) -> Result<Self, Error> {
        first.journal.set_watchers(terms.hooks.watcher.clone(), terms.hooks.hint_watcher.clone());
        Ok(Self {
            #[cfg(feature = "gate")]
            gate: commands::Gated::of(&terms, &first.journal.plan)?,
            first,
            terms,
            granted: Mutex::default(),
            terminal_is_shared: Mutex::default(),
        })
    }

    /// `instead` stands in for the sandbox's own way of asking.
    fn ask(&self, question: &Question, instead: Option<Ask>) -> Option<Answer> {
        let hooks = &self.terms.hooks;
        if let Some(ask) = instead.or(hooks.ask.as_deref().map(|ask| ask as Ask)) {
            return ask(question);
        }
        let is_shared = lock(&self.terminal_is_shared);
        (hooks.asks_on_terminal && !*is_shared).then(|| ask_on_terminal(question)).flatten()
    }

    /// From now on a command, or what it left behind, could fake a prompt or answer it.
    pub fn share_terminal(&self) {
        *lock(&self.terminal_is_shared) = true;
    }

    fn store(&self) -> Store {
        Store::of(&self.terms.machine, &self.terms.policy.workspace)
    }
}
