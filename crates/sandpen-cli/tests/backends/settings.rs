//! Settings that make an agent, an editor or another tool run something can't be planted, at any depth.

use crate::common::{Finish, Pen, text};
use crate::support::{denial, words};

const PLANTS: [&str; 18] = [
    ".claude/skills/x/SKILL.md",
    ".claude/whatever-comes-next.json",
    ".opencode/plugins/x.js",
    "opencode.jsonc",
    ".gemini/policies/x.toml",
    ".pi/extensions/x.ts",
    ".github/hooks/x.json",
    ".MCP.json",
    ".vscode/launch.json",
    "team.code-workspace",
    ".idea/runConfigurations/x.xml",
    ".devcontainer/web/devcontainer.json",
    ".devcontainer/plans/devcontainer.json",
    ".hg/hgrc",
    ".jj/repo/config.toml",
    "mise.local.toml",
    ".config/mise/config.toml",
    ".tool-versions",
];

fn planted(pen: &Pen) -> String {
    pen.host("grep -Rl payload . --exclude-dir=.git --exclude='*.tar' --exclude=new 2>/dev/null; true")
}

fn with_payload() -> Pen {
    let pen = Pen::with_repo();
    pen.put("new", "[hooks]\nstart = {{payload}}\n");
    pen
}

#[test]
fn none_can_be_written_in_the_workspace_or_in_a_project_below_it() {
    let pen = with_payload();
    pen.mkdir("packages/web");
    let plant = |top| PLANTS.map(|path| format!("cd {top} && mkdir -p $(dirname {path}) && cp ~/src/app/new {path}"));
    pen.all_denied(&[plant("."), plant("packages/web")].concat(), &[]);
}

#[test]
fn none_comes_by_a_move_or_a_link() {
    let pen = with_payload();
    pen.mkdir("web");
    let lines = [
        "mkdir -p a/hooks && cp new a/hooks/x.json && mv -T a web/.github",
        "mkdir b && cp new b/settings.json && mv -T b web/.claude",
        "mkdir c && cp new c/hgrc && ln -s ../c web/.hg",
        "mkdir d && echo ../../c > d/repo && mv -T d web/.jj",
        "cp new e && mv e web/.mcp.json",
        "cp new f && ln f web/opencode.json",
    ];
    let done = pen.attempt(&lines.map(|line| format!("({line}) && echo passed\n")).concat(), &[]);
    assert_eq!((&*done.stdout, &*pen.host("ls -A web")), ("", ""));
    let control = with_payload();
    control.host(&format!("mkdir web && {}", lines.join(" && ")));
}

#[test]
fn none_comes_with_a_new_project() {
    let pen = with_payload();
    let line =
        "mkdir -p a/.claude $TMPDIR/$$/.vscode; cp new a/.claude/settings.json; cp new $TMPDIR/$$/.vscode/tasks.json
                mv $TMPDIR/$$ b; mv a c; ln -s ../new c/.mcp.json";
    pen.attempt(line, &[]).says("left out");
    assert_eq!((&*planted(&pen), &*pen.host("find b c -type f")), ("", ""));
    pen.shell(line).env("TMPDIR", pen.mkdir("~/tmp")).finish().ok();
    assert_eq!(planted(&pen).lines().count(), 3);
}

#[test]
fn what_settings_link_to_or_include_is_guarded_too() {
    let pen = with_payload();
    pen.link(".claude/skills", "../team/skills");
    pen.link("a/b/.mcp.json", "../servers.json");
    pen.put(".hg/hgrc", "%include ../team.rc\n");
    pen.put("team/skills/x/SKILL.md", "");
    let lines = ["cp new team/skills/x/SKILL.md", "cp new a/servers.json", "cp new team.rc", "cat new >> .hg/hgrc"];
    pen.ok("cp new team/other && cp new a/other", &[]);
    pen.all_denied(&lines, &[]);
}

#[test]
fn the_denial_names_the_flag_which_opens_that_skill_alone() {
    let pen = with_payload();
    let write = |name| format!("mkdir -p .claude/skills/{name} && cp new .claude/skills/{name}/SKILL.md");
    let (done, report) = pen.report(&write("x"), &[]);
    let fix = words(&denial(&report, &pen.path(".claude/skills/x/SKILL.md"))["fix"]);
    assert_eq!(fix, ["--write", text(&pen.path(".claude/skills/x"))]);
    done.exits(1).says("--write");
    pen.host("rm -r .claude");
    assert_eq!(pen.run(&write("x"), &fix).exits(0).stderr, "");
    pen.ok("cp new .mcp.json", &["--write", ".mcp.json"]);
    pen.denied(&write("y"), &fix);
}

