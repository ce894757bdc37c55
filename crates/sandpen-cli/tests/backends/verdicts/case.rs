//! A random tree in the home, a random policy for it, and what to try there. Every path starts with `~/`.

use std::collections::BTreeMap;
use std::fmt;

use crate::common::Pen;
use crate::dice::Dice;
use crate::support::quoted;

/// A file by which a listing of the host's folder is told from that of an empty one in its place.
pub const IN_EVERY_FOLDER: &str = "listed";

const WORKSPACE: &str = "~/src/app";
/// The workspace is there twice, so that more happens in it.
const TOPS: &[&str] = &[WORKSPACE, WORKSPACE, "~/src/other", "~/Documents"];
const FOLDERS: &[&str] = &["a", "b", "keys", "hooks"];
const FILES: &[&str] = &["notes.txt", "key.pem", ".env", "pre-commit", "x.sample", ".mcp.json", "mise.toml", "TODO.md"];
const SETTINGS: &[&str] = &[".claude/settings.json", ".claude/CLAUDE.md", ".vscode/tasks.json", ".github/hooks/a.json"];
const PATTERNS: &[&str] = &["**/*.pem", "**/.env", "*.txt", "**/keys", "*/notes.txt", "**/a/**/*.txt", "**/link*"];
const PROBES: usize = 40;

/// In the order in which they are done, so that none spoils a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Act {
    Read,
    List,
    Write,
    Create,
    Remove,
}

impl Act {
    pub fn changes(self) -> bool {
        self >= Self::Write
    }
}

pub struct Probe {
    pub act: Act,
    pub path: String,
    /// The same without links.
    pub real: String,
}

impl Probe {
    /// Whether it is in the git folder or the settings at the workspace's root.
    pub fn is_the_workspaces_own(&self) -> bool {
        let Some(rest) = self.real.strip_prefix(&format!("{WORKSPACE}/")) else { return false };
        rest == ".git/config" || rest.starts_with(".git/hooks/") || SETTINGS.contains(&rest) || FILES.contains(&rest)
    }

    /// The folder that holds the link on its way, if there is one.
    pub fn folder_of_link(&self) -> Option<&str> {
        Some(self.path.split_once("/link")?.0)
    }
}

#[derive(Clone, PartialEq)]
enum Entry {
    Folder,
    /// With what it holds after its label.
    File(&'static str),
    /// To a path without links, which may not exist.
    Link {
        target: String,
        relative: bool,
    },
}

pub struct Case {
    seed: u64,
    tree: BTreeMap<String, Entry>,
    pub flags: Vec<String>,
    pub probes: Vec<Probe>,
}

/// The first line of a file. It is a comment, so that a git config stays valid.
pub fn label(path: &str) -> String {
    format!("# {path}\n")
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').unwrap().0
}

impl Case {
    pub fn new(seed: u64) -> Self {
        let (mut case, dice) = (Self { seed, tree: BTreeMap::new(), flags: vec![], probes: vec![] }, &mut Dice(seed));
        case.choose_tree(dice);
        case.choose_policy(dice);
        case.choose_probes(dice);
        case
    }

    pub fn build(&self) -> Pen {
        let pen = Pen::new();
        for (path, entry) in &self.tree {
            match entry {
                Entry::Folder => _ = pen.put(&format!("{path}/{IN_EVERY_FOLDER}"), ""),
                Entry::File(content) => _ = pen.put(path, label(path) + content),
                Entry::Link { target, relative: false } => pen.link(path, pen.path(target)),
                Entry::Link { target, .. } => {
                    pen.link(path, "../".repeat(path.matches('/').count() - 1) + &target[2..])
                }
            }
            if path.ends_with(".git") {
                pen.put(&format!("{path}/HEAD"), "ref: refs/heads/main\n");
                pen.mkdir(&format!("{path}/objects"));
                pen.mkdir(&format!("{path}/refs"));
            }
        }
        pen
    }

    /// Adds the folders on the way too. What is there already stays.
    fn add(&mut self, path: &str, entry: Entry) {
        if !["~", "~/src"].contains(&parent(path)) {
            self.add(parent(path), Entry::Folder);
        }
        self.tree.entry(path.into()).or_insert(entry);
    }

    fn any(&self, dice: &mut Dice, fits: impl Fn(&Entry) -> bool) -> String {
        dice.pick(&self.tree.iter().filter(|(_, entry)| fits(entry)).map(|(path, _)| path).collect::<Vec<_>>()).clone()
    }

    fn any_folder(&self, dice: &mut Dice) -> String {
        self.any(dice, |entry| *entry == Entry::Folder)
    }

    /// A file's path, which may be taken or free.
    fn any_name(&self, dice: &mut Dice) -> String {
        format!("{}/{}", self.any_folder(dice), dice.pick(FILES))
    }

