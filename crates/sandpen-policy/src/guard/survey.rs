//! Finds the folders that have `References`. That takes a search of the writable folders, so it waits for the first
//! change, and a search that took long is kept for a while, from run to run too.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::references::References;
use super::settings::{is_filled_by_tools, may_start_with};
use crate::catalog::GIT_HOOKS;
use crate::files::{Existing, name_for, read_small, write_whole};
use crate::sources::Consult;
use crate::{Access, Effect, Found, Plan, Reason};

/// A search goes level by level, and stops after this time.
const LONGEST_SEARCH: Duration = Duration::from_secs(2);
/// One that is faster is not worth keeping for the next run.
const SHORT_SEARCH: Duration = Duration::from_millis(3);
/// A search is kept for this many times as long as it took.
const KEPT_FOR: u32 = 300;
/// The same before a file with a hook's name is written.
const KEPT_FOR_HOOKS: u32 = 10;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    search: Search,
    folders: Vec<OsString>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Search {
    ended: SystemTime,
    took: Duration,
}

pub struct Survey<'a> {
    plan: &'a Plan,
    roots: Vec<&'a Path>,
    /// Where the record is kept.
    file: Option<PathBuf>,
    /// When that was written, as last seen.
    written: Option<SystemTime>,
    search: Option<Search>,
    has_begun: bool,
    pub known: BTreeMap<PathBuf, References>,
}

impl<'a> Survey<'a> {
    pub fn new(plan: &'a Plan, notes: Option<&Path>) -> Self {
        // Assistant mode can write on every disk, and those may be large, slow or stuck.
        let roots = plan.rules.literal().filter(|rule| {
            (rule.effect, rule.found) == (Effect::Write, Found::Folder)
                && (rule.reason != Reason::Assistant || rule.path == plan.home)
        });
        let roots: Vec<_> = roots.map(|rule| &*rule.path).collect();
        let file = notes.map(|notes| {
            let all: OsString = roots.iter().map(|root| root.as_os_str()).collect();
            notes.join(format!("survey-{}.json", name_for(all.as_ref())))
        });
        Self { plan, roots, file, written: None, search: None, has_begun: false, known: BTreeMap::new() }
    }

    /// From here on, it looks at all that a new run would.
    pub fn begin_anew(&mut self) {
        self.has_begun = false;
        self.search.take_if(|search| search.took <= SHORT_SEARCH);
    }

    /// Comes before `path` is judged.
    pub fn prepare_for(&mut self, path: &Path) {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.catch_up();
            self.look_at(&self.plan.workspace);
        }
        let is_hook = path.file_name().and_then(OsStr::to_str).is_some_and(|name| GIT_HOOKS.contains(&name));
        let is_not_searched =
            || self.roots.iter().rev().find_map(|root| path.strip_prefix(root).ok()).is_some_and(is_filled_by_tools);
        let is_fresh = |search: Search| {
            let kept = search.took.max(SHORT_SEARCH) * if is_hook { KEPT_FOR_HOOKS } else { KEPT_FOR };
            search.ended.elapsed().is_ok_and(|age| age < kept) || is_not_searched()
        };
        if !self.search.is_some_and(is_fresh) {
            self.search();
        }
    }

    /// Takes in what other sandboxes of this workspace have found or made.
    pub fn catch_up(&mut self) {
        let Some(file) = &self.file else { return };
        let written = file.consult().metadata().and_then(|file| file.modified()).ok();
        if std::mem::replace(&mut self.written, written) == written {
            return;
        }
        let record = read_small(file).ok().and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
        if let Some(record) = record.filter(|record| record.version == 1) {
            self.search = self.search.or(Some(record.search).filter(|search| search.took > SHORT_SEARCH));
            record.folders.iter().for_each(|folder| _ = self.look_at(folder.as_ref()));
        }
    }

    /// To be called when a checkout has come or changed.
    pub fn note(&mut self, folder: &Path) {
        if self.look_at(folder) {
            self.store();
        }
    }

    /// To be called when a folder has moved.
    pub fn note_move(&mut self, from: &Path, to: &Path) {
        let moved: Vec<_> = self.within(from).cloned().collect();
        for folder in moved {
            self.note(&super::moved(&folder, from, to));
            self.look_at(&folder);
        }
    }

    pub fn within<'s>(&'s self, top: &'s Path) -> impl Iterator<Item = &'s PathBuf> {
        self.known.range(top.to_owned()..).map(|(folder, _)| folder).take_while(move |folder| folder.starts_with(top))
    }

    /// True if the folder is new to the list.
    fn look_at(&mut self, folder: &Path) -> bool {
        let references = References::of(folder, self.plan);
        if references.is_empty() {
            // What can't be read just now may still name what it did.
            if !super::git::is_unreadable(folder) {
                self.known.remove(folder);
            }
            return false;
        }
        self.known.insert(folder.into(), references).is_none()
    }

    fn search(&mut self) {
        let began = Instant::now();
        let mut found: Vec<PathBuf> = self.known.keys().cloned().collect();
        let mut pending: VecDeque<PathBuf> = self.roots.iter().map(Into::into).collect();
        while let Some(folder) = pending.pop_front().filter(|_| began.elapsed() < LONGEST_SEARCH) {
            let mut may_refer = false;
            for entry in folder.consult().read_dir().into_iter().flatten().flatten() {
                let name = entry.file_name();
                may_refer |= name == ".git" || name == "HEAD" || may_start_with(&name);
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !is_filled_by_tools(name.as_ref()) {
                    let path = entry.path();
                    let is_own = !self.roots.contains(&&*path) && self.plan.rules.allows(Access::Read, &path);
                    pending.extend(is_own.then_some(path));
                }
            }
            found.extend(may_refer.then_some(folder));
        }
        found.sort();
        found.dedup();
        let has_news = found.iter().filter(|folder| self.look_at(folder)).count() > 0;
        let took = began.elapsed();
        self.search = Some(Search { ended: SystemTime::now(), took });
        if has_news || took > SHORT_SEARCH {
            self.store();
        }
    }

    /// Without a record, each run searches for itself.
    fn store(&mut self) {
        self.catch_up();
        let Some((file, search)) = self.file.as_ref().zip(self.search) else { return };
        let record = Record { version: 1, search, folders: self.known.keys().map(Into::into).collect() };
        if serde_json::to_vec(&record).is_ok_and(|bytes| write_whole(file, &bytes, Existing::Refresh).is_ok()) {
            self.written = file.consult().metadata().and_then(|file| file.modified()).ok();
        }
    }
}
