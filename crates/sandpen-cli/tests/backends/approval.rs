//! Requests for access, and what each answer does.

use std::io::Write;
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::common::{Finish, Pen, SECRET, eventually, text};
use crate::serve::Served;
use crate::support::python;

/// The answer, or the error's message.
fn request(served: &mut Served, access: &str, target: &str, answer: impl Into<Value>) -> String {
    served.answer = answer.into();
    let grant = json!({"access": access, "target": target});
    let reply = served.call(json!({"type": "request_access", "grant": grant, "justification": "The task needs it."}));
    reply["value"].as_str().or(reply["message"].as_str()).unwrap().into()
}

/// A server on the host's loopback: its entry for a policy, and a line that succeeds if it answers.
pub fn host_server() -> (String, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || listener.incoming().for_each(|stream| _ = stream.unwrap().write_all(b"hello\n")));
    (format!("localhost:{port}"), format!("read -r word </dev/tcp/127.0.0.1/{port} && [ $word = hello ]"))
}

#[test]
fn a_granted_path_works_from_the_next_command_on_with_the_same_temp_folder_and_servers() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    let server = "import socket\ns = socket.create_server(('127.0.0.1', 0))\nprint(s.getsockname()[1], flush=True)\nwhile True: s.accept()[0].sendall(b'alive\\n')";
    pen.put("server.py", server);
    served.ok("python3 server.py >/tmp/port-$PPID & ln -s /tmp/port-$PPID $TMPDIR/port; until [ -s $TMPDIR/port ]; do sleep 0.01; done");
    served.fails("touch ../other/new");
    let user = served.ok("id -u; id -g");

    assert_eq!(request(&mut served, "write", "../other", "sandbox"), "sandbox");
    assert_eq!(served.questions()[0]["grant"]["target"], text(&pen.path("~/src/other")));
    served.ok("touch ../other/new && sandpen why write ../other/new");
    assert!(pen.exists("~/src/other/new"));
    assert_eq!(served.ok("head -1 </dev/tcp/127.0.0.1/$(cat $TMPDIR/port) && rm $(readlink $TMPDIR/port)"), "alive");
    assert_eq!(served.ok("id -u; id -g"), user);
    served.fails("cat ~/Documents/diary.txt");
    assert_eq!(served.run("touch ~/new")["denials"][0]["target"], text(&pen.path("~/new")));
    assert_eq!(request(&mut served, "read", "../other/new", "no"), "sandbox");
    pen.denied("touch ../other/later", &[]);
}

#[test]
fn a_path_granted_once_is_for_the_next_command_alone_and_reading_is_not_writing() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    served.ok("(until [ -e go ]; do sleep 0.01; done; cat ~/Documents/diary.txt >earlier; touch tried) &");
    assert_eq!(request(&mut served, "read", "~/Documents", "once"), "once");
    assert_eq!(served.ok("! touch ~/Documents/new 2>/dev/null && cat ~/Documents/diary.txt && touch go"), SECRET);
    served.fails("cat ~/Documents/diary.txt");
    assert!(eventually(|| pen.exists("tried")));
    assert_eq!(pen.read("earlier"), "");
}

#[test]
fn a_new_folder_is_made_only_after_a_yes_so_that_its_parent_need_not_be_granted() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    assert!(request(&mut served, "write", "~/.tool", "sandbox").contains("end it with /"));
    assert_eq!(request(&mut served, "write", "~/.tool/", "no"), "no");
    assert!(!pen.exists("~/.tool"));
    assert!(served.questions()[0]["text"].as_str().unwrap().contains("/.tool, as a new folder?"));
    assert_eq!(request(&mut served, "write", "~/.tool/", "sandbox"), "sandbox");
    served.ok("mkdir -p ~/.tool/cache && ! touch ~/new");
    for guarded in ["~/.gnupg/", "~/.codex/"] {
        assert!(request(&mut served, "write", guarded, "sandbox").contains("on purpose") && !pen.exists(guarded));
    }
}

#[test]
fn a_granted_host_works_at_once_even_for_a_command_that_is_running() {
    let (pen, (host, fetch)) = (Pen::new(), host_server());
    let mut served = Served::start(&pen, &[]);
    served.fails(&fetch);
    let waiting = served.spawn(json!({"command": format!("until {fetch}; do sleep 0.01; done 2>/dev/null")}));
    assert_eq!(request(&mut served, "connect", &host, "sandbox"), "sandbox");
    assert_eq!(served.wait(waiting)["exit_code"], 0);
    assert_eq!(request(&mut served, "read", "~/Documents", "sandbox"), "sandbox");
    served.ok(&fetch);
    assert!(served.call(json!({"type": "describe"}))["value"].as_str().unwrap().contains(&host));
}

