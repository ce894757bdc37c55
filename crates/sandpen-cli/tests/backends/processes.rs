//! Commands start, end and take signals as they do unconfined, and reach no other process.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::process::{Pid, Signal, kill_process};

use crate::common::{Finish, Pen, Running, SECRET, eventually, text};
use crate::support::python;

fn signal(running: &Running, signal: Signal) {
    kill_process(Pid::from_child(&running.child), signal).unwrap();
}

/// Leaves processes that try not to be found. They hold the output open, so `finish` returns only once they are gone.
const STRAGGLERS: &str = "trap '' TERM HUP INT; sleep 999 & (setsid sh -c 'sleep 999 & echo ready' &)";

#[test]
fn arguments_arrive_byte_for_byte() {
    let pen = Pen::new();
    let arguments = [&b""[..], b"a b", b"$HOME;*", b"--report", b"--", b"\xff\n"].map(OsStr::from_bytes);
    pen.confined(&["sh", "-c", r#"printf '%s\0' "$@" > seen"#, "sh"], &[]).args(arguments).finish().ok();
    assert_eq!(std::fs::read(pen.path("seen")).unwrap(), b"\0a b\0$HOME;*\0--report\0--\0\xff\n\0");
}

#[test]
fn a_megabyte_of_arguments_arrives() {
    let arguments = vec!["x".repeat(100_000); 10];
    let done = Pen::new().confined(&["sh", "-c", "echo \"$*\" | wc -c", "sh"], &[]).args(arguments).finish();
    assert_eq!(done.ok(), "1000010");
}

#[test]
fn bytes_flow_through_pipes_and_files_that_the_command_could_not_open() {
    let pen = Pen::new();
    let run = pen.run_words(&[]);
    pen.host("head -c 3000000 /dev/urandom > ~/in");
    pen.host(&format!("cat ~/in | {run} cat | cmp - ~/in"));
    pen.host(&format!("{run} sh -c 'cat /dev/stdin > /dev/stdout' < ~/in > ~/out && cmp ~/in ~/out"));
    pen.host(&format!("! {run} sh -c 'echo x > /dev/stdin' < ~/in && cmp ~/in ~/out"));
}

#[test]
fn an_input_file_from_the_hosts_temp_folder_cannot_be_changed() {
    let pen = Pen::new();
    let file = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    let input = file.path();
    let changes = [
        "os.fchmod(fd, 0o600)",
        "os.chmod(f'/proc/self/fd/{fd}', 0o600)",
        "os.utime(f'/proc/self/fd/{fd}', (0, 0))",
        "os.utime(fd, (0, 0))",
        "os.utime(os.dup(fd))",
        "os.open(f'/proc/self/fd/{fd}', os.O_RDONLY | os.O_TRUNC)",
        "os.open(f'/proc/self/fd/{fd}', os.O_ACCMODE | os.O_TRUNC)",
    ];
    let tries: String =
        changes.map(|change| format!("\n    try: {change}\n    except OSError: assert fd == 0")).concat();
    // The sandbox's own file is the control.
    let code = format!("import os, tempfile\nfor fd in [0, tempfile.mkstemp()[0]]:{tries}");
    let state = format!("stat -c '%s %a %Y' {}", input.display());
    let before = pen.host(&format!("echo rows > {} && {state}", input.display()));
    pen.host(&format!("{} {} < {}", pen.run_words(&[]), python(&code), input.display()));
    let metadata = code.replace("except OSError: assert fd == 0", "except OSError: pass");
    pen.host(&format!("{} {} < {}", pen.run_words(&["--no-broker"]), python(&metadata), input.display()));
    assert_eq!(pen.host(&state), before);
}

#[test]
fn an_input_file_below_a_private_cache_cannot_be_written() {
    let pen = Pen::new();
    pen.put("cache/input", "rows");
    let run = pen.run_words(&["--cache", text(&pen.path("cache"))]);
    let write = "echo changed > /dev/stdin; : > /tmp/own && echo changed 3< /tmp/own > /dev/fd/3 && cat /tmp/own";
    assert_eq!(pen.host(&format!("{run} sh -c '{write}' < cache/input")), "changed");
    assert_eq!(pen.read("cache/input"), "rows");
}

#[test]
fn input_that_the_command_does_not_read_is_left_for_the_next() {
    let pen = Pen::new();
    assert_eq!(pen.host(&format!("printf 'a\\nb\\n' | {{ {} sh -c 'read _'; cat; }}", pen.run_words(&[]))), "b");
}

#[test]
fn closed_streams_and_closed_pipes_are_no_trouble() {
    let pen = Pen::new();
    let run = pen.run_words(&[]);
    pen.host(&format!("{run} touch made <&- >&- 2>&- && test -e made"));
    let done = pen.shell(&format!("({run} yes; echo $? >&2) | head -1")).finish();
    assert_eq!((&*done.ok(), &*done.stderr), ("y", "141\n"));
}

#[test]
fn the_exit_status_says_how_it_ended() {
    let pen = Pen::new();
    let (done, report) = pen.report("exit 125", &[]);
    assert_eq!((done.code, &report["started"], &report["exit_code"]), (Some(125), &true.into(), &125.into()));
    let (done, report) = pen.report("kill -SEGV $$", &[]);
    assert_eq!((done.code, &report["signal"]), (Some(139), &11.into()));
    pen.put("plain", "");
    pen.confined(&["./plain"], &[]).finish().exits(126).says("sandpen: ");
    pen.confined(&["no-such-program"], &[]).finish().exits(127).says("no-such-program");
}

#[test]
fn the_command_inherits_what_it_would_unconfined() {
    let pen = Pen::new();
    let show = "sh -c 'umask; ulimit -Sn; nice; id -u; env --list-signal-handling true 2>&1'";
    let under = |run: &str| pen.host(&format!("umask 037; ulimit -Sn 333; trap '' HUP; nice -n1 {run} {show}"));
    assert_eq!(under(&pen.run_words(&[])), under(""));
}

#[test]
fn a_launcher_that_ignores_sigchld_still_gets_the_status() {
    let pen = Pen::new();
    pen.shell(&format!("env --ignore-signal=CHLD {} sh -c 'exit 7'", pen.run_words(&[]))).finish().exits(7);
}

#[test]
fn signals_for_the_launcher_reach_the_command() {
    let line = "for s in HUP INT QUIT USR1 USR2; do trap \"echo $s\" $s; done; trap 'exit 9' TERM
                echo ready; while :; do read _; done";
    let pen = Pen::new();
    let mut running =
        pen.shell(&format!("exec env --default-signal {} sh -c \"$0\"", pen.run_words(&[]))).arg(line).start();
    running.line();
    let signals = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::USR1, Signal::USR2];
    for (sent, name) in signals.into_iter().zip(["HUP", "INT", "QUIT", "USR1", "USR2"]) {
        signal(&running, sent);
        running.send("");
        assert_eq!(running.line(), name);
    }
    signal(&running, Signal::TERM);
    running.finish().exits(9);
}

#[test]
fn a_stop_is_undone_by_a_continue_that_comes_before_it_is_carried_out() {
    let pen = Pen::new();
    // A command that is stopped already keeps the launcher waiting for word of its stop.
    let stopped = "(until grep -q '^State:.T' /proc/$$/status; do sleep 0.01; done; echo) & kill -STOP $$; echo on";
    let mut command = pen.confined_shell(stopped, &[]);
    let mut running = std::os::unix::process::CommandExt::process_group(&mut command, 0).start();
    running.line();
    signal(&running, Signal::TSTP);
    std::thread::sleep(std::time::Duration::from_millis(200));
    signal(&running, Signal::CONT);
    assert_eq!(running.finish().ok(), "on");
}

#[test]
fn a_launcher_without_a_terminal_stops_with_its_command_and_goes_on_with_it() {
    let pen = Pen::new();
    let mut command = pen.confined_shell("echo; cat", &[]);
    let mut running = std::os::unix::process::CommandExt::process_group(&mut command, 0).start();
    running.line();
    for word in ["one", "two"] {
        signal(&running, Signal::TSTP);
        assert!(eventually(|| pen.read(&format!("/proc/{}/status", running.child.id())).contains("State:\tT")));
        signal(&running, Signal::CONT);
        running.send(word);
        assert_eq!(running.line(), word);
    }
}

#[test]
fn a_stop_that_the_kernel_drops_leaves_the_next_continue_to_be_passed_on() {
    let pen = Pen::new();
    pen.put("job", "trap 'echo continued' CONT; echo; while :; do sleep 0.05; done");
    let confined = pen.confined_shell(". ./job", &[]);
    // In a session of its own, the launcher's group is an orphan.
    let mut command = pen.program("setsid");
    let mut running = command.arg(confined.get_program()).args(confined.get_args()).start();
    running.line();
    for sent in [Signal::TSTP, Signal::CONT] {
        signal(&running, sent);
        assert_eq!(running.line(), "continued");
    }
    signal(&running, Signal::TERM);
    running.finish();
}

#[test]
fn nothing_outlives_the_command() {
    let pen = Pen::new();
    pen.start(&format!("{STRAGGLERS}; read _; exit 3"), &[]).finish().exits(3);
}

#[test]
fn nothing_outlives_a_killed_launcher() {
    let pen = Pen::new();
    let mut running = pen.start(&format!("{STRAGGLERS}; sleep 999"), &[]);
    signal(&running, Signal::KILL);
    assert_eq!(running.finish().code, None);
}

#[test]
fn nothing_outlives_a_launcher_whose_whole_group_is_killed() {
    let pen = Pen::new();
    let mut command = pen.confined_shell(&format!("{STRAGGLERS}; sleep 999"), &[]);
    let mut running = std::os::unix::process::CommandExt::process_group(&mut command, 0).start();
    running.line();
    rustix::process::kill_process_group(Pid::from_child(&running.child), Signal::KILL).unwrap();
    assert_eq!(running.finish().code, None);
}

#[test]
fn the_command_dies_with_the_broker() {
    let pen = Pen::new();
    let mut running = pen.start(&format!("{STRAGGLERS}; sleep 999"), &[]);
    // The broker is the launcher's first descendant that is not bwrap.
    let child_of = |pid: &str| pen.host(&format!("grep -ls '^PPid:.{pid}$' /proc/[0-9]*/status | cut -d/ -f3"));
    let mut broker = child_of(&running.child.id().to_string());
    while pen.read(&format!("/proc/{broker}/comm")) == "bwrap\n" {
        broker = child_of(&broker);
    }
    kill_process(Pid::from_raw(broker.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    running.finish().exits(125).says("sandbox has ended");
}

#[test]
fn a_command_that_kills_its_parent_or_its_group_leaves_nothing() {
    let pen = Pen::new();
    for victim in ["$PPID", "0"] {
        let mut command = pen.confined_shell(&format!("{STRAGGLERS}; read _; kill -9 {victim}; exit 1"), &[]);
        let mut running = std::os::unix::process::CommandExt::process_group(&mut command, 0).start();
        running.line();
        assert!(matches!(running.finish().code, Some(1 | 125 | 137)));
    }
}

#[test]
fn orphans_are_reaped() {
    let line = "pid=$(sleep 0 >&- & echo $!); while test -e /proc/$pid; do sleep 0.01; done; echo gone";
    assert_eq!(Pen::new().ok(line, &[]), "gone");
}

#[test]
fn another_process_of_the_user_cannot_be_signalled_read_or_slowed() {
    let pen = Pen::new();
    let other = pen.program("cat").env("KEPT", SECRET).start();
    let pid = other.child.id();
    assert!(eventually(|| pen.read(&format!("/proc/{pid}/comm")) == "cat\n"));
    let lines = [
        format!("kill -CONT {pid}"),
        format!("cat /proc/{pid}/environ"),
        format!("readlink /proc/{pid}/cwd"),
        format!("echo > /proc/{pid}/fd/1"),
        format!("echo 900 > /proc/{pid}/oom_score_adj"),
        format!("prlimit --pid {pid} --nofile=9"),
        format!("renice -n 19 -p {pid}"),
        python(&format!("import os, signal; signal.pidfd_send_signal(os.pidfd_open({pid}), signal.SIGCONT)")),
    ];
    pen.all_denied(&lines, &[]);
}

#[test]
fn inherited_descriptors_are_closed() {
    let pen = Pen::new();
    let under = |run: &str| pen.shell(&format!("{run} sh -c 'cat <&7' 7< ~/Documents/diary.txt")).finish();
    assert_eq!(under("").ok(), SECRET);
    under(&pen.run_words(&[])).exits(2);
    // Without mounts there is one more, for the sandbox's own temp folders.
    assert_eq!(pen.ok("ls /proc/self/fd | wc -l", &[]), if pen.backend() == "landlock" { "5" } else { "4" });
}

#[test]
fn the_command_has_no_privilege_and_can_gain_none() {
    let status = Pen::new().ok("grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status | cut -f2", &[]);
    assert_eq!(status, "0000000000000000\n0000000000000000\n1");
}

#[test]
fn processes_inside_can_signal_and_talk_to_each_other() {
    let pen = Pen::new();
    let line = "sleep 999 & kill $!; wait $!; echo $?; timeout 0.01 sleep 999; echo $?
                mkfifo fifo; echo fifo > fifo & cat fifo; flock lock flock -n lock true || echo locked";
    assert_eq!(pen.ok(line, &[]), "143\n124\nfifo\nlocked");
    let pool =
        "import multiprocessing as m\nwith m.Pool(2) as p, m.Manager() as s: print(s.list(p.map(abs, [-1, -2])))";
    assert_eq!(pen.ok(&python(pool), &[]), "[1, 2]");
}

#[test]
fn a_program_runs_as_soon_as_it_is_written() {
    let line = "for n in $(seq 40); do cp /bin/true t$n && ./t$n && cat /bin/true > t$n && ./t$n || exit; done";
    Pen::new().ok(line, &[]);
}
