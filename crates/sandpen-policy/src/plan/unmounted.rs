//! Plans for back ends that can't lay one folder over another: private folders get real paths, and variables lead the
//! tools to them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::ShownFile;
use crate::catalog::{DOTFILE_VARIABLES, SETTINGS_VARIABLES};
use crate::files::present;
use crate::sources::Consult;
use crate::{Access, Effect, Found, Link, Plan, Reason, Rule};

/// The sandbox's temp folder, in the run folder. The rest of that is sandpen's own, and commands only read it.
pub const TEMP: &str = "tmp";
/// Maven has a property where other tools have a variable.
pub(super) const MAVEN: &str = "maven.repo.local";

impl Plan {
    /// Makes the host's caches read-only, and gives each tool a link cache of its own.
    pub fn without_overlays(&mut self) {
        if matches!(self.backend, crate::Backend::Landlock | crate::Backend::Seatbelt) {
            self.notices.append(&mut self.unmounted_notices);
        }
        // Gradle locks its caches by their real paths, but can take dependencies from a second cache that it only reads.
        if let Some(gradle) = self.link_caches.iter_mut().find(|link_cache| link_cache.variable == "GRADLE_USER_HOME") {
            gradle.unlinked = Some("caches".into());
            let hosts = gradle.source.join("caches");
            if hosts.join("modules-2").consult().is_dir() {
                self.env.insert("GRADLE_RO_DEP_CACHE".into(), hosts.into());
            }
        }
        let is_asked_cache = |rule: &&Rule| {
            rule.reason == Reason::Asked
                && matches!(rule.effect, Effect::Cache | Effect::Private)
                && !self.rules.writes_through(&rule.path)
                && !self.is_new_cache(&rule.path)
        };
        let asked: Vec<_> = self.rules.literal().filter(is_asked_cache).cloned().collect();
        if self.backend == crate::Backend::Landlock {
            self.link_new_caches();
        }
        self.rules.replace_effects(|rule| match rule.effect {
            Effect::Cache => Some(Effect::Read),
            Effect::Private if self.new_caches.iter().any(|cache| *cache == rule.path) => Some(Effect::Private),
            Effect::Private => None,
            other => Some(other),
        });
        for rule in asked {
            let (backend, path) = (self.backend, rule.shown());
            self.notices.push(format!("the {backend} back end can't make {path} private, so it is read-only"));
            self.rules.protect_if_written_through(rule);
        }
        self.link_caches.iter_mut().for_each(|link_cache| link_cache.in_use = true);
    }

