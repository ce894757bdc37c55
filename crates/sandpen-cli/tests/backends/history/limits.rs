//! The store is bounded, can't be flushed, and is out of every sandbox's reach.

use super::STORE;
use crate::common::{Finish, Pen, SECRET, text};

fn limited(size: &str) -> Pen {
    let pen = Pen::new();
    pen.put("~/.config/sandpen/policy.toml", format!("[history]\nmax_size = \"{size}\"\n"));
    pen
}

fn fill(pen: &Pen, folder: &str, files: usize, kilobytes: usize) {
    (0..files).for_each(|number| drop(pen.put(&format!("{folder}/{number}"), vec![b'x'; kilobytes << 10])));
}

fn complete(pen: &Pen) -> Vec<bool> {
    pen.steps().iter().rev().map(|step| step["complete"] == true).collect()
}

#[test]
fn what_can_be_rebuilt_goes_first_then_large_files_and_a_step_says_what_it_lost() {
    let pen = limited("6MiB");
    fill(&pen, "large", 1, 2000);
    fill(&pen, "node_modules", 4, 500);
    fill(&pen, "small", 5, 500);
    fill(&pen, "more", 4, 500);
    for line in ["rm -r large", "rm -r node_modules", "rm -r small"] {
        pen.ok(line, &[]);
    }
    assert_eq!(complete(&pen), [true, false, true]);
    pen.ok("rm -r more", &[]);
    assert_eq!(complete(&pen), [false, false, true, true]);
    pen.undo(&["1"]).exits(1).says("large/0 was not kept");
    pen.undo(&["3"]).ok();
}

#[test]
fn small_files_of_the_last_day_stay_and_further_destruction_is_denied() {
    let pen = limited("1MiB");
    pen.put("precious/file", SECRET);
    fill(&pen, "junk", 15, 100);
    // Nor does a new place make them cheap.
    pen.ok("mkdir node_modules; mv precious node_modules", &[]);
    pen.ok("rm -r node_modules", &[]);
    let (done, report) = pen.report("rm -r junk || { touch new; exit 7; }", &[]);
    done.exits(7).says("history.max_size");
    assert_eq!(report["denials"][0]["fix"][0], "--no-history");
    (0..3).for_each(|_| drop(pen.undo(&[]).ok()));
    assert_eq!((pen.read("precious/file"), pen.host("ls junk | wc -l")), (SECRET.into(), "15".into()));
    pen.ok("rm -r junk", &["--no-history"]);
}

#[test]
fn older_steps_make_room_and_all_go_at_their_age() {
    let pen = limited("1MiB");
    fill(&pen, "old", 7, 100);
    fill(&pen, "new", 7, 100);
    pen.sandpen(&["checkpoint", "start"]).finish().ok();
    pen.ok("rm -r old", &[]);
    pen.host(&format!("touch -d '2 days ago' {STORE}/*/1/log"));
    pen.ok("rm -r new", &[]);
    assert_eq!(pen.commands(), ["rm -r new"]);
    pen.undo(&["--since", "start"]).exits(1).says("no longer kept");
    pen.host(&format!("touch -d '8 days ago' {STORE}/*/2/log"));
    assert!(pen.commands().is_empty());
}

#[test]
fn a_store_on_another_file_system_keeps_copies() {
    let mut pen = super::project();
    let state = tempfile::tempdir_in("/dev/shm").unwrap();
    pen.set("XDG_STATE_HOME", state.path());
    pen.host("truncate -s 10M holes; echo end >> holes");
    pen.round_trip("rm -r src notes.md holes", &[]);
    assert_eq!(pen.host("du -k holes | cut -f 1; ls \"$XDG_STATE_HOME\"/sandpen/history/*/1/log | wc -l"), "4\n1");
}

#[test]
fn a_change_that_cannot_be_saved_is_denied_and_says_why() {
    let pen = Pen::new();
    fill(&pen, "files", 1, 9000);
    let overwrite =
        |flags| pen.shell(&format!("ulimit -f 16000; {} sh -c 'echo x > files/0'", pen.run_words(flags))).finish();
    overwrite(&[]).exits(2).says("history can't keep what this would destroy: File too large");
    assert_eq!(pen.read("files/0").len(), 9000 << 10);
    overwrite(&["--no-history"]).ok();
}

