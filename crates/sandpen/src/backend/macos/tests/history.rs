//! History by snapshots, with copies in place of APFS's clones. The commands run unconfined.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use sandpen_history::{Past, Selection, Store, Undo, Undoer, Undone};

use super::cases::settings;
use super::{machine, machine_at, plan_for};
use crate::backend::macos::recording::{self, Cloner, Watch};
use crate::denials::Journal;

fn copy(mut from: &File, folder: &File, name: &str) -> io::Result<()> {
    let to = rustix::fs::openat(folder, name, OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC, Mode::RUSR)?;
    io::copy(&mut from, &mut File::from(to)).map(drop)
}

struct Mac {
    _top: tempfile::TempDir,
    journal: Journal,
}

impl Mac {
    fn new(prepare: &str, policy: &str, clone: Cloner) -> Self {
        let (_top, home, workspace) = machine("project");
        shell(prepare, &workspace);
        let mut plan = plan_for(&home, &workspace, settings(policy)).unwrap();
        fs::create_dir_all(&plan.cache_root).unwrap();
        recording::prepare(
            &mut plan,
            &sandpen_policy::Machine {
                user: Some(rustix::process::geteuid().as_raw()),
                ..machine_at(&home, &workspace)
            },
            clone,
        );
        Self { _top, journal: Journal::new(plan) }
    }

    fn run_with(&self, line: &str, clone: Cloner) {
        let watch = Watch::begin(&self.journal, &[line.into()], 1, clone).unwrap();
        // Linux's clock for files has coarse ticks, and APFS's has not.
        std::thread::sleep(std::time::Duration::from_millis(20));
        self.host(line);
        watch.end(&self.journal);
        assert_eq!(self.journal.whole().hints, []);
    }

    fn run(&self, line: &str) {
        self.run_with(line, copy);
    }

    fn host(&self, line: &str) -> String {
        shell(line, &self.journal.plan.workspace)
    }

    fn tree(&self) -> String {
        self.host("find . | sort | while read -r it; do ls -ld \"$it\" | cut -c1-10; echo \"$it\"; readlink \"$it\" || cksum <\"$it\" || :; done 2>/dev/null")
    }

    fn past(&self) -> Past {
        let plan = &self.journal.plan;
        Past::read(
            Store::new(plan.history_root.clone(), &plan.workspace, plan.history),
            recording::host().unwrap(),
            None,
        )
        .unwrap()
    }

    fn undoer(&self) -> Undoer<'static> {
        Undoer { past: self.past(), how: Undo::default(), permit: None, progress: &|_, _| {} }
    }

    fn undo(&self) -> Undone {
        self.undoer().undo(&Selection::default()).unwrap()
    }
}

fn shell(line: &str, folder: &Path) -> String {
    let done = Command::new("/bin/sh").args(["-ec", line]).current_dir(folder).output().unwrap();
    assert!(done.status.success(), "{line}: {done:?}");
    String::from_utf8(done.stdout).unwrap()
}

const PROJECT: &str =
    "mkdir -p src/deep empty; echo one >src/a; echo two >src/deep/b; : >blank; echo three >c; ln c twin
                       ln -s src/a link; echo four >tool; chmod 755 tool";

#[test]
fn each_kind_of_change_is_undone_and_redone() {
    let mac = Mac::new(PROJECT, "", copy);
    let mut trees = vec![mac.tree()];
    for line in [
        "cp -p src/a was; echo uno >src/a; touch -r was src/a; rm was",
        "echo more >>twin; chmod 600 tool; echo x >blank; chmod 700 empty",
        "mv src lib; mv c lib/c; ln -sf tool link; mkdir -p new/er; echo new >new/er/file",
        "rm -r lib; echo file >lib; rm tool; mkdir tool; echo in >tool/in; rmdir empty",
        "echo next >next; mv next twin",
        "rm -rf ./*",
    ] {
        mac.run(line);
        trees.push(mac.tree());
        assert!(mac.undo().is_whole() && mac.tree() == trees[trees.len() - 2], "{line}");
        assert!(mac.undoer().redo().unwrap().is_whole() && mac.tree() == trees[trees.len() - 1], "{line}");
    }
    for earlier in trees.iter().rev().skip(1) {
        assert!(mac.undo().is_whole());
        assert_eq!(&mac.tree(), earlier);
    }
}

#[test]
fn a_command_that_changes_nothing_is_no_step_and_clones_nothing_twice() {
    let mac = Mac::new(&format!("{PROJECT}; echo key >.env; mkdir node_modules"), "files.hide = ['.env']", copy);
    mac.run("echo x >node_modules/made; echo other >.env");
    mac.run_with("cat c; : >gone; rm gone", |_, _, name| panic!("{name} is cloned again"));
    assert_eq!((mac.past().steps(), mac.journal.steps.of(None)), (vec![], vec![]));
    mac.run("rm -r src");
    assert_eq!((mac.past().steps()[0].deleted, mac.journal.steps.of(Some(1)).len()), (2, 1));
    assert_eq!(fs::read_dir(mac.journal.plan.cache_root.join("clones")).unwrap().count(), 2);
}

#[test]
fn later_work_is_not_overwritten_and_what_was_not_kept_is_named() {
    let mac = Mac::new(PROJECT, "", copy);
    mac.run_with("rm tool", |_, _, _| Err(io::ErrorKind::StorageFull.into()));
    assert!(!mac.past().steps()[0].complete && mac.undo().lost[0].ends_with("tool"));
    mac.run("echo command >src/a");
    mac.host("echo person >>src/a");
    assert!(mac.undo().conflicts[0].ends_with("src/a") && mac.host("cat src/a") == "command\nperson\n");
}

#[test]
fn a_volume_without_clones_gets_a_notice_and_no_history() {
    let plan = Mac::new(PROJECT, "", |_, _, _| Err(io::ErrorKind::Unsupported.into())).journal.plan;
    assert!(!plan.history.enabled && plan.notices[0].contains("can't be undone, since this volume makes no clones"));
}
