//! Everything comes back.

use super::project;
use crate::common::{Pen, SECRET, text};
use crate::support::python;

#[test]
fn removed_rewritten_and_moved_files_come_back() {
    let pen = project();
    for line in [
        "rm -rf src notes.md dev.db empty link",
        "sed -i s/1/2/ src/main.py; : > dev.db; echo more >> notes.md; chmod 600 a.txt; touch -d 2001-01-01 empty",
        "mv src lib; echo new > lib/main.py; mv notes.md dev.db; mkdir src; touch src/new; mv lib/deep src",
        "mv src/deep d; mv src d/src; rm link; mkdir link; rmdir empty; ln -s d empty",
        r#"for name in 'a b' '-x' "$(printf 'new\nline\377\033[2J')"; do cp -- a.txt "$name"; done; mkfifo pipe"#,
    ] {
        pen.round_trip(line, &[]);
    }
}

#[test]
fn a_repository_is_sound_after_git_has_destroyed_and_been_undone() {
    let pen = project();
    pen.round_trip("git clean -fdxq; git reset -q --hard HEAD~", &[]);
    pen.round_trip(
        "git branch -qD topic; git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now",
        &[],
    );
    pen.round_trip(
        "git remote add origin https://example.test/r; git init -q inner; git worktree add -q other topic",
        &[],
    );
    pen.round_trip("rm -rf .git; true", &[]);
    assert_eq!(pen.host("git fsck --strict 2>&1; git log --format=%s -1 topic"), "two");
}

#[test]
fn writes_through_a_mapping_truncations_exchanges_and_attributes_are_undone() {
    let pen = project();
    pen.host(&python("import os\nfor f in 'notes.md', 'src': os.setxattr(f, 'user.a', b'1')"));
    for code in [
        "import mmap, os; s = os.stat('dev.db'); f = open('dev.db', 'r+b'); mmap.mmap(f.fileno(), 0)[:4] = b'gone'\n\
         os.utime('dev.db', ns=(s.st_atime_ns, s.st_mtime_ns))",
        "import os; os.truncate('notes.md', 2); os.ftruncate(os.open('dev.db', os.O_WRONLY | os.O_APPEND), 0)",
        "import os; os.setxattr('notes.md', 'user.a', b'2'); os.setxattr('a.txt', 'user.b', b''); os.removexattr('src', 'user.a')",
        "import os, shutil; os.remove('notes.md'); shutil.rmtree('src')",
    ] {
        pen.round_trip(&python(code), &[]);
    }
    // A VM's file server knows no exchange.
    if pen.backend() != "microvm" {
        let exchange = "import ctypes; assert ctypes.CDLL(None).renameat2(-100, b'src', -100, b'notes.md', 2) == 0";
        pen.round_trip(&python(exchange), &[]);
    }
}

#[test]
fn a_file_with_several_names_comes_back_as_one() {
    let pen = project();
    pen.host("ln notes.md src/same; ln notes.md src/deep/again");
    for line in [
        "echo x > notes.md",
        "rm notes.md",
        "rm notes.md; echo x > src/same",
        "echo x > notes.md; rm notes.md",
        "rm -r notes.md src",
        "ln dev.db new; echo x > new; rm new",
    ] {
        pen.round_trip(line, &[]);
    }
}

#[test]
fn what_is_kept_cannot_be_changed_through_a_descriptor_that_outlives_its_name() {
    let pen = project();
    let code = "import os
writer, handle = os.open('notes.md', os.O_RDWR), os.open('dev.db', os.O_PATH)
os.remove('notes.md'); os.remove('dev.db'); os.write(writer, b'spoilt')
try: open(f'/proc/self/fd/{handle}', 'w').write('spoilt')
except OSError: pass";
    pen.round_trip(&python(code), &[]);
}

#[test]
fn modes_and_a_umask_that_shut_the_owner_out_stop_no_undo() {
    let pen = project();
    let before = pen.tree();
    pen.ok("chmod 200 notes.md", &[]);
    pen.ok("umask 777; echo x > notes.md; rm a.txt; echo x > src/deep/file; chmod 0 src/deep; chmod 500 src", &[]);
    pen.ok("mkdir -p new/inner; touch new/inner/file; chmod 0 new/inner/file; chmod 100 new/inner; chmod 0 new", &[]);
    (0..3).for_each(|_| drop(pen.undo(&[]).ok()));
    pen.tree().must_be(&before, "after three undos");
}

#[test]
fn every_writable_folder_has_history_and_temp_folders_have_none() {
    let pen = Pen::new();
    pen.put("~/src/other/file", "theirs");
    pen.ok("rm ../other/file; touch \"$(mktemp)\"", &["--write", text(&pen.path("~/src/other"))]);
    pen.ok("rm ~/Documents/diary.txt", &["--mode", "assistant"]);
    pen.ok("cd \"$(mktemp -d)\"; touch file; rm file", &[]);
    assert_eq!(
        pen.steps().iter().map(|step| (&step["created"], &step["deleted"])).collect::<Vec<_>>(),
        [(&0.into(), &1.into()); 2]
    );
    (0..2).for_each(|_| drop(pen.undo(&[]).ok()));
    assert_eq!((pen.read("~/src/other/file"), pen.read("~/Documents/diary.txt")), ("theirs".into(), SECRET.into()));
}

#[test]
fn a_command_that_changes_nothing_leaves_no_step_and_no_file() {
    let pen = project();
    pen.ok("cat a.txt; mkdir -p src; rm -f nothing; : >> notes.md; touch new; rm new", &[]);
    pen.host("touch src/main.py");
    pen.ok("git status", &[]);
    assert_eq!(pen.steps(), [] as [serde_json::Value; 0]);
    assert_eq!(pen.host(&format!("find {} -mindepth 2 -type d", super::STORE)), "");
    pen.undo(&[]).exits(1).says("no command");
}

#[test]
fn a_checkpoint_covers_all_steps_after_it() {
    let pen = project();
    pen.ok("touch kept", &[]);
    crate::common::Finish::finish(&mut pen.sandpen(&["checkpoint", "good"])).ok();
    let good = pen.tree();
    for line in ["echo 1 > a.txt", "mv a.txt b.txt", "rm -r b.txt src"] {
        pen.ok(line, &[]);
    }
    pen.undo(&[]).ok();
    pen.ok("mv src lib", &[]);
    let last = pen.tree();
    pen.undo(&["--since", "good"]).ok();
    pen.tree().must_be(&good, "at the checkpoint");
    pen.redo().ok();
    pen.tree().must_be(&last, "after the redo");
    pen.undo(&["--since", "bad"]).exits(1).says("no checkpoint");
}
