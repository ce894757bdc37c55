//! History in words, for people and for models.

use std::path::{Path, PathBuf};

use sandpen::history::{Change, ChangeKind, Loss, Step, Undone};
use sandpen_policy::text::printable;

const LONGEST_COMMAND: usize = 200;
const MOST_PATHS: usize = 12;

pub fn count(number: u64, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

/// How many were created, modified and deleted.
pub fn counts(numbers: [u64; 3]) -> String {
    let kinds = numbers.into_iter().zip(["created", "modified", "deleted"]).filter(|(number, _)| *number > 0);
    let kinds: Vec<_> = kinds.map(|(number, kind)| format!("{number} {kind}")).collect();
    if kinds.is_empty() { "no changes".into() } else { kinds.join(", ") }
}

pub fn tally(changes: &[Change]) -> [u64; 3] {
    [ChangeKind::Created, ChangeKind::Modified, ChangeKind::Deleted]
        .map(|kind| changes.iter().filter(|change| change.kind == kind).count() as u64)
}

pub fn command(step: &Step) -> String {
    let short: String = step.command.chars().take(LONGEST_COMMAND).collect();
    printable(&short) + if short.len() < step.command.len() { "…" } else { "" }
}

pub fn path(path: &Path, workspace: &Path) -> String {
    let inner = path.strip_prefix(workspace).ok().filter(|inner| !inner.as_os_str().is_empty());
    printable(&inner.unwrap_or(path).to_string_lossy())
}

pub fn loss(loss: &Loss, step: &Step, workspace: &Path) -> String {
    if let Some(first) = loss.unkept.first() {
        let others = (loss.unkept.len() > 1).then(|| format!(" and {} more", loss.unkept.len() - 1));
        return format!(
            "the old content of {}{} is gone for good: too large for `history.max_size`, or another user's; \
             `sandpen undo` restores the rest",
            path(first, workspace),
            others.unwrap_or_default()
        );
    }
    let commits = loss.repositories.first().map(|git| format!(", with every commit in {}", path(git, workspace)));
    let how = if step.complete { "restores them" } else { "restores those that were kept" };
    format!(
        "deleted {} files that git can't bring back{}; `sandpen undo` {how}",
        loss.files,
        commits.unwrap_or_default()
    )
}

/// What an undo did, or with `is_done` false would do.
pub fn summary(done: &Undone, is_done: bool) -> String {
    let [created, modified, removed] = tally(&done.changes);
    let [restore, remove] = if is_done { ["restored", "removed"] } else { ["would restore", "remove"] };
    let what = match (created + modified, removed) {
        (0, 0) => format!("{} nothing", if is_done { "changed" } else { "would change" }),
        (0, 1..) => format!("{}{remove} {}", if is_done { "" } else { "would " }, count(removed, "file")),
        (restored, 0) => format!("{restore} {}", count(restored, "file")),
        (restored, _) => format!("{restore} {} and {remove} {removed}", count(restored, "file")),
    };
    match &done.from[..] {
        [] => what,
        [step] => format!("{what}, from: {}", command(step)),
        [first, ..] => format!("{what}, from {} steps, the first: {}", done.from.len(), command(first)),
    }
}

/// A line for each thing that went otherwise than wished. `force` is how the reader would go on all the same.
pub fn troubles(done: &Undone, workspace: &Path, force: &str) -> Vec<String> {
    let list = |paths: &[PathBuf], what: &str| {
        let more = (paths.len() > MOST_PATHS).then(|| format!("and {} more like that", paths.len() - MOST_PATHS));
        paths
            .iter()
            .take(MOST_PATHS)
            .map(|it| format!("{} {what}", path(it, workspace)))
            .chain(more)
            .collect::<Vec<_>>()
    };
    let mut lines = list(&done.conflicts, "has changed since");
    match (done.conflicts.is_empty(), &done.step) {
        (true, _) => {}
        (false, Some(_)) => lines.push("the later versions are kept, and a redo brings them back".into()),
        (false, None) => lines.push(format!("nothing was changed; name the other paths, or go on with {force}, which keeps the later versions for a redo")),
    }
    lines.extend(list(&done.lost, "was not kept, so it can't be restored"));
    lines.extend(done.notices.iter().map(|notice| printable(notice)));
    lines
}
