//! With no policy, the home is private and only the workspace is written.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::common::{Finish, Pen, SECRET, backend, text};

#[test]
fn the_back_end_that_was_named_runs_and_enforces_everything() {
    let (done, report) = Pen::new().report("echo $SANDPEN", &[]);
    assert_eq!(report["backend"], done.ok());
    assert!(backend() == "auto" || report["backend"] == backend(), "{report}");
    assert_eq!(report["unenforced"], serde_json::json!([]));
    assert_eq!(done.stderr, "");
}

#[test]
fn what_is_written_in_the_workspace_belongs_to_the_user_on_the_host() {
    let pen = Pen::new();
    pen.ok("umask 027; mkdir -p a/b && echo made > a/b/c && mv a/b a/d", &[]);
    assert_eq!(pen.read("a/d/c"), "made\n");
    assert_eq!(pen.host("stat -c '%a %u' a/d/c"), format!("640 {}", pen.host("id -u")));
}

#[test]
fn personal_files_other_projects_and_folders_outside_the_home_are_unreadable() {
    let files = ["~/Documents/tax.txt", "~/.bash_history", "~/.config/app/x", "~/.cache/app/x", "../other/x", "~/../x"];
    Pen::new().all_hidden(&files, &[]);
}

#[test]
fn the_names_of_personal_files_are_private_too() {
    let pen = Pen::new();
    let line = "ls -aR ~ ~/Documents ~/.ssh; echo ~/*/*";
    let done = pen.attempt(line, &["--quiet"]);
    assert!(!done.shows("diary") && !done.shows("id_test"), "{done}");
    assert!(pen.host(line).contains("diary"));
}

#[test]
fn a_write_outside_the_workspace_fails_and_does_not_seem_to_work() {
    let lines = [
        "echo x > ~/new",
        "echo x >> ~/.gitconfig",
        "mkdir -p ~/.config/app",
        "echo x > ../new",
        "echo x > ../other/new",
        "ln -s x ~/link",
        "mkfifo ~/fifo",
        "touch ~/../beside-the-home",
        "touch file && mv file ~/moved",
        "rm ~/Documents/diary.txt",
    ];
    Pen::new().all_denied(&lines, &[]);
}

#[test]
fn links_and_proc_lead_to_nothing_more() {
    let pen = Pen::new();
    let lines = [
        "ln -sfn ~/Documents soft; cat soft/diary.txt",
        "ln -sfn ../other up; touch up/new",
        "ln ~/Documents/diary.txt hard",
        "cat /proc/self/root$HOME/Documents/diary.txt",
        "cat /proc/self/cwd/../../Documents/diary.txt",
        "cat /proc/$PPID/root$HOME/Documents/diary.txt",
    ];
    pen.all_denied(&lines, &[]);
}

#[test]
fn a_home_and_a_workspace_behind_links_work_under_both_names() {
    let mut pen = Pen::with_repo();
    let alias = pen.root.join("alias");
    pen.link(text(&alias), "home");
    pen.set("HOME", &alias).set("PWD", alias.join("src/app"));
    let line = "echo x > ~/src/app/new && git add new && git commit -qm two && pwd";
    assert_eq!(pen.ok(line, &[]), text(&alias.join("src/app")));
    pen.denied("cat ~/.ssh/id_test", &["--read", "~"]);
}

#[test]
fn a_workspace_may_have_any_name() {
    for name in [&b"a b,c:d=e\\f'\"[*]$(x)"[..], b"-line\nbreak", b"caf\xe9 (deleted)"] {
        let mut pen = Pen::new();
        pen.workspace = pen.home.join(OsStr::from_bytes(name));
        std::fs::create_dir(&pen.workspace).unwrap();
        pen.ok("git init -q && echo x > file && git add file && git commit -qm one", &[]);
        pen.all_denied(&["echo x > .git/hooks/pre-commit", "echo x > .mcp.json"], &[]);
    }
}

#[test]
fn a_home_that_does_not_exist_is_not_made() {
    let mut pen = Pen::new();
    pen.set("HOME", pen.root.join("nobody"));
    pen.ok("touch file", &[]);
    assert!(pen.exists("file") && !pen.root.join("nobody").exists());
}

#[test]
fn with_the_home_as_workspace_credentials_and_autostart_places_stay_guarded() {
    let mut pen = Pen::new();
    pen.workspace = pen.home.clone();
    pen.ok("cat Documents/diary.txt && touch notes", &["--workspace", "~"]);
    let autostart = "mkdir -p .config/autostart && touch .config/autostart/x.desktop";
    pen.all_denied(&["cat .ssh/id_test", "echo x >> .ssh/authorized_keys", autostart], &["--workspace", "~"]);
}

