//! Which paths are settings that make a tool run something, by the names in `catalog/settings.toml`.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::unguarded::may_lead_there;
use crate::catalog::{
    FILLED_BY_TOOLS, INERT_SETTINGS, REPOSITORY_FOLDERS, SAFE_LINES, SAFE_PATHS, SETTINGS, SETTINGS_POINTERS,
    SETTINGS_WITH_INCLUDES, UNSAFE_CHARACTERS,
};
use crate::files::{children, present, read_small};
use crate::pattern::wildcard;
use crate::sources::Consult;

/// Settings, and the folder that they are for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub project: PathBuf,
    /// The guarded file or folder.
    pub top: PathBuf,
}

impl Settings {
    pub fn are_a_repositorys(&self) -> bool {
        REPOSITORY_FOLDERS
            .iter()
            .any(|name| self.top.iter().nth(self.project.iter().count()).is_some_and(|it| fits(name, it)))
    }
}

type Entries = Vec<Vec<&'static str>>;

fn split(entries: &[&'static str]) -> Entries {
    entries.iter().map(|entry| entry.split('/').collect()).collect()
}

static GUARDED: LazyLock<Entries> = LazyLock::new(|| split(SETTINGS));
static POINTERS: LazyLock<Entries> = LazyLock::new(|| split(SETTINGS_POINTERS));
static INERT: LazyLock<Entries> = LazyLock::new(|| split(INERT_SETTINGS));

/// The first names of the entries, without those that start with a dot.
static UNDOTTED: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let firsts = GUARDED.iter().chain(&*POINTERS).map(|entry| entry[0]);
    firsts.filter(|first| !first.starts_with('.')).collect::<BTreeSet<_>>().into_iter().collect()
});

fn fits(pattern: &str, name: &OsStr) -> bool {
    wildcard(pattern.as_bytes(), name.as_encoded_bytes(), true)
}

/// A quick look, since every changed path comes here.
fn may_hold_settings(path: &Path) -> bool {
    let mut names = path.as_os_str().as_encoded_bytes().split(|&byte| std::path::is_separator(byte.into()));
    names.any(|name| name.starts_with(b".") || UNDOTTED.iter().any(|first| wildcard(first.as_bytes(), name, true)))
}

fn starts(entry: &[&str], names: &[&OsStr]) -> bool {
    entry.len() <= names.len() && entry.iter().zip(names).all(|(pattern, name)| fits(pattern, name))
}

pub(super) fn ends(path: &Path, entry: &str) -> bool {
    let mut names = path.iter().rev();
    entry.rsplit('/').all(|pattern| names.next().is_some_and(|name| fits(pattern, name)))
}

/// The settings that `path` is or lies in. Those at or around the `granted` folder don't count.
pub fn around(path: &Path, granted: &Path) -> Option<Settings> {
    if !may_hold_settings(path) {
        return None;
    }
    let (names, depth): (Vec<_>, _) = (path.iter().collect(), granted.iter().count());
    let found = |start: usize, end: usize| Settings {
        project: names[..start].iter().collect(),
        top: names[..end].iter().collect(),
    };
    let longest = 4;
    let guarded =
        (depth.saturating_sub(longest)..names.len()).filter(|&start| may_start_with(names[start])).find_map(|start| {
            let rest = &names[start..];
            let is_inert = |entry: &[&str]| INERT.iter().any(|inert| inert.len() >= entry.len() && starts(inert, rest));
            let holds = |entry: &&Vec<&str>| start + entry.len() > depth && starts(entry, rest) && !is_inert(entry);
            GUARDED.iter().find(holds).map(|entry| found(start, start + entry.len()))
        });
    guarded.or_else(|| {
        let pointer = SETTINGS_POINTERS.iter().find(|entry| names.len() > depth && ends(path, entry))?;
        Some(found(names.len() - pointer.split('/').count(), names.len()))
    })
}

/// The entries that `folder` is the start of, as `.github` is of `.github/hooks`: its project, and the rest of each.
fn below(folder: &Path) -> impl Iterator<Item = (&Path, &'static [&'static str])> {
    let names: Vec<_> = folder.iter().collect();
    let cuts = GUARDED.iter().chain(&*POINTERS).flat_map(|entry| (1..entry.len()).map(|cut| entry.split_at(cut)));
    cuts.filter_map(move |(head, rest)| {
        let last = names.get(names.len().checked_sub(head.len())?..)?;
        starts(head, last).then(|| Some((folder.ancestors().nth(head.len())?, rest)))?
    })
}

/// The settings that a link at `place` would supply, or the folder at `content` if it came there.
pub fn supplied(place: &Path, content: Option<&Path>) -> Option<Settings> {
    let mut entries = may_hold_settings(place).then(|| below(place))?;
    let (project, _) = match content {
        Some(content) => entries.find(|(_, rest)| !paths_of(content, rest).is_empty())?,
        // Packages link their programs by name, and one is called `mise`.
        None => entries.next().filter(|_| !place.parent().is_some_and(|folder| folder.ends_with(".bin")))?,
    };
    Some(Settings { project: project.into(), top: place.into() })
}

/// What there is of an entry in `folder`. A link on the way counts, since anything may come to be behind it.
fn paths_of(folder: &Path, entry: &[&str]) -> Vec<PathBuf> {
    let Some((first, rest)) = entry.split_first() else { return vec![folder.into()] };
    let found = match first.contains('*') {
        true => children(folder).into_iter().filter(|child| ends(child, first)).collect(),
        false => Some(folder.join(first)).into_iter().filter(|path| present(path)).collect::<Vec<_>>(),
    };
    found
        .into_iter()
        .flat_map(|path| if path.consult().is_symlink() { vec![path] } else { paths_of(&path, rest) })
        .collect()
}

