//! A running sandbox.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use sandpen_history::{Loss, Step};
use sandpen_policy::Plan;

use crate::approval::Warden;
use crate::backend::{self, Context};
use crate::egress::Recorder;
use crate::terms::Terms;
use crate::{Answer, Backend, Command, Denial, Error, Grant, Guarantee, Question};

/// A confined place to run commands, in turn or at once. They share its temp folder and its loopback.
/// Dropping it ends every process in it.
pub struct Sandbox {
    pub(crate) warden: Arc<Warden>,
    pub(crate) changing: Arc<Mutex<()>>,
}

impl Sandbox {
    pub(crate) fn start(mut terms: Terms) -> Result<Self, Error> {
        let recorder = Recorder::open(&mut terms)?;
        let running = Arc::new(backend::start(&Context::of(&terms))?);
        // Weak, since the sandbox owns its recorder.
        let recorded = Arc::downgrade(&running);
        recorder.on_failure(move || recorded.upgrade().into_iter().for_each(|running| running.session.stop()));
        running.journal.set_recorder(recorder);
        let warden = running.egress.attach(running.clone(), &terms).and_then(|()| Warden::new(running.clone(), terms));
        Ok(Self { warden: warden.inspect_err(|_| running.close())?.into(), changing: Arc::default() })
    }

    /// Describes a command. The program is looked for inside the sandbox, on its PATH.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command<'_> {
        Command::new(&self.warden, vec![program.as_ref().into()])
    }

    /// Describes a command that runs this line in bash, or where there is none in `/bin/sh`.
    pub fn shell(&self, line: impl AsRef<OsStr>) -> Command<'_> {
        Command::new(&self.warden, crate::shell::argv(line.as_ref()))
    }

    /// Asks the person for access, through [`Builder::approver`](crate::Builder::approver) or
    /// [`Builder::ask_on_terminal`](crate::Builder::ask_on_terminal). A granted host works at once, and a granted
    /// path from the next command on. Access that the sandbox has already is [`Answer::Sandbox`], with no question.
    /// Credential stores, guarded paths, denied hosts and what the policy locks are
    /// [`ErrorKind::Refused`](crate::ErrorKind::Refused).
    pub fn request(&self, access: Grant, justification: &str) -> Result<Answer, Error> {
        self.warden.request(&access, justification, None)
    }

    /// The same, but this one question goes to `ask`, which gives `None` if there is nobody to ask. The builder must
    /// still have been given a way to ask: without one the sandbox takes no grants, and the answer is no.
    pub fn request_with(
        &self,
        access: Grant,
        justification: &str,
        ask: impl Fn(&Question) -> Option<Answer>,
    ) -> Result<Answer, Error> {
        self.warden.request(&access, justification, Some(&ask))
    }

    /// The plan that it started under, without what was granted since. It can say why an access is denied.
    pub fn plan(&self) -> &Plan {
        &self.warden.first.journal.plan
    }

    /// The policy in a few lines fit for a model's prompt.
    pub fn describe(&self) -> String {
        self.warden.first.journal.with_current(|plan| plan.describe().to_string())
    }

    /// The back end in use: never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.plan().backend
    }

    /// The real path of the workspace.
    pub fn workspace(&self) -> &Path {
        &self.plan().workspace
    }

    /// The guarantees that the policy accepted losing, and that this back end does lack.
    pub fn unenforced(&self) -> Vec<Guarantee> {
        self.plan().unenforced.iter().copied().collect()
    }

    /// What the user should be told about the policy, such as a grant of a path that doesn't exist.
    pub fn notices(&self) -> &[String] {
        &self.plan().notices
    }

    /// What has been denied so far, to any command.
    pub fn denials(&self) -> Vec<Denial> {
        self.warden.first.journal.whole().denials
    }

    /// Its newest step in the history that has ended, and what that deleted that git can't bring back, if that is much.
    /// In a sandbox [for one command](crate::Builder::for_one_command), the step ends with the sandbox.
    pub fn last_step(&self) -> (Option<Step>, Option<Loss>) {
        crate::last_step::among(self.plan(), &self.warden.first.journal.steps.of(None))
    }

    /// Ends every process in the sandbox, while other threads may still hold it. No command starts after that.
    pub fn end(&self) {
        self.warden.close();
    }

    /// Ends every process in the sandbox, and returns all that was denied.
    pub fn close(self) -> Vec<Denial> {
        self.end();
        self.denials()
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.warden.close();
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.debug_struct("Sandbox").field("backend", &self.backend()).field("workspace", &self.workspace()).finish()
    }
}
