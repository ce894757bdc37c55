//! The system looks from inside as it does from outside: owners, terminals, a process's own settings and limits.

use crate::common::{Finish, Pen};
use crate::support::{python, quoted};

#[test]
fn roots_files_that_ssh_includes_belong_to_root_or_the_user() {
    let pen = Pen::new();
    pen.put("~/.ssh/config", "Host *\r\n  INCLUDE \"/etc/passwd\" /etc/gro*p /etc/shadow\r\n");
    let line = "for file in /etc/passwd /etc/group; do test -O $file -o $(stat -c %u $file) = 0 && cksum $file; done";
    let flags = ["--read", "~/.ssh/config"];
    assert_eq!(pen.ok(line, &flags), pen.host(line));
    assert_ne!(pen.attempt("test -w /etc/passwd && : >> /etc/passwd || cat /etc/shadow", &flags).code, Some(0));
}

#[test]
fn a_file_cannot_be_given_away() {
    let code = "import os
open('f', 'w').close(); os.chown('f', os.getuid(), os.getgid())
for ids in [(4321, -1), (-1, 4321), (4321, 4321)]:
    try: os.chown('f', *ids)
    except OSError as error: print(error.errno)";
    assert_eq!(Pen::new().ok(&python(code), &[]), "1\n1\n1");
}

#[test]
fn a_file_can_be_given_to_a_second_group_and_its_copy_keeps_that() {
    let pen = Pen::new();
    // Only root can join a group for the test.
    let join = if pen.host("id -u") == "0" { "setpriv --groups 4321" } else { "" };
    let line = "group=$(id -G | tr ' ' '\\n' | tail -n 1); mkdir d; touch d/f $TMPDIR/f && chgrp -R $group d $TMPDIR/f && cp -a d copy";
    pen.host(&format!("{join} {} sh -c {}", pen.run_words(&[]), quoted(line)));
    let group = pen.host(&format!("{join} id -G | tr ' ' '\\n' | tail -n 1"));
    assert_eq!(pen.host("stat -c %g d/f copy copy/f | uniq"), group);
}

#[test]
fn a_copy_and_an_undo_keep_an_acl_that_names_another_group() {
    let pen = Pen::new();
    let set = "import os, struct
entries = [(1, 7, -1), (4, 5, -1), (8, 5, 4321), (16, 5, -1), (32, 0, -1)]
acl = struct.pack('<I', 2) + b''.join(struct.pack('<HHi', *entry) for entry in entries)
os.mkdir('d'); open('d/f', 'w').close()
for path, kind in [('d', 'default'), ('d', 'access'), ('d/f', 'access')]: os.setxattr(path, 'system.posix_acl_' + kind, acl)";
    pen.host(&python(set));
    pen.ok("cp -a d copy && cp -a d $TMPDIR", &[]);
    let get =
        python("import os; print([os.getxattr(path, name) for path in '.f' for name in sorted(os.listxattr(path))])");
    assert_eq!(pen.host(&format!("cd copy; {get}")), pen.host(&format!("cd d; {get}")));
    pen.ok("rm -r d", &[]);
    pen.sandpen(&["undo"]).finish().ok();
    assert_eq!(pen.host(&format!("cd copy; {get}")), pen.host(&format!("cd d; {get}")));
}

#[test]
fn a_terminal_of_the_hosts_can_be_granted() {
    let pen = Pen::new();
    let hold = "import os, sys, tty
leader, follower = os.openpty(); tty.setraw(follower); os.write(leader, b'in\\n')
print(os.ttyname(follower), flush=True); print(os.read(leader, 3).decode(), flush=True); sys.stdin.read()";
    let mut holder = pen.shell(&python(hold)).start();
    let name = holder.line();
    let line = format!("test -c {name} && printf out > {name} && head -n 1 {name}");
    assert_ne!(pen.attempt(&line, &[]).code, Some(0));
    let own = python(&format!("import os; assert '{name}' not in [os.ttyname(os.openpty()[1]) for _ in range(20)]"));
    assert_eq!(pen.ok(&format!("{own} && {line}"), &["--device", &name]), "in");
    assert_eq!(holder.line(), "out");
}

