//! `sandpen srt` and `sandpen import`.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod common;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use common::{Done, Finish, Pen, SECRET, binary, text};
use serde_json::{Value, json};

fn srt(pen: &Pen, settings: &Value, line: &str) -> Done {
    let file = pen.put("~/srt.json", settings.to_string());
    pen.sandpen(&["srt", "--settings", text(&file), "-c", line]).finish()
}

/// Which of these lines succeed, as a `y` or an `n` for each.
#[track_caller]
fn answers(pen: &Pen, settings: Value, lines: &[&str]) -> String {
    let probes: String =
        lines.iter().map(|line| format!("({line}) >/dev/null 2>&1 && printf y || printf n\n")).collect();
    srt(pen, &settings, &probes).ok()
}

/// Answers each request with its own head, and returns its port.
fn echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let has_secret = head.collect::<String>().contains(SECRET);
            let _ = write!(client, "HTTP/1.0 200 OK\r\n\r\nsecret: {has_secret}\n");
        }
    });
    port
}

fn get(port: u16) -> String {
    format!("curl -sf --noproxy '' http://localhost:{port}/")
}

#[track_caller]
fn import(pen: &Pen, name: &str, content: &str) -> (toml::Table, String) {
    let policy = pen.sandpen(&["import", text(&pen.put(name, content))]).finish().ok();
    pen.put("~/imported.toml", &policy);
    (policy.parse().unwrap(), policy)
}

const IMPORTED: [&str; 2] = ["--policy", "~/imported.toml"];

#[test]
fn without_settings_reads_are_open_and_nothing_is_writable_but_the_guards_hold() {
    let pen = Pen::new();
    let lines = ["cat ~/Documents/diary.txt", "touch new", "cat ~/.ssh/id_test", "touch $TMPDIR/new"];
    assert_eq!(answers(&pen, json!({}), &lines), "ynny");
}

#[test]
fn a_denied_write_wins_from_above_and_an_allowed_read_reopens() {
    let pen = Pen::new();
    ["keep/out/f", "sub/.vscode/f", "~/Documents/open/f", "~/tie/f"].iter().for_each(|path| drop(pen.put(path, "x")));
    let files = json!({"allowWrite": [".", "keep/out", ".vscode"], "denyWrite": ["keep"],
        "denyRead": ["~/Documents", "~/tie"], "allowRead": ["~/Documents/op*", "~/tie/"]});
    let lines = [
        "touch new",
        "touch keep/out/new",
        "mkdir .vscode",
        "touch sub/.vscode/new",
        "echo >> ~/srt.json",
        "cat ~/Documents/diary.txt",
        "cat ~/Documents/open/f",
        "cat ~/tie/f",
    ];
    assert_eq!(answers(&pen, json!({"filesystem": files}), &lines), "ynnnnnyy");
}

#[test]
fn question_marks_and_classes_deny_what_they_match_and_no_other_file() {
    let pen = Pen::new();
    ["k1.pem", "k22.pem", "a/b1", "a/b7"].iter().for_each(|path| drop(pen.put(path, "x")));
    let files = json!({"allowWrite": ["."], "denyRead": ["k?.pem", "**/b[0-3]"], "denyWrite": ["later?"]});
    let lines = ["cat k1.pem", "cat k22.pem", "cat a/b1", "cat a/b7", "touch later1"];
    assert_eq!(answers(&pen, json!({"filesystem": files}), &lines), "nynyn");
}

#[test]
fn a_path_means_the_same_with_its_accents_composed_or_not() {
    let pen = Pen::new();
    ["caf\u{e9}/f", "cle\u{301}"].iter().for_each(|path| drop(pen.put(path, "x")));
    let files = json!({"allowWrite": ["cafe\u{301}"], "denyRead": ["cl\u{e9}"]});
    assert_eq!(answers(&pen, json!({"filesystem": files}), &["touch caf*/f", "cat cl*"]), "yn");
    assert_eq!(answers(&pen, json!({}), &["touch caf*/f", "cat cl*"]), "ny");
}

