//! Where the sandbox is the cause and no write was denied, the run still says why. Where it isn't, it says nothing.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::common::{Finish, Pen, text};
use crate::serve::Served;
use crate::support::{denial, python, words};

#[track_caller]
fn hint<'a>(report: &'a Value, kind: &str) -> &'a Value {
    let found = report["hints"].as_array().unwrap().iter().find(|hint| hint["kind"] == kind);
    found.unwrap_or_else(|| panic!("no hint about {kind} in {report}"))
}

impl Pen {
    /// The line must fail with a hint, and then succeed with that hint's fix, which is returned.
    #[track_caller]
    fn mended(&self, line: &str, kind: &str) -> String {
        let (done, report) = self.report(line, &[]);
        assert_ne!(done.code, Some(0), "{done}");
        let fix = words(&hint(&report, kind)["fix"]);
        done.says(&fix.join(" "));
        self.ok(line, &fix);
        fix[1].into()
    }

    #[track_caller]
    fn is_quiet(&self, line: &str, flags: &[&str]) {
        let (done, report) = self.report(line, flags);
        assert!(!done.stderr.contains("sandpen:") && report["hints"] == json!([]), "{done}{report}");
    }
}

#[test]
fn a_hidden_path_that_a_failed_command_names_is_explained() {
    let pen = Pen::new();
    let file = pen.put("~/src/other/data.csv", "1");
    let open = python(&format!("open('{}')", text(&file)));
    pen.put("main.py", "open('../other/data.csv')");
    for line in ["cat ../other/data.csv", "dd if=\"$HOME/src/other/data.csv\"", &open, "python3 -IS main.py"] {
        assert_eq!(pen.mended(line, "read"), text(&file));
    }
    assert_eq!(pen.mended("cat ~/src/other/*.csv", "read"), text(&pen.path("~/src/other")));
    let (_, report) = pen.report("cat ~/.ssh/id_test", &[]);
    assert!(hint(&report, "read")["fix"].is_null());
    pen.is_quiet("cat ../other/data.csv; true", &[]);
    pen.is_quiet("echo ../other/data.csv; cat ../other/absent main.py /etc/hosts; ls -d ..; false", &[]);
}

#[test]
fn a_file_in_the_hosts_temp_folder_is_explained() {
    let (pen, file) = (Pen::new(), tempfile::NamedTempFile::new_in("/tmp").unwrap());
    let path = text(file.path());
    assert_eq!(pen.mended(&format!("cat {path}"), "read"), path);
    if pen.backend() != "landlock" {
        pen.is_quiet(&format!("touch {path}; grep x {path}"), &[]);
    }
}

#[test]
fn a_package_that_the_project_leads_out_to_is_explained() {
    let pen = Pen::new();
    pen.put("~/src/other/index.js", "");
    pen.link("node_modules/@us/other", "../../../other");
    let load = python("import glob; open(glob.glob('node_*/@us')[0] + '/other/index.js')");
    for _ in 0..2 {
        assert_eq!(pen.mended(&load, "read"), text(&pen.path("~/src/other")));
    }
    pen.is_quiet("grep x /etc/hosts/x", &[]);

    let pen = Pen::new();
    pen.put("~/src/other/go.mod", "");
    pen.put("go.mod", "replace other => ../other\n");
    let follow = python("open(open('go' + '.mod').read().split()[-1] + '/go.mod')");
    assert_eq!(pen.mended(&follow, "read"), text(&pen.path("~/src/other")));
}

#[test]
fn a_create_in_a_folder_that_the_host_lacks_is_explained() {
    let pen = Pen::new();
    assert_eq!(pen.mended("touch ~/absent/x", "write"), format!("{}/", text(&pen.path("~/absent"))));
    pen.is_quiet("touch absent/x", &[]);
}

#[test]
fn a_new_folder_beside_the_project_is_granted_alone() {
    for line in ["git worktree add -q ../x", "git clone -q . ../x", "mkdir ../x && touch ../x/a.txt"] {
        let pen = Pen::with_repo();
        let (_, report) = pen.report(line, &[]);
        let fix = words(&report["denials"][0]["fix"]);
        assert_eq!(fix, ["--write", &format!("{}/", text(&pen.path("~/src/x")))]);
        pen.subcommand("why", &[&fix[..], &["write", "../x/a.txt"]].concat()).finish().ok();
        assert!(!pen.exists("~/src/x"));
        pen.ok(&format!("git branch -qD x; {line}"), &fix);
        assert!(pen.exists("~/src/x/a.txt"));
        pen.denied("touch ../other/y", &fix);
    }
}

