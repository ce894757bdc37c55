//! The settings files that tools need, shown without their tokens.

use std::path::{Path, PathBuf};

use super::ShownFile;
use super::builder::Builder;
use crate::catalog::{DOTFILE_VARIABLES, DOTFILES};
use crate::files::read_small;
use crate::formats::{Cleaned, Format, is_suspect_comment};
use crate::git::config::{self, Entry};
use crate::git::without_token;
use crate::text::shell_words;
use crate::{Effect, Found, Reason};

impl Builder<'_> {
    /// Comes before the workspace's checkout is looked at, since it can move every checkout's hooks.
    pub fn user_git_config(&mut self) {
        let home = &self.machine.home;
        let own = self.machine.places("~/.config/git/config").chain([home.join(".gitconfig")]);
        let own: Vec<_> =
            own.chain(self.machine.paths("GIT_CONFIG_GLOBAL")).filter(|path| !path.starts_with("/dev")).collect();
        let files =
            config::read_with_includes(own.iter().cloned().chain(self.system.lists().git_config.map(Into::into)), home);
        // A config that is kept in the workspace can't be allowed to name what else is readable.
        let real: Vec<_> = files.iter().map(|file| (self.resolve(&file.path), file.entries.as_ref())).collect();
        let names_more =
            |entry: &Entry| entry.parts().2 == b"path" || NAMED_FILES.iter().any(|key| entry.name == key.as_bytes());
        let trusted = !real.iter().any(|(found, entries)| {
            self.in_project(&found.path) && entries.is_some_and(|entries| entries.iter().any(names_more))
        });
        for file in &files {
            let mut is_unread = false;
            let stands_in = (trusted || own.contains(&file.path))
                && self.dotfile(&file.path, |bytes| {
                    is_unread = file.entries.is_none();
                    // Git stops at a config that it may not read, so an empty one stands in.
                    let content = file.entries.as_deref().map_or(Some(Vec::new()), |all| without_tokens(all, bytes));
                    Ok(Cleaned { content, doubted: Vec::new() })
                });
            if is_unread {
                self.tell_left_out(&file.path, "is hidden, since it is not valid git config");
            }
            // Replacing a config that is seen without its tokens would lose them.
            let reason = if stands_in { Reason::GitHooks } else { Reason::GitConfig };
            self.guard(&file.path, Effect::Protect, reason);
        }
        for key in NAMED_FILES {
            for path in config::paths(&files, key, home) {
                let runs = key == "core.hookspath" || key == "init.templatedir";
                if path.is_relative() {
                    self.plan.shared_hooks.extend((key == "core.hookspath").then(|| path.into()));
                } else if !path.starts_with("/dev") {
                    if trusted {
                        self.show(&path, Reason::Dotfile);
                        self.plan.git_templates.extend((key == "init.templatedir").then(|| path.clone().into()));
                    }
                    if runs {
                        self.guard(&path, Effect::Protect, Reason::GitHooks);
                    }
                }
            }
        }
    }

    pub fn dotfiles(&mut self) {
        let format = |name: &Path| Format::of(name).unwrap_or(Format::UNKNOWN);
        let machine = self.machine;
        let listed = DOTFILES.iter().flat_map(|name| machine.places(name).map(move |path| (path, Path::new(name))));
        let named = DOTFILE_VARIABLES
            .iter()
            .flat_map(|name| machine.paths(name).into_iter().map(move |path| (path, Path::new(name))));
        let of_tools = std::mem::take(&mut self.tool_dotfiles);
        let all = listed.chain(named.filter(|(path, _)| !path.starts_with("/dev")));
        for (path, name) in all.chain(of_tools.iter().map(|path| (path.clone(), &**path))) {
            self.dotfile(&path, |bytes| format(name).clean(bytes));
        }
    }

    /// The paths that a file of `NAME=value` lines gives a variable. A file that a command can write gives none.
    pub fn paths_set_in(&mut self, file: &str, variable: &str) -> Vec<PathBuf> {
        let found = (!file.is_empty()).then(|| self.discover(&self.machine.place(file))).flatten();
        let found = found.filter(|found| found.exists() && !self.is_hostile(&found.path));
        let bytes = found.and_then(|found| read_small(&found.path).ok()).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let mut settings = text.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once('='));
        let Some((_, value)) = settings.rfind(|(name, _)| name.trim() == variable) else { return Vec::new() };
        let value = value.trim().trim_matches(['"', '\'']).replace("${HOME}", "~");
        let paths = std::env::split_paths(&value).map(|path| self.machine.expand(&path));
        paths.filter(|path| path.is_absolute()).collect()
    }

    /// Shows one file, as `clean` rewrites it. True if it did rewrite it.
    fn dotfile(&mut self, path: &Path, clean: impl FnOnce(&[u8]) -> Result<Cleaned, String>) -> bool {
        let found = self.resolve(path);
        let seen_by = self.seen_by(&found.path).filter(|rule| rule.effect.shows_host());
        let by_name = seen_by.is_some_and(|rule| rule.reason == Reason::Asked && rule.path == found.path);
        let shown = seen_by.is_some_and(|rule| rule.reason != Reason::Toolchain);
        if found.found != Found::File || self.is_hidden(&found.path) || !shown && self.through_hostile_link(&found) {
            return false;
        }
        self.keep_links(&found);
        if by_name || self.in_project(&found.path) || self.plan.shown_files.iter().any(|known| known.path == found.path)
        {
            return false;
        }
        let read = read_small(&found.path).map_err(|error| error.to_string());
        let (Cleaned { content: cleaned, doubted }, bytes) = match read.and_then(|bytes| Ok((clean(&bytes)?, bytes))) {
            Ok(both) => both,
            Err(problem) => {
                self.tell_left_out(path, &format!("is hidden, since it can't be checked for tokens ({problem})"));
                self.add(found, Effect::Hide, Reason::Dotfile);
                return false;
            }
        };
        if !doubted.is_empty() {
            self.tell_left_out(path, &format!("is shown without what looks like a token in {}", doubted.join(", ")));
        }
        let differs = cleaned.is_some();
        if differs {
            self.add(found.clone(), Effect::Protect, Reason::Dotfile);
        }
        // Even a clean file is copied, where it can be: a token may be added to it during the run.
        if differs || !shown {
            self.plan.shown_files.push(ShownFile {
                path: found.path.clone(),
                content: cleaned.unwrap_or(bytes),
                differs,
            });
            self.add(found, Effect::Read, Reason::Dotfile);
        }
        differs
    }

    fn tell_left_out(&mut self, path: &Path, what: &str) {
        let flag = shell_words(&["--read".into(), path.display().to_string()]);
        self.plan.notices.push(format!("{} {what}; to show it as it is: {flag}", path.display()));
    }
}

const NAMED_FILES: [&str; 5] =
    ["core.excludesfile", "core.attributesfile", "commit.template", "core.hookspath", "init.templatedir"];

fn without_tokens(entries: &[Entry], source: &[u8]) -> Option<Vec<u8>> {
    let kept: Vec<_> = entries.iter().filter_map(without_token).collect();
    let source = String::from_utf8_lossy(source);
    let mut comments = source.lines().filter_map(|line| Some(line.split_once(['#', ';'])?.1));
    (kept != entries || comments.any(is_suspect_comment)).then(|| config::write(&kept))
}
