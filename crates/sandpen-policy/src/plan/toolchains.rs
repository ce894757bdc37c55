//! Finds the toolchains in use: known ones by the catalog, others by their shape.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::LinkCache;
use super::builder::Builder;
use super::unmounted::MAVEN;
use crate::catalog::{CONTAINERS, INSTALLED_SETTINGS, TOOLCHAIN_MARKS, TOOLCHAIN_PARTS, TOOLCHAINS, Toolchain};
use crate::files::{children, present};
use crate::resolve::Resolved;
use crate::sources::Consult;
use crate::{Access, Effect, Found, Reason};

impl Builder<'_> {
    pub fn toolchains(&mut self) {
        let mut on_path: Vec<PathBuf> = Vec::new();
        for folder in self.machine.paths("PATH") {
            let found = self.resolve(&folder);
            if found.exists()
                && !self.through_hostile_link(&found)
                && !self.is_hostile(&found.path)
                && !on_path.contains(&found.path)
            {
                on_path.push(found.path);
            }
        }
        let containers: Vec<_> = CONTAINERS.iter().flat_map(|name| self.machine.places(name)).collect();
        let containers: Vec<_> = containers.iter().map(|path| self.resolve(path).path).collect();
        // The system's folders are large.
        on_path
            .iter()
            .filter(|folder| folder.starts_with(&self.plan.home))
            .for_each(|folder| self.resolver.list(folder));
        let mut programs = HashMap::new();
        let own = self.system.lists();
        let is_there =
            |path: PathBuf| present(&path) || own.program_endings.iter().any(|end| present(&path.with_extension(end)));
        for toolchain in TOOLCHAINS.iter().chain(own.toolchains) {
            let listed = Some(self.machine.paths(toolchain.variable)).filter(|paths| !paths.is_empty());
            let mut listed =
                listed.unwrap_or_else(|| self.paths_set_in(toolchain.set_in, toolchain.variable)).into_iter();
            let named = listed.next();
            // R's variables hold lists. It installs into the first folder, and reads the others.
            for more in listed.filter(|_| toolchain.variable.starts_with("R_LIBS")) {
                if !containers.contains(&self.resolve(&more).path) {
                    self.show(&more, Reason::Toolchain);
                }
            }
            let is_named = named.is_some() && (toolchain.private || !toolchain.cache.is_empty());
            let Some(folder) =
                named.or_else(|| (!toolchain.folder.is_empty()).then(|| self.machine.place(toolchain.folder)))
            else {
                continue;
            };
            let Some(found) = self.discover(&folder).filter(|found| !self.is_hostile(&found.path)) else {
                // A writable folder needs no opening, but its tokens are to be hidden all the same.
                let files = toolchain.dotfiles.iter().map(|name| folder.join(name));
                let shown: Vec<_> = files.filter(|file| self.is_shown(&crate::resolve(file).path)).collect();
                self.tool_dotfiles.extend(shown);
                continue;
            };
            // The temp folders are private as they are, and there is nothing of the host's to show.
            let is_temp = self.seen_by(&found.path).is_some_and(|rule| rule.effect == Effect::Temp);
            if is_temp && toolchain.private && toolchain.cache.is_empty() {
                continue;
            }
            let installed = |program: &&'static str| {
                *programs.entry(*program).or_insert_with(|| {
                    let mut folders =
                        on_path.iter().filter(|folder| !self.resolver.is_unlisted(folder, program.as_ref()));
                    folders.any(|folder| is_there(folder.join(program)))
                })
            };
            let whole = toolchain.read.contains(&"") || toolchain.cache.contains(&"");
            if (found.exists() || is_named || toolchain.programs.iter().any(installed))
                && !(whole && containers.contains(&found.path))
            {
                self.known_toolchain(toolchain, found);
            }
        }
        for folder in self.machine.paths("PATH") {
            if on_path.contains(&self.resolve(&folder).path) {
                self.path_folder(&folder, &containers);
            }
        }
        on_path.iter().for_each(|programs| self.installed_settings(programs));
    }

    fn installed_settings(&mut self, programs: &Path) {
        let Some(root) = programs.parent().filter(|root| !root.starts_with("/usr")) else { return };
        for name in INSTALLED_SETTINGS {
            let found = self.resolve(&root.join(name));
            if found.found == Found::File && self.is_shown(&found.path) {
                self.tool_dotfiles.push(root.join(name));
            }
        }
    }

    pub fn known_toolchain(&mut self, toolchain: &Toolchain, root: Resolved) {
        let folder = root.path.clone();
        let opened_by_hand =
            self.seen_by(&folder).is_some_and(|rule| rule.reason == Reason::Asked && rule.effect == Effect::Read);
        self.keep_links(&root);
        if toolchain.private {
            self.private(root, false, Reason::Private);
        }
        for name in toolchain.cache {
            match self.discover(&folder.join(name)).filter(|found| !self.is_hostile(&found.path)) {
                Some(_) if toolchain.real => self.show(&folder.join(name), Reason::Toolchain),
                // One that an administrator has installed takes no new versions on the host either.
                Some(found) if toolchain.installs && found.exists() && !self.machine.owns(&found.path) => {
                    self.show(&folder.join(name), Reason::Toolchain);
                }
                Some(found) if toolchain.installs => self.private(found, true, Reason::Toolchain),
                Some(found) => self.private(found, true, Reason::Private),
                None => {}
            }
        }
        toolchain.read.iter().for_each(|name| self.show(&folder.join(name), Reason::Toolchain));
        self.tool_dotfiles.extend(toolchain.dotfiles.iter().map(|name| folder.join(name)));
        if toolchain.private && opened_by_hand {
            // The private folder covers the host's, whose content was granted.
            children(&folder)
                .iter()
                .filter(|child| !child.consult().is_symlink())
                .for_each(|child| self.show(child, Reason::Toolchain));
        }
        if !self.plan.open_network {
            let settings = toolchain.offline.iter().filter_map(|setting| setting.split_once('='));
            self.plan.env.extend(settings.map(|(name, value)| (name.into(), value.into())));
        }
        let is_managed = || toolchain.installs && present(&folder) && !self.machine.owns(&folder);
        if (toolchain.private || !toolchain.cache.is_empty()) && !toolchain.fixed && !is_managed() {
            self.link_cache(toolchain, folder);
        }
    }

    pub fn link_cache(&mut self, toolchain: &Toolchain, folder: PathBuf) {
        // Where the host's folders are readable, one that is missing has no place, so the variable must lead elsewhere.
        let lacks_place = |name: &&str| {
            let path = folder.join(name);
            let rule = self.plan.rules.decide(Access::Write, &path).0;
            rule.is_some_and(|rule| matches!(rule.effect, Effect::Read | Effect::Closed)) && !present(&path)
        };
        let lacks_place = toolchain.private.then_some(&"").into_iter().chain(toolchain.cache).any(lacks_place);
        let (variable, source) = match toolchain.lead {
            [variable, source] => (*variable, self.machine.place(source)),
            _ => (toolchain.lead_variable(), folder),
        };
        let source = self.resolve(&source).path;
        if !variable.is_empty() && !self.plan.link_caches.iter().any(|link_cache| link_cache.variable == variable) {
            self.plan.link_caches.push(LinkCache {
                variable: variable.into(),
                source,
                path: self.plan.link_cache_folder().join(if variable == MAVEN { "maven" } else { variable }),
                in_use: toolchain.real || toolchain.scripts || lacks_place,
                suffix: toolchain.suffix.into(),
                resolved: toolchain.resolved,
                scripts: toolchain.scripts,
                unlinked: None,
            });
        }
    }

    /// Makes a folder writable with its changes private, and if `warm`, with the host's content in it.
    fn private(&mut self, found: Resolved, warm: bool, reason: Reason) {
        let effect = if warm && found.found == Found::Folder { Effect::Cache } else { Effect::Private };
        let around = self.plan.rules.around(&found.path).map(|rule| rule.effect).find(|effect| *effect != Effect::Read);
        let needed = match around {
            Some(Effect::Private) => effect == Effect::Cache,
            Some(Effect::Cache | Effect::Write | Effect::Protect) => false,
            // No mount point can be made in a folder of the host's.
            _ => found.found == Found::Folder || found.found == Found::Nothing && !self.is_shown(&found.path),
        };
        if needed {
            self.add(found, effect, reason);
        } else {
            self.keep_links(&found);
        }
    }

    fn path_folder(&mut self, named: &Path, containers: &[PathBuf]) {
        let Some(found) = self.discover(named).filter(|found| !containers.contains(&found.path)) else { return };
        let known = self.seen_by(&found.path).filter(|rule| rule.effect.shows_host()).map(|rule| rule.reason);
        self.show(named, Reason::Toolchain);
        // The system's folders are large, and their links stay among them. /usr/local/bin is where people add their own.
        if known.is_some() && found.path != Path::new("/usr/local/bin") {
            return;
        }
        if known.is_none() && self.around_programs(&found.path, containers) {
            return;
        }
        let entries = found.path.consult().read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())) {
            let Some(target) = self.discover(&entry.path()).filter(|target| target.found == Found::File) else {
                continue;
            };
            if !self.is_shown(&target.path) && is_program(&target.path) {
                // A virtual environment's script needs the environment; an npm package's needs its dependencies.
                let package = target.path.ancestors().filter(|at| at.ends_with("node_modules")).last();
                match (package, target.path.parent()) {
                    (Some(modules), _) => self.show(modules, Reason::Toolchain),
                    (None, Some(folder)) => {
                        self.around_programs(folder, containers);
                        self.installed_settings(folder);
                    }
                    (None, None) => {}
                }
            }
            if self.is_shown(&target.path) {
                self.keep_links(&target);
            } else if is_program(&target.path) {
                self.show(&entry.path(), Reason::Toolchain);
            }
        }
    }

    /// Opens the toolchain that a folder of programs belongs to. True if that is all of a recognised one.
    fn around_programs(&mut self, programs: &Path, containers: &[PathBuf]) -> bool {
        let is_bin = ["bin", "sbin", "condabin"].iter().any(|name| programs.ends_with(name));
        let fit = |root: &&Path| {
            is_bin && !self.plan.home.starts_with(root) && !containers.iter().any(|folder| folder == root)
        };
        let Some(root) = programs.parent().filter(fit) else { return false };
        let whole = TOOLCHAIN_MARKS.iter().any(|mark| present(&root.join(mark)));
        if whole {
            self.show(root, Reason::Toolchain);
        } else {
            // A part that is a link could lead anywhere.
            let parts = TOOLCHAIN_PARTS.iter().map(|part| root.join(part));
            parts.filter(|part| self_contained(root, part)).for_each(|part| self.show(&part, Reason::Toolchain));
        }
        whole
    }
}

fn self_contained(root: &Path, part: &Path) -> bool {
    !part.consult().is_symlink() || crate::resolve(part).path.starts_with(root)
}

#[cfg(unix)]
pub(super) fn is_program(path: &Path) -> bool {
    path.consult().metadata().is_ok_and(|file| std::os::unix::fs::MetadataExt::mode(&file) & 0o111 != 0)
}

#[cfg(not(unix))]
pub(super) fn is_program(path: &Path) -> bool {
    path.consult().is_file()
}
