//! What the broker tells the launcher.

use std::ffi::OsString;
use std::path::Path;

use rustix::io::Errno;
use sandpen_policy::{Cause, FileDenial, Need};

use super::Broker;
use super::caller::Caller;
use crate::protocol::Event;

impl Broker<'_> {
    pub fn deny(&self, caller: Caller, need: Need, path: &Path, cause: Cause) -> Errno {
        self.report(caller, need, path, cause);
        Errno::ACCESS
    }

    pub fn report(&self, caller: Caller, need: Need, path: &Path, cause: Cause) {
        if need != Need::Read || self.plan.trace_reads {
            let cause = cause.grantable.then(|| self.temp.cause(path)).flatten().unwrap_or(cause);
            let denial = FileDenial { need, path: path.into(), cause };
            self.tell(&Event::Denied { denial, session: caller.session() });
        }
    }

    /// If the launcher is gone, the init is about to end everything.
    pub fn tell(&self, event: &Event) {
        let _ = self.handles.events.send(event, &[]);
    }

    pub fn note_change(&mut self, path: &Path) {
        self.note_pid_file(path);
        let is_startup = |file: &OsString| path.starts_with(file) || Path::new(file).starts_with(path) && path.is_dir();
        if self.plan.startup_files.iter().any(is_startup)
            && self.files.changed_startup_files.len() < 100
            && self.files.changed_startup_files.insert(path.into())
        {
            self.tell(&Event::StartupFileChanged(path.into()));
        }
    }
}
