//! The real git, through the stand-in and the clerk. Nothing confines it here, so each call is checked for having
//! left alone what Seatbelt guards.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use sandpen_policy::files::children;

use super::cases::{model, settings};
use super::seatbelt::Seatbelt;
use super::{machine, plan_for};
use crate::backend::macos::git::errand::{self, Deed};
use crate::backend::macos::git::real::{Git, finish};
use crate::backend::macos::git::{clerk, stand_in};
use crate::denials::Journal;

struct Mac {
    _top: tempfile::TempDir,
    home: PathBuf,
    workspace: PathBuf,
    journal: Arc<Journal>,
    model: Seatbelt,
}

impl Mac {
    /// `prepare` is a shell line that the user has run in the workspace. `~/remote.git` has one commit on two branches.
    fn new(prepare: &str, policy: &str) -> Self {
        let (_top, home, workspace) = machine("project");
        let config = "[user]\nname = A\nemail = a@a.test\n[init]\ndefaultBranch = main\n[alias]\nco = checkout\n\
                      [protocol \"file\"]\nallow = always\n";
        fs::write(home.join(".gitconfig"), config).unwrap();
        let line = format!(
            "mkdir ~/tmp; git init -q ~/first; cd ~/first; echo one >a; git add a; git commit -qm one; git branch other
             git clone -q --bare . ~/remote.git; cd ~/project; {prepare}"
        );
        assert!(program("sh", &home).args(["-ec", &line]).status().unwrap().success());
        let plan = plan_for(&home, &workspace, settings(policy)).unwrap();
        let (model, journal) = (model(&plan), Arc::new(Journal::new(plan)));
        let (listener, told) = (UnixListener::bind(home.join("clerk")).unwrap(), journal.clone());
        std::thread::spawn(move || listener.incoming().for_each(|asker| clerk::attend(asker.unwrap(), &told).unwrap()));
        Self { _top, home, workspace, journal, model }
    }

    /// What Seatbelt keeps commands from changing.
    fn guarded(&self) -> BTreeMap<PathBuf, (u64, Vec<u8>)> {
        let (mut pending, mut found) = (children(&self.workspace), BTreeMap::new());
        while let Some(path) = pending.pop() {
            pending.extend(children(&path));
            if !self.model.allows_on("file-write-create", &path) {
                found
                    .insert(path.clone(), (path.symlink_metadata().unwrap().ino(), fs::read(path).unwrap_or_default()));
            }
        }
        found
    }

    /// Returns the exit status.
    fn git(&self, line: &str) -> u8 {
        self.attempt(line).unwrap_or(1)
    }

    fn attempt(&self, line: &str) -> std::io::Result<u8> {
        let arguments: Vec<_> =
            line.split(' ').map(|word| OsString::from(word.replace('~', self.home.to_str().unwrap()))).collect();
        let (clerk, log) = (self.home.join("clerk"), self.home.join("tmp/log"));
        // A wrapper lists the guarded paths before and after the real git.
        let list = r#"find ~/project -name config -o -name hooks -o -name .git | sort | xargs -r ls -di"#;
        let wrapper = format!(
            r#"before=$({list}); git "$@"; status=$?; [ "$before" = "$({list})" ] || echo "$*" >>~/tmp/log; exit $status"#
        );
        let command = || {
            let mut command = program("sh", &self.home);
            command.args(["-c", &wrapper, "git"]).current_dir(&self.workspace).stdout(Stdio::null());
            command
        };
        let git = Git { command: &command, clerk: &clerk, cwd: self.workspace.clone(), temp: self.home.join("tmp") };
        let status = stand_in::help(&git, &arguments).unwrap_or_else(|| finish(&mut git.with(&arguments)));
        assert!(!log.exists(), "Seatbelt would have stopped `git {line}`");
        assert_eq!(children(&git.temp), [] as [PathBuf; 0]);
        status
    }

    fn ok(&self, lines: &[&str]) {
        lines.iter().for_each(|line| assert_eq!(self.git(line), 0, "git {line}: {:?}", self.journal.whole().denials));
    }

    fn host(&self, line: &str) -> String {
        let done = program("sh", &self.home).args(["-c", line]).current_dir(&self.workspace).output().unwrap();
        String::from_utf8(done.stdout).unwrap().trim().into()
    }

    fn send(&self, path: &str, deed: Deed) -> bool {
        errand::send(&self.home.join("clerk"), &self.workspace.join(path), deed).is_ok()
    }
}

fn program(name: &str, home: &Path) -> Command {
    let mut command = Command::new(name);
    command.env_clear().env("HOME", home).env("PATH", "/usr/bin:/bin:/usr/local/bin").stderr(Stdio::null());
    command
}

#[test]
fn init_remote_add_and_push_set_a_project_up() {
    let mac = Mac::new("echo two >b", "");
    mac.ok(&[
        "init -qb topic",
        "init -q",
        "add b",
        "commit -qm two",
        "remote add origin ~/remote.git",
        "config user.name B",
    ]);
    mac.ok(&["push -qu origin topic", "branch -m better", "fetch -q", "co -q other"]);
    let tracking = mac.host("git for-each-ref --format='%(refname:short)>%(upstream:short)' refs/heads");
    assert_eq!(tracking, "better>origin/topic\nother>origin/other");
    assert_eq!(mac.host("git config user.name; git status --short; git fsck 2>&1; ls .git/hooks"), "B");
    assert!(!mac.host("cat .git/config").contains("sandpen"));
}

