//! Hints: how the sandbox may have got in a command's way where there is no denial to show for it.
//!
//! Watching every read would be slow, so reads are guessed at, and only once a command has failed.

mod dotenvs;
mod loopback;
mod programs;
mod reads;
mod search;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::SystemTime;

use sandpen_policy::{Plan, words};

pub use self::dotenvs::{read_stand_ins, secrets_in_sight, stand_ins_left};
pub use self::loopback::Loopback;
pub use self::programs::{broken_on_windows, foreign_program, left_running, no_privileges, parted, refused_call};
use self::reads::Reads;
use crate::{Denial, Hint};

/// What a command was started with.
pub struct Begun {
    pub argv: Vec<OsString>,
    pub cwd: PathBuf,
    pub at: SystemTime,
}

/// Whether someone ended it, as with Ctrl-C or `timeout`. Then it has not failed by itself.
pub fn was_stopped(status: ExitStatus) -> bool {
    const TIMED_OUT: i32 = 124;
    const STOPS: [i32; 4] = [1, 2, 9, 15];
    #[cfg(unix)]
    let signal = std::os::unix::process::ExitStatusExt::signal(&status);
    #[cfg(not(unix))]
    let signal = None;
    // A shell gives 128 more than the signal.
    status.code() == Some(TIMED_OUT)
        || signal.or(status.code().map(|code| code.saturating_sub(128))).is_some_and(|it| STOPS.contains(&it))
}

/// The hints to add to those that are known. `has_entry` says whether a folder of the sandbox's own has a path.
pub fn failure(
    plan: &Plan,
    begun: &Begun,
    (denials, known): (&[Denial], &[Hint]),
    has_entry: &dyn Fn(&std::path::Path) -> bool,
) -> Vec<Hint> {
    let commands = words::commands(&begun.argv);
    let privileged = programs::privileged_among(&commands, plan, &begun.cwd).filter(|hint| !known.contains(hint));
    let is_explained = privileged.is_some() || !known.is_empty() || denials.iter().any(|denial| !denial.harmless);
    let mut reads = Reads::new(plan, denials, has_entry);
    // Where reads are traced, there is no need to guess.
    if !plan.trace_reads {
        reads.look_at(&commands, begun, is_explained);
    }
    privileged.into_iter().chain(reads.hints).collect()
}
