//! Which `.env` files a workspace has. Each start pays for this, so it looks in packages, and only a little beyond.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::{Notes, is_hideable, is_named, is_template};
use crate::catalog::{DOTENV_FOLDERS, FILLED_BY_TOOLS, PACKAGE_GROUPS, PACKAGE_MARKS, REBUILDABLE};
use crate::pattern::wildcard;
use crate::{Plan, resolve};

const MOST_PACKAGES: usize = 3000;
/// For the other folders, nearest first. Opening one costs as much as `FOLDER` entries.
const EFFORT: usize = 1500;
const FOLDER: usize = 30;
const MOST_ENTRIES: usize = 1000;
/// Where a folder isn't listed, or not to its end, only these are looked for.
const USUAL: [&str; 2] = [".env", ".env.local"];
const MOST_GLANCES: usize = 100;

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
    while found.folders.len() < MOST_PACKAGES {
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
        for entry in folder.read_dir().into_iter().flatten().flatten().take(most) {
            let name = entry.file_name();
            let is_among = |names: &[&str]| names.iter().any(|known| name == *known);
            count += 1;
            if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                is_package |= is_among(PACKAGE_MARKS);
                is_named(name.as_ref()).then(|| found.add(entry.path()));
            } else if is_group && name != "node_modules" || is_among(PACKAGE_GROUPS) || is_among(DOTENV_FOLDERS) {
                likely.push_back(entry.path());
            } else if !is_among(FILLED_BY_TOOLS) && !is_among(REBUILDABLE) && !is_named(name.as_ref()) {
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

impl Search {
    fn glance_at(&mut self, folder: &Path) {
        USUAL.iter().map(|name| folder.join(name)).filter(|file| file.exists()).for_each(|file| self.add(file));
    }

    /// A link stands for the file that it leads to, unless that may be git's or a tool's own.
    pub fn add(&mut self, path: PathBuf) {
        if !path.is_symlink() {
            self.files.insert(path);
            return;
        }
        let target = resolve(&path).path;
        let apart = target.iter().skip(path.iter().zip(&target).take_while(|(a, b)| a == b).count());
        let is_tools = apart.map(|name| name.to_string_lossy()).any(|it| it.starts_with('.') && !it.contains("env"));
        self.files.extend((is_named(&target) || !is_tools && !is_template(&target)).then_some(target));
    }
}
