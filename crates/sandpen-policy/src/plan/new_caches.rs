//! The `cache` folders that the host doesn't have. Each is kept in sandpen's own cache, and where its path lies in a
//! folder of the host's, the launcher puts a placeholder there for as long as a sandbox runs.

use std::path::{Path, PathBuf};

use super::builder::Builder;
use super::system::System;
use crate::files::{name_for, present};
use crate::guard::unguarded::UNGUARDED;
use crate::resolve::Resolved;
use crate::sources::Consult;
use crate::{Effect, Found, Plan, Reason, Rule};

impl Builder<'_> {
    /// What is at `path`, where another run's placeholder is nothing.
    pub fn cache_without_placeholder(&mut self, path: &Path) -> Resolved {
        let entry = path.parent().zip(path.file_name()).map(|(folder, name)| {
            let folder = self.resolve(folder);
            Resolved { path: folder.path.join(name), found: Found::Nothing, links: folder.links }
        });
        let is_placeholder = |entry: &Resolved| {
            present(&self.plan.placeholder_record(&entry.path))
                && match entry.path.consult().read_link() {
                    Ok(target) => target.ends_with(Plan::cache_link_name(&entry.path)),
                    Err(_) => entry.path.consult().read_dir().is_ok_and(|mut entries| entries.next().is_none()),
                }
        };
        entry.filter(is_placeholder).unwrap_or_else(|| self.resolve(path))
    }

    pub fn note_new_cache(&mut self, path: &Path) {
        if self.system == System::Linux && !self.plan.is_new_cache(path) {
            self.plan.new_caches.push(path.into());
        }
    }

    /// A private folder can't be laid inside one of the host's without making it there.
    pub fn drop_caches_without_a_place(&mut self) {
        let has_no_place = |rule: &&Rule| {
            (rule.reason, rule.effect) == (Reason::Asked, Effect::Private)
                && !self.plan.is_new_cache(&rule.path)
                && self.plan.lies_in_a_hosts_folder(&rule.path)
        };
        let caches: Vec<_> = self.plan.rules.literal().filter(has_no_place).map(|rule| rule.path.clone()).collect();
        caches.iter().for_each(|path| self.plan.give_up_cache(path, "does not exist; make it, to have a cache"));
    }
}

impl Plan {
    pub fn is_new_cache(&self, path: &Path) -> bool {
        self.new_caches.iter().any(|cache| cache == path)
    }

    pub fn lies_in_a_hosts_folder(&self, path: &Path) -> bool {
        let rule = path.parent().and_then(|folder| self.rules.decide(crate::Access::Read, folder).0);
        rule.is_some_and(|rule| matches!(rule.effect, Effect::Read | Effect::Write))
    }

    pub(super) fn stored_caches(&self) -> PathBuf {
        self.cache_root.join(UNGUARDED).join("private")
    }

    /// Where a private folder's content really is.
    pub fn store_of(&self, path: &Path) -> PathBuf {
        self.stored_caches().join(name_for(path))
    }

    pub fn placeholder_records(&self) -> PathBuf {
        self.cache_root.join("placeholders")
    }

    pub fn placeholder_record(&self, path: &Path) -> PathBuf {
        self.placeholder_records().join(name_for(path))
    }

    /// Without mounts, the placeholder is a link to this entry of the run folder, which leads to the store.
    pub fn cache_link_name(path: &Path) -> String {
        format!("cache-{}", name_for(path))
    }

    pub(super) fn link_new_caches(&mut self) {
        for path in self.new_caches.clone().into_iter().map(PathBuf::from) {
            self.retain_rules(|rule| rule.effect != Effect::Private || rule.path != path);
            self.rules.add(Rule::built_in(self.store_of(&path), Found::Folder, Effect::Scratch, Reason::Temp));
            self.rules.add(Rule::built_in(path, Found::Nothing, Effect::Protect, Reason::Own));
        }
    }

    /// What is written there must not reach the host instead.
    pub fn give_up_cache(&mut self, path: &Path, why: &str) {
        let store = self.store_of(path);
        let asked = self.rules.around(path).find(|rule| rule.path == path && rule.effect == Effect::Private).cloned();
        self.retain_rules(|rule| rule.path != store && (rule.effect != Effect::Private || rule.path != path));
        self.new_caches.retain(|cache| cache != path);
        self.notices.push(format!("{} can't be written, since it {why}", path.display()));
        asked.into_iter().for_each(|rule| self.rules.protect_if_written_through(rule));
    }
}
