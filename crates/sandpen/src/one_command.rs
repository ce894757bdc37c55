//! For a program that wraps one command, as `sandpen run` does.

use std::ffi::OsString;

use crate::Builder;

impl Builder {
    /// Fits the sandbox to this one command, which is then to be started with
    /// [`Command::foreground`](crate::Command::foreground) and this process's own streams.
    ///
    /// The command may open those streams again by name, and the gate's questions go to the terminal. On Linux the
    /// whole process is set to use one heap, which starts faster.
    pub fn for_one_command(mut self, argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.request.argv = argv.into_iter().map(Into::into).collect();
        (self.is_for_one_command, self.hooks.asks_on_terminal) = (true, true);
        self
    }
}

/// To be called last, if the command died of SIGINT. Where a shell script runs this process at a terminal, the process
/// dies of that signal too: only then does bash end the script. One that leads its job is in no script.
pub fn pass_on_interrupt() {
    #[cfg(unix)]
    {
        use rustix::process::{Signal, getpgrp, getpid, kill_process};
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout()];
        if getpgrp() != getpid() && streams.iter().any(|fd| rustix::termios::tcgetpgrp(fd) == Ok(getpgrp())) {
            let _ = kill_process(getpid(), Signal::INT);
        }
    }
}
