//! Sandboxes in one process each have a gateway of their own.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};

use sandpen::{ErrorKind, Sandbox};

const IN_MADE_UP_HOME: &str = "IN_MADE_UP_HOME";

/// Runs the calling test again in a process with a made-up home. True in that process.
fn in_made_up_home(test: &str) -> bool {
    if std::env::var_os(IN_MADE_UP_HOME).is_some() {
        return true;
    }
    let home = tempfile::tempdir().unwrap();
    let project = home.path().join("project");
    std::fs::create_dir(&project).unwrap();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.arg(test).current_dir(project);
    again.env_clear().env("HOME", home.path()).env("PATH", "/usr/bin:/bin").env(IN_MADE_UP_HOME, "1");
    let output = again.output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("ok. 1 passed"), "{printed}");
    false
}

#[test]
fn each_sandbox_keeps_its_own_hosts_and_denials_and_outlives_the_other() {
    if !in_made_up_home("each_sandbox_keeps") {
        return;
    }
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || server.incoming().flatten().try_for_each(|mut stream| stream.write_all(b"hello")));
    let [first, second] = ["a.test", "b.test"].map(|name| {
        let builder = Sandbox::builder().resolve(name, Ipv4Addr::LOCALHOST.into());
        builder.allow_host(&format!("{name}:{port}")).build().unwrap()
    });
    let reaches = |sandbox: &Sandbox, name: &str| {
        let line = format!("cat </dev/tcp/{name}/{port}");
        sandbox.command("bash").args(["-c", &line]).output().unwrap().stdout == b"hello"
    };
    assert!(reaches(&first, "a.test") && reaches(&second, "b.test"));
    assert!(!reaches(&first, "b.test"));
    assert_eq!(first.close().iter().map(|denial| &denial.target).collect::<Vec<_>>(), ["b.test"]);
    assert!(reaches(&second, "b.test") && second.denials().is_empty());
}

#[test]
fn a_host_that_cannot_be_read_fails_the_build() {
    let error = Sandbox::builder().deny_host("a.*.test").build().unwrap_err();
    assert!(error.kind() == ErrorKind::Policy && error.to_string().contains("wildcard"), "{error}");
}
