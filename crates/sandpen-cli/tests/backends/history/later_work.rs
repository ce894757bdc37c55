//! The user's later work is never lost, and other commands' changes stay apart.

use super::project;
use crate::common::{Finish, Pen};

#[test]
fn a_path_that_has_changed_since_stops_the_undo_and_force_keeps_it_for_a_redo() {
    let pen = project();
    for (line, edit, path) in [
        ("echo agent > notes.md; rm dev.db", "echo mine > notes.md", "notes.md"),
        ("echo agent > new", "echo mine >> new", "new"),
        ("rm notes.md", "echo again > notes.md", "notes.md"),
        ("rm notes.md; mkdir notes.md", "echo mine > notes.md/file", "notes.md/file"),
        ("echo agent > a.txt", "touch -r a.txt time; echo human > a.txt; touch -r time a.txt; rm time", "a.txt"),
        ("rm src/main.py", "mv src ../other/src; ln -s ../other/src src", "src"),
    ] {
        pen.ok(line, &[]);
        pen.host(edit);
        let edited = pen.tree();
        pen.undo(&[]).exits(1).says(&format!("{path} has changed since"));
        pen.tree().must_be(&edited, line);
        pen.undo(&["--force"]).ok();
        assert!(pen.tree() != edited && !pen.exists("../other/src/main.py"), "{line}");
        pen.redo().ok();
        pen.tree().must_be(&edited, line);
        pen.undo(&["--force"]).ok();
    }
}

#[test]
fn an_undo_removes_only_what_the_step_made() {
    let pen = project();
    pen.ok("mkdir new; touch new/agent; rm -r src", &[]);
    pen.host("echo mine > new/mine; mkdir src; echo mine > src/mine; echo mine > beside");
    pen.undo(&[]).says("new stays").ok();
    assert_eq!(pen.host("echo new/* src/*; cat beside"), "new/mine src/deep src/main.py src/mine\nmine");
}

#[test]
fn an_edit_between_two_steps_stops_an_undo_of_both() {
    let pen = project();
    pen.ok("touch first", &[]);
    pen.ok("echo agent >> notes.md", &[]);
    pen.host("echo mine >> notes.md");
    pen.ok("echo agent >> notes.md", &[]);
    pen.undo(&["--since", "1"]).exits(1).says("notes.md has changed since");
}

#[test]
fn some_paths_can_be_undone_now_and_the_rest_later() {
    let pen = project();
    let before = pen.tree().without_times_of_folders();
    pen.ok("rm -r src; mv notes.md moved.md; echo x > a.txt", &[]);
    assert!(pen.undo(&["--dry-run"]).ok().contains("created   src/main.py") && !pen.exists("src"));
    pen.undo(&["--", "src/deep/file", "moved.md"]).ok();
    assert_eq!(pen.host("find src notes.md | sort; cat a.txt"), "notes.md\nsrc\nsrc/deep\nsrc/deep/file\nx");
    pen.undo(&["--", "dev.db"]).exits(1).says("dev.db was not changed");
    pen.undo(&[]).ok();
    pen.tree().without_times_of_folders().must_be(&before, "after both");
    pen.undo(&[]).exits(1);
}

#[test]
fn git_status_is_no_later_work_and_a_later_commit_keeps_its_objects() {
    let pen = project();
    pen.ok("git reset -q --hard HEAD~", &[]);
    pen.host("touch dev.db; git update-index --index-version 4; git status");
    pen.undo(&[]).ok();
    pen.ok("git add notes.md", &[]);
    pen.host("git commit -qm mine");
    pen.undo(&[]).ok();
    assert_eq!(pen.host("git fsck --no-dangling 2>&1; git show HEAD:notes.md"), "untracked");
}

#[test]
fn commands_that_run_side_by_side_have_steps_apart() {
    let pen = Pen::new();
    pen.host("for name in a b both; do echo old > $name; done");
    let mut first = pen.start("rm a; echo first > both; echo started; read line; touch made", &[]);
    pen.ok("rm b; echo second, longer > both", &[]);
    pen.undo(&["1"]).exits(1).says("still running");
    first.send("go on");
    first.finish().ok();
    pen.undo(&["1"]).exits(1).says("both has changed since");
    pen.undo(&["2"]).ok();
    assert_eq!(pen.host("echo *; cat both"), "b both made\nfirst");
    pen.undo(&["1"]).ok();
    assert_eq!(pen.host("echo *; cat both"), "a b both\nold");
}

#[test]
fn work_that_rests_on_the_step_stops_the_undo() {
    let pen = project();
    for (line, work, path) in [
        ("git branch new", "git worktree add -q ../linked new", ".git/worktrees/linked/HEAD"),
        ("git init -q inner; git -C inner commit -qm x --allow-empty", "git -C inner branch mine", "inner/.git"),
        ("echo agent >> dev.db", "echo rows > dev.db-wal", "dev.db-wal"),
    ] {
        pen.ok(line, &[]);
        pen.host(&format!("sleep 0.02; {work}"));
        let worked = pen.tree();
        pen.undo(&[]).exits(1).says(&format!("{path} has changed since"));
        pen.tree().must_be(&worked, line);
    }
    pen.undo(&["--force"]).ok();
    assert_eq!(pen.host("cat dev.db*"), "rows");
    pen.redo().ok();
    assert_eq!(pen.host("cat dev.db*"), "rows\nagent\nrows");
}

#[test]
fn what_a_later_step_has_moved_is_a_conflict() {
    let pen = Pen::new();
    pen.ok("mkdir first; touch first/file", &[]);
    pen.ok("mv first second", &[]);
    pen.undo(&["1"]).exits(1).says("first has changed since");
    pen.undo(&["2"]).ok();
    assert!(pen.undo(&["1"]).ok().starts_with("removed 1 file,"));
}

#[test]
fn an_edit_after_a_killed_undo_is_a_conflict_and_can_be_brought_back() {
    let pen = Pen::new();
    pen.host("mkdir files; echo old > files/a; head -c 300000 /dev/zero > files/z");
    pen.ok("rm -r files", &[]);
    // The limit on a file's size kills it at the second file.
    pen.shell(&format!("ulimit -c 0; ulimit -f 200; exec {:?} undo", pen.sandpen(&[]).get_program())).finish();
    pen.host("sleep 0.02; echo mine >> files/a");
    pen.undo(&[]).exits(1).says("files/a has changed since");
    pen.undo(&["--force"]).says("`sandpen undo 3 --force -- PATH`").ok();
    assert_eq!(pen.read("files/a"), "old\n");
    pen.undo(&["3", "--force", "--", "files/a"]).ok();
    assert_eq!(pen.read("files/a"), "old\nmine\n");
}
