//! Core dumps. The kernel writes one with the command's own rights, and so only in private folders.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use rustix::process::Resource;
use sandpen_policy::{Access, Cause, Effect, FileDenial, Need, Plan};

const DUMPING: [i32; 8] = [
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
    libc::SIGXCPU,
    libc::SIGXFSZ,
];

/// Whether a command that was started with core dumps on has crashed without one, or a shell says so of its child.
pub fn is_missing(status: i32) -> bool {
    let status = ExitStatus::from_raw(status);
    let signal = status.signal().or(status.code().map(|code| code - 128));
    signal.is_some_and(|signal| DUMPING.contains(&signal))
        && !status.core_dumped()
        && rustix::process::getrlimit(Resource::Core).current.is_none_or(|bytes| bytes >= 4096)
}

/// The denial of a dump by a process in this folder, unless it can be written or goes to a program of the host's.
pub fn denial(plan: &Plan, folder: &Path) -> Option<FileDenial> {
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").ok()?;
    let path = folder.join(Some(pattern.trim_end()).filter(|name| !name.is_empty() && !name.starts_with(['|', '@']))?);
    let is_private = plan.rules.decide(Access::Write, &path).0.is_some_and(|rule| {
        matches!(rule.effect, Effect::Temp | Effect::Private | Effect::Cache)
            || rule.reason == sandpen_policy::Reason::Temp
    });
    let cause = Cause::fixed(match pattern.starts_with('/') {
        true => "core dumps can be written only in $TMPDIR, and kernel.core_pattern names another folder",
        false => "core dumps can be written only in $TMPDIR; start the program there, and copy the dump out",
    });
    (plan.broker && !is_private).then(|| FileDenial { need: Need::Create, path: path.into(), cause })
}
