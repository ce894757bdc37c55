//! The library, in a program that has several threads and no `sandpen` binary.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, thread};

use sandpen::{Backend, Builder, Child, DenialKind, ErrorKind, Outcome, Sandbox, Stdio};

/// Runs the calling test again for each back end, in a process whose home is made up.
fn on_each_backend(test: impl FnOnce()) {
    if env::var_os("SANDPEN_TEST_CHILD").is_some() {
        return test();
    }
    let backends = env::var("SANDPEN_TEST_BACKENDS").unwrap_or_else(|_| "namespaces bubblewrap landlock".into());
    for backend in backends.split_whitespace() {
        let home = tempfile::tempdir_in("/var/tmp").unwrap();
        let mut child = std::process::Command::new("timeout");
        child.arg("120").arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
        child.env_clear().env("SANDPEN_TEST_CHILD", backend).env("HOME", home.path()).env("PATH", "/usr/bin:/bin");
        let done = child.current_dir(&home).output().unwrap();
        let output = String::from_utf8_lossy(&done.stdout);
        assert!(done.status.success() && output.contains("1 passed"), "{backend}: {}\n{output}", done.status);
    }
}

fn folder(name: &str) -> PathBuf {
    let path = env::home_dir().unwrap().join(name);
    fs::create_dir_all(&path).unwrap();
    path
}

fn builder(workspace: &str) -> Builder {
    let backend: Backend = env::var("SANDPEN_TEST_CHILD").unwrap().parse().unwrap();
    Sandbox::builder().backend(backend).workspace(folder(workspace))
}

fn shell(sandbox: &Sandbox, line: &str) -> Outcome {
    sandbox.command("sh").args(["-c", line]).output().unwrap()
}

