//! A limit is enforced, or refused by name.

use crate::common::Pen;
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

/// Whether a host can enforce these depends on its cgroups, so both answers are checked in full.
#[track_caller]
fn holds_or_is_refused(limit: [&str; 2], within: &str, beyond: &str) {
    let pen = Pen::new();
    let (done, report) = pen.report(within, &limit);
    if report["started"] == true {
        done.ok();
        pen.denied(beyond, &limit);
    } else {
        done.exits(125).says("--accept-unenforced limits");
        let (done, report) = pen.report(within, &[limit, ["--accept-unenforced", "limits"]].concat());
        done.ok();
        assert_eq!(words(&report["unenforced"]), ["limits"]);
    }
}

#[test]
fn memory_is_limited_or_the_limit_is_refused() {
    holds_or_is_refused(["--memory", "48MiB"], &python("b'x' * (4 << 20)"), &python("b'x' * (96 << 20)"));
}

#[test]
fn processes_are_limited_or_the_limit_is_refused() {
    let threads = |count: u32| {
        // Python can crash if it shuts down while a thread is starting.
        let start = "_thread.start_new_thread(time.sleep, (99,))";
        python(&format!("import _thread, os, time\nfor _ in range({count}): {start}\nos._exit(0)"))
    };
    holds_or_is_refused(["--processes", "20"], &threads(10), &threads(40));
}
