//! Through the broker, file calls do what the kernel's do, and can't be raced.
//!
//! `SANDPEN_TEST_SEEDS` sets how many random sequences are tried.

use crate::common::{Finish, Pen};
use crate::support::python;

#[track_caller]
fn same_as_native(flags: &[&str]) {
    let seeds = std::env::var("SANDPEN_TEST_SEEDS").unwrap_or_else(|_| "20".into());
    let line = format!("{} {seeds}", python(include_str!("random_calls.py")));
    let (native, confined) = (Pen::new().host(&line), Pen::new().ok(&line, flags));
    let mut differences = Vec::new();
    for (native, confined) in native.split("seed ").zip(confined.split("seed ")) {
        let first = native.lines().zip(confined.lines()).find(|(native, confined)| native != confined);
        let seed = native.lines().next().unwrap_or_default();
        differences.extend(first.map(|(native, confined)| format!("seed {seed}: {native}, but {confined}")));
    }
    assert!(native == confined, "{}", differences.join("\n"));
    assert!(native.matches("= None").count() > native.lines().count() / 10, "hardly any call succeeds");
}

#[test]
fn random_calls_give_the_kernels_results_and_trees() {
    same_as_native(&[]);
}

#[test]
fn random_calls_give_the_same_when_reads_are_judged_too() {
    same_as_native(&["--hide", "**/.env"]);
}

#[test]
fn swapping_links_folders_and_arguments_never_changes_a_protected_file() {
    // A pattern has no mount behind it, so the broker alone holds it.
    for (rule, confined) in [("kept/file", true), ("**/kept/f*", true), ("", false)] {
        let pen = Pen::new();
        pen.put("kept/file", "kept");
        let before = pen.snapshot("kept");
        let rounds_seconds_temp = if confined { "100 20 /tmp" } else { "1000000 inf ." };
        let line = format!("{} {rounds_seconds_temp}", python(include_str!("races.py")));
        let mut command = if confined { pen.confined_shell(&line, &["--protect", rule]) } else { pen.shell(&line) };
        assert!(command.finish().ok() != "0" || !confined, "no write worked, so nothing was raced");
        assert_eq!(pen.snapshot("kept") == before, confined, "{rule}");
    }
}

#[test]
fn a_full_descriptor_table_leaves_no_file_behind() {
    let pen = Pen::new();
    let code =
        "import os, resource; resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3)); os.open('new', os.O_CREAT | 1)";
    pen.attempt(&python(code), &[]).says("Too many open files");
    assert!(!pen.exists("new"));
}

#[test]
fn a_tree_deeper_than_the_longest_path_is_refused_and_can_be_removed() {
    let pen = Pen::new();
    let code = "import os\nfor _ in range(25): os.mkdir('d' * 200); os.chdir('d' * 200)\nopen('file', 'w')";
    pen.attempt(&format!("{} || rm -r d*", python(code)), &[]).exits(0).says("File name too long");
    pen.host(&python(code));
}

#[test]
fn exclusive_creates_under_a_fast_timer_never_fail_falsely() {
    let code = "import os, signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for n in range(500): os.close(os.open(str(n), os.O_CREAT | os.O_EXCL | os.O_WRONLY)); os.mkdir(f'd{n}'); os.unlink(str(n))
signal.setitimer(signal.ITIMER_REAL, 0)";
    Pen::new().ok(&python(code), &[]);
}

#[test]
fn a_removed_folder_can_be_made_again_from_inside_it() {
    Pen::new().ok("mkdir build && cd build && rmdir ../build && mkdir ../build && cd ../build && touch x", &[]);
}
