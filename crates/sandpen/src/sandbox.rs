//! A running sandbox.

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use sandpen_policy::Plan;

use crate::backend::{self, Context, Running};
use crate::egress::Recorder;
use crate::{Backend, Builder, Command, Denial, Error, Guarantee};

/// A confined place to run commands, in turn or at once. They share its temp folder and its loopback.
/// Dropping it ends every process in it.
pub struct Sandbox {
    pub(crate) running: Arc<Running>,
}

impl Sandbox {
    /// Starts a sandbox with the default policy, for the project around the current directory.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Describes a sandbox.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn start(mut context: Context) -> Result<Self, Error> {
        let recorder = Recorder::open(&mut context)?;
        let sandbox = Self { running: Arc::new(backend::start(&context)?) };
        let running = &sandbox.running;
        recorder.attach(running);
        running.journal.set_recorder(recorder);
        running.egress.attach(running, &context)?;
        Ok(sandbox)
    }

    /// Describes a command. The program is looked for inside the sandbox, on its PATH.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command<'_> {
        Command::new(self, program.as_ref())
    }

    /// The policy in a few lines fit for a model's prompt.
    pub fn describe(&self) -> String {
        plan_of(self).describe().to_string()
    }

    /// The back end in use: never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        plan_of(self).backend
    }

    /// The real path of the workspace.
    pub fn workspace(&self) -> &Path {
        &plan_of(self).workspace
    }

    /// The guarantees that the policy accepted losing, and that this back end does lack.
    pub fn unenforced(&self) -> Vec<Guarantee> {
        plan_of(self).unenforced.iter().copied().collect()
    }

    /// What the user should be told about the policy, such as a grant of a path that doesn't exist.
    pub fn notices(&self) -> &[String] {
        &plan_of(self).notices
    }

    /// What has been denied so far, to any command.
    pub fn denials(&self) -> Vec<Denial> {
        self.running.journal.whole().denials
    }

    /// Ends every process in the sandbox, and returns all that was denied.
    pub fn close(self) -> Vec<Denial> {
        self.running.close();
        self.denials()
    }
}

/// The plan that a sandbox runs under.
pub fn plan_of(sandbox: &Sandbox) -> &Plan {
    &sandbox.running.journal.plan
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.running.close();
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.debug_struct("Sandbox").field("backend", &self.backend()).field("workspace", &self.workspace()).finish()
    }
}