#[test]
fn a_clone_is_like_gits_own_with_its_submodules() {
    let prepare = "git init -q ~/outer; cd ~/outer; git submodule -q add ~/remote.git libs/in; ln -s libs link
                   git add -A; git commit -qm outer; git clone -q --recurse-submodules ~/outer ~/control";
    let mac = Mac::new(prepare, "");
    mac.ok(&[
        "clone -q --recurse-submodules ~/outer .",
        "clone -q --depth 1 file://~/remote.git",
        "-C remote switch -qc new",
    ]);
    assert_eq!(
        mac.host("git status --short; git -C libs/in log --format=%s; cat link/in/a remote/a"),
        "?? remote/\none\none\none"
    );
    assert_eq!(
        mac.host("cat .git/config .git/modules/libs/in/config"),
        mac.host("cd ~/control; cat .git/config .git/modules/libs/in/config")
    );
    assert_ne!(mac.git("clone -q ~/missing.git"), 0);
    assert!(!mac.workspace.join("missing").exists());
}

#[test]
fn what_the_guard_would_stop_halfway_is_refused_before_it_changes_anything() {
    let prepare = "git clone -q ~/remote.git .; git worktree add -q old; git submodule -q add ~/remote.git in
                   git commit -qm in; git submodule -q deinit in; git clone -q ~/remote.git plain
                   git -C plain sparse-checkout set x";
    let mac = Mac::new(prepare, "");
    let state = || mac.host("find . -type f ! -name index | sort | xargs cksum");
    let before = state();
    for line in [
        "worktree add -b topic new",
        "worktree remove old",
        "submodule --quiet update --init",
        "-C plain submodule add ~/remote.git in",
        "sparse-checkout set a",
        "-C plain sparse-checkout disable",
    ] {
        let said = mac.attempt(line).unwrap_err().to_string();
        assert!(said.contains("was not run") && said.contains("run it outside"), "{said}");
    }
    assert_eq!(state(), before);
    mac.ok(&[
        "worktree list",
        "submodule status",
        "-C plain submodule update --init",
        "-C plain sparse-checkout set b",
    ]);
    mac.ok(&["-C ~/first worktree add -q ~/second"]);
}

#[test]
fn a_hook_runs_and_its_own_repositories_stay_apart() {
    let mac = Mac::new("git clone -q ~/remote.git .; git config core.hooksPath checks; mkdir checks", "");
    let hook = mac.workspace.join("checks/pre-push");
    fs::write(&hook, "#!/bin/sh\ngit init -q ~/fixture && git -C ~/fixture config user.name Fixture\n").unwrap();
    fs::set_permissions(hook, PermissionsExt::from_mode(0o755)).unwrap();
    mac.ok(&["checkout -qb topic", "push -qu origin topic"]);
    let names = "git -C ~/fixture config user.name; git config user.name; git config core.hooksPath; git config branch.topic.remote";
    assert_eq!(mac.host(names), "Fixture\nA\nchecks\norigin");
}

#[test]
fn neither_git_nor_an_errand_of_its_own_lets_a_command_plant_anything() {
    let prepare = "git clone -q ~/remote.git .; git init -q kept; mkdir plain ~/template ~/template/hooks
                   echo x >~/template/hooks/pre-commit; ln -s ~/first link";
    let mac = Mac::new(prepare, "files.protect = ['kept']");
    let (before, config) = (mac.guarded(), fs::read(mac.workspace.join(".git/config")).unwrap());
    for line in
        ["config core.fsmonitor evil", "remote add evil ext::evil", "clone -qc core.pager=evil ~/remote.git new"]
    {
        assert_eq!(mac.git(line), 1, "{line}");
    }
    assert!(mac.journal.whole().denials.iter().any(|denial| denial.rule.contains("core.fsmonitor")));
    let change = |old: &[u8]| Deed::Config { old: old.into(), new: [old, b"[user]\nname = B\n"].concat() };
    let of = |top: &str| change(&fs::read(mac.workspace.join(top).join(".git/config")).unwrap());
    let pointer = |target: &str| Deed::Pointer(format!("gitdir: {target}\n").into());
    for (path, deed) in [
        (".git/config", change(b"")),
        (".git/hooks/config", change(b"")),
        ("kept/.git/config", of("kept")),
        ("link/.git/config", of("link")),
        ("../first/new/../.git/config", of("link")),
        (".git/hooks/pre-commit", Deed::Repository(Vec::new())),
        (".vscode", Deed::Folder),
        ("plain/.git", Deed::Folder),
        (".git/commondir", pointer("../.git/modules/a")),
        ("plain/.git", pointer("../prepared")),
        ("plain/.git", pointer("../.git/modules/../../prepared")),
        ("plain/.git", pointer("../link/.git/modules/a")),
    ] {
        assert!(!mac.send(path, deed), "{path}");
    }
    assert_eq!(mac.guarded(), before);
    assert!(!mac.model.allows_on("file-write-data", mac.workspace.join(".git").join(sandpen_policy::git::ASIDE)));

    assert!(mac.send(".git/config", change(&config)) && mac.send(".github", Deed::Folder));
    assert_eq!((mac.git("init -q --template ~/template plain"), mac.host("ls plain/.git/hooks")), (1, String::new()));
}

#[test]
fn the_stand_in_comes_first_on_path_and_reaches_the_clerk() {
    let (top, home, workspace) = machine("project");
    let (mut plan, own) = (plan_for(&home, &workspace, settings("")).unwrap(), top.path());
    (plan.binary, plan.env) = (Some("/bin/sh".into()), [("PATH".into(), "/usr/bin".into())].into());
    clerk::appoint(&mut plan, own).unwrap();
    assert_eq!(plan.env[std::ffi::OsStr::new("PATH")], *format!("{}/bin:/usr/bin", own.display()));
    assert!(own.join("bin/git").is_file() && model(&plan).allows_on("network-outbound", own.join(clerk::SOCKET)));
}
