//! The temp folders are the sandbox's own, and work as the host's do.

use crate::common::{Finish, Pen, SECRET, text};
use crate::support::{denial, python};

#[test]
fn temp_folders_work_and_end_with_the_run() {
    let pen = Pen::new();
    let name = pen.root.file_name().unwrap().display();
    let line = format!(
        "set -e; for place in /tmp/{name} \"$(mktemp -d)/x\"; do
             mkdir $place; echo kept > $place/file; mv $place/file $place/moved; cat $place/moved >&2; echo $place
         done
         printf '#!/bin/sh\\n' > /tmp/{name}/run; chmod +x /tmp/{name}/run; /tmp/{name}/run"
    );
    let done = pen.run(&line, &[]);
    assert_eq!(done.stderr, "kept\nkept\n");
    assert!(done.ok().lines().all(|place| !pen.exists(place)), "{done}");
    let shared = "from multiprocessing.shared_memory import *; m = SharedMemory(create=True, size=9); m.buf[0] = 7\n\
                  n = SharedMemory(m.name); print(n.buf[0]); m.unlink()";
    assert_eq!(pen.ok(&python(shared), &[]), "7");
}

#[test]
fn what_is_made_in_a_temp_folder_is_a_plain_file_or_folder() {
    let pen = Pen::new();
    let name = format!("{}-made", pen.root.file_name().unwrap().display());
    let line = format!(
        "set -e; for top in /tmp /var/tmp /dev/shm; do t=$top/{name}
             mkdir -p $t/a/b; echo one > $t/a/b/f; test ! -L $t; find $t -type f | grep -q .
             cp -r $t copy; rm -r $t; test ! -e $t; cat copy/a/b/f; rm -r copy
             echo two > $t; gzip $t; gunzip $t.gz; (cd $top; test $(stat -c %s {name}) = 4); mv $t moved; cat moved
         done
         mkdir {name}; echo three > {name}/f; tar c {name} | tar x -C /tmp; cp -r {name} /tmp/
         cat /tmp/{name}/f; ls /tmp | grep -q {name}"
    );
    assert_eq!(pen.ok(&line, &[]), "one\ntwo\n".repeat(3) + "three");
    assert!(!pen.exists(&format!("/tmp/{name}")));
    assert_eq!(pen.subcommand("why", &["write", &format!("/tmp/{name}")]).finish().code, Some(0));
}

#[test]
fn other_programs_temp_files_are_out_of_reach() {
    let (pen, theirs) = (Pen::new(), tempfile::tempdir_in("/tmp").unwrap());
    let file = pen.put(text(&theirs.path().join("file")), SECRET);
    pen.all_denied(&["cat", "echo x >>", "rm"].map(|verb| format!("{verb} {}", text(&file))), &[]);
}

#[test]
fn a_copy_to_a_temp_name_that_the_host_has_can_be_read_back_or_fails() {
    let (pen, theirs) = (Pen::new(), tempfile::NamedTempFile::new_in("/tmp").unwrap());
    let name = text(theirs.path()).trim_start_matches("/tmp/");
    pen.put(name, "ours");
    let done = pen.attempt(&format!("cp {name} /tmp/ || exit 7; cat /tmp/{name}"), &[]);
    assert!(done.code == Some(7) || done.stdout == "ours", "{done}");
    assert_eq!(pen.read(text(theirs.path())), "");
}

#[test]
fn a_workspace_in_tmp_is_written_through() {
    let (mut pen, folder) = (Pen::new(), tempfile::tempdir_in("/tmp").unwrap());
    pen.workspace = pen.mkdir(text(&folder.path().join("app")));
    pen.ok("echo made > file && mktemp", &[]);
    assert_eq!(pen.read("file"), "made\n");
    pen.denied("touch ../beside", &[]);
}

#[test]
fn a_new_temp_name_can_be_reached_by_any_way() {
    let pen = Pen::new();
    let name = pen.root.file_name().unwrap().display();
    let line = format!(
        "set -e; t=/tmp/{name}; mkdir $t; (cd $t; echo 1 > ../{name}.1)
         ln -s /tmp folder; echo 2 > folder/{name}.2; ln -s $t.3 file; echo 3 > file
         echo 4 > /$t.4; (cd /; echo 5 > .$t.5); mkdir /etc/..$t.6/; echo 6 > $t.6/f
         cat $t.1 $t.2 $t.3 $t.4 $t.5 $t.6/f; rm /$t.1 folder/{name}.2; test ! -e $t.1; test ! -e $t.2"
    );
    assert_eq!(pen.ok(&line, &[]), "1\n2\n3\n4\n5\n6");
    assert_eq!(pen.host(&format!("find /tmp/ -maxdepth 1 -name '{name}*'")), "");
}

