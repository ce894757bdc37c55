//! Profiles: what they grant, what binds them, and an agent's state folder.

use crate::common::{Finish, Pen, SECRET, text};

const CLAUDE: [&str; 2] = ["--profile", "claude"];

/// Runs a line in the agent's state folder, for the workspace `~/src/NAME`.
fn in_state(pen: &Pen, name: &str, line: &str) -> String {
    let line = format!(r#"cd "$CLAUDE_CONFIG_DIR" && {line}"#);
    pen.confined_shell(&line, &CLAUDE).current_dir(pen.path(&format!("~/src/{name}"))).finish().ok()
}

fn hooks(commands: &[&str]) -> String {
    let hooks: Vec<_> = commands.iter().map(|line| serde_json::json!({"type": "command", "command": line})).collect();
    serde_json::json!({"hooks": {"PreToolUse": [{"hooks": hooks}]}}).to_string()
}

#[test]
fn only_the_login_passes_from_one_workspace_to_the_next() {
    let pen = Pen::new();
    in_state(&pen, "app", "echo one > .credentials.json; mkdir skills; echo planted | tee settings.json skills/a new");
    assert_eq!(in_state(&pen, "other", "! grep -rq planted . && cat .credentials.json"), "one");
    in_state(&pen, "other", "echo two > next && mv next .credentials.json");
    assert_eq!(in_state(&pen, "app", "cat .credentials.json skills/a"), "two\nplanted");
    in_state(&pen, "app", "rm .credentials.json");
    in_state(&pen, "app", "! test -e .credentials.json && ln -s ~/Documents/diary.txt .credentials.json");
    assert_eq!(in_state(&pen, "other", "cat .credentials.json"), "two");
}

#[test]
fn codexs_login_has_one_name_in_each_workspace() {
    let (pen, codex) = (Pen::new(), ["--profile", "codex"]);
    pen.ok(r#"echo one > "$CODEX_HOME/auth.json""#, &codex);
    let mut other = pen.confined_shell(r#"cd "$CODEX_HOME" && cat auth.json && stat -c %h auth.json"#, &codex);
    assert_eq!(other.current_dir(pen.path("~/src/other")).finish().ok(), "one\n1");
}

#[test]
fn state_that_was_stored_for_all_workspaces_still_opens_in_each() {
    let pen = Pen::new();
    pen.put("~/.local/state/sandpen/agents/claude/.claude/.credentials.json", "login ");
    pen.put("~/.local/state/sandpen/agents/claude/.claude/projects/a/1.jsonl", "session");
    for name in ["app", "other"] {
        assert_eq!(
            in_state(&pen, name, "cat .credentials.json projects/a/1.jsonl; echo x >> projects/a/1.jsonl"),
            "login session"
        );
    }
}

#[test]
fn the_programs_that_an_agents_settings_name_run_inside_and_open_nothing_else() {
    let pen = Pen::new();
    pen.put_script("~/.claude/guard.sh", "echo 1");
    pen.put_script("~/.claude/mine/line", "echo 2");
    pen.put_script("~/my tools/check", r#". "$(dirname "$0")/common.sh" # keeps it from ~/.ssh"#);
    pen.put("~/my tools/common.sh", "echo 3");
    pen.put("~/server/package.json", "{}");
    pen.put("~/server/node_modules/a/a.js", "4\n");
    let server = pen.put("~/server/dist/main.js", "cat ~/server/node_modules/a/a.js");
    let lines = ["~/.claude/guard.sh", "${CLAUDE_CONFIG_DIR}/mine/line", r#""$HOME/my tools/check""#];
    pen.put("~/.claude/settings.json", hooks(&lines));
    pen.put(
        "~/.claude.json",
        serde_json::json!({"mcpServers": {"a": {"command": "sh", "args": [server]}}}).to_string(),
    );
    let all = format!("{} && sh {}", lines.join(" && "), text(&server));
    for flags in [&CLAUDE[..], &["--profile", "claude", "--mode", "assistant"]] {
        let done = pen.run(&all, flags);
        assert_eq!((&*done.ok(), &*done.stderr), ("1\n2\n3\n4", ""));
        pen.denied("echo >> ~/.claude/guard.sh", flags);
    }
    pen.all_hidden(&["~/.claude/history.jsonl", "~/.claude/mine/notes", "~/server/.env"], &CLAUDE);
    pen.denied("~/.claude/guard.sh", &[]);
}

#[test]
fn a_python_hook_finds_its_modules_or_the_user_is_told() {
    let pen = Pen::new();
    for folder in ["~/.claude/scripts", "~/tools"] {
        pen.put(&format!("{folder}/guard.py"), "import rules");
        pen.put(&format!("{folder}/rules.py"), "print('ruled')");
        let line = format!("python3 -B {folder}/guard.py");
        pen.put("~/.claude/settings.json", hooks(&[&line]));
        let done = pen.attempt(&format!("echo $SANDPEN; {line}"), &CLAUDE);
        if folder == "~/tools" && done.stdout.starts_with("landlock") {
            done.says("won't find the modules").says("--read");
            pen.ok(&line, &["--profile", "claude", "--read", folder]);
        } else {
            assert!(done.ok().ends_with("ruled") && done.stderr.is_empty(), "{done}");
        }
    }
}

#[test]
fn what_an_agents_settings_name_in_vain_gets_a_notice_with_the_flag() {
    let pen = Pen::new();
    pen.put_script("~/.ssh/sign", &format!("echo {SECRET}"));
    pen.put_script("~/tools/notify", &format!("API_KEY={SECRET}"));
    pen.put_script("~/tools/projects", "true");
    let inline = format!("notify --token {SECRET}");
    let lines = ["~/.ssh/sign", "~/tools/notify", "index ~/Documents", &inline, "! grep password=."];
    pen.put("~/.claude/settings.json", hooks(&lines));
    pen.put(".claude/settings.json", hooks(&["~/tools/projects"]));
    let done = pen.run(r#"cat "$CLAUDE_CONFIG_DIR/settings.json""#, &CLAUDE);
    assert!(done.says("hooks.PreToolUse").ok().contains("grep password") && !done.shows(SECRET), "{done}");
    for path in ["~/.ssh/sign", "~/tools/notify", "~/Documents", "~/tools/projects"] {
        done.says(&format!("--read {}", text(&pen.path(path))));
        pen.denied(&format!("grep -r '' {path}"), &CLAUDE);
    }
    assert!(!pen.run("~/tools/projects", &["--profile", "claude", "--read", "~/tools"]).exits(0).shows("tools/"));
}

#[test]
fn a_keys_hosts_replace_those_of_the_profile() {
    let mut pen = Pen::new();
    pen.set("GOOGLE_API_KEY", SECRET);
    // The profile allows this host for no other reason than the key.
    let reaches = |flags: &[&str]| {
        let question = [flags, &["connect", "aiplatform.googleapis.com:443"]].concat();
        pen.subcommand("why", &question).finish().code == Some(0)
    };
    assert!(reaches(&["--profile", "gemini"]));
    assert!(!reaches(&["--profile", "gemini", "--secret", "GOOGLE_API_KEY=gateway.test"]));
    let own = "secrets.GOOGLE_API_KEY.hosts = ['gateway.test']";
    pen.put("~/.config/sandpen/profiles/work.toml", own);
    assert!(!reaches(&["--profile", "work", "--profile", "gemini"]));
    pen.put("~/.config/sandpen/policy.toml", own);
    assert!(!reaches(&["--profile", "gemini"]));
}

#[test]
fn an_agents_login_is_kept_apart_from_the_hosts_and_from_other_profiles() {
    let pen = Pen::new();
    pen.put("~/.claude/.credentials.json", SECRET);
    pen.denied("cat ~/.claude/.credentials.json", &CLAUDE);
    let login = pen
        .ok(r#"cd "$CLAUDE_CONFIG_DIR" && ! test -e .credentials.json && echo in > .credentials.json && pwd"#, &CLAUDE);
    let read = format!("cat {login}/.credentials.json");
    assert_eq!(pen.ok(&read, &CLAUDE), "in");
    pen.denied(&read, &["--profile", "codex"]);
    pen.denied(&read, &["--mode", "assistant"]);
    assert_eq!(pen.read("~/.claude/.credentials.json"), SECRET);
}

#[test]
fn an_agent_gets_the_users_settings_without_tokens_and_cannot_change_the_originals() {
    let pen = Pen::new();
    let settings = format!("\u{feff}{{\"model\": \"m1\",\r\n\"env\": {{\"MY_TOKEN\": \"{SECRET}\"}}}}");
    pen.put("~/.claude/settings.json", &settings);
    pen.put("~/.claude/CLAUDE.md", "Be brief.");
    pen.put("~/.claude/commands/c.md", "a command");
    let show = r#"cd "$CLAUDE_CONFIG_DIR" && cat settings.json CLAUDE.md commands/c.md"#;
    let done = pen.run(show, &CLAUDE);
    assert!(["m1", "Be brief.", "sandpen denials", "a command"].iter().all(|words| done.shows(words)), "{done}");
    assert!(!done.says("starts without env.MY_TOKEN").shows(SECRET), "{done}");
    pen.attempt(r#"cd "$CLAUDE_CONFIG_DIR"; echo own | tee settings.json CLAUDE.md commands/c.md"#, &CLAUDE);
    assert_eq!([pen.read("~/.claude/settings.json"), pen.read("~/.claude/commands/c.md")], [&settings, "a command"]);
    let again = pen.ok(show, &CLAUDE);
    assert!(again.starts_with("own\nBe brief."), "{again}");
    pen.put("~/.claude/settings.json", r#"{"model": "m2"}"#);
    assert!(pen.ok(show, &CLAUDE).contains("m2"));
    pen.denied("echo hook > ~/.claude/settings.json", &CLAUDE);
}

#[test]
fn every_setting_that_an_agent_goes_without_is_named() {
    let pen = Pen::new();
    let claude = serde_json::json!({"env": {"ANTHROPIC_AUTH_TOKEN": SECRET, "MAX_THINKING_TOKENS": "1024"}});
    pen.put("~/.claude/settings.json", claude.to_string());
    pen.put("~/.claude.json", serde_json::json!({"primaryApiKey": SECRET, "cached": {"tokens": ["a"]}}).to_string());
    pen.put("~/.gemini/.env", format!("GEMINI_API_KEY={SECRET}"));
    pen.put("~/.codex/.env", format!("MY_TOKEN={SECRET}\nMY_LEVEL=seven\n"));
    let opencode = r#"{"plugin": ["mine"], "apiKey": "{env:MY_KEY}", "permission": {"bash": {"*token*": "deny"}}}"#;
    pen.put("~/.config/opencode/opencode.jsonc", opencode);
    let line = "cat $CLAUDE_CONFIG_DIR/{settings,.claude}.json $CODEX_HOME/.env $XDG_CONFIG_HOME/opencode/*.jsonc";
    let done = pen.confined(&["bash", "-c", line], &["--profile", "claude,codex,gemini,opencode"]).finish();
    let seen = done.says("ANTHROPIC_AUTH_TOKEN").says("primaryApiKey").says(".gemini/.env").says(".codex/.env").ok();
    assert!(["1024", "seven", "mine", "{env:MY_KEY}", "*token*"].iter().all(|kept| seen.contains(kept)), "{done}");
    assert!(!done.shows(SECRET) && !done.stderr.contains("cached"), "{done}");
}

#[test]
fn a_link_left_in_the_state_folder_leads_the_next_start_nowhere() {
    let pen = Pen::new();
    let plant = r#"cd "$CLAUDE_CONFIG_DIR"; rm CLAUDE.md settings.json
        ln -s ~/Documents/diary.txt CLAUDE.md; ln -s ~/Documents settings.json; mkdir -p commands/full"#;
    pen.ok(plant, &CLAUDE);
    pen.put("~/.claude/settings.json", r#"{"model": "m"}"#);
    pen.put("~/.claude/commands/c.md", "a command");
    let done = pen.run(r#"cd "$CLAUDE_CONFIG_DIR" && cat CLAUDE.md settings.json commands/c.md"#, &CLAUDE);
    assert!(done.ok().ends_with("a command") && !done.shows(SECRET), "{done}");
    assert_eq!((pen.read("~/Documents/diary.txt"), pen.host("ls ~/Documents")), (SECRET.into(), "diary.txt".into()));
}

#[test]
fn a_login_stays_hidden_where_the_user_has_moved_the_agents_folder() {
    let mut pen = Pen::new();
    pen.put("~/moved/auth.json", SECRET);
    pen.put("~/moved/config.toml", "model = 'mine'");
    pen.set("CODEX_HOME", pen.path("~/moved"));
    let flags = ["--profile", "codex", "--mode", "assistant"];
    assert!(pen.ok(r#"cat "$CODEX_HOME/config.toml""#, &flags).contains("mine"));
    pen.denied("cat ~/moved/auth.json", &flags);
    pen.denied("touch ~/moved/hooks.json", &flags);
}

#[test]
fn an_agents_key_is_a_stand_in_and_its_api_outlasts_a_deny() {
    let mut pen = Pen::new();
    pen.set("ANTHROPIC_API_KEY", SECRET);
    let done = pen.run(r#"test -n "$ANTHROPIC_API_KEY" && env"#, &CLAUDE);
    assert!(!done.exits(0).shows(SECRET), "{done}");
    let why = |host| pen.subcommand("why", &["--profile", "claude", "--deny-host", "*", "connect", host]).finish().code;
    assert_eq!([why("api.anthropic.com:443"), why("claude.ai:443")], [Some(0), Some(1)]);
}

#[test]
fn every_built_in_profile_starts_quietly_on_a_bare_home() {
    let pen = Pen::new();
    let listed = pen.sandpen(&["profiles", "--json"]).finish().json();
    let names: Vec<_> =
        listed["profiles"].as_array().into_iter().flatten().flat_map(|one| one["name"].as_str()).collect();
    assert_eq!(names, ["claude", "codex", "copilot", "flutter", "gemini", "opencode", "pi", "sign", "ssh"]);
    for name in names {
        let done = pen.run("true", &["--profile", name]);
        assert!(!done.exits(0).shows("does not exist"), "{done}");
    }
}

#[test]
fn a_lock_holds_against_a_profile() {
    let pen = Pen::new();
    for lock in ["network", "profiles", "state", "files.read"] {
        pen.put("~/.config/sandpen/policy.toml", format!("locked = ['{lock}']"));
        pen.run("true", &CLAUDE).exits(125).says("locked");
    }
    pen.put("~/.config/sandpen/policy.toml", "profiles = ['claude']\nlocked = ['network']");
    pen.ok(r#"test -n "$CLAUDE_CONFIG_DIR""#, &[]);
}

#[test]
fn a_projects_profiles_apply_only_once_it_is_trusted() {
    let pen = Pen::new();
    pen.put("~/.config/sandpen/profiles/other.toml", "\u{feff}# Next door.\r\n[files]\r\nwrite = ['~/src/other']\r\n");
    pen.put("sandpen.toml", "profiles = ['other']");
    pen.denied("touch ../other/early", &[]).says("sandpen trust");
    pen.sandpen(&["trust"]).finish().ok();
    pen.ok("touch ../other/late", &[]);
    assert!(pen.sandpen(&["profiles"]).finish().ok().contains("Next door."));
}

#[test]
fn a_users_profile_extends_the_built_in_one_of_its_name_and_mistakes_are_named() {
    let pen = Pen::new();
    pen.put("~/.config/sandpen/profiles/codex.toml", "profiles = ['codex']\nenv.set.MINE = '1'");
    pen.ok(r#"test -n "$MINE" && test -n "$CODEX_HOME""#, &["--profile", "codex"]);
    pen.put("~/.config/sandpen/profiles/ring.toml", "profiles = ['ring']");
    pen.put(
        "~/.config/sandpen/profiles/out.toml",
        "[state.x]\nfolder = '~/.x'\nvariable = 'X'\ninstructions = '../../y'",
    );
    for (name, cause) in
        [("cluade", "`claude`"), ("../x", "--policy"), ("ring", "names itself"), ("out", "directly in")]
    {
        pen.run("true", &["--profile", name]).exits(125).says(cause);
    }
}

#[test]
fn the_ssh_profile_gives_the_agent_and_config_but_no_private_key() {
    let mut pen = Pen::new();
    let socket = pen.root.join("agent");
    let _agent = std::os::unix::net::UnixListener::bind(&socket).expect("a socket");
    pen.set("SSH_AUTH_SOCK", &socket);
    for name in ["config", "known_hosts", "id_test.pub"] {
        pen.put(&format!("~/.ssh/{name}"), "text");
    }
    let flags = ["--profile", "ssh"];
    let connect = format!("python3 -c 'import socket as s; s.socket(s.AF_UNIX).connect(\"{}\")'", text(&socket));
    pen.ok(
        &format!(r#"cd ~/.ssh && cat config known_hosts id_test.pub && test -S "$SSH_AUTH_SOCK" && {connect}"#),
        &flags,
    );
    pen.denied(&connect, &[]);
    pen.denied("cat ~/.ssh/id_test", &flags);
    pen.denied("echo 'ProxyCommand x' >> ~/.ssh/config", &flags);
}

#[test]
fn the_flutter_profile_keeps_changes_to_the_sdks_cache_from_the_host() {
    let mut pen = Pen::new();
    pen.put("~/sdk/bin/cache/dart-sdk/version", "3");
    pen.put_script("~/sdk/bin/flutter", "cat ~/sdk/bin/cache/dart-sdk/version && echo new > ~/sdk/bin/cache/stamp");
    pen.set("PATH", format!("{}:/usr/bin:/bin", text(&pen.path("~/sdk/bin"))));
    let done = pen.attempt("echo $SANDPEN; flutter", &["--profile", "flutter"]);
    if let Some((backend @ ("namespaces" | "microvm"), _)) = done.stdout.split_once('\n') {
        assert_eq!(done.ok(), format!("{backend}\n3"));
    } else {
        done.says("can't make").says("sdk/bin/cache");
    }
    assert!(!pen.exists("~/sdk/bin/cache/stamp"));
    pen.denied("flutter", &[]);
}