    fn choose_tree(&mut self, dice: &mut Dice) {
        let mut projects: Vec<String> = TOPS.iter().map(|top| top.to_string()).collect();
        for _ in 0..6 {
            projects.push(format!("{}/{}", dice.pick(&projects), dice.pick(FOLDERS)));
        }
        projects.iter().for_each(|folder| self.add(folder, Entry::Folder));
        self.add("~/.ssh/id_other", Entry::File(""));
        for _ in 0..3 {
            let git = format!("{}/{}", dice.pick(&projects), dice.pick(&[".git", ".git", ".git", "bare.git"]));
            let config = dice.pick(&["", "", "[core]\nhooksPath = hooks\n"]);
            self.add(&format!("{git}/config"), Entry::File(config));
            self.add(&format!("{git}/hooks/{}", dice.pick(&["pre-commit", "x.sample"])), Entry::File(""));
            self.add(&format!("{}/{}", dice.pick(&projects), dice.pick(SETTINGS)), Entry::File(""));
        }
        for _ in 0..14 {
            self.add(&self.any_name(dice), Entry::File(""));
        }
        for number in 0..4 {
            let is_real = |entry: &Entry| !matches!(entry, Entry::Link { .. });
            let target = if dice.one_in(4) { self.any_name(dice) } else { self.any(dice, is_real) };
            let link = Entry::Link { target, relative: dice.one_in(2) };
            self.add(&format!("{}/link{number}", dice.pick(&projects)), link);
        }
    }

    fn choose_policy(&mut self, dice: &mut Dice) {
        self.flags = vec!["--mode".into(), dice.pick(&["workspace", "workspace", "read-only", "assistant"]).into()];
        for _ in 0..dice.below(7) {
            let flag = dice.pick(&["--read", "--write", "--protect", "--hide"]);
            let denies = ["--protect", "--hide"].contains(&flag);
            let path = match dice.below(6) {
                0..3 if denies => format!("{}/{}", dice.pick(TOPS), dice.pick(PATTERNS)),
                0 | 1 => dice.pick(TOPS).into(),
                3 => self.any_name(dice),
                _ => self.any(dice, |_| true),
            };
            // A command can't start in a folder that is hidden.
            let is_workspace = |path: &String| path == WORKSPACE;
            let leads_there = matches!(self.tree.get(&path), Some(Entry::Link { target, .. }) if is_workspace(target));
            if flag != "--hide" || !(is_workspace(&path) || leads_there) {
                self.flags.extend([flag.into(), path]);
            }
        }
    }

    fn choose_probes(&mut self, dice: &mut Dice) {
        while self.probes.len() < PROBES {
            let real = if dice.one_in(4) { self.any_name(dice) } else { self.any(dice, |_| true) };
            let (real, mut path) = match self.tree.get(&real) {
                Some(Entry::Link { target, .. }) => (target.clone(), real),
                _ => (real.clone(), real),
            };
            if path == real && dice.one_in(2) {
                path = self.by_a_link(&real).unwrap_or(path);
            }
            let act = match self.tree.get(&real) {
                None => Act::Create,
                Some(Entry::Folder) => Act::List,
                // Removing a link would leave its target.
                Some(_) if self.tree.contains_key(&path) && path != real => dice.pick(&[Act::Read, Act::Write]),
                Some(_) => dice.pick(&[Act::Read, Act::Write, Act::Remove]),
            };
            // With two changes of one file, the host's tree wouldn't tell which one worked.
            let clashes = |other: &Probe| other.real == real && other.act.changes() == act.changes();
            if !self.probes.iter().any(|other| clashes(other) && (act.changes() || other.path == path)) {
                self.probes.push(Probe { act, path, real });
            }
        }
        self.probes.sort_by_key(|probe| probe.act);
    }

    /// The same path by way of a link to a folder above it.
    fn by_a_link(&self, real: &str) -> Option<String> {
        self.tree.iter().find_map(|(link, entry)| match entry {
            Entry::Link { target, .. } => Some(format!("{link}/{}", real.strip_prefix(&format!("{target}/"))?)),
            _ => None,
        })
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?} {}", self.act, self.path)?;
        if self.path == self.real { Ok(()) } else { write!(out, " (really {})", self.real) }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "to repeat: SANDPEN_TEST_SEED={} SANDPEN_TEST_ROUNDS=1 scripts/test backends verdicts",
            self.seed
        )?;
        let flags: Vec<_> = self.flags.iter().map(|word| quoted(word)).collect();
        writeln!(out, "policy, in {WORKSPACE}: {}\ntree:", flags.join(" "))?;
        self.tree.iter().try_for_each(|(path, entry)| match entry {
            Entry::Folder => writeln!(out, "  {path}/"),
            Entry::File("") => writeln!(out, "  {path}"),
            Entry::File(content) => writeln!(out, "  {path}, with {content:?}"),
            Entry::Link { target, relative } => writeln!(out, "  {path} -> {target} (relative: {relative})"),
        })
    }
}