#[test]
fn a_denied_current_directory_is_not_shown_for_being_the_workspace() {
    let pen = Pen::new();
    pen.put("f", "x");
    let deny = |allow: &[&str]| json!({"filesystem": {"denyRead": ["~"], "allowRead": allow}});
    assert_eq!(answers(&pen, deny(&[]), &["cat ~/src/app/f"]), "n");
    assert_eq!(answers(&pen, deny(&["."]), &["cat ~/src/app/f", "cat ~/Documents/diary.txt"]), "yn");
}

#[test]
fn it_answers_to_the_name_srt_reads_the_default_file_and_starts_in_the_root() {
    let pen = Pen::new();
    std::os::unix::fs::symlink(binary(), pen.path("~/srt")).unwrap();
    pen.put("~/.srt-settings.json", "\u{feff}{\"filesystem\":\r\n{\"allowWrite\": [\"~/src/other\"]}}");
    let script = r#"touch ~/src/other/made && echo "$0 $PWD $SANDBOX_RUNTIME""#;
    let done = pen.program(pen.path("~/srt")).args(["sh", "-c", script, "a 'b' $c"]).current_dir("/").finish();
    assert_eq!((done.ok().as_str(), pen.exists("~/src/other/made")), ("a 'b' $c / 1", true));
}

