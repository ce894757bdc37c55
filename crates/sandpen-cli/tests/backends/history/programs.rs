//! A sandbox that lasts, as `serve` offers it: its own steps, and an undo that can't write a guarded path.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::project;
use crate::common::{Finish, Pen, Running, eventually};

struct Served(Running, u64);

impl Served {
    fn start(pen: &Pen) -> Self {
        Self(pen.subcommand("serve", &[]).start(), 0)
    }

    fn until(&mut self, is_it: impl Fn(&Value) -> bool) -> Value {
        std::iter::repeat_with(|| serde_json::from_str(&self.0.line()).unwrap()).find(is_it).unwrap()
    }

    fn ask(&mut self, mut request: Value) -> Value {
        self.1 += 1;
        let id = self.1;
        request["id"] = id.into();
        self.0.send(&request.to_string());
        self.until(|event| event["id"] == id)
    }

    fn run(&mut self, line: &str) -> Value {
        let id = self.ask(json!({ "type": "spawn", "command": line }))["id"].clone();
        let exit = self.until(|event| event["type"] == "exit" && event["process"] == id);
        assert_eq!(exit["exit_code"], 0, "{exit}");
        exit["step"].clone()
    }
}

#[test]
fn a_program_sees_and_undoes_only_its_sandboxs_own_steps() {
    let pen = project();
    let mut served = Served::start(&pen);
    let step = served.run("rm notes.md; git branch -qD topic; git config user.name Other");
    assert!(served.run("cat a.txt").is_null());
    pen.ok("rm dev.db", &[]);
    assert_eq!(served.ask(json!({ "type": "history" }))["value"], json!([step]));
    assert_eq!(served.ask(json!({ "type": "diff", "paths": ["notes.md"] }))["value"]["changes"][0]["kind"], "deleted");
    assert_eq!(served.ask(json!({ "type": "undo", "step": "2" }))["kind"], "no_such_step");
    assert_eq!(served.ask(json!({ "type": "undo" }))["value"]["from"], json!([step]));
    assert_eq!(
        pen.host("git config user.name; git branch --list topic; ls notes.md *.db 2>/dev/null; true"),
        "Test\n  topic\nnotes.md"
    );
    assert!(served.ask(json!({ "type": "redo" }))["value"]["step"].is_object() && !pen.exists("notes.md"));
}

#[test]
fn a_sandboxs_diff_and_undo_show_no_secret_of_a_dotenv_file() {
    let (pen, real) = (project(), "API_KEY=q7Lm2Xv9Rt4Kp8Zw3Nb6Yc\n");
    pen.put("app/.env", real);
    let mut served = Served::start(&pen);
    served.run("echo A=1 | tee -a a.txt >> app/.env; mv app other; git add -f other");
    let diff = served.ask(json!({ "type": "diff" }))["value"]["patch"].clone();
    let diff = String::from_utf8(BASE64_STANDARD.decode(diff.as_str().unwrap()).unwrap()).unwrap();
    assert!(diff.contains("+A=1") && !diff.contains(real.trim()), "{diff}");
    assert!(pen.sandpen(&["diff"]).finish().shows(real.trim()));
    assert!(served.ask(json!({ "type": "undo" }))["value"]["step"].is_object());
    assert_eq!(pen.read("app/.env"), real);
    served.run("grep API_KEY=sandpen app/.env && rm app/.env && { sleep 1000 >/dev/null 2>&1 & }");
    assert_eq!(served.ask(json!({ "type": "undo" }))["kind"], "refused");
}

#[test]
fn a_sandbox_cannot_plant_a_hook_or_a_config_by_an_undo() {
    let pen = project();
    let mut served = Served::start(&pen);
    served.run("mkdir -p hooks bare/objects; echo evil > hooks/pre-commit; git config -f bare/config core.fsmonitor evil; touch bare/HEAD");
    let (hook, head) = (served.run("rm hooks/pre-commit a.txt"), served.run("rm bare/HEAD"));
    served.run("mkdir bare/refs");
    pen.host("git config core.hooksPath hooks");
    let before = pen.tree();
    for step in [&hook, &head] {
        let refusal = served.ask(json!({ "type": "undo", "step": step["id"], "force": true }));
        assert!(
            refusal["kind"] == "refused" && refusal["message"].as_str().unwrap().contains("git guard"),
            "{refusal}"
        );
        pen.tree().must_be(&before, "after a refusal");
    }
    pen.undo(&[hook["id"].as_str().unwrap()]).ok();
    assert!(pen.exists("hooks/pre-commit"));
}

#[test]
fn what_is_written_through_a_descriptor_belongs_to_the_step_that_opened_it() {
    let pen = project();
    let mut served = Served::start(&pen);
    served.run("exec 3<> notes.md 4> log; (until [ -e \"$TMPDIR/go\" ]; do sleep 0.01; done; echo late >&3; echo late >&4) >/dev/null 2>&1 &");
    assert!(served.run("touch \"$TMPDIR/go\"").is_null());
    assert!(eventually(|| pen.read("log") == "late\n"));
    served.0.finish().ok();
    pen.undo(&[]).ok();
    assert!(pen.read("notes.md") == "untracked\n" && !pen.exists("log"));
}

#[test]
fn commands_side_by_side_in_one_sandbox_have_steps_apart() {
    let pen = project();
    let mut served = Served::start(&pen);
    served.ask(
        json!({ "type": "spawn", "command": "rm dev.db; until [ -e \"$TMPDIR/go\" ]; do sleep 0.01; done; rm a.txt" }),
    );
    assert!(eventually(|| !pen.exists("dev.db")));
    served.run("rm notes.md");
    served.ask(json!({ "type": "spawn", "command": "touch \"$TMPDIR/go\"" }));
    let first = served.until(|event| event["type"] == "exit" && event["process"] == 1);
    // Outside a VM, nothing shows which of its processes asks.
    assert_eq!(first["step"]["deleted"], if pen.backend() == "microvm" { 3 } else { 2 });
}
