//! Whether the process that a pid file names still runs. The launcher finds that out, since it sees the host's processes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::time::ClockId;
use sandpen_confine::protocol::PidFile;
use sandpen_policy::files::children;

/// The kernel rounds both a process's start and a file's time.
const ROUNDING: Duration = Duration::from_millis(30);

/// The number means a process of the host's, or of another sandbox or container, in which it has a second one.
pub fn is_running(file: &PidFile) -> bool {
    let own = Path::new("/proc").join(file.pid.to_string());
    // After the clock was set, the ages tell nothing.
    let works_there = || own.join("cwd").read_link().is_ok_and(|folder| folder == file.folder);
    let is_askers = |process: &Path| process.join("ns/pid").read_link().is_ok_and(|name| name == file.namespace);
    let is_anothers = |process: &PathBuf| is_named(process, file, 1) && is_older(process, file) && !is_askers(process);
    is_named(&own, file, 0) && (is_older(&own, file) || works_there())
        || children(Path::new("/proc")).iter().any(is_anothers)
}

/// Whether this is a live program, not a thread or the kernel's, that has the number from this depth of namespaces on.
fn is_named(process: &Path, file: &PidFile, depth: usize) -> bool {
    let status = String::from_utf8_lossy(&fs::read(process.join("status")).unwrap_or_default()).into_owned();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name));
    let numbers = field("NStgid:").or_else(|| field("Tgid:")).unwrap_or_default().split_whitespace();
    field("VmSize:").is_some() && numbers.skip(depth).any(|number| number.parse() == Ok(file.pid))
}

/// One that started after the file was written has only been given a number that was free again.
fn is_older(process: &Path, file: &PidFile) -> bool {
    let age = || {
        let stat = fs::read(process.join("stat")).ok()?;
        let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
        let ticks: u64 = fields.split_whitespace().nth(19)?.parse().ok()?;
        let started = Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second());
        Duration::try_from(rustix::time::clock_gettime(ClockId::Boottime)).ok()?.checked_sub(started)
    };
    age().is_some_and(|age| age + ROUNDING >= file.age)
}
