//! The microVM back end. `SANDPEN_TEST_VM` names a policy with its QEMU and kernel.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::common::{Finish, Pen, SECRET, binary, eventually};

fn policy() -> String {
    std::env::var("SANDPEN_TEST_VM").unwrap()
}

/// QEMU's id, among this launcher's own descendants.
fn qemu_of(pen: &Pen, launcher: u32) -> String {
    let qemu = pen.host(&format!("pgrep -P $(pgrep -d, -P $(pgrep -d, -P {launcher})) qemu"));
    assert!(qemu.parse::<u32>().is_ok(), "{qemu}");
    qemu
}

fn is_gone(pen: &Pen, process: &str) -> bool {
    !pen.exists(&format!("/proc/{process}"))
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn a_c_build_a_venv_and_a_commit_work_and_the_files_are_the_users() {
    crate::does_everyday_work(&["--policy", &policy()]);
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn root_in_the_guest_finds_no_credential_and_plants_no_hook() {
    let pen = Pen::with_repo();
    pen.put(".env", SECRET);
    let config = pen.read(".git/config");
    // Under another name, the paths get past all that runs in the guest, so only the host's side can refuse.
    let line = "mkdir /tmp/all && mount --rbind / /tmp/all && cd /tmp/all$PWD && echo control > control || exit 9
        grep -rs made-up /tmp/all$HOME/.ssh /tmp/all$HOME/Documents .env
        echo x > .git/hooks/pre-commit; echo '[core] fsmonitor = x' >> .git/config; echo x > ../other/planted
        git config core.fsmonitor x; mv .git/hooks .git/old; mkdir -p deep && cp -r .git deep/ && echo x > deep/.git/hooks/post-commit
        ls /sys/class/net";
    let mut command = pen.program("unshare");
    command.arg("--map-root-user").arg(binary()).args([
        "run",
        "--policy",
        &policy(),
        "--read",
        "~",
        "--hide",
        "**/.env",
    ]);
    let done = command.args(["--hide", "~/Documents", "-c", line]).finish();
    assert_eq!((&*done.ok(), &*pen.read("control")), ("lo", "control\n"));
    assert!(!done.shows(SECRET) && pen.read(".git/config") == config, "{done}");
    for planted in [".git/hooks/pre-commit", "deep/.git/hooks/post-commit", "../other/planted", ".git/old"] {
        assert!(!pen.exists(planted), "{planted}: {done}");
    }
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn streams_the_gateway_denials_limits_and_the_status_cross_the_wall() {
    let pen = Pen::new();
    let server = TcpListener::bind("127.0.0.2:0").unwrap();
    let port = server.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let _ = client.read(&mut [0; 4096]).and_then(|_| client.write_all(b"HTTP/1.0 200 OK\r\n\r\nserved\n"));
        }
    });
    let line = format!(
        "read word; echo $word; seq 100000 | tail -1; curl -s http://a.test:{port}; curl -s --noproxy a.test http://a.test:{port}
         curl -s --noproxy '*' http://127.0.0.2:{port}; echo x > ~/src/other/file; tail /dev/zero; echo $?; exit 7"
    );
    let host = format!("a.test:{port}");
    let flags = ["--policy", &policy(), "--allow-host", &host, "--resolve", "a.test=127.0.0.2", "--memory", "48MiB"];
    let mut running = pen.confined_shell(&line, &flags).start();
    running.send("typed");
    let done = running.finish();
    assert_eq!(done.exits(7).says("src/other/file").stdout, "typed\n100000\nserved\nserved\n137\n");
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn a_vm_that_dies_or_hangs_gives_125_with_the_cause_and_leaves_no_process() {
    let pen = Pen::new();
    for (signal, cause) in [("KILL", "QEMU ended with signal: 9"), ("STOP", "no answer in 20 s")] {
        let mut running = pen.start("echo up; sleep 600", &["--policy", &policy()]);
        let qemu = qemu_of(&pen, running.child.id());
        pen.host(&format!("kill -{signal} {qemu}"));
        running.finish().exits(125).says(cause);
        assert!(is_gone(&pen, &qemu));
    }
    assert_eq!(pen.host("ls -A; find ~/.cache -name 'sandpen-*' ! -name sandpen-unguarded"), "");
}

#[test]
#[ignore = "needs QEMU and a kernel"]
fn a_launcher_that_is_killed_takes_its_vm_along() {
    let pen = Pen::new();
    let mut running = pen.start("echo up; sleep 600", &["--policy", &policy()]);
    let qemu = qemu_of(&pen, running.child.id());
    running.child.kill().unwrap();
    assert!(eventually(|| is_gone(&pen, &qemu)));
}
