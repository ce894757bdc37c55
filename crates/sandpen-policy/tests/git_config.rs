//! The git guard is sound only if its parser sees the keys that git sees, so git itself is the reference here.

#![cfg(unix)]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]
#![allow(clippy::disallowed_methods, reason = "tests look at files of their own")]

use std::io::Write;
use std::process::{Command, Stdio};

use sandpen_policy::git::config::{Entry, parse, write};

const HEADS: &[&str] = &["[core]", "[CoRe] ", "[a.B]", "[a \"B\"]", "[a\t \"b\\\"\\c]\"]", "[a \"\"]", "[a.b \"c.d\"]"];
const KEYS: &[&str] = &["key", "\tKey = ", "k-1=", " pager\t=\t", "# ", "; "];
const PIECES: &[&str] = &[
    "word",
    "word",
    "\u{e9}",
    " ",
    " ",
    "=",
    "\"a ; b\"",
    "\"\"",
    "\\\n",
    "\\\r\n",
    "\\n",
    "\\t",
    "\\b",
    "\\\\",
    "\\\"",
    "#",
    ";",
    "[x]",
];
const ENDS: &[&str] = &["\n", "\n", "\r\n", "\n\n"];
const DAMAGE: &[u8] = b"\"\\\n\r\x0b\x0c\0[]. =#;_1\xff";

struct Random(u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A plausible config, with up to two bytes of damage.
    fn config(&mut self) -> Vec<u8> {
        let mut text = [self.pick(&["", "", "", "\u{feff}"]), self.pick(HEADS)].concat();
        for _ in 0..self.below(5) {
            text += self.pick(ENDS);
            if self.below(4) == 0 {
                text += self.pick(HEADS);
            }
            text += self.pick(KEYS);
            (0..self.below(5)).for_each(|_| text += self.pick(PIECES));
        }
        let mut bytes = text.into_bytes();
        (0..self.below(3)).for_each(|_| bytes.insert(self.below(bytes.len() + 1), self.pick(DAMAGE)));
        bytes
    }
}

fn as_git_reads(text: &[u8]) -> Option<Vec<Entry>> {
    let mut git = Command::new("git");
    git.args(["config", "--file", "-", "--null", "--list"]).current_dir("/");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(text).unwrap();
    let output = git.wait_with_output().unwrap();
    let entry = |record: &[u8]| {
        let mut parts = record.splitn(2, |&byte| byte == b'\n');
        Entry { name: parts.next().unwrap().into(), value: parts.next().map(Into::into) }
    };
    let records = output.stdout.split(|&byte| byte == 0).filter(|record| !record.is_empty());
    output.status.success().then(|| records.map(entry).collect())
}

/// Before 2.45, git read a tab or a carriage return inside an unquoted value as a space.
fn blanks_alike(entries: &[Entry]) -> Vec<Entry> {
    let plain = |value: &Vec<u8>| value.iter().map(|byte| if b"\t\r".contains(byte) { b' ' } else { *byte }).collect();
    entries.iter().map(|entry| Entry { name: entry.name.clone(), value: entry.value.as_ref().map(plain) }).collect()
}

#[test]
fn what_the_parser_accepts_git_reads_alike_and_what_it_writes_git_reads_back() {
    let (mut random, mut accepted) = (Random(1), Vec::new());
    for _ in 0..2000 {
        let text = random.config();
        if let Some(entries) = parse(&text) {
            let theirs = as_git_reads(&text).as_deref().map(blanks_alike);
            assert_eq!(theirs, Some(blanks_alike(&entries)), "{}", text.escape_ascii());
            accepted.extend(entries);
        }
    }
    assert!(accepted.len() > 300, "too few configs are valid to show anything");
    for entries in accepted.chunks(100) {
        assert_eq!(as_git_reads(&write(entries)).as_deref(), Some(entries));
    }
}

#[test]
fn what_git_itself_writes_is_understood() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config");
    let set = [("a.b", " x;#\"\\\n\t "), ("Url.https://a.test/\"x\\.insteadOf", ""), ("a.\u{e9}.c-1", "\u{e9}")];
    for (key, value) in set {
        assert!(
            Command::new("git").args(["config", "--file"]).arg(&file).args([key, value]).status().unwrap().success()
        );
    }
    let text = std::fs::read(file).unwrap();
    assert_eq!(parse(&text).unwrap(), as_git_reads(&text).unwrap());
}