#[test]
fn a_process_sets_its_name_and_its_score_and_no_other_process_of_the_hosts() {
    let pen = Pen::new();
    let thread = "import threading, time
other = threading.Thread(target=time.sleep, args=[60], daemon=True); other.start()
with open(f'/proc/self/task/{other.native_id}/comm', 'r+') as file: file.write('worker')
print(open(f'/proc/self/task/{other.native_id}/comm').read(), end='')";
    let line =
        "printf named > /proc/self/comm; echo 900 > /proc/self/oom_score_adj; cat /proc/$$/comm /proc/$$/oom_score_adj";
    assert_eq!(pen.ok(&format!("{line}; {}", python(thread)), &[]), "named\n900\nworker");
    let mut outside = pen.shell("echo; exec cat").start();
    outside.line();
    let raise = |pid: &str| format!("echo 1000 > /proc/{pid}/oom_score_adj");
    assert_ne!(pen.attempt(&raise("$PPID"), &[]).code, Some(0));
    pen.denied(&raise(&outside.child.id().to_string()), &[]);
}

#[test]
fn a_core_dump_is_written_or_the_run_says_why_not() {
    let pen = Pen::new();
    let crash = "sh -c 'kill -SEGV $$'";
    let is_a_file = !pen.host("cat /proc/sys/kernel/core_pattern").starts_with(['|', '@', '/']);
    let is_allowed = pen.host("ulimit -Hc") != "0";
    let line = format!("ulimit -c $(ulimit -Hc); {crash}");
    let inherited = format!("ulimit -c $(ulimit -Hc); {} {crash}", pen.run_words(&[]));
    for done in [pen.run(&line, &[]), pen.shell(&inherited).finish()] {
        assert!(done.stderr.contains("core dumps") || !(is_a_file && is_allowed), "{done}");
    }
    let in_temp = pen.run(&format!("cd $(mktemp -d); {line}; ls"), &[]);
    assert_eq!(!in_temp.stdout.is_empty(), is_a_file && is_allowed, "{in_temp}");
    let unwanted = pen.shell(&format!("ulimit -Sc 0; {} {crash}", pen.run_words(&[]))).finish();
    assert!(!unwanted.stderr.contains("core dumps"), "{unwanted}");
}

#[test]
fn truncate_heeds_the_limit_on_a_files_size() {
    let pen = Pen::new();
    let code = python(
        "import os, resource, signal
open('f', 'w').write('x' * 3000); signal.signal(signal.SIGXFSZ, lambda *_: print('signal'))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
for length in [4000, 2000, 0, 1000, 1001]:
    try: os.truncate('f', length)
    except OSError as error: print(error.errno)
    print(os.path.getsize('f'))",
    );
    assert_eq!(pen.ok(&code, &[]), pen.host(&code));
}

#[test]
fn more_paths_can_be_hidden_than_a_process_has_descriptors() {
    let pen = Pen::new();
    let mut flags = vec!["--read".to_owned(), "../other".into()];
    for number in 0..300 {
        pen.put(&format!("d{number}/key"), "x");
        pen.put(&format!("../other/f{number}"), "x");
        flags.extend([format!("--hide=d{number}"), format!("--hide=../other/f{number}")]);
    }
    let run = pen.run_words(&flags.iter().map(String::as_str).collect::<Vec<_>>());
    let line = "sh -c 'ulimit -Sn; cat d*/key ../other/*; true'";
    assert_eq!(pen.host(&format!("ulimit -Sn 256; {run} {line}")), "256");
    assert_eq!(pen.host(line).matches('x').count(), 600);
}

#[test]
fn browsers_are_told_to_do_without_their_own_sandbox_unless_the_user_says_otherwise() {
    let line = "echo $CHROME_EXTRA_FLAGS; mkdir $CHROME_CONFIG_HOME $MOZ_APP_DATA";
    assert_eq!(Pen::new().ok(line, &[]), "--no-sandbox --no-zygote");
    assert_eq!(Pen::new().ok(line, &["--env", "CHROME_EXTRA_FLAGS=--mine"]), "--mine");
}

#[test]
fn the_package_that_starts_sandpen_is_protected_with_it() {
    let pen = Pen::new();
    pen.put("node_modules/sandpen/command.js", "ours");
    let installed = pen.mkdir("node_modules/@sandpen/linux/bin").join("sandpen");
    pen.program("cp").arg(crate::common::binary()).arg(&installed).finish().ok();
    let line = "echo x > node_modules/sandpen/command.js";
    let run = pen.confined_shell(line, &[]);
    pen.program(installed).args(run.get_args()).finish().says("node_modules/sandpen/command.js");
    assert_eq!(pen.read("node_modules/sandpen/command.js"), "ours");
    pen.ok(line, &[]);
}
