//! What `doctor` finds on Linux, and what `run` makes of a host that forbids things.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod common;

use serde_json::Value;

use crate::common::{Done, Finish, Pen, binary};

/// Starts a program under a seccomp filter that fails one call.
const WITHOUT_CALL: &str = "import ctypes, os, struct, sys
code = [(0x20, 0, 0, 0), (0x15, 0, 1, int(sys.argv[1])), (6, 0, 0, 0x50001), (6, 0, 0, 0x7fff0000)]
code = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *step) for step in code))
libc = ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == libc.prctl(22, 2, struct.pack('HP', 4, ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])";

const UMOUNT2: u32 = if cfg!(target_arch = "x86_64") { 166 } else { 39 };
const PROCESS_VM_READV: u32 = if cfg!(target_arch = "x86_64") { 310 } else { 270 };

fn without(call: u32, pen: &Pen, arguments: &[&str]) -> Done {
    pen.program("python3").args(["-ISc", WITHOUT_CALL, &call.to_string()]).arg(binary()).args(arguments).finish()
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
