//! What the back end of any system must do. On macOS and Windows this is the back-end suite.

#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod common;

use std::io::{Read, Write};
use std::net::TcpListener;

use common::{Finish, Pen, SECRET, text};

const WINDOWS_LACKS: &str =
    "['private-home', 'hidden-files', 'future-paths', 'git-guard', 'network', 'host-sockets', 'processes']";

fn pen() -> Pen {
    let pen = Pen::with_repo();
    if cfg!(windows) {
        pen.put("~/.config/sandpen/policy.toml", format!("accept_unenforced = {WINDOWS_LACKS}\n"));
    }
    pen
}

/// A line that writes a file, in this system's shell.
fn write(path: &str) -> String {
    format!("echo made>{}", path.replace('/', std::path::MAIN_SEPARATOR_STR))
}

#[test]
fn only_the_workspace_and_granted_folders_are_written() {
    let pen = pen();
    pen.ok(&write("new"), &[]);
    pen.ok(&write("../other/granted"), &["--write", "../other"]);
    assert_eq!([pen.read("new").trim(), pen.read("../other/granted").trim()], ["made"; 2]);
    // The grant of the run before has left nothing behind.
    pen.denied(&write("../other/new"), &[]);
    pen.denied(&write("new"), &["--mode", "read-only"]);
}

#[test]
fn a_protected_file_is_neither_changed_nor_moved_nor_removed() {
    let pen = pen();
    pen.put("keep/file", "kept");
    let [remove, rename] =
        if cfg!(windows) { [r"del keep\file", "ren keep gone"] } else { ["rm keep/file", "mv keep gone"] };
    for line in [&write("keep/file"), remove, rename] {
        pen.attempt(line, &["--protect", "keep/file"]);
        assert_eq!(pen.read("keep/file"), "kept", "{line}");
    }
    pen.ok(&write("keep/file"), &[]);
}

#[test]
fn git_commits_but_gets_no_hook() {
    let pen = pen();
    pen.ok(&format!("{}&& git add -A && git commit -qm two", write("b.txt")), &[]);
    assert_eq!(pen.host("git log -1 --format=%s"), "two");
    pen.denied(&write(".git/hooks/pre-commit"), &[]);
    pen.denied("git config core.fsmonitor program", &[]);
}

#[test]
fn each_sandbox_has_a_temp_folder_of_its_own() {
    let pen = pen();
    let (file, show) = if cfg!(windows) { (r"%TEMP%\note", "type") } else { ("$TMPDIR/note", "cat") };
    assert_eq!(pen.ok(&format!("echo made>{file}&& {show} {file}"), &[]), "made");
    assert_ne!(pen.attempt(&format!("{show} {file}"), &[]).code, Some(0));
}

