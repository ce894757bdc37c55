//! `sandpen serve`, and a client for the tests that drive a long-lived sandbox through it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::common::{Finish, Pen, Running, eventually};

pub struct Served {
    pub server: Running,
    /// What has been read on the way to something else.
    pub seen: Vec<Value>,
    /// Each question gets this.
    pub answer: Value,
    last_id: u64,
}

impl Served {
    pub fn start(pen: &Pen, flags: &[&str]) -> Self {
        Self::connect(pen.subcommand("serve", flags).start())
    }

    fn connect(server: Running) -> Self {
        let mut served = Self { server, seen: Vec::new(), answer: Value::Null, last_id: 0 };
        let ready = served.until(|_| true);
        assert_eq!(ready["type"], "ready", "{ready}");
        served
    }

    pub fn send(&mut self, mut request: Value) -> u64 {
        self.last_id += 1;
        request["id"] = self.last_id.into();
        self.server.send(&request.to_string());
        self.last_id
    }

    pub fn until(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(place) = self.seen.iter().position(&wanted) {
                return self.seen.remove(place);
            }
            let event: Value = serde_json::from_str(&self.server.line()).unwrap();
            assert_eq!(event["version"], 1);
            if event["type"] == "question" {
                self.send(json!({"type": "answer", "question": event["question"], "answer": self.answer}));
            }
            self.seen.push(event);
        }
    }

    pub fn call(&mut self, request: Value) -> Value {
        let id = self.send(request);
        self.until(|event| event["id"] == id && event["type"] != "question")
    }

    pub fn spawn(&mut self, mut request: Value) -> u64 {
        request["type"] = "spawn".into();
        let reply = self.call(request);
        assert_eq!(reply["type"], "result", "{reply}");
        reply["id"].as_u64().unwrap()
    }

    /// Its exit, with all its output as `text`.
    pub fn wait(&mut self, process: u64) -> Value {
        let mut exit = self.until(|event| event["type"] == "exit" && event["process"] == process);
        let pieces = self.seen.extract_if(.., |event| event["process"] == process);
        let bytes: Vec<_> =
            pieces.flat_map(|piece| BASE64_STANDARD.decode(piece["data"].as_str().unwrap()).unwrap()).collect();
        exit["text"] = String::from_utf8_lossy(&bytes).trim().into();
        exit
    }

    pub fn run(&mut self, line: &str) -> Value {
        let process = self.spawn(json!({"command": line}));
        self.wait(process)
    }

    #[track_caller]
    pub fn ok(&mut self, line: &str) -> String {
        let exit = self.run(line);
        assert_eq!(exit["exit_code"], 0, "{line}: {exit}");
        exit["text"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn fails(&mut self, line: &str) {
        let exit = self.run(line);
        assert_ne!(exit["exit_code"], 0, "{line}: {exit}");
    }

    pub fn questions(&self) -> Vec<&Value> {
        self.seen.iter().filter(|event| event["type"] == "question").collect()
    }
}

#[test]
fn a_denial_is_told_while_its_command_still_runs_and_belongs_to_that_command_alone() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    let process = served.spawn(json!({"command": "touch ~/new; read line; echo $line", "stdin": true}));
    let told = served.until(|event| event["type"] == "denial");
    assert_eq!(told["denial"]["target"], json!(pen.path("~/new")));
    assert_eq!(served.run("touch fine")["denials"], json!([]));
    served.call(json!({"type": "input", "process": process, "data": BASE64_STANDARD.encode("é\n")}));
    let exit = served.wait(process);
    assert_eq!(exit["denials"], json!([told["denial"]]));
    assert!(exit["text"].as_str().unwrap().contains('é'));
}

#[test]
fn a_command_gets_a_terminal_of_its_own_that_can_be_resized_and_interrupted() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    let line = "read go; test -c $(tty) && stty size </dev/tty >/dev/stdout && : > measured; exec sleep 1000";
    let process = served.spawn(json!({"command": line, "terminal": {"rows": 24, "columns": 80}}));
    served.call(json!({"type": "resize", "process": process, "rows": 31, "columns": 99}));
    served.call(json!({"type": "input", "process": process, "data": BASE64_STANDARD.encode("\r")}));
    assert!(eventually(|| pen.exists("measured")), "{}", served.wait(process));
    served.until(|event| {
        event["data"]
            .as_str()
            .is_some_and(|data| BASE64_STANDARD.decode(data).unwrap().escape_ascii().to_string().contains("31 99"))
    });
    served.call(json!({"type": "input", "process": process, "data": BASE64_STANDARD.encode("\x03")}));
    assert_eq!(served.wait(process)["signal"], 2);
}

#[test]
fn ctrl_c_works_on_a_commands_terminal_though_the_server_ignores_it() {
    let pen = Pen::new();
    let serve = pen.subcommand("serve", &[]);
    let mut ignoring = pen.shell(r#"trap '' INT; exec "$0" "$@""#);
    let mut served = Served::connect(ignoring.arg(serve.get_program()).args(serve.get_args()).start());
    let line = "echo ready; exec sleep 20";
    let process = served.spawn(json!({"command": line, "terminal": {"rows": 24, "columns": 80}}));
    served.until(|event| event["type"] == "output");
    served.call(json!({"type": "input", "process": process, "data": BASE64_STANDARD.encode("\x03")}));
    assert_eq!(served.wait(process)["signal"], 2);
}

#[test]
fn all_that_a_terminal_showed_arrives_before_the_exit() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    let process = served.spawn(json!({"command": ["seq", "20000"], "terminal": {"rows": 24, "columns": 80}}));
    assert_eq!(served.wait(process)["text"].as_str().unwrap().lines().count(), 20000);
}