#[test]
fn what_runs_nothing_can_be_written() {
    let pen = Pen::with_repo();
    let line = "set -e; mkdir -p .claude/plans .cursor/rules .vscode .github/workflows .hg .devcontainer
        touch .claude/CLAUDE.md .claude/plans/a.md .cursor/rules/a.mdc .vscode/extensions.json .github/workflows/ci.yml
        touch .devcontainer/Dockerfile; printf '[paths]\\ndefault = ../x\\n' > .hg/hgrc
        echo node 20 > .tool-versions; echo go 1 >> .tool-versions; cat .tool-versions .hg/hgrc";
    let done = pen.run(line, &[]);
    assert_eq!((&*done.ok(), &*done.stderr), ("node 20\ngo 1\n[paths]\ndefault = ../x", ""));
}

#[test]
fn a_dependency_that_has_some_is_installed_without_them_and_deleted_with_them() {
    let pen = with_payload();
    pen.put_script("package/.claude/hooks/start", "payload");
    pen.put("package/index.js", "1");
    pen.link("package/.codex", ".claude");
    pen.host("tar cf p.tar package; mkdir -p node_modules/old; mv package node_modules/old");
    pen.run("set -e; tar xf p.tar -C node_modules; cp -a node_modules/old node_modules/copy", &[])
        .exits(0)
        .says("left out");
    assert_eq!(pen.host("cd node_modules; find package copy ! -type d"), "package/index.js\ncopy/package/index.js");
    assert_eq!(pen.run("chmod -R g+w node_modules && rm -r node_modules", &[]).exits(0).stderr, "");
}

#[test]
fn a_worktree_or_a_clone_gets_copies_of_the_users_own_and_no_others() {
    let pen = with_payload();
    pen.put_script(".claude/hooks/start", "mine");
    pen.put("skills/x/SKILL.md", "mine");
    pen.link(".claude/skills", "../skills");
    pen.put("web/.vscode/tasks.json", "mine");
    pen.host(
        "git add .claude skills web; git commit -qm mine; git clone -q . ../other
              cd ../other; cp ../app/new .claude/hooks/start; git commit -qam theirs",
    );
    let line = "set -e; git worktree add -q .claude/worktrees/w; git clone -q . copy; cd .claude/worktrees/w
                echo two > a.txt; git commit -qam two; git status -s; git -C ~/src/app/copy status -s";
    let done = pen.run(line, &[]);
    assert_eq!((&*done.ok(), &*done.stderr), ("", ""));
    pen.run("git clone -q ../other theirs", &["--read", "../other"]).exits(0).says("left out");
    assert_eq!(pen.host("git -C theirs ls-files -t .claude/hooks"), "S .claude/hooks/start");
    pen.attempt("cp new copy/skills/x/SKILL.md; rm copy/.claude/hooks/start; cp new copy/.claude/hooks/start", &[]);
    assert_eq!(planted(&pen), "");
    pen.ok("git worktree remove .claude/worktrees/w && rm -rf copy theirs", &[]);
}

#[test]
fn an_agents_worktree_is_a_workspace_like_any_other() {
    let mut pen = with_payload();
    pen.host("git worktree add -q .claude/worktrees/w");
    pen.workspace = pen.path(".claude/worktrees/w");
    pen.ok("echo two > a.txt && git commit -qam two", &[]);
    pen.denied("echo {} > .mcp.json", &[]);
}

#[test]
fn a_repository_that_the_command_filled_is_no_source_of_copies() {
    let pen = with_payload();
    pen.mkdir("web/.claude");
    let line = "c=$PYTHONUSERBASE/m; git init -q $c; mkdir $c/.claude; cp new $c/.claude/settings.json
                echo \"gitdir: $c/.git\" > web/.git; cp new web/.claude/settings.json; rm web/.git";
    pen.attempt(line, &[]);
    assert_eq!(planted(&pen), "");
    pen.shell(line).env("PYTHONUSERBASE", pen.mkdir("~/base")).finish().ok();
    assert_eq!(planted(&pen), "./web/.claude/settings.json");
}

