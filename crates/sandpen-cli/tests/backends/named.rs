//! Named sandboxes, and reaching any running one from outside.

use std::fs::File;
use std::net::TcpStream;
use std::ops::Deref;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::approval::host_server;
use crate::common::{Done, Finish, Pen, SECRET, binary, eventually, text};
use crate::support::{denial, python};

pub const DEV: &[&str] = &["--name", "dev"];
const RUNNING: &str = "~/.local/state/sandpen/running";

/// It stops its sandbox, whether or not the test passes.
struct Named(Pen);

impl Deref for Named {
    type Target = Pen;

    fn deref(&self) -> &Pen {
        &self.0
    }
}

impl Drop for Named {
    fn drop(&mut self) {
        let _ = self.sandpen(&["stop", "dev"]).output();
    }
}

impl Named {
    fn new() -> Self {
        Self(Pen::new())
    }

    fn listed(&self) -> Vec<Value> {
        self.sandpen(&["ps", "--json"]).finish().exits(0).json()["sandboxes"].as_array().unwrap().clone()
    }

    fn allow(&self, arguments: &[&str]) -> Done {
        self.sandpen(&[&["allow"], arguments].concat()).finish()
    }

    fn keeper(&self) -> Pid {
        let is_socket = |path: &std::path::PathBuf| path.extension().is_some_and(|ending| ending == "socket");
        let socket = sandpen_policy::files::children(&self.path(RUNNING)).into_iter().find(is_socket).unwrap();
        let folder = File::open(self.path(RUNNING)).unwrap();
        let short = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&folder));
        let stream =
            std::os::unix::net::UnixStream::connect(format!("{short}/{}", socket.file_name().unwrap().display()));
        rustix::net::sockopt::socket_peercred(stream.unwrap()).unwrap().pid
    }

    /// Leaves a process in the background, and returns a check of whether that is gone.
    fn leave_running(&self) -> impl Fn() -> bool {
        let line = "flock held sh -c 'touch holds; exec sleep 999' >&- 2>&- & until [ -e holds ]; do sleep 0.01; done";
        self.sandpen(&["run", "--name", "dev", "-c", line]).finish().ok();
        let held = File::open(self.path("held")).unwrap();
        move || held.try_lock().is_ok()
    }
}

