//! The settings files that tools need, shown without their tokens.

use std::path::{Path, PathBuf};

use super::ShownFile;
use super::builder::Builder;
use crate::catalog::{DOTFILE_VARIABLES, DOTFILES};
use crate::files::read_small;
use crate::formats::{Cleaned, Format};
use crate::text::shell_words;
use crate::{Effect, Found, Reason};

impl Builder<'_> {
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
            let mut settings = None;
            self.dotfile(&path, |bytes| format(name).clean(bytes).inspect(|it| settings = Some(it.settings.clone())));
            let real = self.resolve(&path);
            // One that was granted by name is shown as it is, but still says where caches are.
            let is_granted = real.found == Found::File && !self.in_project(&real.path) && self.is_shown(&real.path);
            let granted = || Some(format(name).clean(&read_small(&real.path).ok()?).ok()?.settings);
            let settings = settings.or_else(|| is_granted.then(granted)?);
            if let Some(settings) = settings.filter(|_| !self.is_hostile(&real.path)) {
                self.heed_settings(name, &settings);
            }
        }
        self.heed_project_settings();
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
    pub fn dotfile(&mut self, path: &Path, clean: impl FnOnce(&[u8]) -> Result<Cleaned, String>) -> bool {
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
        let (Cleaned { content: cleaned, doubted, .. }, bytes) =
            match read.and_then(|bytes| Ok((clean(&bytes)?, bytes))) {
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

    pub fn tell_left_out(&mut self, path: &Path, what: &str) {
        let flag = shell_words(&["--read".into(), path.display().to_string()]);
        self.plan.notices.push(format!("{} {what}; to show it as it is: {flag}", path.display()));
    }
}
