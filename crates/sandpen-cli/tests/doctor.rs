//! What `doctor` finds on Linux, and what `run` makes of a host that forbids things.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod common;

use serde_json::Value;

use crate::common::{Done, Finish, Pen, binary, text};

/// Starts a program under a seccomp filter that skips one call, and gives it an error number, or with 0 success.
const WITHOUT_CALL: &str = "import ctypes, os, struct, sys
code = [(0x20, 0, 0, 0), (0x15, 0, 1, int(sys.argv[1])), (6, 0, 0, 0x50000 + int(sys.argv[2])), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in code))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == libc.prctl(22, 2, struct.pack('HP', 4, ctypes.addressof(code))) == 0
os.execvp(sys.argv[3], sys.argv[3:])";

const UMOUNT2: u32 = if cfg!(target_arch = "x86_64") { 166 } else { 39 };
const PROCESS_VM_READV: u32 = if cfg!(target_arch = "x86_64") { 310 } else { 270 };

fn without(call: u32, pen: &Pen, arguments: &[&str]) -> Done {
    pen.program("python3").args(["-ISc", WITHOUT_CALL, &call.to_string(), "1"]).arg(binary()).args(arguments).finish()
}

/// Without Landlock, a signal to every process would reach all that this user runs.
const APART: [&str; 6] = ["unshare", "--map-current-user", "--pid", "--fork", "--kill-child", "--mount-proc"];
/// Has `landlock_restrict_self` do nothing, and say that all went well. Only for use below `APART`.
const LYING: [&str; 5] = ["python3", "-ISc", WITHOUT_CALL, "446", "0"];
/// With a newer one, the back end notices the lie by itself.
const OLD_LANDLOCK: [&str; 2] = ["env", "SANDPEN_LANDLOCK_ABI=2"];
/// The kernel then calls itself 2.6.
const UNTESTED: [&str; 2] = ["setarch", "--uname-2.6"];

fn under(wrappers: &[&[&str]], pen: &Pen, subcommand: &str, arguments: &[&str]) -> std::process::Command {
    let wrappers = [&APART[..], &wrappers.concat()].concat();
    let mut command = pen.program(wrappers[0]);
    command.args(&wrappers[1..]).arg(binary()).args([subcommand, "--backend", "landlock"]).args(arguments);
    command
}

fn findings(pen: &Pen, flags: &[&str]) -> Value {
    pen.sandpen(&["doctor", "--json"]).args(flags).finish().exits(0).json()
}

fn chosen(findings: &Value) -> &Value {
    findings["backends"].as_array().unwrap().iter().find(|row| row["name"] == findings["backend"]).unwrap()
}

#[test]
fn it_names_the_back_end_that_runs_and_finds_its_guarantees() {
    let pen = Pen::new();
    let found = findings(&pen, &[]);
    assert_eq!(found["backend"], pen.sandpen(&["run", "-c", "echo $SANDPEN"]).finish().ok());
    let guarantees = chosen(&found)["guarantees"].as_object().unwrap();
    assert!(guarantees.iter().all(|(name, holds)| holds == true || name == "limits"), "{found}");
    assert_eq!(found["warnings"], Value::Array(Vec::new()));
}

#[test]
fn locks_and_an_unfit_tmpdir_do_not_stop_its_trials() {
    let mut pen = Pen::new();
    let backend = findings(&pen, &[])["backend"].clone();
    pen.put("~/.config/sandpen/policy.toml", "mode = 'read-only'\nlocked = ['mode', 'files', 'backend']");
    for folder in [pen.root.join("missing"), pen.mkdir(&format!("~/{}", "x".repeat(100)))] {
        assert_eq!(findings(pen.set("TMPDIR", folder), &[])["backend"], backend);
    }
    pen.sandpen(&["doctor", "--mode", "workspace"]).finish().exits(125).says("lock");
}

#[test]
fn it_tries_without_the_broker_if_asked() {
    let found = findings(&Pen::new(), &["--no-broker"]);
    assert_eq!(chosen(&found)["guarantees"]["git-guard"], found["backend"] == "landlock");
}

#[test]
fn it_warns_of_a_writable_folder_on_path_however_that_is_named() {
    let mut pen = Pen::new();
    let folder = pen.mkdir("bin").display().to_string();
    for entry in [&folder, "./bin", "bin"] {
        let warnings = findings(pen.set("PATH", format!("{entry}:/usr/bin")), &[])["warnings"].to_string();
        assert!(warnings.contains(&format!("{folder} is on PATH and writable")), "{warnings}");
    }
}