#[test]
fn a_new_file_beside_the_project_is_granted_alone() {
    let pen = Pen::new();
    let (_, report) = pen.report("echo x > ../notes.txt", &[]);
    let fix = words(&report["denials"][0]["fix"]);
    assert_eq!(fix, ["--write-new", text(&pen.path("~/src/notes.txt"))]);
    pen.ok("echo x > ../notes.txt", &fix);
    pen.denied("touch ../other/y", &fix);
    assert_eq!(pen.read("~/src/notes.txt"), "x\n");
}

#[test]
fn a_link_that_a_command_left_does_not_get_a_folder_made_elsewhere() {
    let pen = Pen::new();
    pen.link("out", "../other/made");
    pen.attempt("true", &["--write", "out/"]);
    pen.run("true", &["--write-new", "out"]).exits(125);
    assert!(!pen.exists("~/src/other/made"));
    pen.attempt("true", &["--write", "../other/made/"]);
    assert!(pen.exists("~/src/other/made"));
}

#[test]
fn a_path_through_a_link_to_the_workspace_works() {
    let pen = Pen::with_repo();
    for link in ["~/short", "~/src/alias", "~/src/other/far"] {
        pen.link(link, &pen.workspace);
        assert_eq!(pen.ok(&format!("echo x > {link}/new && cat {link}/a.txt"), &[]), "one");
        pen.subcommand("why", &["read", &format!("{link}/a.txt")]).finish().ok();
    }
    pen.put("near.sh", "cat ~/short/a.txt ../alias/a.txt");
    pen.ok("sh near.sh", &[]);
    if pen.backend() != "landlock" {
        pen.put("far.sh", "cat ../other/far/a.txt");
        assert_eq!(pen.mended("sh far.sh", "read"), text(&pen.path("~/src/other/far/a.txt")));
    }
    pen.link("~/papers", "Documents");
    pen.denied("cat ~/papers/diary.txt", &[]);
}

#[test]
fn the_global_git_config_is_granted_alone() {
    let pen = Pen::new();
    let line = "git config --global user.name Other";
    for flag in ["--write", "--write-new"] {
        let (_, report) = pen.report(line, &[]);
        let fix = words(&report["denials"][0]["fix"]);
        assert_eq!(fix, [flag, text(&pen.path("~/.gitconfig"))]);
        pen.ok(line, &fix);
        assert_eq!(pen.host("git config user.name && rm ~/.gitconfig"), "Other");
    }
}

#[test]
fn each_refused_git_key_is_named() {
    let pen = Pen::with_repo();
    let keys = ["core.pager", "core.editor", "core.fsmonitor"];
    let done = pen.denied(&keys.map(|key| format!("git config {key} true 2>&-\n")).concat(), &[]);
    keys.iter().for_each(|key| _ = done.says(key));
}

#[test]
fn a_folder_that_tools_make_by_habit_is_told_only_after_a_failure() {
    let pen = Pen::new();
    pen.mkdir("~/.config");
    pen.is_quiet("mkdir ~/.config/acme; true", &[]);
    pen.mended("mkdir ~/.config/acme", "write");
}

#[test]
fn a_server_of_the_hosts_is_named_with_its_fix() {
    let (pen, server) = (Pen::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = server.local_addr().unwrap().port();
    let call = python(&format!(
        "import socket; s = socket.create_connection(('localhost', {port})); s.send(b'hi'); s.recv(1)"
    ));
    let (done, report) = pen.report(&call, &[]);
    let fix = words(&denial(&report, format!("localhost:{port}").as_ref())["fix"]);
    done.exits(1).says(&fix.join(" "));
    if pen.backend() != "landlock" {
        let own = python(&format!("import socket; socket.create_server(('127.0.0.1', {port}))"));
        pen.is_quiet(&format!("{call} 2>&-; {own}"), &[]);
    }
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = server.accept().unwrap().0;
            client.read_exact(&mut [0; 2]).and_then(|()| client.write_all(b"!")).unwrap();
        });
        pen.ok(&call, &fix);
    });
}

#[test]
fn a_server_inside_answers_the_proxy_at_every_loopback_address_and_the_machines_name() {
    let code = "import http.server as h, os, socket, threading, urllib.request as u
s = h.HTTPServer(('', 0), h.SimpleHTTPRequestHandler)
threading.Thread(target=s.serve_forever, daemon=True).start()
for host in '127.0.0.2', '127.0.0.200', socket.gethostname():
    print(u.urlopen(f'http://{host}:{s.server_port}/a.txt').read().decode(), end='')";
    let pen = Pen::with_repo();
    for allowed in ["a.test", "*:*"] {
        assert_eq!(pen.ok(&python(code), &["--allow-host", allowed]), "one\none\none");
    }
    let hosts = TcpListener::bind("127.0.0.2:0").unwrap();
    let fetch = format!("import urllib.request as u; u.urlopen('http://{}/')", hosts.local_addr().unwrap());
    pen.attempt(&python(&fetch), &["--allow-host", "a.test"]).exits(1).says("--allow-host 127.0.0.2:");
    hosts.set_nonblocking(true).unwrap();
    assert!(hosts.accept().is_err());
    // A client may come before the server inside has started.
    let early = "import socket, urllib.request as u
s = socket.socket(); s.bind(('127.0.0.3', 0)); u.urlopen('http://%s:%d/' % s.getsockname())";
    assert!(!pen.attempt(&python(early), &["--allow-host", "a.test"]).says("502").shows("denied"));
}

