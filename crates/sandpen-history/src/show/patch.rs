//! Changes as a patch that `git apply` takes. What would only drown the rest is summed up.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::FileType;
use similar::{ChangeTag, TextDiff};

use super::sides::{self, Side};
use crate::folders::Folders;
use crate::span::Span;
use crate::{Patch, places};

const LARGEST_TEXT: u64 = 8 << 20;
/// After this the difference of one file is still right, but no longer the shortest.
const SEARCH_FOR: Duration = Duration::from_secs(1);
const CONTEXT: usize = 3;

enum Content {
    Text(String),
    Binary(Vec<u8>),
    Large,
    Missing,
}

/// The folder for which one line stands in, unless the user has asked for it or for something in it.
fn summed_up<'a>(span: &Span, path: &'a Path) -> Option<&'a Path> {
    let top = places::kept_by_tools(path, &span.store.workspace)?;
    (!span.paths.iter().any(|wanted| wanted.starts_with(top))).then_some(top)
}

/// From the workspace, by way of `..` if need be.
pub fn relative(path: &Path, workspace: &Path) -> PathBuf {
    let shared = path.iter().zip(workspace).take_while(|(a, b)| a == b).count();
    workspace.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}

pub fn of(span: &Span, may_read: &dyn Fn(&Path) -> bool) -> Patch {
    let mut sides = sides::of(span, &mut |folder| summed_up(span, &folder.join("file")).is_none());
    sides.retain(|path, _| {
        let path = Path::new(path);
        span.covers(path) && summed_up(span, path).is_none() && may_read(path)
    });
    let mut writer = Writer { span, folders: Folders::default(), patch: Patch::default(), binaries: Vec::new() };
    let mut sums = BTreeMap::<PathBuf, u64>::new();
    for change in span.tree.changes().into_iter().filter(|change| span.covers(&change.path)) {
        summed_up(span, &change.path).into_iter().for_each(|top| *sums.entry(top.into()).or_default() += 1);
    }
    for (top, count) in sums {
        let (top, s) = (relative(&top, &span.store.workspace), if count == 1 { "" } else { "s" });
        writer
            .patch
            .notices
            .push(format!("{count} change{s} in {} not shown; name that folder to see them", top.display()));
    }
    let vacated =
        sides.iter().filter_map(|(path, (old, new))| Some((&old.as_ref().filter(|_| new.is_none())?.identity, path)));
    let vacated: HashMap<_, _> = vacated.collect();
    let source = |old: &Option<Side>, new: &Option<Side>| {
        vacated.get(&new.as_ref().filter(|_| old.is_none())?.identity).copied()
    };
    let renamed: HashSet<_> = sides.values().filter_map(|(old, new)| source(old, new)).collect();
    for (path, (old, new)) in sides.iter().filter(|(path, _)| !renamed.contains(path)) {
        let first = source(old, new).unwrap_or(path);
        let (old, new) = (
            sides[first].0.as_ref().map(|side| (Path::new(first), side)),
            new.as_ref().map(|side| (Path::new(path), side)),
        );
        if old.zip(new).is_some_and(|((_, old), (_, new))| old.state.facts.kind() != new.state.facts.kind()) {
            writer.file(old, None);
            writer.file(None, new);
        } else {
            writer.file(old, new);
        }
    }
    // Git passes over what comes before the first file.
    Patch { text: [writer.binaries, writer.patch.text].concat(), ..writer.patch }
}

struct Writer<'a> {
    span: &'a Span<'a>,
    folders: Folders,
    patch: Patch,
    binaries: Vec<u8>,
}

fn git_mode(side: &Side) -> &'static str {
    match side.state.facts.kind() {
        FileType::Symlink => "120000",
        _ if side.state.facts.mode & 0o100 != 0 => "100755",
        _ => "100644",
    }
}

/// As git writes a name.
fn quoted(prefix: &str, path: &Path) -> String {
    let is_plain = |text: &&str| !text.contains(['"', '\\']) && sandpen_policy::text::printable(text) == *text;
    if let Some(text) = path.to_str().filter(is_plain) {
        return format!("{prefix}{text}");
    }
    let escaped = path.as_os_str().as_bytes().iter().map(|&byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{prefix}{}\"", escaped.collect::<String>())
}