#[test]
fn a_host_granted_once_ends_with_the_next_command() {
    let (pen, (host, fetch)) = (Pen::new(), host_server());
    let mut served = Served::start(&pen, &[]);
    assert_eq!(request(&mut served, "connect", &host, "once"), "once");
    served.ok(&fetch);
    served.fails(&fetch);
}

#[test]
fn no_and_nobody_to_ask_grant_nothing() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    for answer in [json!("no"), Value::Null] {
        assert_eq!(request(&mut served, "write", "../other", answer), "no");
        served.fails("touch ../other/new");
    }
    assert_eq!(served.questions().len(), 2);
}

#[test]
fn always_is_kept_outside_the_workspace_for_it_alone_and_yields_to_a_later_policy() {
    let pen = Pen::new();
    let log = pen.root.join("audit.jsonl");
    let mut served = Served::start(&pen, &["--audit", text(&log)]);
    assert_eq!(request(&mut served, "write", "~/Documents", "always"), "always");
    assert!(std::fs::read_to_string(log).unwrap().contains(r#""event":"grant","kind":"write""#));
    assert_eq!(pen.host("ls -A"), "");

    let touch = "touch ~/Documents/new";
    pen.ok(touch, &[]);
    pen.denied(touch, &["--workspace", "../other"]);
    pen.denied(touch, &["--mode", "read-only"]);
    pen.denied(touch, &["--protect", "~", "--write", "."]).says("does not apply");
    pen.denied(touch, &["--policy", text(&pen.put("~/lock.toml", "locked = ['files']"))]).says("locks `files`");
    pen.host("mv ~/Documents ~/moved && ln -s moved ~/Documents");
    pen.denied(touch, &[]).says("leads elsewhere");
    pen.host("rm ~/Documents && mv ~/moved ~/Documents");

    assert!(pen.sandpen(&["grants"]).finish().ok().contains("writing"));
    pen.sandpen(&["grants", "--clear"]).finish().ok();
    pen.denied(touch, &[]);
}

#[test]
fn what_is_hidden_guarded_denied_or_too_wide_never_reaches_the_person() {
    let pen = Pen::with_repo();
    pen.make_repo("../other");
    pen.host("ln -s ~/.ssh keys; mkdir -p ~/.config/autostart ~/.claude ~/private ../other/.git/hooks");
    let mut served = Served::start(&pen, &["--hide", "~/private", "--deny-host", "ads.test"]);
    for (access, target, cause) in [
        ("read", "~/.ssh", "credential store"),
        ("read", "keys/id_test", "credential store"),
        ("read", "~/Documents/../.ssh/id_test", "credential store"),
        ("read", "/run/user/1000", "credential store"),
        ("read", "~/private", "on purpose"),
        ("read", "~/.claude", "on purpose"),
        ("write", "~/.config/autostart", "on purpose"),
        ("write", "~/.local/state/sandpen", "on purpose"),
        ("write", "sandpen.toml", "on purpose"),
        ("write", ".git/config", "on purpose"),
        ("write", "../other/.git/hooks", "on purpose"),
        ("write", "/", "only a flag"),
        ("write", "~/Documents/missing/file", "does not exist"),
        ("read", "", "4,096 bytes"),
        ("connect", "ads.test", "denied host"),
        ("connect", "*", "one host"),
        ("connect", "a.test:*", "one host"),
    ] {
        let said = request(&mut served, access, target, "always");
        assert!(said.contains("can't be requested") && said.contains(cause), "{target}: {said}");
    }
    assert!(served.questions().is_empty());
}

#[test]
fn a_granted_folder_keeps_what_is_hidden_and_guarded_in_it() {
    let pen = Pen::new();
    pen.put("~/.npmrc", format!("fund=false\n//r.test/:_authToken={SECRET}\n"));
    let mut served = Served::start(&pen, &[]);
    assert_eq!(request(&mut served, "write", "~", "sandbox"), "sandbox");
    served.ok("touch ~/new");
    assert!(!served.run("cat ~/.ssh/id_test ~/.npmrc")["text"].as_str().unwrap().contains(SECRET));
    served.fails("mkdir -p ~/.local/state/sandpen/grants && touch ~/.local/state/sandpen/grants/own");
}

#[test]
fn the_end_of_the_sandbox_ends_every_generation_and_leaves_no_temp_folder() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    let hold = |name| {
        format!("mkfifo $TMPDIR/{name}; flock {name} sh -c 'echo >$TMPDIR/{name}; sleep 1000' & read <$TMPDIR/{name}")
    };
    served.ok(&hold("first"));
    request(&mut served, "write", "../other", "sandbox");
    served.ok("touch ../other/granted");
    served.ok(&hold("second"));
    let temp = served.ok("echo $TMPDIR");
    pen.host("! flock -n first true && ! flock -n second true");
    served.server.finish().exits(0);
    pen.host("flock -n first true && flock -n second true");
    assert_eq!(pen.host("find ~/.cache -path '*/temp/*'"), "");
    assert!(!std::path::Path::new(&temp).join("first").exists());
}

/// Starts a process that holds a lock of this name, in a group of its own, and gives its id.
fn holder(served: &mut Served, name: &str) -> String {
    let hold = format!("exec 9>{name}; flock 9; echo $$ >{name}.id; exec -a {name} sleep 999");
    served.ok(&format!("setsid bash -c '{hold}' & until [ -s {name}.id ]; do sleep 0.01; done; cat {name}.id"))
}

#[test]
fn after_a_granted_path_earlier_processes_can_be_seen_and_stopped() {
    for flags in [&[][..], &["--open-network"]] {
        let pen = Pen::new();
        let mut served = Served::start(&pen, flags);
        let [one, two, three, _] = ["one", "two", "three", "four"].map(|name| holder(&mut served, name));
        assert_eq!(request(&mut served, "write", "../other", "sandbox"), "sandbox");
        let five = holder(&mut served, "five");
        assert_eq!(request(&mut served, "read", "~/Documents", "sandbox"), "sandbox");
        served.ok(&format!("until grep -aq one /proc/{one}/cmdline; do sleep 0.01; done; kill -0 {one} $PPID"));
        let by_descriptor = format!(
            "import os, signal\ntry: signal.pidfd_send_signal(os.pidfd_open({three}), 15)\nexcept OSError as e: assert e.errno == 38; os.kill({three}, 15)"
        );
        let lines =
            [format!("kill {one}"), format!("kill -9 -- -{two}"), python(&by_descriptor), format!("kill {five}")];
        for (name, line) in ["one", "two", "three", "five"].into_iter().zip(lines) {
            served.ok(&format!("! flock -n {name} true && {line} && flock -w 60 {name} true"));
        }
        served.fails("flock -n four true");
    }
}

#[test]
fn a_process_that_sees_another_generation_gets_none_of_its_rights_and_cannot_end_it() {
    let pen = Pen::new();
    let mut served = Served::start(&pen, &[]);
    let first = served.ok("echo $PPID");
    assert_eq!(request(&mut served, "read", "~/Documents", "once"), "once");
    let hold = "exec 8<~/Documents/diary.txt 9>held; flock 9; sleep 999 & cat /proc/$!/fd/8 >/dev/null";
    let ids = served.ok(&format!("! kill -9 {first} 2>/dev/null && {{ {hold}; }} && echo $! $PPID"));
    let (wider, spawner) = ids.split_once(' ').unwrap();
    // The spawner, the init, and what started that: on `landlock`, the test's own sandpen.
    let parent = |id: &str| format!("$(sed -n 's/^PPid:.//p' /proc/{id}/status)");
    let (init, starter) = (parent(spawner), parent(&parent(spawner)));
    for id in [wider, spawner, &init, &starter] {
        served.ok(&format!("test -e /proc/{id}/cmdline"));
        served.fails(&format!("cat /proc/{id}/fd/8 || cat /proc/{id}/root$HOME/Documents/diary.txt"));
        served.fails(&format!("exec 3</proc/{id}/mem"));
        served.fails(&format!("echo x >/proc/{id}/root$HOME/new || kill -USR1 {id}"));
    }
    for id in [spawner, &init, &starter] {
        served.fails(&format!("kill -9 {id} || kill -STOP {id} || kill -9 -- -{id}"));
    }
    served.ok(&format!("! flock -n held true && kill {wider} && flock -w 60 held true"));
    assert_eq!(request(&mut served, "read", "~/Documents", "sandbox"), "sandbox");
    assert_eq!(served.ok("cat ~/Documents/diary.txt"), SECRET);
}