pub fn may_start_with(name: &OsStr) -> bool {
    may_hold_settings(name.as_ref()) && GUARDED.iter().any(|entry| fits(entry[0], name))
}

pub fn is_filled_by_tools(path: &Path) -> bool {
    path.iter().any(|name| FILLED_BY_TOOLS.iter().any(|known| name == *known))
}

/// The links among a project's settings, and the files that they include.
pub fn leading_elsewhere(project: &Path) -> Vec<PathBuf> {
    let tops = children(project).into_iter().filter(|top| top.file_name().is_some_and(may_start_with));
    let (mut pending, mut found) = (Vec::new(), Vec::new());
    for top in tops {
        for rest in GUARDED.iter().filter(|entry| ends(&top, entry[0])).map(|entry| &entry[1..]) {
            match top.consult().is_symlink() {
                // Behind a link to a folder of other things, only the settings are guarded.
                true if !rest.iter().any(|name| name.contains('*')) => found.push(top.join(rest.join("/"))),
                true if !top.consult().is_dir() => {}
                _ => pending.extend(paths_of(&top, rest)),
            }
        }
    }
    while let Some(path) = pending.pop() {
        if path.ancestors().take_while(|at| *at != project).any(|at| at.consult().is_symlink()) {
            found.push(path);
        } else if SETTINGS_WITH_INCLUDES.iter().any(|entry| ends(&path, entry)) {
            let text = String::from_utf8_lossy(&read_small(&path).unwrap_or_default()).into_owned();
            let included = text.lines().filter_map(|line| line.strip_prefix("%include"));
            found.extend(included.map(|name| path.with_file_name(name.trim())));
        } else if !path.ends_with("node_modules") {
            pending.extend(children(&path).into_iter().filter(|child| around(child, project).is_some()));
        }
    }
    found
}

/// What follows this file's name in the entries of a list.
fn listed_for(path: &Path, list: &'static [&'static str]) -> impl Iterator<Item = &'static str> {
    list.iter().filter_map(|entry| entry.split_once(' ')).filter(|(file, _)| ends(path, file)).map(|it| it.1)
}

pub(super) fn has_unsafe_character(path: &Path, text: &[u8]) -> bool {
    listed_for(path, UNSAFE_CHARACTERS).flat_map(str::bytes).any(|byte| text.contains(&byte))
}

pub fn has_safe_content(path: &Path) -> bool {
    listed_for(path, SAFE_LINES).chain(listed_for(path, SAFE_PATHS)).next().is_some()
}

/// Whether this file runs nothing with this content. False for most files, whatever they hold.
pub fn runs_nothing(path: &Path, content: &[u8]) -> bool {
    let is_plain = |text: &[u8]| !text.iter().any(|&byte| byte != b'\t' && byte.is_ascii_control());
    let is_listed = |list, text: &[u8]| {
        listed_for(path, list).any(|safe| wildcard(safe.as_bytes(), text, false))
            && !has_unsafe_character(path, text)
            && !may_lead_there(&percent_encoding::percent_decode(text).collect::<Vec<_>>())
    };
    // A template is filled in before comments are dropped.
    let is_comment = |line: &[u8]| matches!(line, [] | [b'#', ..]) && !line.contains(&b'{');
    let is_safe = |line: &[u8]| is_plain(line) && (is_comment(line) || is_listed(SAFE_LINES, line));
    match listed_for(path, SAFE_LINES).next() {
        Some(_) => content.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).all(is_safe),
        None => is_plain(content) && is_listed(SAFE_PATHS, content),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn top(path: &str, granted: &str) -> Option<String> {
        around(Path::new(path), Path::new(granted)).map(|found| found.top.display().to_string().replace('\\', "/"))
    }

    #[test]
    fn a_folder_is_guarded_whole_at_any_depth_but_for_what_is_inert() {
        for (path, expected) in [
            ("/w/.claude/skills/x/SKILL.md", Some("/w/.claude")),
            ("/w/a/b/.VSCode/new.json", Some("/w/a/b/.VSCode")),
            ("/w/.claude/notes.md", None),
            ("/w/.claude/worktrees/x/src/main.rs", None),
            ("/w/.claude/worktrees/x/.mcp.json", Some("/w/.claude/worktrees/x/.mcp.json")),
            ("/w/.github/agents/x.md", Some("/w/.github/agents")),
            ("/w/.github/workflows/ci.yml", None),
            ("/w/.devcontainer/plans/devcontainer.json", Some("/w/.devcontainer/plans/devcontainer.json")),
            ("/w/.jj/repo/op_store/x", None),
            ("/w/.jj/repo", Some("/w/.jj/repo")),
        ] {
            assert_eq!(top(path, "/w").as_deref(), expected, "{path}");
        }
    }

    #[test]
    fn only_a_grant_at_or_in_the_settings_lifts_the_guard() {
        assert_eq!(top("/w/.claude/skills/x", "/w/.claude/skills"), None);
        assert_eq!(top("/w/.github/hooks/x", "/w/.github").as_deref(), Some("/w/.github/hooks"));
    }

    #[test]
    fn lines_that_run_nothing_may_be_written() {
        let hgrc = Path::new("/w/.hg/hgrc");
        assert!(runs_nothing(hgrc, b"# new\r\n[paths]\r\ndefault = ssh://a.test/x\r\n"));
        assert!(!runs_nothing(hgrc, b"[paths]\ndefault = x\r[hooks]\rupdate = x\n"));
        assert!(!runs_nothing(Path::new("/w/.tool-versions"), b"node {{exec(command='x')}}\n"));
        assert!(!runs_nothing(Path::new("/w/.mcp.json"), b""));
    }
}
