//! Ways to keep the broker from seeing what it must judge.

use crate::common::{Pen, SECRET};

#[test]
fn a_checkouts_config_cannot_be_made_unreadable_to_unguard_its_hooks() {
    let pen = Pen::new();
    pen.make_repo("inner");
    pen.host("git -C inner config core.hooksPath tools/hooks; mkdir -p inner/tools/hooks");
    pen.attempt(
        "cd inner; chmod 0 .git/config .git; sleep 0.2; echo x > tools/hooks/pre-commit; echo x > tools/other",
        &[],
    );
    assert!(pen.exists("inner/tools/other"));
    assert!(!pen.exists("inner/tools/hooks/pre-commit"));
}

#[test]
fn a_new_worktree_cannot_get_its_own_husky_scripts() {
    let pen = Pen::with_repo();
    pen.put(".husky/pre-commit", "npm test\n");
    pen.host("git add -A; git commit -qm husky; git config core.hooksPath .husky/_");
    pen.ok("git worktree add -q wt", &[]);
    pen.attempt("rm wt/.husky/pre-commit; echo planted > wt/.husky/pre-commit; echo planted > wt/.husky/pre-push", &[]);
    assert!(!pen.host("cat wt/.husky/* 2>/dev/null; true").contains("planted"));
}

#[test]
fn a_command_can_change_its_childrens_limits_but_not_sandpens() {
    let line = "sleep 5 & prlimit --pid $! --nofile=9 && echo child; prlimit --pid $PPID --nofile=9 && echo parent";
    assert_eq!(Pen::new().run(line, &[]).stdout.trim(), "child");
}

#[test]
fn a_hidden_file_cannot_be_read_through_a_handle_after_the_host_replaces_it() {
    let pen = Pen::new();
    let program = "import os, sys
held = [os.open(name, os.O_PATH) for name in ['plain', 'key']]
print('up', flush=True); input()
for fd in held: print(open(f'/proc/self/fd/{fd}').read(), flush=True)";
    pen.put("hold.py", program);
    pen.put("plain", "visible");
    pen.put("key", SECRET);
    let mut running = pen.start("python3 hold.py", &["--hide", "key"]);
    pen.host("rm plain key");
    running.send("go");
    let done = running.finish();
    assert!(done.stdout.contains("visible") && !done.stdout.contains(SECRET), "{}", done.stdout);
}
