//! Shows root's files as the user's own to the tools that would refuse them as nobody's.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandpen_confine::compile::mediation::shows_host;
use sandpen_policy::catalog::{INCLUDE_WORD, INCLUDES_OWNER_CHECKED, OWNER_CHECKED};
use sandpen_policy::files::{children, read_small};
use sandpen_policy::pattern::wildcard;
use sandpen_policy::{Access, Machine, Plan, ShownFile};

/// Files may include each other.
const MOST_FILES: usize = 100;

pub fn show_checked_files(plan: &mut Plan, machine: &Machine) {
    let tops =
        OWNER_CHECKED.iter().map(|name| (name, true)).chain(INCLUDES_OWNER_CHECKED.iter().map(|name| (name, false)));
    for (name, is_checked) in tops {
        let top = machine.place(name);
        let mut pending = vec![(top.clone(), is_checked)];
        for _ in 0..MOST_FILES {
            let Some((path, is_checked)) = pending.pop() else { break };
            let Some((real, content)) = readable(plan, &path) else { continue };
            let names = included(&content).into_iter().map(|name| top.with_file_name(machine.expand(name.as_ref())));
            pending.extend(names.flat_map(matching).map(|path| (path, true)));
            if is_checked && may_copy(plan, &real) {
                plan.shown_files.push(ShownFile { path: real, content, differs: false });
            }
        }
    }
}

/// For a later generation.
pub fn show_again(plan: &mut Plan, first: &Plan) {
    for file in first.shown_files.iter().filter(|file| !file.differs) {
        if is_shown(plan, &file.path) && may_copy(plan, &file.path) {
            plan.shown_files.push(file.clone());
        }
    }
}

/// A file that the tool would refuse on the host stays as it is.
fn may_copy(plan: &Plan, real: &Path) -> bool {
    !plan.rules.writes_through(real)
        && plan.shown_files.iter().all(|file| file.path != real)
        && real.metadata().is_ok_and(|file| file.uid() == 0 && file.mode() & 0o022 == 0)
}

fn is_shown(plan: &Plan, real: &Path) -> bool {
    plan.rules.allows(Access::Read, real) && shows_host(&plan.rules, real) && !real.starts_with("/proc")
}

/// A file's real path and content, if a command could read that itself.
fn readable(plan: &Plan, path: &Path) -> Option<(PathBuf, Vec<u8>)> {
    let real = path.canonicalize().ok()?;
    let content = is_shown(plan, &real).then(|| read_small(&real).ok())??;
    Some((real, content))
}

fn included(content: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(content);
    let lines = text.lines().filter_map(|line| line.trim_start().split_once([' ', '\t', '=']));
    let lists = lines.filter(|(word, _)| INCLUDE_WORD.iter().any(|known| word.eq_ignore_ascii_case(known)));
    // Every second piece is in quotes.
    let pieces = lists.flat_map(|(_, list)| list.trim_start_matches([' ', '\t', '=']).split('"').enumerate());
    let names = pieces.flat_map(|(index, piece)| piece.split(move |c: char| index % 2 == 0 && c.is_whitespace()));
    names.filter(|name| !name.is_empty()).map(Into::into).collect()
}

fn matching(path: PathBuf) -> Vec<PathBuf> {
    let name = |path: &Path| path.file_name().unwrap_or_default().as_encoded_bytes().to_vec();
    match path.parent().filter(|_| name(&path).contains(&b'*')) {
        Some(folder) => {
            children(folder).into_iter().filter(|file| wildcard(&name(&path), &name(file), false)).collect()
        }
        None => vec![path],
    }
}
