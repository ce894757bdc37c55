//! A limit is enforced where the host can hold it, and refused by name where it can't.
//!
//! The tests find out for themselves which of the two to expect. `SANDPEN_TEST_CGROUPS` says that the host has cgroups
//! for this user, so that a run can't pass on refusals alone.

use std::path::Path;
use std::{env, fs};

use crate::common::{Pen, backend};
use crate::support::{python, words};

#[test]
fn a_command_out_of_time_is_ended_even_if_it_resists() {
    let (done, report) = Pen::new().report("trap '' TERM; setsid sleep 999 & kill -STOP $$", &["--timeout", "0.3"]);
    done.exits(124).says("timed out");
    assert_eq!(report["timed_out"], true);
}

#[test]
fn a_command_within_its_time_is_left_alone() {
    let (done, report) = Pen::new().report("exit 3", &["--timeout", "1h"]);
    assert_eq!((done.code, &report["timed_out"]), (Some(3), &false.into()));
}

/// Whether this user can make a cgroup with the controller, in this process's own or beside it.
fn has_cgroup(controller: &str) -> bool {
    let can_divide = |folder: &Path| {
        let Ok(made) = tempfile::tempdir_in(folder).map(tempfile::TempDir::keep) else { return false };
        let has_limit = ["max", "limit_in_bytes"].iter().any(|file| made.join(format!("{controller}.{file}")).exists());
        fs::remove_dir(made).unwrap();
        has_limit
    };
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let found = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/")).any(|(controllers, path)| {
        let folder = Path::new("/sys/fs/cgroup").join(controllers).join(path);
        if !controllers.is_empty() || !folder.join("cgroup.controllers").exists() {
            return controllers.split(',').any(|name| name == controller) && can_divide(&folder);
        }
        // A cgroup beside ours would be free of our own limit.
        let is_limited = fs::read_to_string(folder.join("memory.max")).is_ok_and(|limit| limit.trim() != "max");
        can_divide(&folder) || !path.is_empty() && !is_limited && can_divide(folder.parent().unwrap())
    });
    assert!(found || env::var_os("SANDPEN_TEST_CGROUPS").is_none(), "this user can make no {controller} cgroup");
    found
}

struct Limit {
    flag: [&'static str; 2],
    /// The same in a policy file.
    key: &'static str,
    can_hold: bool,
    /// Takes up to 64 of what is limited, and prints a line for each that it gets.
    line: String,
}

impl Limit {
    /// Counted in pieces of 2 MiB.
    fn memory() -> Self {
        let take = "kept = []\nfor _ in range(64): kept.append(b'x' * (2 << 20)); print('got', flush=True)";
        Self {
            flag: ["--memory", "64MiB"],
            key: "limits.memory = '64MiB'",
            can_hold: backend() == "microvm" || has_cgroup("memory"),
            line: python(take),
        }
    }

    fn processes(pen: &Pen) -> Self {
        // It first lifts what it may. It ends abruptly, since Python can crash if it shuts down as a thread starts.
        let take = "import _thread, os, resource, time
resource.setrlimit(resource.RLIMIT_NPROC, resource.getrlimit(resource.RLIMIT_NPROC)[1:] * 2)
try:
    for _ in range(64): _thread.start_new_thread(time.sleep, (999,)); print('got', flush=True)
finally: os._exit(0)";
        // The kernel counts a user's processes in each user namespace, but never stops root.
        let has_rlimit = || !rustix::process::getuid().is_root() && pen.backend() != "landlock";
        Self {
            flag: ["--processes", "32"],
            key: "limits.processes = 32",
            can_hold: backend() == "microvm" || has_cgroup("pids") || has_rlimit(),
            line: python(take),
        }
    }

    /// The command gets a fair share of the 32 that the limit allows, and no more.
    #[track_caller]
    fn holds(&self, pen: &Pen, flags: &[&str]) {
        let done = pen.attempt(&self.line, flags);
        assert!((12..32).contains(&done.stdout.lines().count()), "the limit is 32: {done}");
    }

    #[track_caller]
    fn is_refused(&self, pen: &Pen, flags: &[&str]) {
        pen.run("touch ran", flags).exits(125).says("--accept-unenforced limits");
        assert!(!pen.exists("ran"));
        let (done, report) = pen.report("touch ran && rm ran", &[flags, &["--accept-unenforced", "limits"]].concat());
        done.ok();
        assert_eq!(words(&report["unenforced"]), ["limits"]);
    }

    #[track_caller]
    fn check(&self, pen: &Pen, flags: &[&str]) {
        if self.can_hold { self.holds(pen, flags) } else { self.is_refused(pen, flags) }
    }

    #[track_caller]
    fn control(&self, pen: &Pen) {
        assert_eq!(pen.ok(&self.line, &[]).lines().count(), 64, "it gets less even without a limit");
    }
}

#[test]
fn memory_is_limited_wherever_the_host_can_hold_it() {
    let (pen, limit) = (Pen::new(), Limit::memory());
    limit.control(&pen);
    limit.check(&pen, &limit.flag);
}

#[test]
fn processes_are_limited_wherever_the_host_can_hold_it() {
    let pen = Pen::new();
    let limit = Limit::processes(&pen);
    limit.control(&pen);
    limit.check(&pen, &limit.flag);
}

#[test]
fn a_limit_in_the_workspaces_policy_counts_like_a_flag() {
    let pen = Pen::new();
    for limit in [Limit::memory(), Limit::processes(&pen)] {
        limit.control(&pen);
        let policy = pen.put("sandpen.toml", limit.key);
        limit.check(&pen, &[]);
        fs::remove_file(policy).unwrap();
    }
}

#[test]
fn a_limit_that_can_hold_is_not_dropped_for_another_or_for_leave_to_go_without() {
    let pen = Pen::new();
    let limits = [Limit::memory(), Limit::processes(&pen)];
    let flags = [limits[0].flag, limits[1].flag, ["--accept-unenforced", "limits"]].concat();
    let (_, report) = pen.report("true", &flags);
    assert_eq!(words(&report["unenforced"]).is_empty(), limits.iter().all(|limit| limit.can_hold), "{report}");
    for limit in limits.iter().filter(|limit| limit.can_hold) {
        limit.control(&pen);
        limit.holds(&pen, &flags);
    }
}
