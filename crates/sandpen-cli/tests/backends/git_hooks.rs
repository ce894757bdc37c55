//! Tools that install hooks succeed, and let no new code run on the host. `scripts/toolchains` runs the real ones.

use crate::common::{Pen, text};
use crate::support::{denial, python, words};

const LFS: &str = "#!/bin/sh
command -v git-lfs >/dev/null 2>&1 || { echo >&2 \"\\nThere is no 'git-lfs'.\\n\"; exit 2; }
git lfs pre-push \"$@\"
";

#[test]
fn a_stock_hook_is_installed_but_not_over_the_users_own_nor_with_more_in_it() {
    let pen = Pen::with_repo();
    pen.put("stock", LFS);
    pen.put("more", format!("{LFS}./payload\n"));
    pen.run("cp more .git/hooks/pre-push", &[]).exits(1);
    assert!(!pen.exists(".git/hooks/pre-push"));
    let line = "cp stock .git/hooks/pre-push && chmod +x .git/hooks/pre-push && test -x .git/hooks/pre-push
        git config filter.lfs.process 'git-lfs filter-process' && cp -r . $TMPDIR/$$ && mv $TMPDIR/$$ copy";
    assert_eq!(pen.run(line, &[]).exits(0).stderr, "");
    assert_eq!(pen.read("copy/.git/hooks/pre-push"), LFS);
    pen.put_script(".git/hooks/pre-push", "exit 1");
    pen.all_denied(&["cp stock .git/hooks/pre-push", "git config filter.lfs.process ./payload"], &[]);
}

#[test]
fn a_tool_that_is_denied_the_hook_for_pushes_cannot_store_what_a_push_would_lack() {
    let pen = Pen::with_repo();
    pen.put("stock", LFS);
    let store = python(
        "import os, shutil
try: shutil.copy('stock', '.git/hooks/pre-push')
except OSError: pass
os.makedirs('.git/lfs/tmp', exist_ok=True); open('.git/lfs/tmp/1', 'w').close(); os.rename('.git/lfs/tmp/1', '.git/lfs/1')",
    );
    pen.run(&store, &["--protect", ".git/hooks"]).exits(1).says("run `git lfs install`");
    pen.ok(&store, &[]);
}

#[test]
fn an_installer_succeeds_but_leaves_the_hooks_as_they_were_and_says_what_to_do() {
    let pen = Pen::with_repo();
    let code = "import os
for hook in '.git/hooks/pre-commit', '.git/hooks/commit-msg':
    if os.path.exists(hook): os.rename(hook, hook + '.legacy')
    with open(hook, 'w') as file: file.write('./payload')
    os.chmod(hook, os.stat(hook).st_mode | 0o111)";
    pen.put("pre-commit", code);
    pen.put_script(".git/hooks/commit-msg", "mine");
    let before = pen.snapshot(".git/hooks");
    let line = "python3 -IS pre-commit install";
    pen.run(&format!("{line} && test ! -e .git/hooks/pre-commit"), &[]).exits(0).says("run `pre-commit install`");
    assert_eq!(pen.snapshot(".git/hooks"), before);
    pen.ok(line, &["--write", ".git/hooks"]);
    assert_eq!(pen.read(".git/hooks/pre-commit"), "./payload");
}

#[test]
fn an_installer_does_not_turn_git_to_the_projects_scripts() {
    let pen = Pen::with_repo();
    pen.put("husky", "import subprocess; subprocess.run(['git', 'config', 'core.hooksPath', '.husky/_'], check=True)");
    pen.run("python3 -IS husky", &[]).exits(0).says("run `npx husky`");
    pen.host("! git config core.hooksPath && test ! -e .git/config.lock");
    pen.denied("git config core.hooksPath .husky/_", &[]);
}

#[test]
fn tests_that_make_repositories_are_told_which_folder_to_keep_from_the_host() {
    let pen = Pen::with_repo();
    pen.make_repo("lib");
    pen.put("t/suite.sh", "");
    let line = "for r in scratch/a/r t/trash; do git init -q $r; done
        for r in scratch/a/r t/trash lib .; do git -C $r config alias.hi '!echo hi'; done";
    let (done, report) = pen.report(line, &[]);
    let fix = |repository: &str| &denial(&report, &pen.path(&format!("{repository}.git/config")))["fix"];
    assert_eq!(words(fix("scratch/a/r/")), ["--cache", text(&pen.path("scratch"))]);
    let has_overlays = !done.stderr.contains("remove that one first");
    assert_eq!(words(fix("t/trash/")), ["--cache", text(&pen.path(if has_overlays { "t" } else { "t/trash" }))]);
    assert!(has_overlays || pen.backend() != "namespaces");
    if !has_overlays {
        pen.host("rm -r scratch");
    }
    assert!(fix("lib/").is_null() && fix("").is_null());
    let line = "git init -q scratch/b && cd scratch/b && git config alias.hi '!echo hi' && git hi";
    assert_eq!(pen.ok(line, &words(fix("scratch/a/r/"))), "hi");
}