/// Returns once the line has printed a line.
fn start(sandbox: &Sandbox, line: &str) -> Child {
    let child = sandbox.command("sh").args(["-c", line]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = child.unwrap();
    assert!(BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap() > 0);
    child
}

/// Returns once no process holds the child's output.
fn drain(child: &mut Child) {
    child.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
}

#[test]
fn many_sandboxes_at_once_each_keep_to_their_own_workspace() {
    on_each_backend(|| {
        let names: Vec<_> = (0..12).map(|n| n.to_string()).collect();
        names.iter().for_each(|name| fs::write(folder(name).join("name"), name).unwrap());
        thread::scope(|scope| {
            for (name, other) in names.iter().zip(names.iter().cycle().skip(1)) {
                scope.spawn(move || {
                    let sandbox = builder(name).build().unwrap();
                    let outcome = shell(&sandbox, &format!("cat name ../{other}/name | tee copy; : > ../{other}/x"));
                    assert_eq!(outcome.stdout, name.as_bytes());
                    assert_eq!(fs::read_to_string(folder(name).join("copy")).unwrap(), *name);
                    let [denial] = &outcome.denials[..] else { panic!("{outcome:?}") };
                    assert_eq!(
                        (denial.kind, Path::new(&denial.target)),
                        (DenialKind::Write, &*folder(other).join("x"))
                    );
                });
            }
        });
    });
}

#[test]
fn commands_at_once_in_one_sandbox_each_get_their_own_output_status_and_denials() {
    on_each_backend(|| {
        let sandbox = &builder("app").build().unwrap();
        thread::scope(|scope| {
            for n in 0..16 {
                scope.spawn(move || {
                    let outcome = shell(sandbox, &format!("echo {n}; touch ~/{n}; exit {n}"));
                    assert_eq!((outcome.status.code(), &outcome.stdout), (Some(n), &format!("{n}\n").into()));
                    assert!(
                        matches!(&outcome.denials[..], [one] if one.target.ends_with(&format!("/{n}"))),
                        "{:?}",
                        outcome.denials
                    );
                });
            }
        });
        assert_eq!(sandbox.denials().len(), 16);
    });
}

#[test]
fn a_sandbox_outlives_the_thread_that_made_it_and_keeps_its_temp() {
    on_each_backend(|| {
        let sandbox = thread::spawn(|| builder("app").build().unwrap()).join().unwrap();
        assert!(shell(&sandbox, "echo kept > $TMPDIR/file").success());
        assert_eq!(shell(&sandbox, "cat $TMPDIR/file").stdout, b"kept\n");
        assert!(!shell(&builder("app").build().unwrap(), "cat $TMPDIR/file").success());
    });
}

#[test]
fn a_command_takes_input_variables_and_a_directory() {
    on_each_backend(|| {
        let sandbox = builder("app").env("A", "a").env("B", "b").build().unwrap();
        let sub = folder("app/sub");
        let mut command = sandbox.command("sh");
        command.args(["-c", "cat; echo $A$B$C; pwd; head -c 300000 /dev/zero >&2"]).env("C", "c").env_remove("B");
        command.current_dir("sub").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.as_mut().unwrap().write_all(b"in ").unwrap();
        let outcome = child.wait_with_output().unwrap();
        assert_eq!(String::from_utf8_lossy(&outcome.stdout), format!("in ac\n{}\n", sub.display()));
        assert_eq!(outcome.stderr.len(), 300_000);
    });
}

#[test]
fn a_command_that_cannot_start_says_why_and_the_sandbox_goes_on() {
    on_each_backend(|| {
        let sandbox = builder("app").build().unwrap();
        assert_eq!(sandbox.command("no-such-program").output().unwrap_err().kind(), ErrorKind::NotFound);
        assert_eq!(sandbox.command("/dev/null").output().unwrap_err().kind(), ErrorKind::NotExecutable);
        let nowhere = sandbox.command("true").current_dir("no-such-folder").output().unwrap_err();
        assert!(nowhere.to_string().contains("no-such-folder"), "{nowhere}");
        let cut = sandbox.command("echo").arg("a\0b").output().unwrap_err();
        assert!(cut.to_string().to_lowercase().contains("nul"), "{cut}");
        assert!(shell(&sandbox, "true").success());
        assert_eq!(builder("app").policy_file("absent").build().unwrap_err().kind(), ErrorKind::Policy);
    });
}

#[test]
fn a_kill_or_a_timeout_ends_one_command_with_its_children_and_no_other() {
    on_each_backend(|| {
        let sandbox = builder("app").build().unwrap();
        let mut other = start(&sandbox, "echo ready; read _; exit 5");
        let mut doomed = start(&sandbox, "sleep 999 & setsid sleep 999 & echo ready; wait");
        assert!(doomed.try_wait().unwrap().is_none());
        doomed.kill();
        drain(&mut doomed);
        assert_eq!(doomed.wait().unwrap().status.signal(), Some(9));
        let late = sandbox.command("sleep").arg("999").timeout(Duration::from_millis(50)).output().unwrap();
        assert!(late.timed_out && !late.success());
        assert_eq!(other.wait().unwrap().status.code(), Some(5));
    });
}

#[test]
fn dropping_a_sandbox_ends_its_commands_while_another_lives() {
    on_each_backend(|| {
        let sandbox = builder("app").build().unwrap();
        let mut child = start(&sandbox, "setsid sleep 999 & echo ready; sleep 999");
        let later = builder("app").build().unwrap();
        drop(sandbox);
        drain(&mut child);
        assert!(!child.wait().is_ok_and(|outcome| outcome.success()));
        assert!(shell(&later, "true").success());
    });
}

#[test]
fn closed_sandboxes_leave_no_descriptor_thread_or_process() {
    on_each_backend(|| {
        let held = || {
            let count = |folder| fs::read_dir(folder).unwrap().count();
            let any = rustix::process::WaitIdOptions::EXITED | rustix::process::WaitIdOptions::NOHANG;
            let children =
                rustix::process::waitid(rustix::process::WaitId::All, any | rustix::process::WaitIdOptions::NOWAIT);
            (count("/proc/self/fd"), count("/proc/self/task"), children.is_ok())
        };
        let before = held();
        for _ in 0..3 {
            let sandbox = builder("app").timeout(Duration::from_secs(999)).build().unwrap();
            assert!(shell(&sandbox, "true").success());
            drop(start(&sandbox, "echo ready; sleep 999"));
        }
        let settled = (0..2000).any(|_| {
            thread::sleep(Duration::from_millis(10));
            held() == before
        });
        assert!(settled, "{:?}, but {before:?} before", held());
    });
}

#[test]
fn a_plan_tells_what_a_sandbox_would_allow() {
    on_each_backend(|| {
        let (file, write) = (folder("other").join("file"), sandpen::policy::Access::Write);
        assert!(!builder("work").plan().unwrap().why(write, &file).allowed);
        assert!(builder("work").write(folder("other")).plan().unwrap().why(write, &file).allowed);
    });
}

#[test]
fn no_command_starts_in_a_sandbox_that_was_ended() {
    on_each_backend(|| {
        let sandbox = builder("work").build().unwrap();
        assert!(shell(&sandbox, "true").success());
        sandbox.end();
        assert_eq!(sandbox.command("true").output().unwrap_err().kind(), ErrorKind::Ended);
    });
}

#[test]
#[cfg(not(feature = "gate"))]
fn a_build_without_the_gate_refuses_a_policy_that_needs_it() {
    on_each_backend(|| {
        assert!(builder("work").plan().is_ok());
        for gated in [builder("work").deny_command("git push"), builder("work").mode(sandpen::Mode::Assistant)] {
            let error = gated.build().unwrap_err();
            assert!(error.kind() == ErrorKind::Policy && error.to_string().contains("feature `gate`"), "{error}");
        }
    });
}