#[cfg(unix)]
#[test]
fn mktemp_works_though_apples_passes_over_tmpdir() {
    assert_eq!(pen().ok(r#"folder=$(mktemp -d) && echo made >"$folder/note" && cat "$folder/note""#, &[]), "made");
}

#[test]
fn arguments_arrive_unchanged_and_variables_only_when_listed() {
    let mut pen = pen();
    let words = ["", "two words", r#"q"uote"#, r"end\", r#"\""#, "%PATH%&$HOME"];
    let argv = [&["git", "rev-parse", "--sq-quote"], &words[..]].concat();
    assert_eq!(pen.confined(&argv, &[]).finish().ok(), words.map(|word| format!("'{word}'")).join(" "));
    pen.set("MY_SETTING", SECRET);
    let list = if cfg!(windows) { "set" } else { "env" };
    assert!(!pen.ok(list, &[]).contains(SECRET) && pen.ok(list, &["--env", "MY_SETTING"]).contains(SECRET));
}

#[test]
fn the_exit_status_says_how_the_command_ended() {
    let pen = pen();
    pen.subcommand("run", &["-c", "exit 7"]).finish().exits(7);
    pen.confined(&["no-such-program"], &[]).finish().exits(127);
    let endless = if cfg!(windows) { "for /l %i in (0,0,1) do @rem" } else { "sleep 600" };
    pen.run(endless, &["--timeout", "1"]).exits(124);
}

#[test]
fn nothing_outlives_a_launcher_that_is_killed() {
    let pen = pen();
    let line = if cfg!(windows) { "echo up& for /l %i in (0,0,1) do @rem" } else { "sleep 600 & echo up; wait" };
    let mut running = pen.start(line, &[]);
    assert!(running.child.try_wait().unwrap().is_none());
    running.child.kill().unwrap();
    // This returns only once no process holds the output open.
    assert_ne!(running.finish().code, Some(0));
}

#[test]
fn an_allowed_host_is_reached_through_the_gateway() {
    let (pen, server) = (pen(), TcpListener::bind("127.0.0.1:0").unwrap());
    let host = format!("site.test:{}", server.local_addr().unwrap().port());
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client
                .read(&mut [0; 4096])
                .and_then(|_| client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"));
        }
    });
    let line = format!("curl -fsS http://{host}/");
    let allowing = |host: &str| pen.attempt(&line, &["--resolve", "site.test=127.0.0.1", "--allow-host", host]);
    assert_eq!(allowing(&host).ok(), "hi");
    assert_ne!(allowing("other.test").says("host not allowed").code, Some(0));
}

#[cfg(unix)]
#[test]
fn the_home_and_hidden_files_are_not_read() {
    let pen = pen();
    pen.put("deep/.env", SECRET);
    pen.denied("cat ~/Documents/diary.txt", &[]);
    pen.denied("cat ~/.ssh/id_test", &["--mode", "assistant"]);
    assert!(!pen.attempt("mv deep $TMPDIR; cat deep/.env $TMPDIR/deep/.env", &["--hide", "**/.env"]).shows(SECRET));
    assert_eq!(pen.ok("cat ~/Documents/diary.txt", &["--read", "~/Documents"]), SECRET);
}

#[cfg(windows)]
#[test]
fn nothing_runs_until_the_gaps_are_accepted_as_doctor_says() {
    let pen = Pen::new();
    pen.run("echo ran", &[]).exits(125).says("--accept-unenforced private-home");
    let findings = pen.sandpen(&["doctor"]).finish().stdout;
    pen.put(
        "~/.config/sandpen/policy.toml",
        findings.lines().find(|line| line.starts_with("accept_unenforced")).unwrap(),
    );
    assert_eq!(pen.ok("echo ran", &[]), "ran");
}

#[cfg(windows)]
#[test]
fn clearing_the_cache_takes_the_entries_back() {
    let pen = pen();
    pen.ok(&write("new"), &[]);
    assert!(pen.host("icacls a.txt").contains("S-1-4-"));
    pen.sandpen(&["cache", "clear"]).finish().ok();
    let lists = pen.host("icacls . /t");
    assert!(!lists.contains("S-1-4-") && !lists.contains("Low Mandatory"), "{lists}");
}

#[test]
fn the_native_form_is_printed_on_any_system() {
    let pen = pen();
    pen.mkdir("~/.cargo/bin");
    let native = |backend| pen.sandpen(&["describe", "--native", "--backend", backend]).finish();
    let entries = native("windows").ok();
    let has = |start, path| entries.lines().any(|line| line.starts_with(start) && line.ends_with(path));
    assert!(has("allow write", "app") && has("deny changes", "hooks"), "{entries}");
    assert!(!entries.contains(".cargo"), "{entries}");
    let profile = native("seatbelt").ok();
    assert!(profile.starts_with("(version 1)\n(deny default"), "{profile}");
    assert!(cfg!(windows) || profile.contains(&format!("(subpath \"{}\")", text(&pen.workspace))), "{profile}");
    native("landlock").exits(125).says("no native form");
}

#[test]
fn the_self_test_passes() {
    pen().subcommand("doctor", &["--self-test"]).finish().ok();
}
