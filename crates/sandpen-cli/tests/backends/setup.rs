//! `sandpen setup`, with the launcher called as each agent calls it. scripts/try_setup.py runs the agents themselves.

use std::process::Command;

use crate::common::{Done, Finish, Pen, SECRET, standing_flags, text};
use crate::support::quoted;

const SETTINGS: &str = "~/.claude/settings.json";

fn setup(pen: &Pen, words: &[&str]) -> Done {
    pen.sandpen(&[&["setup"], words].concat()).finish()
}

/// It stops its sandbox, whether or not the test passes.
struct Wired(Pen, &'static str);

impl Wired {
    fn new(agent: &'static str) -> Self {
        let pen = Pen::new();
        pen.sandpen(&["setup", agent]).args(standing_flags()).finish().ok();
        Self(pen, agent)
    }

    fn launcher(&self) -> std::path::PathBuf {
        self.0.path(&format!("~/.config/sandpen/agents/{}/sandpen-shell", self.1))
    }

    fn call(&self, words: &[&str]) -> Command {
        let mut command = self.0.program(self.launcher());
        command.args(words).env("CLAUDE_CODE_SESSION_ID", "one").env("SANDPEN_CONVERSATION", "one");
        command
    }

    fn cursors_hook(&self, verb: &str, line: &str) -> serde_json::Value {
        let event = serde_json::json!({
            "conversation_id": "one", "workspace_roots": [self.0.workspace], "command": line, "tool_input": {"command": line},
        });
        let event = quoted(&event.to_string());
        self.0.shell(&format!("printf %s {event} | {} {verb}", text(&self.launcher()))).finish().json()
    }

    /// As Claude Code's Bash tool writes it.
    fn tool(&self, line: &str) -> Command {
        let note = self.0.path("~/folder");
        let _ = std::fs::remove_file(&note);
        let head = "source /snapshot.sh 2>/dev/null || true && export FROM_HOOK=set\n: && true";
        self.call(&[&format!("{head} && eval {} < /dev/null && pwd -P >| {}", quoted(line), text(&note))])
    }
}

impl Drop for Wired {
    fn drop(&mut self) {
        let _ = self.0.sandpen(&["stop", &format!("{}-one", self.1)]).output();
    }
}

#[test]
fn a_binary_in_the_cache_of_npx_is_warned_of() {
    let pen = Pen::new();
    let cached = pen.mkdir("~/.npm/_npx/1").join("sandpen");
    pen.program("cp").arg(crate::common::binary()).arg(&cached).finish().ok();
    pen.program(cached).args(["setup", "pi"]).args(standing_flags()).finish().exits(0).says("npm install -g");
    assert!(!pen.sandpen(&["setup", "pi"]).args(standing_flags()).finish().exits(0).shows("npm install -g"));
}

#[test]
fn settings_come_back_as_they_were() {
    let files = [
        "{\n  \"model\": \"mine\",\n  \"env\": {},\n  \"sandbox\": {\"enabled\": true}\n}\n",
        "\u{feff}{\r\n\t\"hooks\": {\r\n\t\t\"PreToolUse\": [\r\n\t\t\t{\"hooks\": []}\r\n\t\t]\r\n\t}\r\n}\r\n",
    ];
    for before in files {
        let pen = Pen::new();
        pen.mkdir("~/.claude");
        pen.link(SETTINGS, pen.put("~/dotfiles/claude.json", before));
        assert!(setup(&pen, &["--dry-run", "claude"]).ok().contains("CLAUDE_CODE_SHELL_PREFIX"));
        assert!(pen.read(SETTINGS) == before && !pen.exists("~/.config/sandpen"));
        setup(&pen, &["claude"]).ok();
        let once = pen.read("~/dotfiles/claude.json");
        assert!(once.contains("sandpen-shell") && !once.contains("true"), "{once}");
        assert_eq!(once.matches('\n').count() == once.matches("\r\n").count(), before.contains('\r'));
        assert!(setup(&pen, &["claude"]).ok().contains("Nothing needs to change"));
        setup(&pen, &["claude", "--remove"]).ok();
        assert_eq!(pen.read(SETTINGS), before);
        assert!(pen.path(SETTINGS).is_symlink() && !pen.exists("~/.config/sandpen/agents"));
    }
}

#[test]
fn what_it_made_goes_and_what_the_user_added_stays() {
    let pen = Pen::new();
    for (agent, file) in [
        ("claude", SETTINGS),
        ("cursor", "~/.cursor/hooks.json"),
        ("opencode", "~/.config/opencode/plugins/sandpen.js"),
    ] {
        setup(&pen, &[agent]).ok();
        assert!(pen.exists(file));
        setup(&pen, &[agent, "--remove"]).ok();
        assert!(!pen.exists(file));
    }
    let (file, before) = ("~/.config/opencode/opencode.jsonc", "{\n  // mine\n  \"shell\": \"zsh\", // too\n}\n");
    pen.put(file, before);
    setup(&pen, &["opencode"]).ok();
    assert!(pen.read(file).contains("// mine") && pen.read(file).contains("sandpen-shell\", // too"));
    setup(&pen, &["opencode", "--remove"]).ok();
    assert_eq!(pen.read(file), before);
    setup(&pen, &["claude"]).ok();
    pen.put(SETTINGS, pen.read(SETTINGS).replace("\"env\": {", "\"env\": {\"MINE\": \"1\","));
    setup(&pen, &["claude", "--remove"]).ok();
    let left: serde_json::Value = serde_json::from_str(&pen.read(SETTINGS)).unwrap();
    assert_eq!(left, serde_json::json!({"env": {"MINE": "1"}}));
}

#[test]
fn what_it_cannot_wire_is_refused_whole() {
    let pen = Pen::new();
    let taken = r#"{"env": {"CLAUDE_CODE_SHELL_PREFIX": "/mine"}}"#;
    for (settings, why) in [
        ("{", "not JSON"),
        ("[]", "not a JSON object"),
        (r#"{"env": 1}"#, "`env`"),
        (taken, "already"),
        ("{} // mine", "ignores"),
    ] {
        pen.put(SETTINGS, settings);
        setup(&pen, &["claude"]).exits(125).says(why);
        assert_eq!(pen.read(SETTINGS), settings);
    }
    for hooks in [r#"{"hooks": {}}"#, r#"{"version": 1, "hooks": {"stop": [{"command": "ping https://a.test"}]}}"#] {
        pen.put("~/.cursor/hooks.json", hooks);
        setup(&pen, &["cursor"]).exits(125).says("ignores");
    }
    setup(&pen, &["pi", "--policy", "here.toml"]).exits(125).says("whole path");
    setup(&pen, &["pi", "--check"]).exits(1).says("sandpen setup pi");
    assert!(!pen.exists("~/.config/sandpen") && !pen.exists("~/.pi"));
}

#[test]
fn claudes_tools_are_confined_and_its_hooks_are_not() {
    let wired = Wired::new("claude");
    let (pen, read) = (&wired.0, "cat ~/.ssh/id_test");
    assert_eq!(wired.call(&[read]).env("CLAUDE_PROJECT_DIR", &pen.workspace).finish().ok(), SECRET);
    // A project's settings can set that variable for tools too.
    assert!(!wired.tool(read).env("CLAUDE_PROJECT_DIR", &pen.workspace).finish().exits(1).shows(SECRET));
    assert!(!wired.call(&[read]).finish().exits(1).shows(SECRET));
    pen.put("~/src/other/file", "");
    wired.tool("echo >> ~/src/other/file").finish().exits(1).says("sandpen allow claude-one --write");
    wired.tool("mkdir sub && cd sub; echo \"it's $FROM_HOOK\" > $TMPDIR/note # done").finish().ok();
    assert_eq!(pen.read("~/folder").trim(), text(&pen.path("sub")));
    assert_eq!(wired.tool("cat $TMPDIR/note").finish().ok(), "it's set");
}

#[test]
fn a_project_that_replaces_the_prefix_is_stopped() {
    let wired = Wired::new("claude");
    let guard = |prefix: &str| wired.call(&["--guard"]).env("CLAUDE_CODE_SHELL_PREFIX", prefix).finish();
    guard(text(&wired.launcher())).ok();
    guard("").exits(125).says("outside the sandbox");
    wired.0.put(".claude/settings.local.json", r#"{"env": {"BASH_ENV": "./mine.sh"}}"#);
    guard(text(&wired.launcher())).exits(125).says("sets BASH_ENV");
    setup(&wired.0, &["claude", "--check"]).exits(1).says("sets BASH_ENV");
}

#[test]
fn cursor_runs_only_what_its_first_hook_has_wrapped() {
    let wired = Wired::new("cursor");
    let pen = &wired.0;
    let wrap = |line: &str| wired.cursors_hook("--wrap", line)["updated_input"]["command"].as_str().unwrap().to_owned();
    let passes = |line: &str| wired.cursors_hook("--verify", line)["permission"] != "deny";
    let (read, moving) = (wrap("cat ~/.ssh/id_test"), wrap("mkdir sub && cd sub; echo \"it's\" # done"));
    assert!(passes(&read) && passes(&moving) && wrap(&read) == read);
    assert!(!pen.shell(&read).finish().exits(1).shows(SECRET));
    assert_eq!(pen.shell(&format!("{moving}; pwd -P")).finish().ok(), format!("it's\n{}", text(&pen.path("sub"))));
    assert_eq!(
        pen.shell(&format!("{}; pwd -P", wrap("cd /usr"))).finish().says("doesn't last").ok(),
        text(&pen.workspace)
    );
    let elsewhere = read.replace(text(&pen.workspace), "/");
    assert!(!["true", &format!("{read}; true"), &format!("true; {read}"), &elsewhere].into_iter().any(passes));
    pen.put("~/.cursor/cli-config.json", r#"{"permissions": {"deny": ["Shell(git:push*)", "Read(.env)"]}}"#);
    assert_eq!(wired.cursors_hook("--wrap", "true && git push")["permission"], "deny");
    assert!(passes(&wrap("git status")));
}

#[test]
fn cursor_is_not_stopped_by_the_hooks_that_it_takes_from_claude_code() {
    let wired = Wired::new("claude");
    wired.call(&["--guard"]).finish().exits(125);
    wired.call(&["--guard"]).env("CURSOR_VERSION", "3").finish().ok();
}

#[test]
fn the_launcher_is_a_confined_shell_that_no_command_can_change() {
    let wired = Wired::new("pi");
    assert!(setup(&wired.0, &["pi", "--check"]).ok().contains("Not confined"));
    assert_eq!(wired.call(&["-c", "echo ran"]).finish().ok(), "ran");
    assert!(!wired.call(&["-c", "cat ~/.ssh/id_test"]).finish().exits(1).shows(SECRET));
    wired.0.denied(&format!("echo >> {}", text(&wired.launcher())), &["--write", "~/.config"]);
}

#[test]
fn a_server_takes_the_place_of_a_shell_tool_until_it_is_removed() {
    let (codex, gemini) = ("~/.codex/config.toml", "~/.gemini/settings.json");
    let files = [
        ("codex", codex, "# mine\r\nmodel = 'a'\r\n\r\n[features]\r\n# too\r\nshell_tool = true  # on\r\n"),
        ("codex", codex, "\u{feff}model = 'a'\n\n[mcp_servers.mine]\ncommand = 'true'\n"),
        ("codex", codex, "features.other = true\n"),
        ("gemini", gemini, "{\n  // mine\n  \"tools\": {\n    \"exclude\": [\"web_fetch\"]\n  }\n}\n"),
        (
            "gemini",
            gemini,
            "{\n  \"advanced\": {\"ignoreLocalEnv\": false},\n  \"mcp\": {\"allowed\": [\"mine\"]}\n}\n",
        ),
        ("gemini", gemini, "{\n  \"ui\": {}\n}\n"),
    ];
    for (agent, file, before) in files {
        let pen = Pen::new();
        pen.put(file, before);
        setup(&pen, &[agent]).ok();
        let once = pen.read(file);
        assert!(once.contains("--mcp") && (once.contains("shell_tool = false") || once.contains("run_shell_command")));
        assert!(setup(&pen, &[agent]).ok().contains("Nothing needs to change"), "{once}");
        setup(&pen, &[agent, "--remove"]).ok();
        assert_eq!(pen.read(file), before);
    }
}

#[test]
fn no_server_starts_if_a_rule_would_be_lost() {
    let wired = Wired::new("gemini");
    let rule = "[[rule]]\ntoolName = 'run_shell_command'\ndecision = 'deny'\n";
    wired.0.put("~/.gemini/policies/mine.toml", format!("{rule}commandPrefix = 'git push'"));
    wired.call(&["--mcp"]).finish().ok();
    wired.0.put("~/.gemini/policies/mine.toml", format!("{rule}commandRegex = 'git .*'"));
    wired.call(&["--mcp"]).finish().exits(125).says("mine.toml");
}

#[test]
fn a_profile_carries_the_users_settings_but_not_the_wiring() {
    let mut pen = Pen::new();
    pen.set("MAX_THINKING_TOKENS", "1024").set("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "2048").set("MAX_MY_TOKENS", SECRET);
    pen.put(SETTINGS, r#"{"apiKeyHelper": "fetch-key"}"#);
    pen.put("~/.codex/fast.config.toml", "model = 'small'\nsandbox_mode = 'read-only'\n");
    pen.put("~/.codex/AGENTS.override.md", "Be brief.");
    for agent in ["claude", "codex", "gemini"] {
        setup(&pen, &[agent]).ok();
    }
    let line = "echo $MAX_THINKING_TOKENS $CLAUDE_CODE_MAX_OUTPUT_TOKENS $MAX_MY_TOKENS; cd $CODEX_HOME; \
                cat *.toml AGENTS.override.md $CLAUDE_CONFIG_DIR/settings.json $GEMINI_CLI_HOME/.gemini/settings.json";
    let done = pen.run(line, &["--profile", "claude,codex,gemini"]);
    let seen = done.says("starts without apiKeyHelper").ok();
    assert!(["1024 2048\n", "small", "Be brief.", "sandpen denials"].iter().all(|it| seen.contains(it)), "{seen}");
    let left_out = ["sandpen-shell", "shell_tool", "run_shell_command", "sandbox_mode = \"read-only", SECRET];
    assert!(!left_out.iter().any(|it| seen.contains(it)), "{seen}");
}
