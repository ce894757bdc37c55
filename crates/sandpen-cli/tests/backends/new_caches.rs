//! `--cache` for a folder that the host doesn't have.

use crate::common::Pen;

#[test]
fn it_is_private_lasts_and_leaves_nothing_on_the_host() {
    let pen = Pen::with_repo();
    let before = pen.snapshot(".");
    for (folder, more) in [("scratch", "."), ("deep/er/scratch", "."), ("~/.acme/cache", "."), ("~/.acme/other", "/")] {
        let flags = ["--cache", folder, "--read", more];
        let make = format!(
            "git init -q {folder}/r && cd {folder}/r && git config alias.hi '!echo hi' && cd .git/hooks &&
             printf '#!/bin/sh\\necho hook' > pre-commit && chmod +x pre-commit && ./pre-commit"
        );
        let done = pen.run(&make, &flags);
        assert_eq!((&*done.ok(), &*done.stderr), ("hook", ""));
        assert_eq!(pen.ok(&format!("git -C {folder}/r hi"), &flags), "hi");
    }
    assert_eq!(pen.snapshot("."), before);
    assert!(!pen.exists("~/.acme"));
}

#[test]
fn runs_at_the_same_time_share_it_and_the_host_sees_nothing_in_it() {
    let pen = Pen::new();
    let flags = ["--cache", "out/scratch"];
    let mut first = pen.start("echo one > out/scratch/f; echo; read _; cat out/scratch/f", &flags);
    pen.ok("echo two >> out/scratch/f", &flags);
    assert!(!pen.exists("out/scratch/f"));
    first.send("");
    assert_eq!(first.finish().ok(), "one\ntwo");
    assert!(!pen.exists("out"));
}

#[test]
fn the_next_run_clears_up_after_a_killed_one_and_spares_the_users_files() {
    let pen = Pen::new();
    let mut running = pen.start("touch out/kept; echo; read _", &["--cache", "out/scratch"]);
    running.child.kill().unwrap();
    running.finish();
    pen.ok("true", &[]);
    assert_eq!(pen.host("ls -A out"), "kept");
}

#[test]
fn it_cannot_be_moved_out_of_the_way() {
    let pen = Pen::new();
    let line = "mv out moved || mv out/scratch moved || rmdir out/scratch || rm out/scratch";
    assert_ne!(pen.attempt(line, &["--cache", "out/scratch"]).code, Some(0));
    pen.ok(&format!("mkdir -p out/scratch; {line}"), &[]);
}
