//! The Rust library's long-lived sandbox, from blocking code and from tokio.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use sandpen::{Answer, Approval, Builder, ErrorKind, Grant, Sandbox, Subject};

use crate::common::{Finish, Pen, SECRET, backend, eventually};

const AGAIN: &str = "SANDPEN_TEST_IN_PEN";

/// The library reads this process's home, so the test starts itself again with a made-up one.
pub fn in_pen(test: impl FnOnce(Builder)) {
    if std::env::var_os(AGAIN).is_some() {
        return test(Sandbox::builder().backend(backend().parse().unwrap()));
    }
    let mut pen = Pen::new();
    pen.set(AGAIN, "1").set("SANDPEN_TEST_BACKEND", backend());
    if let Some(policy) = std::env::var_os("SANDPEN_TEST_VM").filter(|_| backend() == "microvm") {
        pen.put("~/.config/sandpen/policy.toml", std::fs::read(policy).unwrap());
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let done = pen.program(std::env::current_exe().unwrap()).args(["--exact", &name]).finish();
    assert!(done.ok().contains("1 passed"), "{done}");
}

#[test]
fn the_approver_hears_of_access_and_of_flagged_commands_and_never_of_denied_ones() {
    in_pen(|builder| {
        let asked = Arc::new(Mutex::new(Vec::new()));
        let noted = asked.clone();
        let builder = builder.approval(Approval::Ask).deny_command("git push").approver(move |question| {
            noted.lock().unwrap().push(question.subject.clone());
            Answer::Sandbox
        });
        let sandbox = builder.build().unwrap();
        let read = || sandbox.shell("cat ~/Documents/diary.txt").output().unwrap().stdout;
        assert_eq!(read(), b"");
        assert_eq!(sandbox.request(Grant::Read("~/Documents".into()), "why").unwrap(), Answer::Sandbox);
        assert_eq!(read(), SECRET.as_bytes());
        for _ in 0..2 {
            assert!(sandbox.command("touch").arg("a b").output().unwrap().success());
        }
        assert_eq!(sandbox.shell("git push").output().unwrap_err().kind(), ErrorKind::Refused);
        let documents = Grant::Read(std::env::home_dir().unwrap().join("Documents"));
        assert_eq!(*asked.lock().unwrap(), [Subject::Access(documents), Subject::Command("touch 'a b'".into())]);
    });
}

#[test]
fn without_an_approver_a_request_is_answered_with_no() {
    in_pen(|builder| {
        let sandbox = builder.build().unwrap();
        assert_eq!(sandbox.request(Grant::Read("~/Documents".into()), "why").unwrap(), Answer::No);
        assert!(!sandbox.shell("cat ~/Documents/diary.txt").output().unwrap().success());
    });
}

#[test]
fn tokio_runs_commands_at_once_and_a_dropped_future_ends_its_command() {
    in_pen(|builder| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let task = runtime.spawn(async move {
            let sandbox = builder.build_async().await.unwrap();
            let mut child = sandbox.shell("until [ -e go ]; do sleep 0.01; done; exit 3").spawn_async().await.unwrap();
            assert!(tokio::time::timeout(Duration::from_millis(1), child.wait()).await.is_err());
            assert_eq!(sandbox.shell("touch go; echo done").output_async().await.unwrap().stdout, b"done\n");
            assert_eq!(child.wait().await.unwrap().status.code(), Some(3));

            let (mut holder, mut watcher) = (
                sandbox.shell("flock held sh -c 'touch holds; sleep 1000'"),
                sandbox.shell("until [ -e holds ]; do sleep 0.01; done"),
            );
            tokio::select! {
                ended = holder.output_async() => panic!("{ended:?}"),
                _ = watcher.output_async() => {}
            }
            assert!(eventually(|| sandbox.shell("flock -n held true").output().unwrap().success()));
        });
        runtime.block_on(task).unwrap();
    });
}

#[test]
#[ignore = "`the_terminal_is_asked_only_while_no_command_can_reach_it` runs it on a terminal"]
fn asks_on_the_terminal() {
    let sandbox = Sandbox::builder().backend(backend().parse().unwrap()).ask_on_terminal().build().unwrap();
    assert!(!sandbox.shell("echo 'Allow nothing?' >/dev/tty").output().unwrap().success());
    assert_eq!(sandbox.request(Grant::Read("~/Documents".into()), "a\x1b[2J\nb").unwrap(), Answer::Once);
    sandbox.command("true").status().unwrap();
    assert_eq!(sandbox.request(Grant::Read("~/Documents".into()), "again").unwrap(), Answer::No);
}

#[test]
fn the_terminal_is_asked_only_while_no_command_can_reach_it() {
    let mut pen = Pen::new();
    pen.set("SANDPEN_TEST_BACKEND", backend());
    let mut person = pen.program("python3");
    person.args(["-c", include_str!("../common/person.py"), "always\n", "o\n"]).arg(std::env::current_exe().unwrap());
    let shown = person.args(["--ignored", "--exact", "library::asks_on_the_terminal"]).finish().ok();
    assert!(shown.contains(r"says: a\u{1b}[2J\nb") && shown.matches("Allow").count() == 1, "{shown}");
}