#[test]
fn typing_that_a_command_never_reads_fails_when_it_ends() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    let line = "stty raw -echo; echo ready; head -c 1";
    let process = served.spawn(json!({"command": line, "terminal": {"rows": 24, "columns": 80}}));
    served.until(|event| event["type"] == "output");
    let typed =
        served.call(json!({"type": "input", "process": process, "data": BASE64_STANDARD.encode([b'x'; 500_000])}));
    assert_eq!(typed["kind"], "io", "{typed}");
}

#[test]
fn what_stays_in_the_background_neither_holds_up_its_command_nor_dies_of_writing() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    served.ok("(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch survived) &");
    pen.put("go", "");
    assert!(eventually(|| pen.exists("survived")));
}

#[test]
fn a_command_can_be_signalled_killed_and_timed_out() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    let sleep = json!({"command": ["sleep", "1000"]});
    let (signalled, killed) = (served.spawn(sleep.clone()), served.spawn(sleep));
    let slow = served.spawn(json!({"command": "sleep 1000", "timeout": 0.05}));
    served.call(json!({"type": "signal", "process": signalled, "signal": 15}));
    served.call(json!({"type": "kill", "process": killed}));
    assert_eq!(served.wait(signalled)["signal"], 15);
    assert_eq!(served.wait(killed)["signal"], 9);
    assert_eq!(served.wait(slow)["timed_out"], true);

    let stubborn = served.spawn(json!({"command": "trap 'echo no' TERM; echo ready; while :; do sleep 1; done"}));
    served.until(|event| event["type"] == "output" && event["process"] == stubborn);
    served.call(json!({"type": "stop", "process": stubborn}));
    assert_eq!(served.wait(stubborn)["signal"], 9);
}

#[test]
fn a_bad_line_gets_an_error_that_names_the_cause_and_the_server_goes_on() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    for (line, cause) in [
        ("{", "not a JSON object"),
        (r#"{"type":"describe"}"#, "`id`"),
        (r#"{"id":90,"version":2,"type":"describe"}"#, "version 1"),
        (r#"{"id":91,"type":"spawn","command":"true","cdw":"/"}"#, "cdw"),
        (r#"{"id":92,"type":"spawn","command":[]}"#, "empty"),
        (r#"{"id":93,"type":"spawn","command":["no-such-program"]}"#, "not found"),
        (r#"{"id":96,"type":"spawn","command":"echo \u0000"}"#, "NUL"),
        (r#"{"id":97,"type":"spawn","command":"true","env":{"A=B":""}}"#, "`=`"),
        (r#"{"id":94,"type":"answer","question":7,"answer":"always"}"#, "not open"),
        (r#"{"id":98,"type":"write_file","path":"new","data":"?"}"#, "base64"),
        (&"x".repeat(97 << 20), "96 MiB"),
    ] {
        served.server.send(line);
        let error = served.until(|_| true);
        assert!(error["message"].as_str().is_some_and(|message| message.contains(cause)), "{error}");
    }
    served.server.send("\u{feff}{\"id\":95,\"version\":1,\"type\":\"describe\"}\r");
    assert_eq!(served.until(|_| true)["type"], "result");
}

#[test]
fn many_commands_leave_the_launcher_with_the_descriptors_and_threads_that_it_had() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &["--timeout", "1h"]);
    let launcher = served.server.child.id();
    let held = || ["fd", "task"].map(|kind| std::fs::read_dir(format!("/proc/{launcher}/{kind}")).unwrap().count());
    let before = held();
    for round in 0..60 {
        let terminal = (round % 2 == 0).then(|| json!({"rows": 1, "columns": 1}));
        let process = served.spawn(json!({"command": ["true"], "stdin": true, "terminal": terminal}));
        served.wait(process);
    }
    assert!(eventually(|| held() == before), "{:?}, not {before:?}", held());
}

#[test]
fn held_output_is_cut_in_the_middle_or_holds_up_its_own_command_alone() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    let waiting = served.spawn(json!({"command": "seq 100000; touch done", "max_output": 1000}));
    let cut = served.spawn(json!({"command": "seq 100000", "max_output": 14, "when_full": "cut"}));
    assert_eq!(served.wait(cut)["text"], "1\n2\n3\n4\n[sandpen: 588881 bytes cut here]\n100000");
    assert!(!pen.exists("done"));
    while !served.seen.iter().any(|event| event["type"] == "exit") {
        served.call(json!({"type": "read_output", "process": waiting}));
    }
    assert_eq!(served.wait(waiting)["text"].as_str().unwrap().len(), 588894);

    let unread = served.spawn(json!({"command": ["yes"], "max_output": 1000}));
    served.call(json!({"type": "kill", "process": unread}));
    assert_eq!(served.wait(unread)["signal"], 9);
}

#[test]
fn a_command_that_is_killed_while_the_person_is_asked_never_starts() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &["--approval", "ask"]);
    let process = served.send(json!({"type": "spawn", "command": "touch new"}));
    assert!(served.server.line().contains("question"));
    served.call(json!({"type": "kill", "process": process}));
    assert_eq!(served.until(|event| event["id"] == process)["kind"], "refused");
    assert!(!pen.exists("new"));
    served.answer = "once".into();
    served.ok("touch new");
}
