//! What the broker tells the launcher.

use std::ffi::{OsStr, OsString};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::io::Errno;
use sandpen_policy::{Access, Cause, FileDenial, Need, Sign};

use super::Broker;
use super::caller::Caller;
use crate::protocol::{Errand, Event};

/// For real paths. Comparing them name by name would slow every change.
fn lies_in(path: &OsStr, folder: &OsStr) -> bool {
    matches!(path.as_encoded_bytes().strip_prefix(folder.as_encoded_bytes()), Some([] | [b'/', ..]))
}

impl Broker<'_> {
    pub fn deny(&self, caller: Caller, need: Need, path: &Path, cause: Cause) -> Errno {
        let cause = if need.access() == Access::Write { self.refuse_whole(caller, path, cause) } else { cause };
        self.report(caller, need, path, self.offer_private_folder(path, cause));
        Errno::ACCESS
    }

    pub fn report(&self, caller: Caller, need: Need, path: &Path, cause: Cause) {
        if need != Need::Read || self.plan.trace_reads {
            let cause = cause.grantable.then(|| self.temp.cause(path)).flatten().unwrap_or(cause);
            let denial = FileDenial { need, path: path.into(), cause };
            self.tell(&Event::Denied { denial, session: caller.session() });
        }
    }

    pub fn notice(&self, caller: Caller, sign: Sign) {
        self.tell(&Event::Noticed { sign, session: caller.session() });
    }

    /// If the launcher is gone, the init is about to end everything.
    pub fn tell(&self, event: &Event) {
        let _ = self.handles.events.send(event, &[]);
    }

    pub fn send_on(&self, errand: Errand, fds: &[BorrowedFd]) -> Result<(Vec<u8>, Option<OwnedFd>), Errno> {
        errand.send(&self.handles.events, fds)
    }

    pub fn note_change(&mut self, path: &Path) {
        self.note_pid_file(path);
        let is_startup =
            |file: &OsString| lies_in(path.as_ref(), file) || lies_in(file, path.as_ref()) && path.is_dir();
        if self.plan.startup_files.iter().any(is_startup)
            && self.files.changed_startup_files.len() < 100
            && self.files.changed_startup_files.insert(path.into())
        {
            self.tell(&Event::StartupFileChanged(path.into()));
        }
    }
}
