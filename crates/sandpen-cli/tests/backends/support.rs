//! What this suite's topics share.

use std::path::Path;

use serde_json::Value;

use crate::common::{Finish, Pen, SECRET, text};

pub fn quoted(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
}

/// A shell line that runs this Python code.
pub fn python(code: &str) -> String {
    format!("python3 -ISc {}", quoted(code))
}

/// The report's denial of this path.
#[track_caller]
pub fn denial<'a>(report: &'a Value, path: &Path) -> &'a Value {
    let found = report["denials"].as_array().unwrap().iter().find(|denial| denial["target"] == text(path));
    found.unwrap_or_else(|| panic!("no denial of {} in {report}", path.display()))
}

#[track_caller]
pub fn words(list: &Value) -> Vec<&str> {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list")).iter().map(|word| word.as_str().unwrap()).collect()
}

impl Pen {
    /// The back end that really runs, which `auto` leaves open.
    pub fn backend(&self) -> String {
        self.ok("echo $SANDPEN", &[])
    }

    /// `sandpen run FLAGS --`, for a line of the host's shell.
    pub fn run_words(&self, flags: &[&str]) -> String {
        let command = self.confined(&[], flags);
        let words = [command.get_program()].into_iter().chain(command.get_args());
        words.map(|word| quoted(word.to_str().unwrap())).collect::<Vec<_>>().join(" ")
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.path(path)).unwrap();
    }

    pub fn add_to_path(&mut self, folder: &str) {
        let path = format!("{}:{}", text(&self.path(folder)), self.env[std::ffi::OsStr::new("PATH")].display());
        self.set("PATH", path);
    }

    /// Each line must fail in one sandbox, and then, as its control, succeed unconfined.
    #[track_caller]
    pub fn all_denied(&self, lines: &[impl AsRef<str>], flags: &[&str]) {
        let each = |report: &str| -> String {
            let check = |line: &str| format!("(\n{line}\n) >&2 {report} echo {}\n", quoted(line));
            lines.iter().map(|line| check(line.as_ref())).collect()
        };
        let done = self.attempt(&each("&&"), flags);
        assert!(done.stdout.is_empty() && !done.shows(SECRET), "not denied:\n{}\n{}", done.stdout, done.stderr);
        let control = self.shell(&each("||")).finish();
        assert!(control.stdout.is_empty(), "these fail unconfined too:\n{}\n{}", control.stdout, control.stderr);
    }

    /// Gives each file a secret, which must then be out of reach.
    #[track_caller]
    pub fn all_hidden(&self, files: &[&str], flags: &[&str]) {
        let read = |file: &&str| format!("grep . {}", quoted(text(&self.put(file, SECRET))));
        self.all_denied(&files.iter().map(read).collect::<Vec<_>>(), flags);
    }

    /// Names, kinds, modes and contents of all that is in a folder.
    pub fn snapshot(&self, folder: &str) -> String {
        // Only a run that lasts a while makes that folder.
        let list =
            "find . -path '*/sandpen/running' -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort";
        self.shell(list).current_dir(self.path(folder)).finish().ok()
    }
}
