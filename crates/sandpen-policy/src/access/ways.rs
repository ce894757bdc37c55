//! The host's links on the way to a path. A sandbox with mounts has only those that its plan keeps.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::resolve::Resolver;
use crate::sources::Consult;
use crate::stuck::Mounts;
use crate::words::pieces;
use crate::{Access, Backend, Effect, Link, Plan, Resolved, resolve};

/// A folder that is larger would slow a start.
const MOST_BYTES_LISTED: u64 = 32 * 1024;
const MOST_NAMED: usize = 64;

impl Plan {
    /// Keeps the links by which a person reaches the workspace: those in the home, those beside the workspace, and those
    /// on the way to what `argv` names. A link opens nothing, since the rules are on real paths.
    pub fn keep_ways_in(&mut self, argv: &[OsString]) {
        if !self.has_mounts() {
            return;
        }
        let beside = self.workspace.parent().filter(|folder| *folder != self.home);
        let is_absent = |folder: &&Path| matches!(self.effect_on(folder), None | Some(Effect::Closed));
        let near = beside.into_iter().chain([&*self.home]).filter(is_absent).flat_map(links_to_folders);
        let is_on_the_way = |to: &Path| to.starts_with(&self.workspace) || self.workspace.starts_with(to);
        // A link into another mount is not worth the wait if that doesn't answer.
        let mut wary = None;
        let start = || Resolver::around(Mounts::of_this_process(&[&self.home, &self.workspace]).taken_as_stuck());
        let near =
            near.map(|link| wary.get_or_insert_with(start).resolve(&link)).filter(|found| is_on_the_way(&found.path));

        let words = argv.iter().filter_map(|word| word.to_str()).flat_map(|word| pieces(word).chain([word]));
        let named = words.filter(|word| word.starts_with(['/', '~', '$']) || word.starts_with("../"));
        let is_shown = |path: &Path| self.effect_on(path).is_some_and(Effect::shows_host);
        let named = named.map(|word| self.path_named(word, &self.cwd));
        let named = named.filter(|path| path.iter().any(|name| name == "..") || !is_shown(path)).take(MOST_NAMED);
        let named = named.map(|path| resolve(&path)).filter(|found| is_shown(&found.path));

        let links: Vec<_> = near.chain(named).flat_map(|found| found.links).collect();
        for link in links {
            let has_place = matches!(self.effect_on(&link.path), None | Some(Effect::Closed | Effect::Temp));
            if has_place && self.lacks(&link) {
                self.links.push(link);
            }
        }
    }

    /// If a link on the way to `found` is not in the sandbox: the path through it, a grant of which brings it.
    pub fn way_by_absent_link(&self, found: &Resolved) -> Option<PathBuf> {
        let link = &found.links.iter().find(|link| self.has_mounts() && self.lacks(link))?.path;
        let rest = found.path.strip_prefix(resolve(link).path).unwrap_or("".as_ref());
        Some(link.iter().chain(rest).collect())
    }

    fn lacks(&self, link: &Link) -> bool {
        let is_shown = link.path.parent().and_then(|folder| self.effect_on(folder)).is_some_and(Effect::shows_host);
        !is_shown && !link.path.starts_with("/dev") && !self.links.contains(link)
    }

    fn effect_on(&self, path: &Path) -> Option<Effect> {
        self.rules.decide(Access::Read, path).0.map(|rule| rule.effect)
    }

    fn has_mounts(&self) -> bool {
        matches!(self.backend, Backend::Namespaces | Backend::Bubblewrap | Backend::Container | Backend::Microvm)
    }
}

/// Dotfiles are often links, and nobody works by way of those.
fn links_to_folders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_small = folder.consult().metadata().is_ok_and(|entry| entry.len() <= MOST_BYTES_LISTED);
    let entries = is_small.then(|| folder.consult().read_dir().ok()).flatten().into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).map(|entry| entry.path())
}