fn with(flags: &[&'static str]) -> Vec<&'static str> {
    [DEV, flags].concat()
}

#[test]
fn temp_files_and_processes_last_until_it_is_stopped() {
    let pen = Named::new();
    pen.ok("echo kept > $TMPDIR/note", DEV);
    let is_gone = pen.leave_running();
    assert_eq!(pen.ok("cat $TMPDIR/note", DEV), "kept");
    pen.run("cat $TMPDIR/note", &[]).exits(1);
    let listed = pen.listed();
    assert_eq!((listed.len(), &listed[0]["name"], &listed[0]["commands"]), (1, &"dev".into(), &3.into()));
    assert!(listed[0]["workspace"] == text(&pen.workspace) && !is_gone());
    pen.sandpen(&["stop", "dev"]).finish().ok();
    assert!(is_gone() && pen.listed().is_empty());
    pen.sandpen(&["stop", "dev"]).finish().exits(1).says("no sandbox dev");
    assert!(!pen.run("cat $TMPDIR/note", DEV).exits(1).shows("new one"));
}

#[test]
fn a_command_that_joins_is_like_any_run() {
    let pen = Named::new();
    // Without a checkout, `sub` would be another workspace, with a sandbox of its own.
    pen.host("git init -q");
    pen.ok("mkdir sub", DEV);
    let line = "sh -c 'cat; echo $TZ ${MY_TOKEN-hidden} ${PWD##*/}; umask; exit 7'";
    let run = format!("cd sub; umask 027; echo in | TZ=now MY_TOKEN=x {} {line}", pen.run_words(DEV));
    assert_eq!(pen.shell(&run).finish().exits(7).stdout, "in\nnow hidden sub\n0027\n");
    pen.confined(&["no-such-program"], DEV).finish().exits(127);
    pen.run("kill -TERM $$", DEV).exits(143);
    let (done, report) = pen.report("touch made ../other/new", DEV);
    done.exits(1).says("to allow it: --write");
    assert!(denial(&report, &pen.path("~/src/other/new"))["fix"].is_array() && report["step"]["created"] == 1);
    assert_eq!(pen.report("true", DEV).1["denials"], Value::Array(Vec::new()));
    pen.sandpen(&["undo"]).finish().ok();
    assert!(pen.exists("sub") && !pen.exists("made"));
}

#[test]
fn a_report_that_the_command_touches_is_put_right_or_fails_the_run() {
    let pen = Named::new();
    pen.ok("seq 1000 > report", &with(&["--report", "report"]));
    assert_eq!(serde_json::from_str::<Value>(&pen.read("report")).unwrap()["exit_code"], 0);
    pen.run("rm report; echo {} > report", &with(&["--report", "report"])).exits(125).says("taken its place");
}

#[test]
fn signals_reach_the_command_and_a_caller_that_is_killed_takes_it_along() {
    let pen = Named::new();
    let mut running = pen.start("trap 'exit 9' TERM; echo ready; while :; do sleep 0.01; done", DEV);
    kill_process(Pid::from_child(&running.child), Signal::TERM).unwrap();
    running.finish().exits(9);
    let running = pen.start("flock held sh -c 'echo ready; exec sleep 999'", DEV);
    let held = File::open(pen.path("held")).unwrap();
    assert!(held.try_lock().is_err());
    kill_process(Pid::from_child(&running.child), Signal::KILL).unwrap();
    assert!(eventually(|| held.try_lock().is_ok()));
}

#[test]
fn twenty_first_commands_get_one_sandbox() {
    let pen = Named::new();
    let all: Vec<_> = (0..20).map(|_| pen.confined_shell("echo >> $TMPDIR/count", DEV).start()).collect();
    all.into_iter().for_each(|mut running| drop(running.finish().ok()));
    assert_eq!((pen.ok("wc -l < $TMPDIR/count", DEV), pen.listed().len()), ("20".into(), 1));
}

#[test]
fn other_options_and_bad_names_are_refused() {
    let pen = Named::new();
    pen.ok("true", &with(&["--write", "../other"]));
    pen.run("touch new", &with(&["--mode", "read-only"])).exits(125).says("other policy options");
    pen.ok("touch ../other/same", &with(&["--write", "../other/."]));
    pen.sandpen(&["run", "--name", "dev", "-c", "touch ../other/as-it-is"]).finish().ok();
    for name in ["", "12", "../up", "a b"] {
        pen.run("touch new", &["--name", name]).exits(125).says("name");
    }
    pen.run("touch new", &["--name", "other", "--policy", "missing.toml"]).exits(125).says("missing.toml");
    assert!(!pen.exists("new") && pen.listed().len() == 1);
}

#[test]
fn a_command_cannot_end_the_sandbox() {
    let pen = Named::new();
    pen.ok("touch $TMPDIR/note", DEV);
    let by_descriptor = python("import os, signal, sys; signal.pidfd_send_signal(os.pidfd_open(int(sys.argv[1])), 9)");
    let every = "for signal in KILL STOP TERM 32; do kill -$signal $PPID $(ls /proc/$PPID/task); done";
    pen.attempt(&format!("{every}; {by_descriptor} $PPID; kill -KILL -- -$(cut -d' ' -f5 /proc/$PPID/stat)"), DEV);
    let own = pen.run("sleep 99 & kill -KILL $!; wait $!; echo $?; test -e $TMPDIR/note", DEV);
    assert!(own.ok() == "137" && !own.shows("new one"), "{own}");
}

#[test]
fn one_that_has_died_or_whose_policy_has_changed_is_replaced_with_a_notice() {
    let pen = Named::new();
    pen.put("private", SECRET);
    pen.ok("true", &with(&["--hide", "private"]));
    let is_gone = pen.leave_running();
    kill_process(pen.keeper(), Signal::KILL).unwrap();
    assert!(eventually(&is_gone));
    let read = |file: &str| pen.sandpen(&["run", "--name", "dev", "--", "cat", file]).finish();
    assert!(!read("private").exits(1).says("had died").shows(SECRET));
    pen.put("second", SECRET);
    assert_eq!(read("second").ok(), SECRET);
    pen.put("sandpen.toml", "[files]\nhide = ['second']\n");
    read("second").exits(1).says("policy that has been changed");
}

#[test]
fn one_of_another_build_is_replaced() {
    let pen = Named::new();
    pen.ok("touch $TMPDIR/note", DEV);
    let other = pen.path("~/other-sandpen");
    pen.host(&format!("cp {:?} {other:?}; echo >> {other:?}", binary()));
    let done = pen.program(&other).args(["run", "--name", "dev", "-c", "test -e $TMPDIR/note"]).finish();
    done.exits(1).says("another version");
}

#[test]
fn one_that_is_idle_ends_by_itself_unless_a_process_is_left() {
    let mut pen = Named::new();
    pen.0.set("SANDPEN_IDLE_MS", "300");
    pen.ok("mkfifo go; (read _ < go) >&- 2>&- &", DEV);
    std::thread::sleep(std::time::Duration::from_millis(600));
    assert_eq!(pen.listed().len(), 1);
    pen.host("echo > go");
    assert!(eventually(|| sandpen_policy::files::children(&pen.path(RUNNING)).is_empty()));
}

#[test]
fn no_sandbox_reaches_the_way_in() {
    let pen = Named::new();
    pen.ok("true", DEV);
    let connect = python("import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])");
    let lines =
        [format!("cd {RUNNING} && {connect} *.socket"), format!("{:?} allow dev --allow-host a.test", binary())];
    for flags in [DEV, &["--mode", "assistant"], &["--write", "~/.local/state/sandpen"], &["--read", "/"]] {
        pen.all_denied(&lines, flags);
    }
    pen.run("true", &["--read", RUNNING]).exits(125).says("running sandboxes");
}

#[test]
fn allow_grants_hosts_paths_and_ports() {
    let (pen, (host, reach)) = (Named::new(), host_server());
    pen.run(&format!("bash -c '{reach}'"), DEV).exits(1);
    pen.allow(&["dev", "--allow-host", &host]).ok();
    pen.ok(&format!("bash -c '{reach}'"), DEV);
    pen.run("touch $TMPDIR/note ../other/new", DEV).exits(1).says("sandpen allow dev --write");
    assert!(!pen.run("echo > .mcp.json", DEV).says("--write").shows("sandpen allow"));
    pen.allow(&["dev", "--write", "../other"]).ok();
    pen.ok("touch ../other/new; test -e $TMPDIR/note", DEV);
    pen.denied("touch ../other/later", &[]);
    pen.allow(&["dev", "--always", "--read", "~/Documents"]).ok();
    assert_eq!(pen.ok("cat ~/Documents/diary.txt", &[]), SECRET);
    pen.run("echo x > ~/notes", DEV).says("sandpen allow dev --write-new");
    pen.allow(&["dev", "--write-new", "~/notes"]).ok();
    pen.ok("echo x > ~/notes && ! touch ~/more", DEV);
    assert_eq!(pen.read("~/notes"), "x\n");
    pen.allow(&["dev", "--write-new", "~/.netrc"]).exits(125).says("on purpose");
    pen.allow(&["dev", "--read", "~/.ssh"]).exits(125).says("on purpose");

    // The kernel picks no port this low, so no other test has it.
    let port = 18432;
    let serve =
        format!("import socket; s = socket.create_server(('127.0.0.1', {port})); print(flush=True); s.accept()");
    let mut server = pen.start(&python(&serve), DEV);
    pen.allow(&["dev", "--publish", &port.to_string()]).ok();
    let _client = TcpStream::connect(("127.0.0.1", port)).unwrap();
    server.finish().ok();
}

#[test]
fn a_run_without_a_name_is_listed_and_takes_a_host() {
    takes_a_host(&["--allow-host", "first.test"]);
}

#[test]
fn a_run_that_began_with_no_host_takes_one() {
    takes_a_host(&[]);
}

fn takes_a_host(flags: &[&str]) {
    let (pen, (host, reach)) = (Named::new(), host_server());
    let line = format!("bash -c '{reach}'; echo $?; read _; bash -c '{reach}'; echo $?; sleep 999");
    let mut running = pen.confined_shell(&line, flags).start();
    assert!(running.line() == "1" && eventually(|| pen.listed().len() == 1));
    let name = running.child.id().to_string();
    pen.allow(&[&name, "--allow-host", &host]).ok();
    pen.allow(&[&name, "--write", "../other"]).exits(125).says("--name");
    running.send("");
    assert_eq!(running.line(), "0");
    pen.sandpen(&["stop", &name]).finish().ok();
    running.finish().exits(125);
    assert!(pen.listed().is_empty());
}

#[test]
fn what_a_new_sandbox_would_guard_is_guarded() {
    let pen = Named(Pen::with_repo());
    pen.ok("mkdir hooks; echo x > hooks/file", DEV);
    pen.host("git config --global core.hooksPath \"$PWD/hooks\"");
    pen.run("echo x > hooks/pre-commit", DEV).exits(2).says("needed a guard");
    pen.host(&format!("git remote add origin https://me:{SECRET}@git.test/app"));
    assert!(!pen.run("cat .git/config", DEV).exits(0).says("needed a guard").shows(SECRET));
    pen.put("cluster", SECRET);
    assert_eq!(pen.ok("cat cluster", DEV), SECRET);
    let hidden = pen.confined_shell("cat cluster", DEV).env("KUBECONFIG", pen.path("cluster")).finish();
    assert!(!hidden.says("needed a guard").shows(SECRET));
    pen.host("mv \"$PWD\" ../old; mkdir \"$PWD\"");
    pen.run("touch made", DEV).says("workspace that has been replaced").ok();
    assert!(pen.exists("made"));
}

#[test]
fn a_hooks_folder_that_the_host_has_just_named_is_guarded() {
    let pen = Named(Pen::with_repo());
    let run = pen.run_words(DEV);
    let each = format!(
        "mkdir -p $hooks; {run} touch $hooks/control; git config core.hooksPath $hooks; ! {run} touch $hooks/script"
    );
    pen.host(&format!("for hooks in a b c d/e; do {each} || exit; done"));
    assert_eq!(pen.host("echo */control */*/control */script"), "a/control b/control c/control d/e/control */script");
}

#[test]
fn a_name_that_the_host_gives_a_file_between_commands_is_spared() {
    let pen = Named(Pen::new());
    pen.ok("echo first > draft; ln draft file; rm draft", DEV);
    pen.host("ln file ~/kept");
    assert_eq!(pen.ok("echo second >> file; cat file", DEV), "first\nsecond");
    assert_eq!(pen.read("~/kept"), "first\n");
}

#[test]
fn a_plan_that_has_served_for_a_while_is_never_wider_than_a_new_one() {
    let token = format!("git remote add origin https://me:{SECRET}@git.test/app");
    let changes = [
        // Its size and its time of modification stay.
        (
            "touch -r sandpen.toml when; echo \"files.hide = ['file']\" > sandpen.toml; touch -r when sandpen.toml",
            "file",
        ),
        ("mkdir -p ~/.config/sandpen; echo \"files.hide = ['$PWD/file']\" > ~/.config/sandpen/policy.toml", "file"),
        ("echo \"files.hide = ['$PWD/file']\" > ../sandpen.toml", "file"),
        ("echo \"files.hide = ['$PWD/file']\" > ~/sandpen.toml", "file"),
        (&token, ".git/config"),
    ];
    for (change, file) in changes {
        let pen = Named(Pen::with_repo());
        pen.put("file", SECRET);
        pen.put("sandpen.toml", "files.hide = ['none']\n");
        for _ in 0..3 {
            // Files that have only just changed are not relied on.
            std::thread::sleep(std::time::Duration::from_millis(30));
            assert_eq!(pen.ok("cat file", DEV), SECRET);
        }
        pen.host(change);
        assert!(!pen.run(&format!("cat {file}"), DEV).says("new one").shows(SECRET), "{change}");
    }
}

#[test]
fn a_token_that_the_host_adds_to_a_dotfile_is_left_out() {
    for flags in [DEV.to_vec(), with(&["--mode", "assistant"])] {
        let pen = Named::new();
        pen.put("~/.npmrc", "fund=false\n");
        assert_eq!(pen.ok("cat ~/.npmrc", &flags), "fund=false");
        pen.host(&format!("echo //r.test/:_authToken={SECRET} >> ~/.npmrc"));
        let done = pen.run("cat ~/.npmrc", &flags);
        assert!(done.exits(0).shows("fund=false") && !done.shows(SECRET), "{done}");
        pen.host(&format!("git config --global http.extraHeader 'Authorization: Bearer {SECRET}'"));
        let done = pen.run("git config --global --list; touch $TMPDIR/note", &flags);
        assert!(done.exits(0).shows("user.name") && !done.shows(SECRET), "{done}");
        // Another token makes the same copy.
        pen.host("sed -i 's/_authToken=/&2/' ~/.npmrc");
        pen.ok("test -e $TMPDIR/note", &flags);
    }
}

#[test]
fn a_single_file_that_the_host_saves_anew_is_read_as_it_is_now() {
    let (pen, flags) = (Named::new(), with(&["--read", "~/Documents/diary.txt"]));
    pen.ok("true", &flags);
    // The second time changes nothing but the inode.
    for _ in 0..2 {
        pen.host("git config --global user.name Other");
        assert_eq!(pen.ok("git config --global user.name", &flags), "Other");
    }
    pen.host("sed -i 's/.*/new/' ~/Documents/diary.txt");
    assert_eq!(pen.run("cat ~/Documents/diary.txt", &flags).says("diary.txt was made or replaced").ok(), "new");
}

#[test]
fn a_write_reaches_the_file_or_folder_that_the_host_has_put_in_a_granted_ones_place() {
    let (pen, flags) = (Named::new(), with(&["--write", "~/Documents/diary.txt", "--write", "../other"]));
    pen.ok("echo one > ~/Documents/diary.txt; touch $TMPDIR/note", &flags);
    pen.ok("test -e $TMPDIR/note", &flags);
    pen.host("sed -i s/one/two/ ~/Documents/diary.txt");
    pen.ok("echo three >> ~/Documents/diary.txt", &flags);
    assert_eq!(pen.read("~/Documents/diary.txt"), "two\nthree\n");
    pen.host("mv ../other ../old; mkdir ../other");
    pen.ok("touch ../other/made", &flags);
    assert!(pen.exists("../other/made") && !pen.exists("../old/made"));
}

#[test]
fn a_dotfile_that_the_host_makes_is_shown_without_its_token() {
    let pen = Named::new();
    pen.ok("true", DEV);
    pen.put("~/.npmrc", format!("fund=false\n//r.test/:_authToken={SECRET}\n"));
    assert_eq!(pen.run("cat ~/.npmrc", DEV).says("new one").ok(), "fund=false");
    assert!(!pen.run("true", DEV).shows("new one"));
}

#[test]
fn a_path_that_was_allowed_later_does_not_fall_behind() {
    let pen = Named::new();
    pen.mkdir("~/.config/pip");
    pen.ok("touch $TMPDIR/note", DEV);
    pen.allow(&["dev", "--read", "~/.config/pip"]).ok();
    pen.ok("ls ~/.config/pip; test -e $TMPDIR/note", DEV);
    pen.put("~/.config/pip/pip.conf", format!("[global]\nindex-url = https://me:{SECRET}@r.test/\n"));
    let done = pen.run("cat ~/.config/pip/pip.conf", DEV);
    assert!(done.exits(0).shows("r.test") && !done.shows(SECRET), "{done}");
    pen.allow(&["dev", "--read", "~/Documents/diary.txt"]).ok();
    assert_eq!(pen.ok("cat ~/Documents/diary.txt", DEV), SECRET);
    pen.host("sed -i 's/.*/new/' ~/Documents/diary.txt");
    assert!(!pen.run("cat ~/Documents/diary.txt", DEV).says("new one").shows(SECRET));
}

#[test]
fn an_agents_new_backup_is_hidden_from_an_assistant_at_once() {
    let (pen, flags) = (Named::new(), with(&["--mode", "assistant"]));
    let mut running = pen.start("echo up; read _; cat ~/plain ~/.claude.json.backup.1; touch $TMPDIR/note", &flags);
    pen.put("~/plain", "control");
    pen.put("~/.claude.json.backup.1", SECRET);
    running.send("");
    let done = running.finish();
    assert!(done.shows("control") && !done.shows(SECRET), "{done}");
    pen.ok("test -e $TMPDIR/note", &flags);
}

#[test]
fn what_the_host_adds_beside_a_hidden_file_can_be_read_or_is_told() {
    let (pen, flags) = (Named::new(), with(&["--read", "~"]));
    pen.ok("true", &flags);
    pen.host("git config --global user.name Other");
    assert_eq!(pen.ok("touch $TMPDIR/note; git config --global user.name", &flags), "Other");
    pen.put("~/later", "text");
    let done = pen.run("test -e $TMPDIR/note && cat ~/later", &flags);
    assert!(done.stdout == "text" || done.shows("began without") && done.shows("sandpen stop dev"), "{done}");
    assert!(!done.shows("so this is a new one"), "{done}");
}

#[test]
fn what_a_new_sandbox_would_not_be_granted_is_lost() {
    let pen = Named::new();
    pen.put("~/.config/sandpen/policy.toml", "files.read = ['~/current']");
    pen.host("ln -s Documents ~/current");
    assert_eq!(pen.ok("cat ~/Documents/diary.txt", DEV), SECRET);
    pen.host("ln -sfn src/other ~/current");
    assert!(!pen.run("cat ~/Documents/diary.txt", DEV).exits(1).says("no longer granted").shows(SECRET));

    pen.put("file", SECRET);
    pen.put("~/settings/sandpen/policy.toml", "files.hide = ['~/src/app/file']");
    assert_eq!(pen.ok("cat file", DEV), SECRET);
    let done = pen.confined_shell("cat file", DEV).env("XDG_CONFIG_HOME", pen.path("~/settings")).finish();
    assert!(!done.exits(1).says("policy that has been changed").shows(SECRET));
}

#[test]
fn ordinary_work_keeps_the_sandbox() {
    let pen = Named::new();
    for line in [
        "touch $TMPDIR/note; git init -q; git commit -qm one --allow-empty",
        "git clone -q . inner; git worktree add -q tree; mkdir -p .vscode node_modules/.bin .venv/bin",
        "git remote add origin https://git.test/app; echo '{}' > .vscode/settings.json; rm -rf inner",
        "true",
    ] {
        let path = format!("{}:/usr/bin:/bin", text(&pen.path(".venv/bin")));
        let done = pen.confined_shell(&format!("{line}; test -e $TMPDIR/note"), DEV).env("PATH", path).finish();
        assert!(!done.exits(0).shows("new one"), "{done}");
    }
}

#[test]
fn a_timeout_ends_all_that_the_command_started() {
    let (pen, flags) = (Named::new(), with(&["--timeout", "0.3"]));
    pen.run("(trap '' TERM; flock held sleep 999); :", &flags).exits(124);
    assert!(eventually(|| File::open(pen.path("held")).ok().is_none_or(|held| held.try_lock().is_ok())));
}

#[test]
fn stop_drops_the_options_of_one_that_has_died() {
    let pen = Named::new();
    pen.ok("touch ../other/first", &with(&["--write", "../other"]));
    let is_gone = pen.leave_running();
    kill_process(pen.keeper(), Signal::KILL).unwrap();
    assert!(eventually(is_gone));
    pen.sandpen(&["stop", "dev"]).finish().ok();
    pen.sandpen(&["run", "--name", "dev", "-c", "touch ../other/second"]).finish().exits(1);
}

#[test]
fn the_socket_of_a_run_that_was_killed_goes_with_the_next_that_lasts() {
    let (pen, mut last) = (Named::new(), Vec::new());
    for _ in 0..2 {
        let mut running = pen.start("echo ready; read _", &[]);
        let sockets = || pen.host(&format!("ls {RUNNING}/*.socket 2>/dev/null || true"));
        assert!(eventually(|| sockets().lines().count() == 1 && !last.contains(&sockets())));
        last.push(sockets());
        running.child.kill().unwrap();
        running.finish();
    }
}

#[test]
fn a_command_has_its_callers_limits_and_priority_and_hears_what_it_lacks() {
    let pen = Named::new();
    let (join, show) = (pen.run_words(DEV), "'echo $(ulimit -Sn) $(ulimit -Hn) $(nice)'");
    pen.host(&format!("ulimit -n 900; {join} sh -c true"));
    let caller = "ulimit -n 800; ulimit -Sn 700; nice -n 1";
    assert_eq!(pen.host(&format!("{caller} {join} sh -c {show}")), pen.host(&format!("{caller} sh -c {show}")));
    let more = pen.shell(&format!("ulimit -n 1000; {join} sh -c 'ulimit -n'")).finish();
    assert_eq!(more.says("a lower `ulimit -n`").ok().trim(), "900");
}

#[test]
fn a_variable_that_stays_outside_gets_a_notice() {
    let pen = Named::new();
    pen.ok("true", DEV);
    let joined = |line| pen.shell(&format!("MY_PLACE=somewhere {} sh -c '{line}'; :", pen.run_words(DEV))).finish();
    joined("true").says("--env MY_PLACE, after `sandpen stop dev`");
    assert!(!joined("true").shows("MY_PLACE"));
    joined("echo $MY_PLACE").says("--env MY_PLACE");
}
