//! Everyday git works under the guard, and leaves a repository that the host can use.

use crate::common::{Finish, Pen, text};
use crate::support::python;

/// Each line must succeed with nothing denied.
#[track_caller]
fn works(pen: &Pen, lines: &str) -> String {
    let (done, report) = pen.report(&format!("set -e\n{lines}"), &[]);
    let output = done.ok();
    assert_eq!(report["denials"], serde_json::json!([]), "{done}");
    output
}

#[test]
fn committing_branching_and_rewriting_history() {
    let pen = Pen::with_repo();
    let lines = "git switch -qc topic; echo b > b; git add b; git commit -qm b; git commit -q --amend -m bee
        git switch -q main; echo c > c; git add c; git stash -q; git stash pop -q; git commit -qm c
        git rebase -q main topic; git switch -q main; git merge -q --no-ff -m merge topic; git tag -am v1 v1
        git branch -m topic done; git branch -qd done; git revert --no-edit -m1 HEAD; git gc -q; git clean -fdxq";
    works(&pen, lines);
    assert_eq!(pen.host("git fsck --no-dangling && git status -s && git rev-list --count HEAD"), "5");
}

#[test]
fn a_rebase_runs_its_commands_inside_also_in_a_later_run_and_the_users_own_stay_theirs() {
    let pen = Pen::with_repo();
    pen.host("git commit -q --allow-empty -m two");
    works(&pen, "git rebase -q --exec 'echo a > log' HEAD~; ! git rebase -q --exec false --exec 'echo b >> log' HEAD~");
    works(&pen, "git rebase --continue; git rebase -qf -s resolve HEAD~");
    works(&pen, r#"GIT_SEQUENCE_EDITOR='echo "exec echo c >> log" >>' git rebase -qi HEAD~"#);
    pen.host("! git rebase -q --exec false --exec false --exec 'echo d >> log' HEAD~");
    works(&pen, "! git rebase --continue");
    assert_eq!(pen.host("git rebase --continue >&2 && cat log"), "a\nb\nc\nd");
}

#[test]
fn a_repository_in_the_temp_folder_may_have_hooks_and_be_cloned_and_linked_to() {
    let pen = Pen::with_repo();
    let lines = "r=$(mktemp -d); git clone -q . $r; git -C $r config alias.hi '!echo hi'; git -C $r hi
        git clone -q $r copy; git -C copy pull -q; ln -s $r one; ln -sr $r two; cat one/a.txt two/a.txt";
    assert_eq!(works(&pen, lines), "hi\none\none");
}

#[test]
fn a_tool_keeps_checkouts_with_submodules_in_its_cache() {
    let pen = Pen::with_repo();
    let lines = "from=$PWD; cd ${XDG_CACHE_HOME:-~/.cache}; git clone -q $from new; cd new
        git -c protocol.file.allow=always submodule -q add $from lib; git worktree add -q ../tree
        cd ..; mv new kept; cat kept/lib/a.txt; rm -rf kept tree";
    assert_eq!(works(&pen, lines), "one");
}

#[test]
fn init_gives_the_same_repository_as_on_the_host() {
    let pen = Pen::new();
    let lines = "git init -q; git init -q; git init -q sub/deep; git init -q --bare bare.git";
    works(&pen, lines);
    pen.shell(lines.replace("; ", " && ").as_str()).current_dir(pen.path("../other")).finish().ok();
    assert_eq!(pen.snapshot("."), pen.snapshot("../other"));
}

#[test]
fn a_new_repository_gets_the_hooks_of_the_users_template() {
    let pen = Pen::with_repo();
    pen.put_script("~/template/hooks/pre-commit", "touch ran");
    pen.host("git config --global init.templateDir ~/template");
    works(&pen, "git init -q new; git init -q --bare --shared bare.git; git clone -q . copy");
    pen.host("git -C copy commit -q --allow-empty -m two && test -e copy/ran -a -x bare.git/hooks/pre-commit");
}

#[test]
fn cloning_adding_a_remote_and_pushing_with_an_upstream() {
    let pen = Pen::with_repo();
    let lines = "git init -q --bare hub.git; git remote add origin \"$PWD/hub.git\"; git push -qu origin main
        git clone -q hub.git copy; git clone -q --depth 1 \"file://$PWD/hub.git\" shallow; git clone -q --mirror . m.git
        git -C copy commit -q --allow-empty -m two; git -C copy push -q; git pull -q
        git remote rename origin hub; git remote add web https://git.test/x.git; git remote set-url web git@git.test:x
        git remote remove web";
    works(&pen, lines);
    assert_eq!(pen.host("git rev-parse --abbrev-ref @{u} && git log -1 --format=%s"), "hub/main\ntwo");
}

#[test]
fn cloning_a_repository_that_is_only_readable() {
    let pen = Pen::new();
    pen.make_repo("../other");
    pen.ok(
        "git clone -q ../other copy && git clone -q ../other $TMPDIR/t && mv $TMPDIR/t moved",
        &["--read", "../other"],
    );
    assert_eq!(pen.host("git -C copy status -s && git -C moved status -s && cat copy/a.txt moved/a.txt"), "one\none");
}

#[test]
fn adding_moving_and_removing_a_worktree() {
    let pen = Pen::with_repo();
    works(
        &pen,
        "git worktree add -q trees/a; git -C trees/a commit -q --allow-empty -m two; git worktree move trees/a b",
    );
    assert_eq!(pen.host("git -C b log -1 --format=%s"), "two");
    works(&pen, "git worktree remove b; git worktree prune");
    assert_eq!(pen.host("git worktree list | wc -l"), "1");
}

#[test]
fn adding_updating_and_removing_a_submodule() {
    let pen = Pen::with_repo();
    pen.make_repo("lib-source");
    let lines = "git() { command git -c protocol.file.allow=always \"$@\"; }
        git submodule -q add \"$PWD/lib-source\" vendor/lib; git commit -qm lib; git clone -q --recurse-submodules . copy
        git submodule -q deinit vendor/lib; git submodule -q update --init; git mv vendor/lib vendor/moved
        git commit -qm moved; git -C copy rm -q vendor/lib";
    works(&pen, lines);
    assert_eq!(pen.host("git -C vendor/moved status -s && cat vendor/moved/a.txt"), "one");
}

#[test]
fn harmless_settings_change_beside_the_users_risky_ones() {
    let pen = Pen::with_repo();
    pen.host("git config alias.hi '!echo hi' && git config core.pager cat");
    let lines = "git config user.name 'A \"B\" #c'; git config pull.rebase true; git config --unset pull.rebase
        git config alias.st status; git sparse-checkout set docs; git sparse-checkout disable";
    works(&pen, lines);
    assert_eq!(pen.host("git hi && git config user.name"), "hi\nA \"B\" #c");
}

#[test]
fn a_library_may_rewrite_an_inner_checkouts_config_in_place() {
    let pen = Pen::new();
    pen.make_repo("inner");
    let rewrite = |more: &str| {
        python(&format!(
            "p = 'inner/.git/config'; old = open(p).read()\nwith open(p, 'w') as f: f.write(old + '{more}')"
        ))
    };
    works(&pen, &rewrite(r"[user]\nname = Other\n"));
    assert_eq!(pen.host("git -C inner config user.name"), "Other");
    pen.denied(&rewrite(r"[core]\npager = x\n"), &[]).says("core.pager");
}

#[test]
fn a_checkout_can_be_copied_unpacked_moved_and_deleted() {
    let pen = Pen::new();
    pen.make_repo("one");
    works(&pen, "cp -r one two; cp -a one three; mkdir four; tar cC one . | tar xC four; mv two five");
    pen.host("for d in three four five; do git -C $d status -s && git -C $d fsck || exit; done");
    pen.put_script("one/.git/hooks/pre-commit", "true");
    pen.host("git -C one config core.pager cat");
    works(&pen, "rm -rf one three four five");
    assert_eq!(pen.host("ls -A"), "");
}

#[test]
fn cargo_new_makes_its_repository() {
    let pen = Pen::new();
    let cargo = std::env::var("SANDPEN_TEST_CARGO").unwrap_or_else(|_| env!("CARGO").into());
    pen.confined(&[&cargo, "new", "--quiet", "made"], &["--read", &cargo]).finish().ok();
    assert_eq!(pen.host("cd made && git add -A && git commit -qm one && git config core.filemode"), "true");
}

#[test]
fn looking_at_a_checkout_in_read_only_mode_is_no_denial() {
    let done = Pen::with_repo().run("git status -s && git log --format=%s", &["--mode", "read-only"]);
    assert_eq!((&*done.ok(), &*done.stderr), ("one", ""));
}

#[test]
fn the_users_own_hooks_still_run() {
    let pen = Pen::with_repo();
    pen.put_script(".git/hooks/pre-commit", "touch ran");
    works(&pen, "git commit -q --allow-empty -m two; test -e ran");
}

#[test]
fn committing_from_a_subfolder_or_a_narrower_workspace() {
    let pen = Pen::with_repo();
    let sub = pen.mkdir("sub");
    let commit = "date +%N >> file && git add file && git commit -qm more && git status -s";
    for flags in [&[][..], &["--workspace", "."]] {
        assert_eq!(pen.confined_shell(commit, flags).current_dir(&sub).finish().ok(), "");
    }
    pen.all_denied(
        &["echo x >> ../a.txt || exit; cd ..", "touch ../.git/hooks/x"].map(in_sub),
        &["--workspace", "sub"],
    );

    fn in_sub(line: &str) -> String {
        format!("cd ~/src/app/sub && {line}")
    }
}

#[test]
fn committing_in_a_linked_worktree_opens_neither_the_main_checkout_nor_its_hooks() {
    let mut pen = Pen::with_repo();
    pen.host("git worktree add -q ../linked && git worktree add -q ../third");
    pen.workspace = pen.path("~/src/linked");
    pen.ok("echo two > a.txt && git commit -qam two && git remote add o ../x && git gc -q && git worktree prune", &[]);
    assert_eq!(pen.host("git -C ../third log -1 --format=%s linked"), "two");
    pen.host("test -s ../app/.git/worktrees/third/logs/HEAD");
    let lines = ["cat ../app/a.txt", "touch ../app/.git/hooks/x", "git config core.pager x", "echo >> .git", "rm .git"];
    pen.all_denied(&lines, &[]);
}

#[test]
fn committing_in_a_submodule() {
    let mut pen = Pen::with_repo();
    pen.make_repo("../other");
    pen.host(&format!("git -c protocol.file.allow=always submodule -q add {} lib", text(&pen.path("../other"))));
    pen.workspace = pen.path("lib");
    works(&pen, "echo two > a.txt; git commit -qam two");
    pen.all_denied(&["touch ../a.txt", "touch ../.git/modules/lib/hooks/x", "git config core.pager x"], &[]);
}

#[test]
fn files_that_only_have_gits_names_are_ordinary() {
    let lines = "mkdir -p src/hooks app/objects app/refs; echo x > src/hooks/use.js; echo x > src/config
        echo x > app/config; echo x > src/HEAD; echo x > .gitignore; mv src lib
        git branch hooks/x; git branch config; git tag commondir; git add -A; git commit -qm two";
    works(&Pen::with_repo(), lines);
}

#[test]
#[ignore = "needs npm and husky's package: `scripts/test husky` runs it"]
fn npm_install_in_a_project_that_uses_husky() {
    let mut pen = Pen::with_repo();
    let [package, programs] = ["SANDPEN_TEST_HUSKY", "SANDPEN_TEST_NODE_BIN"].map(|name| std::env::var(name).unwrap());
    pen.add_to_path(&programs);
    std::fs::copy(package, pen.path("husky.tgz")).unwrap();
    pen.put("package.json", r#"{"scripts": {"prepare": "husky"}, "devDependencies": {"husky": "file:husky.tgz"}}"#);
    pen.put(".husky/pre-commit", "touch ran\n");
    pen.put("~/.npmrc", "offline=true\naudit=false\nupdate-notifier=false\n");
    pen.host("npm install && rm -r node_modules");
    let before = pen.snapshot(".husky");
    works(&pen, "npm install; git commit -q --allow-empty -m two; test -e ran");
    assert_eq!(pen.snapshot(".husky"), before);
    pen.all_denied(&["echo x >> .husky/pre-commit", "echo x >> .husky/_/h", "echo x > .husky/pre-push"], &[]);
}