    /// A tool finds its cache by a variable, and a person names the usual path. Leading that to the link cache slows every
    /// read, so it is done only for a command that names something there which the host doesn't have.
    /// Comes before `without_overlays`.
    pub fn alias_caches_named_in(&mut self, argv: &[OsString]) {
        let words = argv.iter().filter_map(|word| word.to_str());
        let words = words.flat_map(|word| word.split(|c: char| c.is_whitespace() || ";|&<>()'\"=".contains(c)));
        let in_home = |word: &str| {
            ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| word.strip_prefix(home)).map(PathBuf::from)
        };
        let paths = words.filter_map(|word| {
            in_home(word).map(|rest| self.home.join(rest)).or(word.starts_with('/').then(|| word.into()))
        });
        let mut aliases = Vec::new();
        for path in paths {
            let is_cache = |rule: &&Rule| matches!(rule.effect, Effect::Cache | Effect::Private);
            let Some(cache) = self.rules.decide(Access::Write, &path).0.filter(is_cache) else { continue };
            let link_caches = self
                .link_caches
                .iter()
                .filter_map(|link_cache| Some((link_cache, cache.path.strip_prefix(&link_cache.source).ok()?)));
            let nearest = link_caches.min_by_key(|(_, rest)| rest.iter().count()).filter(|_| !present(&path));
            let alias = nearest.map(|(link_cache, rest)| Link {
                path: cache.path.clone(),
                target: link_cache.path.iter().chain(rest).collect(),
            });
            aliases.extend(alias.filter(|alias| !aliases.contains(alias)));
        }
        self.aliases = aliases;
    }

    /// Leads a cache's usual path to its link cache, and a granted config's lock to the temp folder. True if
    /// that changed the path.
    pub fn lead_to_alias(&self, path: &mut Vec<u8>) -> bool {
        if path.ends_with(b".lock")
            && let Some(lock) = self.config_locked_by(&crate::files::from_bytes(path)).and_then(|it| self.lock_for(it))
        {
            *path = lock.into_os_string().into_encoded_bytes();
            return true;
        } else if self.aliases.is_empty() {
            return false;
        }
        let asked = crate::files::from_bytes(path);
        let bytes = |path: &Path| path.as_os_str().as_encoded_bytes().to_vec();
        let rule = self.rules.decide(Access::Write, &asked).0;
        let has_own_rule = rule.is_some_and(|rule| rule.effect.writable() || rule.effect.denies());
        let fitting = self.aliases.iter().filter(|alias| !has_own_rule && asked.starts_with(&alias.path));
        let led = fitting.filter_map(|alias| Some((alias, path.strip_prefix(&*bytes(&alias.path))?)));
        let nearest =
            led.min_by_key(|(_, rest)| rest.len()).map(|(alias, rest)| [&bytes(&alias.target), rest].concat());
        nearest.map(|new| *path = new).is_some()
    }

    pub fn link_cache_folder(&self) -> PathBuf {
        self.cache_root.join("tools")
    }

    /// For a home in which nothing can be stored.
    pub fn keep_caches_in(&mut self, folder: &Path) {
        let old = std::mem::replace(&mut self.cache_root, folder.into());
        for link_cache in &mut self.link_caches {
            if let Ok(rest) = link_cache.path.strip_prefix(&old) {
                link_cache.path = folder.join(rest);
            }
        }
    }

    /// Leads each tool to its link cache, once `link cache_folder` exists.
    pub fn use_link_caches(&mut self) {
        self.rules.add(Rule::built_in(self.link_cache_folder(), Found::Folder, Effect::Scratch, Reason::Private));
        for link_cache in self.link_caches.clone().into_iter().filter(|link_cache| link_cache.in_use) {
            if link_cache.scripts {
                self.extend_path(&link_cache.path.join("bin"));
            }
            match &*link_cache.variable {
                MAVEN => self.tell_maven(MAVEN, &link_cache.path),
                variable => {
                    let mut value = link_cache.path.into_os_string();
                    value.push(link_cache.suffix);
                    self.env.insert(variable.into(), value);
                }
            }
        }
    }

    pub fn make_run_folder(&self, run: &Path) -> std::io::Result<()> {
        crate::files::private_folder().create(run)?;
        // On Windows a link takes a privilege.
        #[cfg(unix)]
        self.binary.iter().try_for_each(|binary| std::os::unix::fs::symlink(binary, run.join("sandpen")))?;
        #[cfg(unix)]
        for cache in self.new_caches.iter().map(Path::new) {
            std::os::unix::fs::symlink(self.store_of(cache), run.join(Self::cache_link_name(cache)))?;
        }
        std::fs::create_dir(run.join(TEMP))
    }

    /// Puts `temp`, a real folder that lasts as long as the sandbox, in place of the usual temp folders.
    pub fn with_temp_at(&mut self, temp: &Path) {
        self.rules.replace_effects(|rule| Some(if rule.effect == Effect::Temp { Effect::Closed } else { rule.effect }));
        self.rules.add(Rule::built_in(temp.into(), Found::Folder, Effect::Scratch, Reason::Temp));
        self.env.insert("TMPDIR".into(), temp.into());
    }

    /// For a back end that can't show one file in place of another. A file that has tokens is hidden, and where its
    /// tool can be led to a copy, that copy is returned to be written: in `own`, or in the tool's link cache.
    pub fn without_shown_files(&mut self, own: &Path) -> Vec<(PathBuf, Vec<u8>)> {
        let mut copies = Vec::new();
        for ShownFile { path, content, differs } in std::mem::take(&mut self.shown_files) {
            // It has no token, and proxy variables make its copy needless.
            if !differs || path.ends_with("etc/hosts") {
                continue;
            }
            self.rules.add(Rule::built_in(path.clone(), Found::File, Effect::Hide, Reason::Dotfile));
            let named = self.links.iter().filter(|link| crate::resolve(&link.path).path == path).map(|link| &link.path);
            let names: Vec<_> = named.chain([&path]).collect();
            let leads_here = |variable: &&str| {
                self.env.get(OsStr::new(variable)).is_some_and(|file| names.iter().any(|name| *name == Path::new(file)))
            };
            let usual = SETTINGS_VARIABLES
                .iter()
                .filter_map(|entry| entry.split_once(' '))
                .find(|(end, _)| names.iter().any(|name| name.ends_with(end)));
            let variable = DOTFILE_VARIABLES.iter().copied().find(leads_here).or(usual.map(|(_, variable)| variable));
            let link_cache = self.link_caches.iter().find(|link_cache| Some(&*link_cache.source) == path.parent());
            match (variable, link_cache.zip(path.file_name())) {
                (Some(variable), _) => {
                    let copy = own.join("settings").join(variable);
                    // The gateway may have led the tool to a copy of its own.
                    if !self.env.get(OsStr::new(variable)).is_some_and(|file| Path::new(file).starts_with(own)) {
                        self.env.insert(variable.into(), copy.clone().into());
                        copies.push((copy, content));
                    }
                }
                (None, Some((link_cache, name))) => copies.push((link_cache.path.join(name), content)),
                (None, None) => self.notices.push(format!(
                    "{} has a token in it, so it is hidden; to show it as it is, add --read with its path",
                    path.display()
                )),
            }
        }
        copies
    }

    fn tell_maven(&mut self, property: &str, path: &Path) {
        // Maven's launcher splits this variable at white space, with no way to quote.
        if let Some(path) = path.to_str().filter(|path| !path.contains(char::is_whitespace)) {
            self.env.entry("MAVEN_OPTS".into()).or_default().push(format!(" -D{property}={path}"));
        }
    }

    pub fn retain_rules(&mut self, keep: impl Fn(&Rule) -> bool) {
        self.rules.replace_effects(|rule| keep(rule).then_some(rule.effect));
    }
}
