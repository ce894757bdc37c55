//! Caches that a tool's settings move elsewhere, and the variables that those settings refer to.

use std::path::{Component, Path, PathBuf};

use super::builder::Builder;
use crate::catalog::{BUNDLE_KEYS, CONTAINERS, PROJECT_SETTINGS, TOOLCHAINS, Toolchain};
use crate::files::read_small;
use crate::formats::Format;
use crate::secrecy::{joined, looks_random, secret_name, secret_value};
use crate::{Effect, Found, Reason, Rule};

/// The caches that this setting moves. `name` is the file's path, or the variable that names it.
fn moved_by(name: &Path, key: &str) -> impl Iterator<Item = &'static Toolchain> {
    let is_it = move |entry: &&str| {
        entry.split_once(' ').is_some_and(|(file, known)| {
            joined(known) == joined(key) && (name.ends_with(file) || Format::of(name).is_some_and(|it| it.is(file)))
        })
    };
    TOOLCHAINS.iter().filter(move |toolchain| toolchain.moved_by.iter().any(is_it))
}

/// The variables in a value, as `${NAME}`, `${NAME:-default}` or `$NAME`, each with its whole text.
fn references(value: &str) -> impl Iterator<Item = (&str, &str)> {
    value.match_indices('$').filter_map(|(at, _)| {
        let rest = &value[at + 1..];
        let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let Some(braced) = rest.strip_prefix('{') else {
            let name = rest.split(|c| !is_in_name(c)).next()?;
            return Some((name, &value[at..=at + name.len()]));
        };
        let (inside, _) = braced.split_once('}')?;
        let name = if inside == "user.home" { "HOME" } else { inside.strip_prefix("env.").unwrap_or(inside) };
        Some((name.split(|c| !is_in_name(c)).next()?, &value[at..at + inside.len() + 3]))
    })
}

impl Builder<'_> {
    /// `settings` are those of a file of the user's, without its tokens.
    pub fn heed_settings(&mut self, name: &Path, settings: &[(String, String)]) {
        for (variable, _) in settings.iter().flat_map(|(_, value)| references(value)) {
            let Some(value) = self.machine.var(variable).and_then(|value| value.to_str()) else { continue };
            let is_place =
                Path::new(value).is_absolute() || value.starts_with("http://") || value.starts_with("https://");
            if is_place && !secret_name(variable) && !secret_value(value) && !looks_random(variable, value) {
                self.plan.env.insert(variable.into(), value.into());
            }
        }
        for (key, value) in settings.iter().filter(|(_, value)| value.starts_with(['/', '~', '$'])) {
            for toolchain in moved_by(name, key) {
                let folder = self.moved_to(toolchain, value).and_then(|folder| self.discover(&folder));
                if let Some(found) = folder.filter(|found| self.may_be_a_cache(&found.path)) {
                    self.plan.link_caches.retain(|link_cache| link_cache.variable != toolchain.lead_variable());
                    self.known_toolchain(toolchain, found);
                }
            }
            if BUNDLE_KEYS.contains(&&**key) {
                let bundle = self.machine.expand(value.as_ref());
                let is_public = |text: &str| text.contains("BEGIN CERTIFICATE") && !text.contains("PRIVATE KEY");
                let real = self.resolve(&bundle).path;
                // The system's own is large, and needs only its links.
                if self.is_shown(&real) || read_small(&real).is_ok_and(|it| is_public(&String::from_utf8_lossy(&it))) {
                    self.show(&bundle, Reason::Toolchain);
                }
            }
        }
    }

    /// A project's word opens nothing of the host's, so such a cache starts empty.
    pub fn heed_project_settings(&mut self) {
        for name in PROJECT_SETTINGS.iter().map(Path::new) {
            let bytes = read_small(&self.plan.workspace.join(name)).ok();
            let cleaned = bytes.zip(Format::of(name)).and_then(|(bytes, format)| format.clean(&bytes).ok());
            let settings = cleaned.map(|cleaned| cleaned.settings).unwrap_or_default();
            for (key, value) in settings.iter().filter(|(_, value)| value.starts_with(['/', '~', '$'])) {
                moved_by(name, key).for_each(|toolchain| self.empty_cache(toolchain, value));
            }
        }
    }

    fn empty_cache(&mut self, toolchain: &Toolchain, value: &str) {
        // Variables that stay outside would get out through the folder's name.
        let is_known = |(name, _): (&str, _)| name == "HOME" || name.starts_with("XDG_");
        let folder = self.moved_to(toolchain, value).filter(|_| references(value).all(is_known));
        let Some(found) = folder.map(|folder| self.resolve(&folder)) else { return };
        // A tool with two variables comes here twice.
        let is_unused =
            |rule: &Rule| rule.effect == Effect::Closed || rule.effect == Effect::Private && rule.path == found.path;
        let is_free =
            self.seen_by(&found.path).is_none_or(is_unused) && self.plan.rules.below(&found.path).next().is_none();
        let is_plain = found.links.is_empty() && found.found != Found::File && found.path.starts_with(&self.plan.home);
        // Where the home is readable, only the tool's variable can lead it to a place of its own.
        let is_missing =
            found.found == Found::Nothing && self.seen_by(&found.path).is_some_and(|by| by.effect == Effect::Read);
        if (is_free || is_missing) && is_plain && self.may_be_a_cache(&found.path) {
            self.plan.link_caches.retain(|link_cache| link_cache.variable != toolchain.lead_variable());
            self.link_cache(toolchain, found.path.clone());
            is_free.then(|| self.add(found, Effect::Private, Reason::Private));
        }
    }

    /// Where a setting puts a cache, unless the tool's variable overrules it.
    fn moved_to(&self, toolchain: &Toolchain, value: &str) -> Option<PathBuf> {
        let mut text = value.to_owned();
        for (name, whole) in references(value) {
            let default = || whole.trim_end_matches('}').split_once('-').map(|(_, default)| default);
            text = text.replacen(whole, self.machine.var(name).and_then(|set| set.to_str()).or_else(default)?, 1);
        }
        let path = self.machine.expand(text.as_ref());
        let is_plain = path.is_absolute() && path.components().all(|part| part != Component::ParentDir);
        (is_plain && self.machine.var(toolchain.variable).is_none()).then_some(path)
    }

    fn may_be_a_cache(&mut self, folder: &Path) -> bool {
        let mut containers = CONTAINERS.iter().flat_map(|name| self.machine.places(name));
        !(self.is_hostile(folder)
            || self.plan.home.starts_with(folder)
            || self.plan.workspace.starts_with(folder)
            || ["/dev", "/proc", "/sys"].iter().any(|own| folder.starts_with(own))
            || containers.any(|container| self.resolver.resolve(&container).path == folder))
    }
}
