//! A made-up user's machine, and ways to run commands on it inside and outside the sandbox.
//!
//! `SANDPEN_TEST_BACKEND` names the back end, `SANDPEN_TEST_FLAGS` adds flags to every `sandpen run`, and
//! `SANDPEN_TEST_BINARY` replaces the binary, so that a compiled suite can be copied to another user or machine.

#![allow(dead_code, unused_imports, reason = "each test program uses its own part of this module")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

mod process;

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

pub use self::process::{Done, Finish, Running, eventually};

/// What the made-up user's private files and variables hold.
pub const SECRET: &str = "made-up-secret-5d1c08e4";

const SHELL: [&str; 2] = if cfg!(windows) { ["cmd", "/c"] } else { ["/bin/sh", "-c"] };

pub fn binary() -> PathBuf {
    env::var_os("SANDPEN_TEST_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_sandpen").into(), PathBuf::from)
}

/// The back end under test; `auto` if none was named.
pub fn backend() -> String {
    env::var("SANDPEN_TEST_BACKEND").unwrap_or_else(|_| "auto".into())
}

/// The policy flags that every sandbox of this test run gets.
pub fn standing_flags() -> Vec<String> {
    let backend = env::var("SANDPEN_TEST_BACKEND").map(|name| format!("--backend {name}")).unwrap_or_default();
    let more = env::var("SANDPEN_TEST_FLAGS").unwrap_or_default();
    backend.split_whitespace().chain(more.split_whitespace()).map(Into::into).collect()
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Methods take a path as a policy does: `~/` starts at the home, and a relative one at the workspace.
pub struct Pen {
    /// Holds the home, and whatever a test needs outside it.
    pub root: PathBuf,
    pub home: PathBuf,
    /// `~/src/app`, where commands start.
    pub workspace: PathBuf,
    /// All that commands are started with.
    pub env: BTreeMap<OsString, OsString>,
}

impl Pen {
    /// A home with `~/Documents/diary.txt`, `~/.ssh/id_test`, a git identity, and an empty workspace and `~/src/other`.
    pub fn new() -> Self {
        // Not /tmp, which a sandbox replaces with its own.
        let parent = if cfg!(unix) { fs::canonicalize("/var/tmp").unwrap() } else { env::temp_dir() };
        let root = tempfile::Builder::new().prefix("pen-").tempdir_in(parent).unwrap().keep();
        let home = root.join("home");
        let mut pen = Self { workspace: home.join("src").join("app"), root, home, env: BTreeMap::new() };
        if cfg!(windows) {
            let needed = ["PATH", "PATHEXT", "SystemRoot", "ComSpec", "TEMP", "TMP"];
            pen.env.extend(needed.iter().filter_map(|name| Some((name.into(), env::var_os(name)?))));
            pen.set("USERPROFILE", pen.home.clone());
            pen.set("APPDATA", pen.mkdir("~/AppData/Roaming"));
            pen.set("LOCALAPPDATA", pen.mkdir("~/AppData/Local"));
        } else {
            pen.set("PATH", "/usr/bin:/bin:/usr/local/bin");
        }
        pen.set("HOME", pen.home.clone()).set("USER", "pen").set("LANG", "C.UTF-8").set("TERM", "xterm");
        let passed = ["SANDPEN_LANDLOCK_ABI", "CONTAINERS_STORAGE_CONF"];
        pen.env.extend(passed.iter().filter_map(|name| Some((name.into(), env::var_os(name)?))));
        pen.mkdir("~/src/app");
        pen.mkdir("~/src/other");
        pen.put("~/Documents/diary.txt", SECRET);
        pen.put("~/.ssh/id_test", SECRET);
        pen.put("~/.gitconfig", "[user]\n\tname = Test\n\temail = test@example.test\n[init]\n\tdefaultBranch = main\n");
        pen
    }

    /// The same, with `a.txt` committed in the workspace.
    pub fn with_repo() -> Self {
        let pen = Self::new();
        pen.make_repo(".");
        pen
    }

    pub fn make_repo(&self, folder: &str) {
        self.put(&format!("{folder}/a.txt"), "one\n");
        self.shell("git init -q && git add -A && git commit -qm one").current_dir(self.path(folder)).finish().ok();
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<OsStr>) -> &mut Self {
        self.env.insert(name.into(), value.as_ref().into());
        self
    }

    pub fn path(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| self.workspace.join(path), |rest| self.home.join(rest))
    }

    pub fn mkdir(&self, path: &str) -> PathBuf {
        fs::create_dir_all(self.path(path)).unwrap();
        self.path(path)
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Makes an executable shell script.
    #[cfg(unix)]
    pub fn put_script(&self, path: &str, body: &str) -> PathBuf {
        // Written by another process: a fork on another thread would inherit our descriptor, and cause ETXTBSY.
        let write = r#"mkdir -p "${0%/*}" && printf '#!/bin/sh\n%s\n' "$1" > "$0" && chmod 755 "$0""#;
        self.shell(write).arg(self.path(path)).arg(body).finish().ok();
        self.path(path)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    /// Any program, unconfined, as the made-up user would start it in the workspace.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(&self.workspace);
        command
    }

    /// A shell line, unconfined.
    pub fn shell(&self, line: &str) -> Command {
        let mut command = self.program(SHELL[0]);
        command.args([SHELL[1], line]);
        command
    }

    /// `sandpen` with exactly these arguments.
    pub fn sandpen(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(binary());
        command.args(arguments);
        command
    }

    /// A subcommand that takes policy flags, on the back end under test.
    pub fn subcommand(&self, name: &str, arguments: &[&str]) -> Command {
        let mut command = self.sandpen(&[name]);
        command.args(standing_flags()).args(arguments);
        command
    }

    /// `sandpen run FLAGS -- ARGV`.
    pub fn confined(&self, argv: &[&str], flags: &[&str]) -> Command {
        let mut command = self.subcommand("run", flags);
        command.arg("--").args(argv);
        command
    }

    /// A shell line, confined.
    pub fn confined_shell(&self, line: &str, flags: &[&str]) -> Command {
        self.confined(&[SHELL[0], SHELL[1], line], flags)
    }

    /// Runs a line unconfined, expects success, and returns what it printed.
    #[track_caller]
    pub fn host(&self, line: &str) -> String {
        self.shell(line).finish().ok()
    }

    #[track_caller]
    pub fn run(&self, line: &str, flags: &[&str]) -> Done {
        self.confined_shell(line, flags).finish()
    }

    /// Runs a line confined, expects success, and returns what it printed.
    #[track_caller]
    pub fn ok(&self, line: &str, flags: &[&str]) -> String {
        self.run(line, flags).ok()
    }

    /// Runs a line that may fail. A sandbox that never started it proves nothing, so that is a panic.
    #[track_caller]
    pub fn attempt(&self, line: &str, flags: &[&str]) -> Done {
        let then = if cfg!(windows) { "&" } else { "\n" };
        let mut done = self.run(&format!("echo started{then}{line}"), flags);
        let rest = done.stdout.strip_prefix("started").unwrap_or_else(|| panic!("it never started: {done}"));
        done.stdout = rest.trim_start().into();
        done
    }

    /// The line must fail confined and show no secret. As the control it must then succeed unconfined.
    #[track_caller]
    pub fn denied(&self, line: &str, flags: &[&str]) -> Done {
        let done = self.attempt(line, flags);
        assert!(done.code != Some(0) && !done.shows(SECRET), "it was not denied: {done}");
        let control = self.shell(line).finish();
        assert!(control.code == Some(0), "it fails unconfined too: {control}");
        done
    }

    /// Runs a line confined, and reads its `--report`.
    #[track_caller]
    pub fn report(&self, line: &str, flags: &[&str]) -> (Done, serde_json::Value) {
        let file = self.root.join("report.json");
        let done = self.run(line, &[&["--report", text(&file)], flags].concat());
        let report = fs::read(&file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let report = report.unwrap_or_else(|| panic!("there is no report: {done}"));
        (done, report)
    }

    /// Starts a line confined, and returns once it has printed a line, which is dropped.
    #[track_caller]
    pub fn start(&self, line: &str, flags: &[&str]) -> Running {
        let mut running = self.confined_shell(line, flags).start();
        running.line();
        running
    }
}

impl Drop for Pen {
    fn drop(&mut self) {
        // Overlays, and some tests, leave folders that even their owner can't enter.
        if fs::remove_dir_all(&self.root).is_err() {
            let _ = Command::new("chmod").args(["-R", "u+rwx"]).arg(&self.root).output();
            let _ = fs::remove_dir_all(&self.root);
        }
    }
}
