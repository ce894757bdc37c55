//! Agents' folders in the home. Each is hidden whole, so that a login in a new file is too, but for its safe parts.

use std::path::{Path, PathBuf};

use super::builder::{Builder, matching};
use super::system::System;
use crate::catalog::{AGENT_FILES, AGENT_FOLDERS, AGENT_PART_SECRETS, AGENT_PARTS};
use crate::files::children;
use crate::pattern::Pattern;
use crate::resolve::Resolved;
use crate::sources::Consult;
use crate::text::shell_words;
use crate::{Effect, Error, Found, Reason, Result, Rule};

impl Builder<'_> {
    /// Comes after all grants: a safe part stays in view only if one of them shows it.
    pub fn agents_logins(&mut self) -> Result<()> {
        for named in AGENT_FOLDERS.iter().flat_map(|name| self.machine.places(name)) {
            self.agents_folder(&named)?;
        }
        // Backups of a file have endings that only a listing gives, which is spared where the home is out of view.
        let home_is_shown = self.is_shown(&self.plan.home);
        for named in AGENT_FILES.iter().flat_map(|name| self.machine.places(name)) {
            match named.to_str().filter(|text| text.ends_with('*')) {
                Some(_) if !home_is_shown => {}
                Some(pattern) => {
                    matching(pattern).iter().for_each(|path| self.hide_login(path));
                    self.hide_later_backups(&named);
                }
                None => self.hide_login(&named),
            }
        }
        Ok(())
    }

    /// In a writable folder the broker judges reads anyway. In a read-only one, new entries can't be read.
    fn hide_later_backups(&mut self, named: &Path) {
        let (folder, pattern) = Pattern::split(named);
        let found = self.resolve(&folder);
        let rule = Rule { pattern, ..Rule::built_in(found.path, found.found, Effect::Hide, Reason::Credentials) };
        let rules = &self.plan.rules;
        // A pattern beats every grant, and whoever is granted the file makes its backups too.
        let is_granted = |grant: &Rule| {
            let mut backup = grant.path.clone();
            backup.as_mut_os_string().push(".1");
            grant.reason == Reason::Asked
                && !grant.effect.denies()
                && rules.progress(&rule, &backup).is_some_and(|at| at.matched())
        };
        let has_broker = self.plan.broker && self.system == System::Linux;
        if has_broker && rules.writes_through(&rule.path) && !rules.below(&rule.path).any(is_granted) {
            self.plan.rules.add(rule);
        }
    }

    fn agents_folder(&mut self, named: &Path) -> Result<()> {
        let folder = self.resolve(named);
        if self.plan.home.starts_with(&folder.path) {
            return Ok(());
        }
        let was_shown = folder.found == Found::Folder && self.is_shown(&folder.path);
        let parts = if was_shown { self.parts_in_view(&folder.path) } else { Vec::new() };
        self.hide_login(named);
        if !was_shown || !self.is_hidden(&folder.path) {
            return Ok(());
        }
        if self.in_project(&folder.path) {
            let flag = shell_words(&["--write".into(), folder.path.display().to_string()]);
            let problem = format!("an agent keeps its logins here, so it is hidden; to work on it: {flag}");
            if folder.path == self.plan.workspace {
                return Err(Error::invalid(folder.path.display(), problem));
            }
            self.plan.notices.push(format!("{}: {problem}", folder.path.display()));
        }
        for part in parts {
            if part.links.is_empty() {
                self.hide_secrets_of_part(&part.path);
                self.add(part, Effect::Read, Reason::Dotfile);
            } else {
                self.keep_links(&part);
            }
        }
        // People keep their settings in a folder of dotfiles, and link to them.
        for link in children(&folder.path).iter().filter(|child| child.consult().is_symlink() && !is_safe_part(child)) {
            let target = self.resolve(link);
            let is_own = self.plan.rules.around(&target.path).next().is_some_and(|rule| rule.path == target.path);
            if target.found == Found::File && !self.in_project(&target.path) && !is_own {
                self.hide_login(&target.path);
            }
        }
        Ok(())
    }

    /// The safe parts, and what the user's PATH and git's hooks lead to.
    fn parts_in_view(&mut self, folder: &Path) -> Vec<Resolved> {
        let mut paths: Vec<PathBuf> = children(folder).into_iter().filter(|child| is_safe_part(child)).collect();
        let hooks = self.plan.rules.below(folder).filter(|rule| rule.reason == Reason::GitHooks);
        paths.extend(hooks.map(|rule| rule.path.clone()));
        let programs = self.machine.paths("PATH").into_iter().map(|path| self.resolve(&path).path);
        paths.extend(programs.filter(|path| path.starts_with(folder) && path != folder));
        let found: Vec<_> = paths.iter().map(|path| self.resolve(path)).collect();
        found.into_iter().filter(|part| part.exists() && self.is_shown(&part.path)).collect()
    }

    pub fn hide_secrets_of_part(&mut self, part: &Path) {
        for (_, file) in
            AGENT_PART_SECRETS.iter().filter_map(|name| name.split_once("/*/")).filter(|(name, _)| part.ends_with(name))
        {
            let files = children(part).into_iter().map(|child| child.join(file));
            files.filter(|file| file.consult().is_file()).for_each(|file| self.hide_login(&file));
        }
    }

    fn hide_login(&mut self, path: &Path) {
        self.guard(path, Effect::Hide, Reason::Credentials);
    }
}

pub(super) fn is_safe_part(path: &Path) -> bool {
    AGENT_PARTS.iter().any(|name| path.ends_with(name))
}
