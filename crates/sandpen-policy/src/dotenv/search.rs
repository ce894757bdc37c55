//! Which `.env` files a workspace has. Each start pays for this, so it looks in packages, and only a little beyond.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Notes, is_hideable, is_named, is_template};
use crate::catalog::{
    DOTENV_COPIES, DOTENV_FOLDERS, DOTENV_NEIGHBOURS, FILLED_BY_TOOLS, PACKAGE_GROUPS, PACKAGE_MARKS, REBUILDABLE,
};
use crate::files::open_regular;
use crate::git::{Checkout, index};
use crate::pattern::wildcard;
use crate::sources::Consult;
use crate::{Found, Plan, Reason, resolve};

const MOST_PACKAGES: usize = 3000;
/// For the other folders, nearest first. Opening one costs as much as `FOLDER` entries.
const EFFORT: usize = 1500;
const FOLDER: usize = 30;
const MOST_ENTRIES: usize = 1000;
/// Where a folder isn't listed, or not to its end, only these are looked for.
const USUAL: [&str; 2] = [".env", ".env.local"];
const MOST_GLANCES: usize = 100;
/// Of git's index, which has some 20,000 files in that.
const MOST_INDEX: u64 = 2 << 20;
const MOST_TRACKED: usize = 200;

#[derive(Default)]
pub struct Search {
    /// Real paths. There may be no file at one.
    pub files: BTreeSet<PathBuf>,
    /// Those that were listed.
    pub folders: Vec<PathBuf>,
}

pub fn search(plan: &Plan, notes: &Notes) -> Search {
    let mut found = Search { files: notes.files.clone(), folders: Vec::new() };
    let on_the_way = plan.cwd.ancestors().filter(|folder| folder.starts_with(&plan.workspace));
    let mut likely: VecDeque<PathBuf> = [&*plan.workspace].into_iter().chain(on_the_way).map(Into::into).collect();
    let (mut others, mut seen, mut groups, mut effort) = (VecDeque::new(), HashSet::new(), HashSet::new(), 0);
    likely.extend(granted_checkouts(plan));
    let mut has_asked_git = false;
    while found.folders.len() < MOST_PACKAGES {
        if likely.is_empty() && effort >= EFFORT && !std::mem::replace(&mut has_asked_git, true) {
            likely.extend(tracked_packages(&plan.workspace, &seen));
        }
        let is_likely = !likely.is_empty();
        let Some(folder) = likely.pop_front().or_else(|| (effort < EFFORT).then(|| others.pop_front())?) else { break };
        if !seen.insert(folder.clone()) {
            continue;
        }
        let fits = |pattern: &&str| {
            folder.file_name().is_some_and(|name| wildcard(pattern.as_bytes(), name.as_encoded_bytes(), false))
        };
        let (is_group, mut is_package, mut count) = (PACKAGE_GROUPS.iter().any(fits), false, 0);
        let most = if is_group { MOST_PACKAGES } else { MOST_ENTRIES };
        for entry in folder.consult().read_dir().into_iter().flatten().flatten().take(most) {
            let name = entry.file_name();
            let is_among = |names: &[&str]| names.iter().any(|known| name == *known);
            count += 1;
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                is_package |= is_among(PACKAGE_MARKS);
                is_named(name.as_ref()).then(|| found.add(entry.path()));
            } else if is_group && name != "node_modules" || is_among(PACKAGE_GROUPS) || is_among(DOTENV_FOLDERS) {
                likely.push_back(entry.path());
            } else if is_among(FILLED_BY_TOOLS) || is_among(REBUILDABLE) {
                let copies = DOTENV_COPIES.iter().filter(|copy| Path::new(copy).starts_with(&name));
                likely.extend(copies.map(|copy| folder.join(copy)).filter(|copy| is_real_folder(copy)));
            } else if !is_named(name.as_ref()) && folder.starts_with(&plan.workspace) {
                others.push_back(entry.path());
            }
        }
        (count == most).then(|| found.glance_at(&folder));
        effort += if is_likely { 0 } else { FOLDER + count };
        if let Some(group) =
            folder.parent().filter(|group| is_package && !is_likely && groups.insert(group.to_path_buf()))
        {
            let neighbours: VecDeque<_>;
            (neighbours, others) = others.into_iter().partition(|other: &PathBuf| other.parent() == Some(group));
            likely.extend(neighbours);
        }
        found.folders.push(folder);
    }
    others.iter().take(MOST_GLANCES).for_each(|folder| found.glance_at(folder));
    found.files.retain(|file| is_hideable(plan, file));
    found
}

fn is_real_folder(path: &Path) -> bool {
    let real = resolve(path);
    real.found == Found::Folder && real.path == path
}

/// Other projects. In any other folder that is granted, a `.env` file may be a tool's own login.
fn granted_checkouts(plan: &Plan) -> impl Iterator<Item = PathBuf> {
    let asked = plan.rules.literal().filter(|rule| rule.reason == Reason::Asked && rule.found == Found::Folder);
    let outside = asked.filter(|rule| !rule.effect.denies() && !rule.path.starts_with(&plan.workspace));
    outside.filter(|rule| rule.path.join(".git").consult().exists()).map(|rule| rule.path.clone())
}

/// Git's index tells where the packages are, without a walk. The nearest come first.
fn tracked_packages(workspace: &Path, seen: &HashSet<PathBuf>) -> Vec<PathBuf> {
    let Some(checkout) = workspace.ancestors().find_map(Checkout::at) else { return Vec::new() };
    let (mut start, mut folders) = (Vec::new(), BTreeSet::new());
    let _ = open_regular(&checkout.git.join("index")).and_then(|file| file.take(MOST_INDEX).read_to_end(&mut start));
    index::objects_in(&start, |path, _| {
        let Some((folder, name)) = memchr::memrchr(b'/', path).map(|at| (&path[..at], &path[at + 1..])) else { return };
        if name.starts_with(b".env") || PACKAGE_MARKS.iter().chain(DOTENV_NEIGHBOURS).any(|it| it.as_bytes() == name) {
            folders.insert((memchr::memchr_iter(b'/', folder).count(), String::from_utf8_lossy(folder).into_owned()));
        }
    });
    let folders = folders.into_iter().map(|(_, folder)| checkout.top.join(folder));
    let new = folders.filter(|folder| folder.starts_with(workspace) && !seen.contains(folder));
    new.take(MOST_TRACKED).filter(|folder| is_real_folder(folder)).collect()
}

impl Search {
    fn glance_at(&mut self, folder: &Path) {
        USUAL
            .iter()
            .map(|name| folder.join(name))
            .filter(|file| file.consult().exists())
            .for_each(|file| self.add(file));
    }

    /// A link stands for the file that it leads to, unless that may be git's or a tool's own.
    pub fn add(&mut self, path: PathBuf) {
        if !path.consult().is_symlink() {
            self.files.insert(path);
            return;
        }
        let target = resolve(&path).path;
        let apart = target.iter().skip(path.iter().zip(&target).take_while(|(a, b)| a == b).count());
        let is_tools = apart.map(|name| name.to_string_lossy()).any(|it| it.starts_with('.') && !it.contains("env"));
        self.files.extend((is_named(&target) || !is_tools && !is_template(&target)).then_some(target));
    }
}