#[test]
fn a_server_that_is_stopped_before_any_client_came_is_told_of_publishing() {
    let pen = Pen::new();
    let serve = |then| python(&format!("import os, socket; s = socket.create_server(('127.0.0.1', 18431)); {then}"));
    let stopped = serve("os.kill(os.getpid(), 15)");
    if pen.backend() == "landlock" {
        return pen.is_quiet(&stopped, &[]);
    }
    assert_eq!(hint(&pen.report(&stopped, &[]).1, "publish")["fix"], json!(["--publish", "18431"]));
    pen.is_quiet(&stopped, &["--publish", "18431"]);
    pen.is_quiet(&serve("socket.create_connection(s.getsockname()); os.kill(os.getpid(), 15)"), &[]);
}

#[test]
fn a_denied_host_is_said_while_the_command_runs() {
    let pen = Pen::new();
    let look_up = python("import socket; socket.getaddrinfo('a.test', 443)");
    let run =
        format!("{} sh -c {} 2>&1", pen.run_words(&[]), crate::support::quoted(&format!("{look_up} 2>&-; read x")));
    let mut running = pen.shell(&run).start();
    assert!(running.line().contains("--allow-host a.test"));
    running.send("");
    assert_eq!(running.finish().ok(), "");
}

#[test]
fn a_lookup_for_a_newer_version_is_not_told_unless_another_program_needs_the_host() {
    let pen = Pen::new();
    let check = "bash -c 'exec -a \"npm run build\" getent ahosts a.test'";
    pen.is_quiet(&format!("{check}; true"), &[]);
    pen.run(&format!("{check}; getent ahosts a.test"), &[]).says("--allow-host a.test");
}

#[test]
fn what_is_killed_with_the_run_is_named() {
    let pen = Pen::new();
    let (done, report) =
        pen.report("mkfifo /tmp/$$; sh -c 'echo; exec sleep 600' >/tmp/$$ 2>&- & read x </tmp/$$", &[]);
    assert!(hint(&report, "background")["target"].as_str().unwrap().contains("sleep 600"));
    done.exits(0).says("sleep 600");
    pen.is_quiet("sleep 600 & kill $!; wait", &[]);
}

#[test]
fn a_program_that_needs_privileges_is_explained() {
    let mut pen = Pen::new();
    pen.add_to_path("bin");
    pen.put_script("bin/sudo", "exit 1");
    assert_eq!(hint(&pen.report("true && sudo make install", &[]).1, "program")["target"], "sudo");
    pen.is_quiet("grep sudo bin/sudo", &[]);
}

#[test]
fn a_refused_system_call_is_named_if_the_command_fails() {
    let pen = Pen::new();
    let number = if cfg!(target_arch = "x86_64") { 250 } else { 219 };
    let keyctl = python(&format!("import ctypes, sys; sys.exit(ctypes.CDLL(None).syscall({number}, 0, -2, 1) < 0)"));
    let (done, report) = pen.report(&keyctl, &[]);
    assert_eq!(hint(&report, "call")["target"], "keyctl");
    done.exits(1).says("keyctl");
    pen.is_quiet(&format!("{keyctl}; true"), &[]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_32_bit_call_ends_the_program_and_is_explained() {
    // mov eax, 20 (getpid); int 0x80; ret
    let code = "import ctypes as c, mmap; m = mmap.mmap(-1, 4096, prot=7); m.write(bytes.fromhex('b814000000cd80c3'))
c.CFUNCTYPE(c.c_int)(c.addressof(c.c_char.from_buffer(m)))()";
    let pen = Pen::new();
    let line = format!("{}; echo $?", python(code));
    let done = pen.run(&line, &[]);
    match &*pen.host(&line) {
        "0" => assert_eq!(done.says("32-bit").ok(), "159"),
        // This kernel has no such calls.
        outside => assert_eq!(done.ok(), outside),
    }
}

#[test]
fn a_long_lived_sandbox_gives_each_command_its_own_hints() {
    let pen = Pen::new();
    let file = pen.put("~/src/other/data.csv", "1");
    let mut served = Served::start(&pen, &[]);
    assert_eq!(hint(&served.run("cat ../other/data.csv"), "read")["fix"], json!(["--read", file]));
    assert_eq!(served.run("sleep 600 >&- 2>&- & false")["hints"], json!([]));
}