#[test]
fn a_host_that_keeps_the_broker_from_its_callers_memory_is_refused_by_name() {
    let pen = Pen::new();
    without(PROCESS_VM_READV, &pen, &["run", "-c", "touch made"]).exits(125).says("process_vm_readv");
    assert!(!pen.exists("made"));
    let done = without(PROCESS_VM_READV, &pen, &["doctor"]);
    assert!(done.shows("process_vm_readv") && (done.code == Some(1) || done.shows("refuses this policy")), "{done}");
}

#[test]
fn a_host_that_forbids_the_last_step_of_the_mounts_gets_another_back_end() {
    assert_eq!(without(UMOUNT2, &Pen::new(), &["run", "-c", "touch made && echo $SANDPEN"]).ok(), "landlock");
}

#[test]
fn the_self_test_fails_where_the_kernel_only_pretends_and_names_nothing_personal() {
    let mut pen = Pen::new();
    pen.set("TMPDIR", pen.home.clone());
    let done = under(&[&OLD_LANDLOCK, &LYING], &pen, "doctor", &["--self-test"]).finish();
    let line = done.exits(1).stdout.lines().find(|line| line.trim_start().starts_with("private-home"));
    assert!(line.is_some_and(|line| line.contains("FAILED")), "{done}");
    assert!(!done.shows(text(&pen.root)), "{done}");
}

#[test]
fn the_first_run_on_an_untested_system_refuses_what_does_not_hold() {
    let pen = Pen::new();
    let run = |wrappers: &[&[&str]], flags: &[&str]| {
        under(wrappers, &pen, "run", flags).args(["--", "touch", "made"]).finish()
    };
    let refused = run(&[&UNTESTED, &OLD_LANDLOCK, &LYING], &[]);
    refused.exits(125).says("in a self-test on an imitation of Linux").says("--accept-unenforced private-home");
    assert!(!pen.exists("made"));

    let fix: Vec<_> = refused.stderr.rsplit_once(", add ").unwrap().1.split_whitespace().collect();
    let report = pen.root.join("report.json");
    run(&[&UNTESTED, &OLD_LANDLOCK, &LYING], &[&fix[..], &["--report", text(&report)]].concat()).ok();
    assert!(pen.exists("made") && std::fs::read_to_string(report).unwrap().contains("private-home"));
    run(&[&UNTESTED, &OLD_LANDLOCK, &LYING], &[]).exits(125);

    // Once it is mended, and has passed, it is not tried again.
    run(&[&UNTESTED], &[]).ok();
    run(&[&UNTESTED, &OLD_LANDLOCK, &LYING], &[]).ok();
}

#[test]
fn a_landlock_that_only_pretends_costs_the_user_no_process() {
    let beside = ["sh", "-c", r#"sleep 600 & "$@"; kill $!; wait $!; echo $?"#, "sh"];
    assert_eq!(under(&[&beside, &LYING], &Pen::new(), "run", &["--", "true"]).finish().ok(), "143");
}

#[test]
fn it_works_in_the_root_where_a_container_starts() {
    let pen = Pen::new();
    let in_root = |flags: &[&str]| pen.sandpen(&["doctor", "--json"]).args(flags).current_dir("/").finish();
    let found = in_root(&[]).exits(0).json();
    assert!(chosen(&found)["works"] == true && found["warnings"].to_string().contains("too wide"), "{found}");
    assert_eq!(in_root(&["--self-test"]).exits(0).json()["passed"], true);
}

#[test]
fn the_self_test_passes_on_each_back_end_whatever_the_user_grants_and_leaves_nothing() {
    let mut pen = Pen::new();
    let rows = findings(&pen, &[])["backends"].as_array().unwrap().clone();
    pen.put("~/.config/sandpen/policy.toml", "mode = 'read-only'\nnetwork.open = true\nlocked = ['mode', 'files']");
    let temp = pen.root.join("t");
    std::fs::create_dir(&temp).unwrap();
    let before = pen.set("TMPDIR", &temp).host("find ~ $TMPDIR");
    for backend in rows.iter().filter(|row| row["works"] == true).map(|row| row["name"].as_str().unwrap()) {
        let found = findings(&pen, &["--self-test", "--backend", backend]);
        let guarantees = found["guarantees"].as_object().unwrap();
        assert!(found["backend"] == backend && guarantees.len() == 9, "{found}");
        assert!(guarantees.iter().all(|(name, it)| it["result"] == "passed" || name == "limits"), "{found}");
        for job in ["temp files", "git commit", "git init, clone, push", "Python", "undo"] {
            assert_eq!(found["jobs"][job]["result"], "passed", "{found}");
        }
    }
    assert_eq!(pen.host("find ~ $TMPDIR"), before);
}