#[test]
fn variables_pass_unless_denied_or_masked() {
    let (mut pen, port) = (Pen::new(), echo_server());
    pen.set("ANY_TOKEN", "passed").set("EDITOR", "ed").set("MASKED", SECRET);
    let variables = json!([{"name": "EDITOR", "mode": "deny"}, {"name": "MASKED", "mode": "mask"}]);
    let settings = json!({"network": {"allowedDomains": ["localhost"]}, "credentials": {"envVars": variables}});
    let done = srt(&pen, &settings, &format!(r#"echo "$ANY_TOKEN,$EDITOR"; {} -H "Key: $MASKED"; env"#, get(port)));
    assert!(done.ok().starts_with("passed,\nsecret: true") && !done.shows(SECRET), "{done}");
}

#[test]
fn a_host_is_allowed_on_every_port_that_is_not_denied() {
    let (pen, ports) = (Pen::new(), [echo_server(), echo_server()]);
    let network = json!({"allowedDomains": ["localhost"], "deniedDomains": [format!("*:{}", ports[1])]});
    assert_eq!(answers(&pen, json!({"network": network}), &[&get(ports[0]), &get(ports[1])]), "yn");
}

#[test]
fn the_control_descriptor_opens_and_closes_hosts_while_the_command_runs() {
    let (pen, get) = (Pen::new(), get(echo_server()));
    let line = format!(
        "test -e /dev/fd/7 && exit 9; {get} || echo closed; until {get}; do sleep .05; done; while {get} >/dev/null; do sleep .05; done"
    );
    let mut running =
        pen.shell(r#"exec "$0" srt --control-fd 7 -c "$1" 7<&0 </dev/null"#).arg(binary()).arg(line).start();
    assert_eq!(running.line(), "closed");
    running.send("{not json");
    running.send(r#"{"network": {"allowedDomains": ["localhost"]}}"#);
    assert_eq!(running.line(), "secret: false");
    running.send(r#"{"network": {"allowedDomains": []}}"#);
    running.finish().exits(0).says("is ignored");
    pen.sandpen(&["srt", "--control-fd", "99", "true"]).finish().exits(125).says("--control-fd 99");
}

#[test]
fn a_lock_holds_against_the_control_descriptor() {
    let pen = Pen::new();
    pen.put("~/.config/sandpen/policy.toml", "locked = ['network']");
    let line = r#"exec "$0" srt --control-fd 7 -c 'read end' 7< ~/lines 2>&1"#;
    pen.put("~/lines", r#"{"network": {"allowedDomains": ["localhost"]}}"#);
    assert!(pen.shell(line).arg(binary()).start().line().contains("locked"));
}

#[test]
fn settings_that_cannot_be_honoured_run_nothing_and_plumbing_is_accepted() {
    let pen = Pen::new();
    for (settings, cause) in [
        (json!({"filesystem": {"denyread": []}}), "`denyRead`"),
        (json!({"filesystem": {"denyRead": "x"}}), "filesystem.denyRead"),
        (json!({"network": {"httpProxyPort": 1}}), "httpProxyPort"),
        (json!({"network": {"deniedResolvedAddresses": ["x"]}}), "deniedResolvedAddresses"),
        (
            json!({"credentials": {"envVars": [{"name": "A", "mode": "mask", "injectHosts": ["a.test"]}]}}),
            "injectHosts",
        ),
        (json!([]), "object"),
    ] {
        assert!(!srt(&pen, &settings, "echo ran").exits(125).says(cause).says("srt.json").shows("ran\n"));
    }
    assert_eq!(srt(&pen, &json!({"allowPty": true, "ripgrep": {"command": "rg"}}), "echo ran").exits(0).stderr, "");
}

#[test]
fn imported_settings_of_sandbox_runtime_confine_as_they_did() {
    let pen = Pen::new();
    let settings = json!({"filesystem": {"allowWrite": [".", "*.log"], "denyWrite": ["keep"], "denyRead": ["~/Documents"]},
        "network": {"allowedDomains": ["a.test", "b.test:22"], "socksProxyPort": 1}});
    let (policy, text) = import(&pen, "~/any name", &settings.to_string());
    assert_eq!(policy["network"]["allow"], vec!["a.test:*", "b.test:22"].into());
    assert!(text.contains("# NOT ENFORCED: network.socksProxyPort") && text.contains("allowWrite *.log"), "{text}");
    pen.ok("touch new && ls ~/src/other", &IMPORTED);
    pen.denied("touch keep", &IMPORTED);
    pen.denied("cat ~/Documents/diary.txt", &IMPORTED);
}

#[test]
fn claude_codes_permission_rules_come_along_with_its_sandbox_block() {
    let settings = json!({"model": "m",
        "sandbox": {"enabled": true, "excludedCommands": ["docker"], "filesystem": {"allowWrite": ["//opt/x", "./out"]}},
        "permissions": {"allow": ["WebFetch(domain:a.test)"], "deny": ["Read(.env)", "Read(//etc/x/**)", "Bash(curl *)"]}});
    let (policy, text) = import(&Pen::new(), ".claude/settings.json", &settings.to_string());
    assert_eq!(policy["mode"], "workspace".into());
    assert_eq!(policy["files"]["write"], vec!["/opt/x", "out"].into());
    assert_eq!(policy["files"]["hide"], vec!["**/.env", "/etc/x"].into());
    assert_eq!(policy["network"]["allow"], vec!["a.test:*"].into());
    assert!(text.contains("docker") && text.contains("Bash(curl *)"), "{text}");
}

#[test]
fn both_forms_of_codexs_config_are_imported() {
    let pen = Pen::new();
    let older =
        "sandbox_mode = 'workspace-write'\n[sandbox_workspace_write]\nwritable_roots = ['/é']\nnetwork_access = true";
    let (policy, _) = import(&pen, "~/config.toml", older);
    assert_eq!((&policy["files"]["write"], &policy["network"]["open"]), (&vec!["/é"].into(), &true.into()));
    let newer = r#"default_permissions = "child"
        [permissions.base]
        extends = ":workspace"
        filesystem = { "~/Documents" = "deny", "~/src/other" = "deny" }
        [permissions.child]
        extends = "base"
        filesystem = { "~/src/other" = "write", ":workspace_roots" = { docs = "read" } }
        network = { enabled = true, domains = { "**.a.test" = "allow", "x.a.test" = "deny" } }"#;
    let (policy, _) = import(&pen, "~/config.toml", newer);
    assert_eq!(policy["network"]["allow"], vec!["a.test:*", "*.a.test:*"].into());
    pen.put("docs/f", "x");
    pen.ok("touch new ../other/new && cat docs/f", &IMPORTED);
    pen.denied("touch docs/new", &IMPORTED);
    pen.denied("cat ~/Documents/diary.txt", &IMPORTED);
}

#[test]
fn dshs_row_is_found_among_its_plugins_and_its_code_is_not_run() {
    let pen = Pen::new();
    let rows = "- id: browser\n  config: {mode: launch}\n- id: sandbox-policy\n  config:
    mode: !!js process.env.M ?? 'workspace-write'\n    workspaceRoot: !!js process.cwd()\n    extraWritableRoots: [~/src/other]";
    let (policy, _) = import(&pen, "~/cordis.yml", rows);
    assert_eq!((&policy["mode"], &policy["files"]["write"]), (&"workspace".into(), &vec!["~/src/other"].into()));
    let (policy, _) = import(&pen, "~/dsh.json", r#"{"mode": "workspace-write", "workspaceRoot": "/w"}"#);
    assert_eq!(policy["files"]["write"], vec!["/w"].into());
}

#[test]
fn a_file_that_cannot_be_imported_is_named_with_the_cause() {
    let pen = Pen::new();
    for (name, content, cause) in [
        ("a.json", "{\"model\": 1}", "no sandbox settings"),
        ("b.json", "{\"network\": {,}}", "line 1"),
        ("h.json", "{\r\n  // hosts\r\n}", "no comments"),
        ("c.toml", "\nsandbox_mode = 3", "line 2"),
        ("d.toml", "default_permissions = 'a'\n[permissions.a]\nextends = 'a'", "extends itself"),
        ("p.toml", "profile = 'safe'\nsandbox_mode = 'danger-full-access'", "[profiles.safe]"),
        ("u.json", r#"{"network": {"allowedDomains": ["https://a.test/only"]}}"#, "whole host"),
        ("e.yml", "a: &a [1]\nb: *a", "aliases"),
        ("f.yml", &"- ".repeat(5000), "limit"),
        ("g.json", "{\0\"\0", "UTF-8"),
    ] {
        pen.sandpen(&["import", text(&pen.put(name, content))]).finish().exits(125).says(name).says(cause);
    }
}

#[test]
fn text_from_the_settings_cannot_add_keys_to_the_policy() {
    let settings =
        json!({"network": {"x\n[network]\nopen = true": 1}, "filesystem": {"denyRead": ["a\"]\nwrite = [\"/"]}});
    let (policy, _) = import(&Pen::new(), "s.json", &settings.to_string());
    assert!(!policy.contains_key("network") && policy["files"].get("write").is_none(), "{policy}");
}

/// Whether the imported policy allows this, as `why` puts it.
fn allows(pen: &Pen, access: &str, target: &str) -> bool {
    let done = pen.sandpen(&["why", IMPORTED[0], IMPORTED[1], access, target]).finish();
    assert!(matches!(done.code, Some(0 | 1)), "{done}");
    done.code == Some(0)
}

#[test]
fn codexs_proxy_keeps_the_network_to_its_domains() {
    let (pen, port) = (Pen::new(), echo_server());
    let older = "sandbox_mode = 'workspace-write'\nsandbox_workspace_write.network_access = true\n";
    let newer = "default_permissions = 'p'\npermissions.p = { extends = ':workspace', network.enabled = true }\n";
    for start in [older, newer, "sandbox_mode = 'danger-full-access'\n"] {
        for (more, expected) in [
            ("", [true, true]),
            ("features.network_proxy = false", [true, true]),
            ("features.network_proxy = true", [false, false]),
            ("features.network_proxy.domains = { 'a.test' = 'allow' }", [true, false]),
            ("features.network_proxy = { mode = 'limited', domains = { 'a.test' = 'allow' } }", [false, false]),
            ("profile = 'x'\nprofiles.x.features.network_proxy = true", [false, false]),
            ("experimental_network.allowed_domains = ['a.test']", [false, false]),
        ] {
            import(&pen, "~/config.toml", &format!("{start}{more}"));
            assert_eq!(["a.test:443", "b.test:443"].map(|host| allows(&pen, "connect", host)), expected, "{more}");
        }
    }
    import(&pen, "~/config.toml", &format!("{older}features.network_proxy.domains.localhost = 'allow'"));
    pen.ok(&get(port), &IMPORTED);
    import(&pen, "~/config.toml", &format!("{older}features.network_proxy.domains.'a.test' = 'allow'"));
    pen.denied(&get(port), &IMPORTED);
}

#[test]
fn an_import_writes_nowhere_that_its_source_did_not() {
    let pen = Pen::with_repo();
    let claude = |permissions: Value| json!({"sandbox": {}, "permissions": permissions}).to_string();
    for (name, content, path) in [
        ("c.toml", "sandbox_mode = 'workspace-write'", ".git/new"),
        ("c.toml", "[sandbox_workspace_write]\nnetwork_access = true", "new"),
        ("c.toml", "sandbox_mode = 'workspace-write'\ndefault_permissions = ':read-only'", "new"),
        ("c.toml", "sandbox_mode = 'read-only'\ndefault_permissions = ':workspace'", "new"),
        ("c.toml", "sandbox_mode = 'workspace-write'\nprofile = 'p'\nprofiles.p.sandbox_mode = 'read-only'", "new"),
        (
            "c.toml",
            "sandbox_mode = 'workspace-write'\nsandbox_workspace_write.writable_roots = ['../other']",
            "../other/new",
        ),
        (
            "c.toml",
            "default_permissions = 'p'\npermissions.p.filesystem = { ':root' = 'write', '~' = 'read' }",
            "~/new",
        ),
        ("s.json", &claude(json!({"defaultMode": "plan"})), "new"),
        ("s.json", &claude(json!({"ask": ["Edit(new)"]})), "new"),
        ("s.json", &claude(json!({"deny": ["Write(./new)"]})), "new"),
        ("s.json", r#"{"filesystem": {"allowWrite": ["."]}}"#, ".git/config"),
        ("d.yml", "extraWritableRoots: [~/src/other]", "../other/new"),
        ("d.yml", "mode: workspace-write\nworkspaceRoot: !!js process.env.ROOT", "new"),
        (
            "d.yml",
            "- {id: sandbox, config: {mode: workspace-write}}\n- {id: x, config: {extraWritableRoots: [..]}}",
            "../new",
        ),
    ] {
        import(&pen, &format!("~/{name}"), content);
        pen.denied(&format!("echo >> {path}"), &IMPORTED);
    }
}

#[test]
fn an_import_reads_nowhere_that_its_source_did_not() {
    let pen = Pen::new();
    pen.put("sub/keys/key", SECRET);
    for (settings, path) in [
        (json!({"permissions": {"blockReadsOutsideWorkingDirectories": true}}), "~/Documents/diary.txt"),
        (json!({"permissions": {"deny": ["Read(keys/**)"]}}), "sub/keys/key"),
        (json!({"filesystem": {"denyRead": ["~/src"]}}), "~/src/app/sub/keys/key"),
    ] {
        import(&pen, "~/s.json", &settings.to_string());
        assert!(!pen.run(&format!("cat {path}"), &IMPORTED).shows(SECRET), "{settings}");
        assert_eq!(pen.ok(&format!("cat {path}"), &["--read", "/"]), SECRET);
    }
}

#[test]
fn a_masked_variable_is_not_sent_where_tls_was_not_to_be_ended() {
    let settings = json!({"credentials": {"envVars": [{"name": "KEY", "mode": "mask"}]},
        "network": {"allowedDomains": ["a.test", "*.b.test"], "tlsTerminate": {"excludeDomains": ["x.b.test"]}}});
    let (policy, _) = import(&Pen::new(), "s.json", &settings.to_string());
    assert_eq!(policy["secrets"]["KEY"]["hosts"], vec!["a.test:*"].into());
}

#[test]
fn each_sandbox_setting_that_is_not_understood_is_named() {
    let pen = Pen::new();
    for (name, content) in [
        ("c.toml", "sandbox_mode = 'read-only'\nsandbox_novel = 1"),
        ("c.toml", "sandbox_mode = 'read-only'\nsandbox_workspace_write.novel = 1"),
        ("c.toml", "sandbox_mode = 'read-only'\nfeatures.network_proxy.novel = 1"),
        ("c.toml", "sandbox_mode = 'read-only'\nshell_environment_policy.novel = 1"),
        ("s.json", r#"{"permissions": {"novel": true}}"#),
        ("s.json", r#"{"permissions": {"ask": ["Bash(novel)"]}}"#),
        ("s.json", r#"{"sandbox": {"network": {"novel": true}}}"#),
        ("d.yml", "- id: sandbox-policy\n  config: {mode: read-only, novel: 1}"),
    ] {
        let (_, text) = import(&pen, name, content);
        assert!(text.lines().any(|line| line.starts_with("# NOT ENFORCED") && line.contains("novel")), "{text}");
    }
}
