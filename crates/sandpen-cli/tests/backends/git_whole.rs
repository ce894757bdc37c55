//! Harmless changes to settings pass through git, and a git command that must change what runs is taken back whole.

use crate::common::Pen;
use crate::support::{denial, words};

const SETTINGS: &str = ".vscode/settings.json";
const SERVER: &str = r#"{"mcpServers": {"x": {"command": "./payload"}}}"#;

/// On `main`. The branch `other` first changes plain files, and then runs `change`.
fn with_branch(before: &str, change: &str) -> Pen {
    let pen = Pen::with_repo();
    pen.host(&format!(
        "set -e; mkdir -p .vscode web/.vscode gone; echo x > gone/f; echo x > z; ln -s z link; chmod +x z; {before}
         git add -A; git commit -qm before; git switch -qc other
         echo two > a.txt; echo y > z; git rm -qr gone; mkdir new; echo x > new/f; ln -sf a.txt link
         git add -A; git commit -qm plain; {change}
         git add -A; git commit -qm change; git switch -q main"
    ));
    pen
}

const STATE: &str = "git rev-parse --symbolic-full-name HEAD; git show-ref --head; git ls-files -st; git status -s
    find . -path ./.git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort; ls .git | grep -v _HEAD";

#[test]
fn harmless_keys_pass_through_gits_commands_beside_the_users_risky_ones() {
    let write = |size: u8| {
        let text = format!(r#"\357\273\277{{\r\n// ours\r\n"editor.tabSize": {size},\r\n"git.path": "mine",\r\n}}"#);
        format!("printf '{text}' | tee {SETTINGS} > web/{SETTINGS}")
    };
    let pen = with_branch(&write(2), &format!("{}; git commit -qam three; {}", write(3), write(4)));
    pen.host(&write(8));
    let line = "set -e; git stash -q; git switch -q other; git diff-files --quiet; git switch -q main
        git stash pop -q; grep -q 8 .vscode/settings.json; git checkout -q .
        git commit -q --allow-empty -m more; git rebase -q main other; git switch -q main
        git merge -q --no-ff -m merge other; git reset -q --hard HEAD~; git pull -q --ff-only . other
        git revert --no-edit HEAD >/dev/null; git show | git apply -R; git commit -qam again";
    assert_eq!(pen.run(line, &[]).exits(0).stderr, "");
    assert_eq!(pen.host("git status -s; git diff other; grep -c 'Size\": 4' .vscode/settings.json"), "1");
}

#[test]
fn a_harmless_file_comes_and_goes_with_its_branch_and_with_a_clone_into_the_workspace() {
    let mut pen = with_branch("", &format!(r#"echo '{{"editor.tabSize": 4}}' > {SETTINGS}"#));
    let done = pen.run("git switch -q other && ls .vscode && git switch -q main && git status -s", &[]);
    assert_eq!((&*done.ok(), &*done.stderr), ("settings.json", ""));
    pen.host(&format!("git switch -q other; echo '{SERVER}' > .mcp.json; git add .; git commit -qm server"));
    pen.workspace = pen.path("../other");
    pen.run("git clone -q ../app .", &["--read", "../app"]).exits(0).says("left out");
    pen.ok("git read-tree HEAD", &[]);
    assert_eq!(pen.host("git status -s; ls .vscode; git ls-files -t .mcp.json"), "settings.json\nS .mcp.json");
}

#[test]
fn a_program_hears_of_a_refusal_and_a_redirection_which_would_not_is_denied() {
    let pen = Pen::with_repo();
    pen.put(SETTINGS, r#"{"editor.tabSize": 2}"#);
    pen.put("good", r#"{"editor.tabSize": 4}"#);
    pen.put("bad", r#"{"git.path": "payload"}"#);
    pen.ok("sed -i s/2/3/ .vscode/settings.json && grep 3 .vscode/settings.json && cp good .vscode/settings.json", &[]);
    pen.run("sed -i s/editor/git/ .vscode/settings.json", &[]).exits(4).says("the key git.tabSize");
    pen.run("cp bad .vscode/settings.json", &[]).exits(1).says("the key git.path");
    pen.attempt("cat bad > .vscode/settings.json || exit 9", &[]).exits(9).says("redirection");
    assert_eq!(pen.read(SETTINGS), pen.read("good"));
    pen.ok("cp bad .vscode/settings.json", &["--write", SETTINGS]);
}

#[test]
fn each_command_that_must_change_what_runs_leaves_all_as_it_was() {
    let pen = with_branch("echo {} > .mcp.json", &format!("echo '{SERVER}' > .mcp.json"));
    pen.host("echo b > b; git add b; git commit -qm b; echo edited > b; echo mine > untracked");
    let commands = [
        "switch other",
        "-c alias.go=switch go other",
        "merge --autostash other",
        "pull --rebase --autostash . other",
        "rebase --autostash main other",
        "cherry-pick main..other",
        "reset --hard other",
        "checkout other -- .",
    ];
    let before = pen.host(STATE);
    let each =
        commands.map(|it| format!("git {it} >&2 && echo {it}; test \"$({STATE})\" = \"$was\" || echo half {it}\n"));
    let done = pen.attempt(&format!("was=$({STATE})\n{}", each.concat()), &[]);
    assert_eq!((&*done.stdout, pen.host(STATE)), ("", before), "{done}");
    done.says("taken back");
    pen.ok("git merge -q --autostash other", &["--write", ".mcp.json"]);
}

#[test]
fn the_fix_lets_the_command_finish_whatever_kind_of_file_it_was() {
    let hooks = "mkdir .githooks; echo true > .githooks/pre-push; git config core.hooksPath .githooks";
    let rules = r#"mkdir .claude; echo '{"permissions": {"deny": ["a"]}}' > .claude/settings.json"#;
    for (before, change, path) in [
        (hooks, "echo payload > .githooks/pre-push", ".githooks/pre-push"),
        (hooks, "echo payload > .githooks/post-merge", ".githooks/post-merge"),
        (hooks, "chmod +x .githooks/pre-push", ".githooks/pre-push"),
        (hooks, "rm -r .githooks", ".githooks/pre-push"),
        (rules, "rm -r .claude", ".claude/settings.json"),
        ("echo mine > web/.mcp.json", "echo payload > web/.mcp.json", "web/.mcp.json"),
        ("", "echo payload > new/.mcp.json", "new/.mcp.json"),
    ] {
        let pen = with_branch(before, change);
        let state = pen.host(STATE);
        let (done, report) = pen.report("git switch -q other", &[]);
        assert!(done.code != Some(0) && pen.host(STATE) == state, "{change}: {done}");
        pen.ok("git switch -q other", &words(&denial(&report, &pen.path(path))["fix"]));
        assert_eq!(pen.host("git status -s; git branch --show-current"), "other", "{change}");
    }
}

#[test]
fn the_rest_of_the_line_keeps_its_work() {
    let pen = with_branch("", &format!("echo '{SERVER}' > .mcp.json"));
    let line = "echo mine > z; git commit -qam mine; echo note > before
        git merge -q -X theirs other && exit; echo note > after; git add after; git commit -qm after";
    pen.run(line, &[]).exits(0).says("taken back");
    assert_eq!(pen.host("git log -2 --format=%s; git status -s; cat z a.txt"), "after\nmine\n?? before\nmine\none");
}

#[test]
fn a_stash_that_must_change_what_runs_keeps_the_edits_and_stores_nothing() {
    let pen = with_branch(&format!("echo '{SERVER}' > web/.mcp.json"), "touch more");
    pen.host("echo edited | tee a.txt untracked > web/.mcp.json");
    let before = pen.host(STATE);
    pen.run("! git stash -u", &[]).exits(0).says("taken back");
    assert_eq!(pen.host(STATE), before);
    pen.ok("git stash -u && git stash pop", &["--write", "web/.mcp.json"]);
}

#[test]
fn an_archive_is_unpacked_into_a_folder_that_was_there_without_what_runs() {
    let pen = Pen::with_repo();
    pen.put("p/.mcp.json", SERVER);
    pen.put("p/z", "");
    pen.host("tar cf p.tar -C p .; mkdir empty");
    pen.run("tar xf p.tar -C empty", &[]).exits(0).says("left out");
    assert_eq!(pen.host("ls -A empty"), "z");
}
