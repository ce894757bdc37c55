//! The calls that wait, for tokio. Each waits on a thread of its own, so it holds up neither a task nor a runtime's end.

use std::io;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::oneshot;

use crate::command::{CAPTURED, INHERITED};
use crate::stdio::Handle;
use crate::{Answer, Builder, Child, Command, Control, Error, Grant, Outcome, Sandbox, Terminal};

type Pending<T> = oneshot::Receiver<Result<T, Error>>;

/// A result that nobody waits for any more is dropped on that thread.
fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<Pending<T>, Error> {
    let (done, pending) = oneshot::channel();
    std::thread::Builder::new().spawn(move || done.send(work()).ok()).map_err(Error::io("start a thread"))?;
    Ok(pending)
}

async fn result<T>(pending: &mut Pending<T>) -> Result<T, Error> {
    pending.await.map_err(|_| Error::io("wait")(io::Error::other("a callback panicked")))?
}

/// Ends a command whose future has been dropped.
struct KillOnDrop(Option<Control>);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Control::kill);
    }
}

impl Builder {
    /// [`Builder::build`], for tokio.
    pub async fn build_async(self) -> Result<Sandbox, Error> {
        result(&mut off_thread(|| self.build())?).await
    }
}

impl Sandbox {
    /// [`Sandbox::request`], for tokio. The approver is called outside the runtime, so it may block on a future.
    pub async fn request_async(&self, access: Grant, justification: &str) -> Result<Answer, Error> {
        let (warden, justification) = (self.warden.clone(), justification.to_owned());
        result(&mut off_thread(move || warden.request(&access, &justification, None))?).await
    }
}

impl Command<'_> {
    /// [`Command::spawn`], for tokio.
    pub async fn spawn_async(&mut self) -> Result<AsyncChild, Error> {
        let (mut child, mut guard) = self.start_async(&INHERITED).await?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let failed = || Error::io("give a pipe to tokio");
        let child = AsyncChild {
            stdin: stdin.map(|pipe| ChildStdin::from_std(Handle::from(pipe).into())).transpose().map_err(failed())?,
            stdout: stdout.map(|pipe| ChildStdout::from_std(Handle::from(pipe).into())).transpose().map_err(failed())?,
            stderr: stderr.map(|pipe| ChildStderr::from_std(Handle::from(pipe).into())).transpose().map_err(failed())?,
            terminal: child.terminal.take(),
            control: child.control(),
            pending: Some(off_thread(move || child.wait())?),
            outcome: None,
        };
        guard.0 = None;
        Ok(child)
    }

    /// [`Command::output`], for tokio. Dropping the future ends the command.
    pub async fn output_async(&mut self) -> Result<Outcome, Error> {
        let (child, _guard) = self.start_async(&CAPTURED).await?;
        result(&mut off_thread(|| child.wait_with_output())?).await
    }

    async fn start_async(&self, defaults: &[crate::Stdio; 3]) -> Result<(Child, KillOnDrop), Error> {
        let (launch, streams) = (self.launch.clone(), self.open(defaults)?);
        let guarded = |child: Child| {
            let guard = KillOnDrop(Some(child.control()));
            (child, guard)
        };
        result(&mut off_thread(move || launch.start(streams).map(guarded))?).await
    }
}

/// A running command, shaped like [`tokio::process::Child`]. Dropping it leaves the command running until the sandbox ends.
#[derive(Debug)]
pub struct AsyncChild {
    /// The pipe to its standard input, if one was asked for.
    pub stdin: Option<ChildStdin>,
    /// The pipe from its standard output, if one was asked for.
    pub stdout: Option<ChildStdout>,
    /// The pipe from its standard error, if one was asked for.
    pub stderr: Option<ChildStderr>,
    /// Its terminal, if one was asked for. Reading it blocks.
    pub terminal: Option<Terminal>,
    control: Control,
    pending: Option<Pending<Outcome>>,
    outcome: Option<Outcome>,
}

impl AsyncChild {
    /// A way to signal or end it.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Waits for the command to end, after closing its input. It is safe to cancel.
    pub async fn wait(&mut self) -> Result<Outcome, Error> {
        self.stdin = None;
        if let Some(pending) = &mut self.pending {
            let outcome = result(pending).await;
            self.pending = None;
            self.outcome = Some(outcome?);
        }
        self.outcome.clone().ok_or_else(Error::ended)
    }
}