impl Writer<'_> {
    fn content(&mut self, side: Option<&Side>) -> Content {
        let Some(side) = side else { return Content::Text(String::new()) };
        let (facts, mut bytes) = (&side.state.facts, side.state.target.clone());
        if facts.is_file() && facts.size > LARGEST_TEXT {
            return Content::Large;
        } else if facts.is_file() && facts.size > 0 {
            let file = side.open(self.span, &mut self.folders);
            if file.is_none_or(|file| file.take(LARGEST_TEXT).read_to_end(&mut bytes).is_err()) {
                return Content::Missing;
            }
        }
        // A character for each byte, since text in any encoding must come out as it went in.
        if bytes.contains(&0) {
            Content::Binary(bytes)
        } else {
            Content::Text(bytes.into_iter().map(char::from).collect())
        }
    }

    fn file(&mut self, old: Option<(&Path, &Side)>, new: Option<(&Path, &Side)>) {
        let Some(((from, first), (to, last))) = old.or(new).zip(new.or(old)) else { return };
        let [from, to] = [from, to].map(|path| relative(path, &self.span.store.workspace));
        if !matches!(last.state.facts.kind(), FileType::RegularFile | FileType::Symlink) {
            return self
                .patch
                .notices
                .push(format!("{} is a pipe or a socket, which a patch can't show", to.display()));
        }
        let (old, new) = (old.map(|(_, side)| side), new.map(|(_, side)| side));
        let is_rewritten = |side: &Side| match side.identity {
            sides::Identity::Node(node) => self.span.tree.original(node).is_some_and(|it| it.is_rewritten),
            sides::Identity::Carried(_) => false,
        };
        let is_same = old.is_some() && new.is_some() && first.identity == last.identity && !is_rewritten(first);
        let texts = match if is_same { [None, None] } else { [old, new] }.map(|side| self.content(side)) {
            [Content::Text(old), Content::Text(new)] => [old, new],
            [Content::Binary(old), Content::Binary(new)] if old == new => Default::default(),
            [Content::Missing, _] => {
                return self.patch.notices.push(format!("the old {} was not kept", from.display()));
            }
            [_, Content::Missing] => {
                let notice = format!("{} has changed again since, so the step's version can't be shown", to.display());
                return self.patch.notices.push(notice);
            }
            contents => {
                let kind = if contents.iter().any(|it| matches!(it, Content::Large)) { "Large" } else { "Binary" };
                let change = match (old.map(|side| side.state.facts.size), new.map(|side| side.state.facts.size)) {
                    (Some(old), Some(new)) => format!("modified, from {old} to {new} bytes"),
                    (Some(old), None) => format!("deleted, {old} bytes"),
                    (None, new) => format!("created, {} bytes", new.unwrap_or_default()),
                };
                let _ = writeln!(self.binaries, "{kind} file {}: {change}", quoted("", &to));
                return;
            }
        };
        let mut head = match (old.map(git_mode), new.map(git_mode)) {
            (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
            (Some(old), None) => format!("deleted file mode {old}\n"),
            (None, Some(new)) => format!("new file mode {new}\n"),
            _ => String::new(),
        };
        if from != to {
            head += &format!("rename from {}\nrename to {}\n", quoted("", &from), quoted("", &to));
        }
        let (a, b) = (quoted("a/", &from), quoted("b/", &to));
        if texts[0] != texts[1] {
            let name = |side: Option<_>, name: &str| match side {
                None => "/dev/null".into(),
                Some(_) if name.contains(' ') => format!("{name}\t"),
                Some(_) => name.to_owned(),
            };
            head += &format!("--- {}\n+++ {}\n", name(old, &a), name(new, &b));
        }
        if !head.is_empty() {
            self.patch.text.extend(format!("diff --git {a} {b}\n{head}").as_bytes());
            self.hunks(&texts);
        }
    }

    fn hunks(&mut self, texts: &[String; 2]) {
        // To git, a carriage return ends no line.
        let [old, new] = texts.each_ref().map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
        let difference = TextDiff::configure().timeout(SEARCH_FOR).diff_slices(&old, &new);
        for hunk in difference.unified_diff().context_radius(CONTEXT).iter_hunks() {
            let text = &mut self.patch.text;
            let _ = writeln!(text, "{}", hunk.header());
            for line in hunk.iter_changes() {
                text.push(match line.tag() {
                    ChangeTag::Equal => b' ',
                    ChangeTag::Delete => b'-',
                    ChangeTag::Insert => b'+',
                });
                text.extend(line.value().chars().map(|byte| byte as u8));
                text.extend(if line.value().ends_with('\n') { &b""[..] } else { b"\n\\ No newline at end of file\n" });
            }
        }
    }
}