#[test]
fn no_sandbox_reaches_the_store() {
    let pen = Pen::new();
    pen.put("private", SECRET);
    pen.ok("rm private", &[]);
    let around = pen.path("~/.local/state/sandpen");
    for flags in [&["--mode", "assistant"][..], &["--read", "/"], &["--write", text(&around)]] {
        let done = pen
            .attempt(&format!("grep -rh made-up {STORE}; rm -rf {STORE}/*; mv ~/.local ~/moved; sandpen undo"), flags);
        assert!(!done.shows(SECRET) && done.shows("out of every sandbox's reach"), "{done}");
    }
    pen.run("true", &["--read", text(&pen.path(STORE))]).exits(125).says("holds the history");
    assert_eq!(pen.host(&format!("grep -rh made-up {STORE}; find {STORE} -type d -perm /077")), SECRET);
    pen.sandpen(&["history", "--clear"]).finish().ok();
    assert_eq!(pen.host(&format!("grep -rh made-up {STORE} || true")), "");
}

#[test]
fn a_project_turns_history_off_only_once_it_is_trusted() {
    let pen = Pen::new();
    pen.put("sandpen.toml", "[history]\nenabled = false\nmax_age = 1\n");
    pen.run("touch one", &[]).says("not trusted").ok();
    assert_eq!(pen.commands(), ["touch one"]);
    pen.put("sandpen.toml", "[history]\nenabled = false\n");
    pen.sandpen(&["trust"]).finish().ok();
    pen.ok("touch two", &[]);
    pen.undo(&[]).ok();
    pen.undo(&[]).exits(1).says("history.enabled = false");
}

#[test]
fn no_trick_makes_a_small_file_one_that_is_not_kept() {
    let pen = limited("4MiB");
    pen.put("src/file", SECRET);
    for (first, second) in [
        ("cp -al src node_modules", "rm -r node_modules; echo gone > src/file"),
        ("cp -al src node_modules", "rm -r node_modules src"),
        ("fallocate -n -l 5M src/file", "rm src/file"),
    ] {
        pen.ok(first, &[]);
        pen.ok(second, &[]);
        pen.host(&format!("rm -f {STORE}/*/*/rebuildable-*"));
        pen.undo(&[]).ok();
        assert_eq!(pen.read("src/file"), SECRET, "{second}");
        pen.host("rm -rf node_modules");
    }
}

#[test]
fn a_file_that_is_too_large_to_keep_is_named_at_once_but_an_undo_keeps_it() {
    let pen = limited("4MiB");
    fill(&pen, "large", 2, 5000);
    pen.run("rm large/0", &[]).says("large/0 is gone for good").ok();
    assert!(pen.undo(&[]).exits(1).shows("changed nothing"));
    pen.put("file", "old");
    pen.ok("echo new > file", &[]);
    pen.host("mv large/1 file");
    pen.undo(&["--force"]).ok();
    pen.redo().ok();
    assert_eq!(pen.read("file").len(), 5000 << 10);
}

#[test]
fn new_objects_stay_where_old_ones_are_lost() {
    let pen = super::project();
    pen.host("git gc -q");
    pen.ok("git commit -qam more; git gc -q --prune=now", &[]);
    pen.host(&format!("grep -l ^PACK {STORE}/*/1/small-* | xargs rm -f"));
    pen.undo(&[]).exits(1).says(".pack was not kept");
    assert_eq!(pen.host("git show HEAD:src/deep/file 2>/dev/null"), "deep");
}

#[test]
fn a_step_whose_summary_is_damaged_can_still_be_undone() {
    let pen = super::project();
    pen.ok("rm notes.md", &[]);
    pen.host(&format!("echo junk | tee {STORE}/*/1/step.jsonl"));
    assert!(pen.undo(&[]).ok().contains("damaged") && pen.exists("notes.md"));
}