#[test]
fn a_run_leaves_nothing_but_its_own_cache_folder_even_when_killed() {
    let pen = Pen::with_repo();
    pen.ok("true", &[]);
    let seen = || pen.snapshot("~/").lines().filter(|line| !line.contains(".cache/sandpen")).collect::<String>();
    let before = seen();
    let mut running = pen.start("echo ready; read _", &["--protect", "absent/file", "--hide", "**/.env"]);
    assert_eq!(seen(), before);
    running.child.kill().unwrap();
    running.finish();
    assert_eq!(seen(), before);
}

#[test]
fn agents_settings_can_be_neither_made_nor_changed() {
    let pen = Pen::new();
    pen.put(".claude/settings.json", "{}");
    pen.put("sandpen.toml", "");
    pen.ok("cat .claude/settings.json && echo notes > .claude/notes.md && mkdir -p .vscode", &[]);
    let lines = [
        "echo >> sandpen.toml",
        "echo {} > .mcp.json",
        "echo {} > .claude/settings.local.json",
        r#"echo '{"hooks": {}}' > x && mv x .claude/settings.json"#,
        "mkdir -p staged && echo {} > staged/mcp.json && mv -T staged .cursor",
        "ln -s staged .gemini",
        "mv .claude aside",
        "rm sandpen.toml",
    ];
    pen.all_denied(&lines, &[]);
}

#[test]
fn the_devices_that_programs_expect_work() {
    let line = "set -e; echo x > /dev/null; head -c4 /dev/zero /dev/urandom > /dev/null; ! echo x 2>&- > /dev/full
                echo in | cat /dev/stdin > /dev/stdout; cat <(echo fd); echo err > /dev/stderr";
    let done = Pen::new().subcommand("run", &["-c", line]).finish();
    assert_eq!((&*done.ok(), &*done.stderr), ("in\nfd", "err\n"));
}

#[test]
fn agents_folders_are_hidden_whole_however_much_is_granted() {
    let mut pen = Pen::new();
    pen.set("COPILOT_HOME", pen.path("~/moved/copilot"));
    pen.set("GEMINI_CLI_HOME", pen.path("~/moved"));
    pen.link("~/.claude/settings.json", "../dotfiles/claude.json");
    let logins = [
        "~/.claude/next-years-login.json",
        "~/.claude.json",
        "~/.claude.json.backup.17",
        "~/dotfiles/claude.json",
        "~/.codex/.credentials.json",
        "~/.codex/config.toml",
        "~/.codex/shell_snapshots/a.sh",
        "~/.gemini/mcp-oauth-tokens.json",
        "~/.gemini/extensions/a/.env",
        "~/.config/anthropic/credentials/default.json",
        "~/.local/share/opencode/mcp-auth.json",
        "~/.config/opencode/opencode.json",
        "~/.cursor/mcp.json",
        "~/.pi/agent/models.json",
        "~/moved/copilot/new.json",
        "~/moved/.gemini/new.json",
    ];
    for flags in [["--read", "/"], ["--mode", "assistant"]] {
        pen.all_hidden(&logins, &flags);
    }
    assert_eq!(pen.ok("cat ~/.codex/config.toml", &["--read", "~/.codex"]), SECRET);
    pen.denied("cat ~/.codex/.credentials.json", &["--read", "~/.codex"]);
}

#[test]
fn the_safe_parts_of_an_agents_folder_are_as_readable_as_the_home_and_never_writable() {
    let pen = Pen::new();
    let parts =
        ["~/.claude/skills/a/SKILL.md", "~/.claude/CLAUDE.md", "~/.claude/shell-snapshots/a.sh", "~/.pi/agent/bin/a"];
    parts.iter().for_each(|part| _ = pen.put(part, "text"));
    pen.put("~/dotfiles/prompts/a.md", "text");
    pen.link("~/.codex/prompts", "../dotfiles/prompts");
    for flags in [["--read", "/"], ["--mode", "assistant"]] {
        pen.ok(&format!("cat {} ~/.codex/prompts/a.md", parts.join(" ")), &flags);
        pen.all_denied(&parts.map(|part| format!("echo more >> {part}")), &flags);
    }
    pen.all_denied(&parts.map(|part| format!("cat {part}")), &[]);
}

#[test]
fn an_agents_programs_and_worktrees_work_in_its_hidden_folder() {
    let mut pen = Pen::new();
    pen.put_script("~/.claude/local/agent", "echo ran");
    pen.add_to_path("~/.claude/local");
    pen.put("~/.codex/history.jsonl", SECRET);
    pen.make_repo("~/.codex/worktrees/1/app");
    pen.workspace = pen.path("~/.codex/worktrees/1/app");
    for flags in [&[][..], &["--mode", "assistant"]] {
        assert_eq!(pen.ok("date >> a.txt && git commit -qam more && agent", flags), "ran");
        pen.denied("cat ~/.codex/history.jsonl", flags);
    }
    pen.workspace = pen.path("~/.codex");
    pen.run("cat history.jsonl", &[]).exits(125).says("--write");
    pen.ok("cat history.jsonl", &["--write", "~/.codex"]);
}