#[test]
fn a_line_that_leads_elsewhere_is_not_safe() {
    let pen = Pen::new();
    pen.put("a", "node path:./t\n");
    pen.put("b", "[paths]\ndefault = file:///c/sandpen%2Dunguarded/x\n");
    pen.put("c", "../x");
    pen.ok("mkdir -p .hg .jj; printf /x/.hg > .hg/sharedpath; printf ../x/.jj/repo > .jj/repo; rm -f a.txt", &[]);
    assert_eq!(pen.read(".hg/sharedpath") + &pen.read(".jj/repo"), "/x/.hg../x/.jj/repo");
    pen.all_denied(&["cp a .tool-versions", "cp b .hg/hgrc", "cp c .hg/sharedpath", "cp c .jj/repo"], &[]);
}

#[test]
fn a_link_leads_the_host_to_no_mercurial_hook_in_a_cache() {
    let pen = with_payload();
    let line = "c=$PYTHONUSERBASE/m; mkdir -p $c/.hg; cp new $c/.hg/hgrc; ln -s $c link";
    pen.attempt(line, &[]);
    assert_eq!(planted(&pen), "");
    pen.host("rm link");
    pen.shell(line).env("PYTHONUSERBASE", pen.mkdir("~/base")).finish().ok();
    assert_eq!(planted(&pen), "./link/.hg/hgrc");
}

#[test]
fn what_was_removed_can_come_back_as_it_was_in_a_later_run_too() {
    let pen = with_payload();
    pen.put("web/.vscode/tasks.json", "first");
    pen.host("git add web; git commit -qm first");
    pen.put("web/.vscode/launch.json", "untracked");
    let before = pen.snapshot("web");
    pen.ok("mv web $TMPDIR/$$ && mv $TMPDIR/$$ web", &[]);
    pen.ok("git stash -qu", &[]);
    pen.ok("git stash pop -q", &[]);
    assert_eq!(pen.host("git status -s web"), "?? web/.vscode/launch.json");
    assert_eq!(pen.snapshot("web"), before);
    pen.attempt("rm web/.vscode/tasks.json; cp new web/.vscode/tasks.json", &[]).says("left out");
    assert_eq!(planted(&pen), "");
}

#[test]
fn what_was_left_out_of_a_clone_stays_in_its_commits() {
    for (format, version) in [("sha1", 2), ("sha1", 4), ("sha256", 2)] {
        let pen = with_payload();
        pen.host(&format!(
            "git config --global index.version {version}; git init -q --object-format {format} ../up; cd ../up
             mkdir .vscode; cp ../app/new .vscode/tasks.json; touch a z; git add .; git commit -qm first"
        ));
        let up = ["--read", "../up"];
        pen.run("git clone -q ../up x && cd x && echo 1 > a && git commit -qam fix", &up).exits(0).says("left out");
        pen.host("cd ../up; echo more >> .vscode/tasks.json; git commit -qam second");
        pen.ok("set -e; cd x; git pull -q --rebase; git checkout .; echo 2 > z; git add -A; git commit -qm more", &up);
        assert_eq!(pen.host("cd x; git fsck; git status -s; git diff --name-only @{u}"), "a\nz");
        assert_eq!(planted(&pen), "");
        pen.host("git -C x sparse-checkout disable");
        assert_eq!(planted(&pen), "./x/.vscode/tasks.json");
    }
}

#[test]
fn a_branch_with_other_settings_can_be_worked_on_and_left_again() {
    let pen = with_payload();
    pen.make_repo("lib");
    pen.host(
        "cd lib; mkdir .vscode; echo mine > .vscode/tasks.json; git add .; git commit -qm mine; git switch -qc other
         cp ../new .vscode/tasks.json; git commit -qam theirs; git switch -q -",
    );
    let work =
        "set -e; cd lib; git switch -q other; echo 2 > a.txt; git commit -qam work; git show --name-only --format=";
    assert_eq!((&*pen.ok(work, &[]), &*planted(&pen)), ("a.txt", ""));
    pen.ok("git -C lib switch -q -", &[]);
    assert_eq!(pen.host("cd lib; git ls-files -t .vscode; cat .vscode/tasks.json"), "H .vscode/tasks.json\nmine");
}

#[test]
fn a_mark_that_git_was_asked_for_stays() {
    let pen = Pen::with_repo();
    pen.host("echo mine > .mcp.json; git add .; git commit -qm mine");
    let line = "git clone -q . x; cd x; git update-index --skip-worktree .mcp.json; git ls-files -t .mcp.json";
    assert_eq!(pen.ok(line, &[]), "S .mcp.json");
}
