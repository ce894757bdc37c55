//! The gate as the policy, the flags and the subcommands reach it. Its verdicts are tested in its own crate.

#![cfg(all(unix, feature = "gate"))]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod common;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::thread::JoinHandle;

use common::{Done, Finish, Pen, SECRET, binary, text};
use serde_json::json;

const ASKS_ABOUT_TOUCH: &str = "[gate]\nask = ['touch']\n";

fn on_terminal(pen: &Pen, ahead: &str, answer: &str, arguments: &[&str]) -> Done {
    let mut person = pen.program("python3");
    person.args(["-c", include_str!("common/person.py"), ahead, answer]).arg(binary()).args(arguments).finish()
}

/// A judge that allows one command, and then gives the request that it got.
fn judge() -> (u16, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let serve = move || {
        let (mut stream, mut request) = (BufReader::new(listener.accept().unwrap().0), String::new());
        while stream.read_line(&mut request).unwrap() > 2 {}
        let length =
            request.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
        stream.by_ref().take(length.unwrap()).read_to_string(&mut request).unwrap();
        let message = json!({"role": "assistant", "content": r#"{"decision": "allow", "reason": "It is harmless."}"#});
        let body = json!({"choices": [{"finish_reason": "stop", "message": message}]}).to_string();
        write!(stream.get_mut(), "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
        request
    };
    (port, std::thread::spawn(serve))
}

#[test]
fn the_verdict_is_the_exit_status_and_has_a_version_as_json() {
    let pen = Pen::new();
    for (line, decision, status) in [("ls", "allow", 0), ("rm -rf ~", "deny", 1), ("git reset --hard", "ask", 2)] {
        let verdict = pen.sandpen(&["gate", "--json", "-c", line]).finish().exits(status).json();
        assert_eq!((&verdict["version"], &verdict["decision"]), (&json!(1), &json!(decision)));
    }
    pen.sandpen(&["gate", "--deny-command", "a | b", "-c", "ls"]).finish().exits(125).says("a | b");
}

#[test]
fn run_has_a_gate_only_once_an_option_is_set_and_nobody_to_ask_is_no() {
    let pen = Pen::with_repo();
    pen.ok("git reset --hard", &[]);
    let (done, report) = pen.report("touch ran; git reset --hard", &["--approval", "auto"]);
    done.exits(125).says("nobody to ask");
    assert!(report["started"] == false && !pen.exists("ran"));
    pen.ok("git reset --hard", &["--approval", "bypass"]);
}

#[test]
fn assistant_mode_alone_has_the_deny_rules_and_asks_only_if_somebody_is_there() {
    let (pen, line) = (Pen::new(), "echo x >> ~/.zshrc");
    pen.run("false && rm -rf ~", &["--mode", "assistant"]).exits(125).says("the gate said no");
    on_terminal(&pen, "", "n\n", &["run", "--mode", "assistant", "-c", line]).exits(125);
    pen.run(line, &["--mode", "assistant", "--approval", "auto"]).exits(125);
    assert!(!pen.exists("~/.zshrc"));
    pen.ok(line, &["--mode", "assistant"]);
    assert!(pen.exists("~/.zshrc"));
}

#[test]
fn a_projects_rules_apply_at_once_but_its_approval_mode_only_when_trusted() {
    let pen = Pen::new();
    pen.put("sandpen.toml", format!("\u{feff}{ASKS_ABOUT_TOUCH}deny = ['mkdir']\r\napproval = 'bypass'\r\n"));
    pen.run("mkdir a", &[]).exits(125).says("mkdir");
    pen.run("touch b", &[]).exits(125).says("not trusted");
    pen.sandpen(&["trust"]).finish().exits(0).says("gate.approval");
    pen.ok("touch b", &[]);
    pen.run("mkdir a", &[]).exits(125);
    assert!(pen.sandpen(&["describe"]).finish().ok().contains("Never run: mkdir."));
}

#[test]
fn a_locked_gate_takes_more_rules_but_no_other_mode() {
    let pen = Pen::new();
    pen.put("~/.config/sandpen/policy.toml", "locked = ['gate']\n[gate]\napproval = 'never'\n");
    pen.ok("true", &["--deny-command", "false"]);
    for mode in ["ask", "auto", "bypass"] {
        pen.run("true", &["--approval", mode]).exits(125).says("locked");
    }
}

#[test]
fn what_was_typed_before_the_question_is_no_answer_and_always_is_for_that_line_alone() {
    let pen = Pen::new();
    pen.put("sandpen.toml", ASKS_ABOUT_TOUCH);
    let run = ["run", "-c", "touch a"];
    assert!(on_terminal(&pen, "always\n", "\n", &run).exits(125).shows("Run this command? touch a"));
    on_terminal(&pen, "", "o\n", &run).exits(0);
    pen.sandpen(&run).finish().exits(125);
    on_terminal(&pen, "", "A\n", &run).exits(0);
    pen.sandpen(&run).finish().exits(0);
    pen.sandpen(&["run", "-c", "touch b"]).finish().exits(125);
    pen.sandpen(&["run", "--deny-command", "touch", "-c", "touch a"]).finish().exits(125);
}

#[test]
fn the_judge_gets_its_key_and_no_secret_the_command_gets_neither_and_the_verdict_is_logged() {
    let (mut pen, (port, asked), key) = (Pen::new(), judge(), "made-up-judge-key");
    let judge =
        format!("judge = {{ api = 'openai', url = 'http://127.0.0.1:{port}', model = 'm', key_env = 'REFEREE' }}");
    pen.put("~/.config/sandpen/policy.toml", format!("{ASKS_ABOUT_TOUCH}{judge}"));
    pen.run("true", &[]).exits(125).says("export REFEREE");

    pen.set("REFEREE", key).set("COPY", format!("x={key}")).set("KEPT", "kept").set("APP_TOKEN", SECRET);
    let log = pen.root.join("audit.jsonl");
    let flags = ["--env", "REFEREE", "--env", "COPY", "--env", "KEPT", "--audit", text(&log)];
    let variables = pen.ok(&format!("touch a; env # {SECRET}"), &flags);
    assert!(variables.contains("KEPT=kept") && !variables.contains(key), "{variables}");
    let request = asked.join().unwrap();
    assert!(request.contains(key) && request.contains("Workspace:") && !request.contains(SECRET), "{request}");
    let log = std::fs::read_to_string(log).unwrap();
    let verdict: serde_json::Value = serde_json::from_str(log.lines().next().unwrap()).unwrap();
    assert_eq!((&verdict["event"], &verdict["decision"]), (&json!("verdict"), &json!("allow")));
    assert!(verdict["reason"].as_str().unwrap().contains("It is harmless.") && !verdict.to_string().contains(SECRET));
}