#[test]
fn a_new_temp_folder_is_a_folder_by_any_way() {
    let pen = Pen::new();
    let name = pen.root.file_name().unwrap().display();
    let line = format!(
        "set -e; ln -s /tmp folder; up=$(pwd | sed 's,/[^/]*,../,g')
         for way in folder ${{up}}tmp /etc/../tmp; do t=$way/{name}
             mkdir /tmp/{name}; echo kept > $t/f; test ! -L $t; tar cP $t | tar tP | grep -q /f$
             cp -r $t copy; rm -r $t; test ! -e $t; cat copy/f; rm -r copy
             mkdir $t; python3 -c 'import shutil, sys; shutil.rmtree(sys.argv[1])' $t
         done"
    );
    assert_eq!(pen.ok(&line, &[]), ["kept"; 3].join("\n"));
}

#[test]
fn the_hosts_programs_get_nothing_through_a_name_that_the_command_took() {
    let pen = Pen::new();
    let name = format!("/dev/shm/{}", pen.root.file_name().unwrap().display());
    let line = format!(
        "set -e; ln -s ~/Documents/diary.txt {name}.log; mkdir {name}; ln -s ~/Documents {name}/in; echo code > {name}/f
         cat {name}/f; read _"
    );
    let follow = format!("cat {name}.log {name}/in/diary.txt {name}/f; true");
    let mut running = pen.start(&line, &[]);
    assert_eq!(pen.host(&follow), "");
    running.finish();
    assert_eq!(pen.host(&format!("({line}) >&2; {follow}; rm -r {name} {name}.log")), format!("{SECRET}{SECRET}code"));
}

#[test]
fn a_new_temp_name_works_for_a_program_that_closes_what_it_does_not_know() {
    let pen = Pen::new();
    let name = format!("/tmp/{}", pen.root.file_name().unwrap().display());
    let code = format!(
        "import os, subprocess
subprocess.run(['{name}/cat', '{name}/f'], close_fds=True, cwd='{name}')
for fd in map(int, os.listdir('/proc/self/fd')):
    if fd > 3: os.set_inheritable(fd, False)
subprocess.run(['cat', '{name}/f'], close_fds=False)
os.closerange(3, 4096); open(os.devnull, 'w'); print(open('{name}/f').read())"
    );
    let line = format!("mkdir {name}; echo kept > {name}/f; cp /bin/cat {name}; {}", python(&code));
    assert_eq!(pen.ok(&line, &[]), ["kept"; 3].join("\n"));
}

#[test]
fn a_temp_name_that_another_sandbox_has_is_not_offered_as_a_grant() {
    let pen = Pen::new();
    let file = format!("/tmp/{}", pen.root.file_name().unwrap().display());
    let mut first = pen.start(&format!("echo first > {file}; echo; read _; cat {file}"), &[]);
    let (done, report) = pen.report(&format!("cat {file}; echo second > {file}"), &[]);
    if pen.backend() == "landlock" {
        assert!(denial(&report, file.as_ref())["fix"].is_null() && !done.shows("first"), "{report}");
    } else {
        done.exits(0);
    }
    assert_eq!(first.finish().ok(), "first");
}

#[test]
fn a_tmpdir_that_is_missing_or_too_long_for_a_socket_is_no_obstacle() {
    let mut pen = Pen::new();
    for folder in [pen.root.join("missing"), pen.mkdir(&format!("~/{}", "x".repeat(100)))] {
        assert_eq!(pen.set("TMPDIR", folder).ok("f=$(mktemp); echo kept > $f; cat $f", &[]), "kept");
    }
}

#[test]
fn protecting_a_shared_temp_folder_leaves_tmpdir() {
    let pen = Pen::new();
    let file = format!("/tmp/{}", pen.root.file_name().unwrap().display());
    let line = format!("touch {file}; f=$(mktemp) && echo $f && read _; test -e $f");
    if pen.backend() == "landlock" {
        let mut running = pen.start(&line, &["--protect", "/tmp"]);
        assert!(!pen.exists(&file));
        running.finish().exits(0).says("protect /tmp");
    }
    pen.ok(&format!("touch {file}"), &[]);
}
