//! Calls that come to the broker only so that the launcher hears of them.

use std::os::unix::fs::MetadataExt;

use rustix::io::{Errno, Result};
use sandpen_policy::Sign;

use super::Broker;
use super::caller::Caller;
use super::reply::{Because, Reply};
use crate::compile::filter::ARCHITECTURE;
use crate::sys::seccomp::Trapped;
use crate::sys::signals;

impl Broker<'_> {
    /// The error for a call that is refused. It must be asked before the call is decoded.
    pub fn refusal(&self, caller: Caller, trapped: &Trapped) -> Option<Errno> {
        if trapped.architecture != ARCHITECTURE {
            // Its numbers mean other calls. A program that outlives the signal gets this error for every one.
            self.notice(caller, Sign::ForeignProgram(program_of(caller)));
            let _ = caller.vouch(caller.thread).map(|thread| signals::send(thread, libc::SIGSYS));
            return Some(Errno::NOSYS);
        }
        let (row, action) = self.refusing.iter().find(|(row, _)| row.number == trapped.number)?;
        let errno = action.refusal(&trapped.args)?;
        Some(self.refuse_call(caller, row.name.trim_start_matches("SYS_"), Errno::from_raw_os_error(errno)))
    }

    pub fn refuse_call(&self, caller: Caller, call: &str, errno: Errno) -> Errno {
        self.notice(caller, Sign::RefusedCall { program: program_of(caller), call: call.into() });
        errno
    }

    /// A set-user-id program asks whether privileges are barred once it finds that it has none.
    pub fn ask_for_privileges(&self, caller: Caller) -> Result<Reply> {
        if std::fs::metadata(format!("/proc/{}/exe", caller.thread)).is_ok_and(|file| file.mode() & libc::S_ISUID != 0)
        {
            self.notice(caller, Sign::NoPrivileges(program_of(caller)));
        }
        self.let_kernel_go_on(Because::ArgumentsAreFixed)
    }
}

fn program_of(caller: Caller) -> String {
    let file = std::fs::read_link(format!("/proc/{}/exe", caller.thread)).ok();
    let name = file.and_then(|file| Some(file.file_name()?.to_string_lossy().into_owned()));
    name.or_else(|| std::fs::read_to_string(format!("/proc/{}/comm", caller.thread)).ok())
        .map_or_else(|| "a program".into(), |name| name.trim_end().into())
}
