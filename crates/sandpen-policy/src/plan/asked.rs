//! The file rules that the layers ask for.

use std::path::{Path, PathBuf};

use super::builder::{Builder, matching};
use super::meant::Meant;
use crate::catalog::GPU;
use crate::files::{children, present};
use crate::layers::{Layer, Source};
use crate::pattern::{Pattern, spread};
use crate::resolve::Resolved;
use crate::sources::Consult;
use crate::text::other_spellings;
use crate::{Effect, Error, Found, Mode, Reason, Result, Rule, Rules};

/// How many paths a notice lists.
const SHOWN: usize = 6;

fn asked(layer: &Layer, found: &Resolved, effect: Effect) -> Rule {
    Rule { layer: layer.name.clone().into(), ..Rule::built_in(found.path.clone(), found.found, effect, Reason::Asked) }
}

impl Builder<'_> {
    pub fn asked_rules(&mut self) -> Result<()> {
        let policy = self.policy;
        for layer in &policy.layers {
            for path in &layer.settings.files.write {
                let found = self.resolve(&self.locate(layer, path).map_err(|error| error.at_line_of(path.display()))?);
                self.hostile.push(found.path);
            }
        }
        let mut firm = Rules::new(self.plan.rules.folds_case());
        let mut meant = Meant::default();
        for (index, layer) in policy.layers.iter().enumerate() {
            let files = &layer.settings.files;
            for (paths, effect) in [
                (&files.read, Effect::Read),
                (&files.write, Effect::Write),
                (&files.cache, Effect::Cache),
                (&files.sockets, Effect::Socket),
                (&files.devices, Effect::Device),
            ] {
                for path in paths {
                    self.ask_grant(layer, path, effect, &firm).map_err(|error| error.at_line_of(path.display()))?;
                }
            }
            for (paths, effect, key) in
                [(&files.protect, Effect::Protect, "files.protect"), (&files.hide, Effect::Hide, "files.hide")]
            {
                for path in paths {
                    self.ask_denials(layer, path, effect, &mut meant)
                        .map_err(|error| error.at_line_of(path.display()))?;
                }
                let mut locks = policy.layers[..=index].iter().flat_map(|layer| &layer.settings.locked);
                if layer.source == Source::System || locks.any(|lock| crate::settings::keys::covers(lock, key)) {
                    self.plan
                        .rules
                        .literal()
                        .filter(|rule| rule.effect == effect)
                        .for_each(|rule| firm.add(rule.clone()));
                }
            }
        }
        self.firm = firm;
        Ok(())
    }

    fn locate(&self, layer: &Layer, path: &Path) -> Result<PathBuf> {
        let bytes = path.as_os_str().as_encoded_bytes();
        let problem = match bytes {
            [] => "a path is empty; write \".\" for the folder itself",
            _ if bytes.contains(&0) => "a path has a NUL byte in it",
            _ if bytes.len() > 4096 => "a path is longer than the limit of 4,096 bytes",
            _ => {
                let full = |path: &Path| layer.base.join(self.machine.expand(path));
                let respelt = other_spellings(path).iter().map(|other| full(other)).find(|other| present(other));
                return Ok(respelt.filter(|_| !present(&full(path))).unwrap_or_else(|| full(path)));
            }
        };
        Err(Error::invalid(&layer.name, problem))
    }

    /// A denial that its writer means another way would guard nothing, so it holds both ways, and says so.
    fn ask_denials(&mut self, layer: &Layer, path: &Path, effect: Effect, meant: &mut Meant) -> Result<()> {
        let exists = present(&self.locate(layer, path)?);
        let others = if exists {
            Ok(Vec::new())
        } else {
            meant.by(self.machine, &layer.base, path, self.plan.rules.folds_case())
        };
        let others = others.map_err(|problem| Error::invalid(&layer.name, problem))?;
        if !others.is_empty() {
            let shown = others
                .iter()
                .take(SHOWN)
                .map(|other| format!("{:?}", other.strip_prefix(&layer.base).unwrap_or(other)));
            let more = if others.len() > SHOWN { " and more" } else { "" };
            self.plan.notices.push(format!(
                "{}: {path:?} names nothing as it is spelt, so it also covers {}{more}; write each path as a rule of its own",
                layer.name,
                shown.collect::<Vec<_>>().join(", ")
            ));
        } else if !exists && path.as_os_str().as_encoded_bytes().starts_with(b"!") {
            self.plan.notices.push(format!("{}: {path:?} is taken as it is spelt: `!` makes no exception", layer.name));
        }
        others.iter().map(PathBuf::as_path).chain([path]).try_for_each(|path| self.ask_spellings(layer, path, effect))
    }

    fn ask_spellings(&mut self, layer: &Layer, path: &Path, effect: Effect) -> Result<()> {
        let forms = match path.to_str().filter(|text| text.contains("**")) {
            Some(text) => spread(text).into_iter().map(PathBuf::from).collect(),
            None => vec![path.to_owned()],
        };
        let mut spellings = forms.into_iter().flat_map(|form| other_spellings(&form).into_iter().chain([form]));
        spellings.try_for_each(|path| self.ask_denial(layer, &path, effect))
    }

    fn ask_denial(&mut self, layer: &Layer, path: &Path, effect: Effect) -> Result<()> {
        let (plain, pattern) = Pattern::split(path);
        if pattern.iter().flat_map(Pattern::names).any(|name| name == b"..") {
            return Err(Error::invalid(
                &layer.name,
                format!("{} has `..` after a wildcard, so it can't match", path.display()),
            ));
        }
        let found = self.resolve(&layer.base.join(self.machine.expand(&plain)));
        let rule = Rule { pattern, ..asked(layer, &found, effect) };
        self.pin_links(&found, &rule);
        self.plan.rules.add(rule);
        Ok(())
    }

    fn ask_grant(&mut self, layer: &Layer, path: &Path, effect: Effect, firm: &Rules) -> Result<()> {
        if effect == Effect::Socket && (self.ask_signer(path) || self.ask_service(path)?) {
            return Ok(());
        }
        let variable = path.to_str().and_then(|text| text.strip_prefix('$')).filter(|_| effect == Effect::Socket);
        let paths = match variable.map(|text| text.split_once('/').unwrap_or((text, ""))) {
            Some((name, rest)) => {
                let value = self.machine.var(name.trim_matches(['{', '}'])).map(|value| value.to_string_lossy());
                let Some(value) = value else {
                    self.plan.notices.push(format!("${name} is not set, so no socket is granted for it"));
                    return Ok(());
                };
                vec![self.machine.cwd.join(value.trim_start_matches("unix://")).join(rest)]
            }
            None if effect == Effect::Device && path == Path::new("gpu") => {
                let found: Vec<_> =
                    GPU.iter().flat_map(|entry| matching(entry)).filter(|path| path.consult().exists()).collect();
                self.plan.notices.extend(found.is_empty().then(|| "this host has no GPU device to grant".into()));
                found
            }
            None if layer.source == Source::Profile => {
                self.locate(layer, path)?;
                self.profile_paths(layer, path, effect)
            }
            None if effect == Effect::Write && layer.source == Source::Flags => {
                let full = self.locate(layer, path)?;
                self.note_new_folder(path, &full);
                vec![full]
            }
            None => vec![self.locate(layer, path)?],
        };
        paths.iter().try_for_each(|path| self.grant(layer, path, effect, firm))
    }

    /// In the workspace, commands can make the folder themselves.
    fn note_new_folder(&mut self, named: &Path, full: &Path) {
        let found = self.resolve(full);
        let is_folder = named.to_string_lossy().ends_with(std::path::is_separator);
        let is_writable = self.is_hostile(found.path.parent().unwrap_or(full)) && self.plan.mode != Mode::ReadOnly;
        if is_folder
            && !is_writable
            && !self.through_hostile_link(&found)
            && found.path.parent().is_some_and(|folder| folder.consult().is_dir())
        {
            self.plan.new_folders.push(found.path.into());
        }
    }

    fn grant(&mut self, layer: &Layer, path: &Path, mut effect: Effect, firm: &Rules) -> Result<()> {
        let found = if effect == Effect::Cache { self.cache_without_placeholder(path) } else { self.resolve(path) };
        let refuse = |problem: String| Err(Error::invalid(&layer.name, format!("{} {problem}", path.display())));
        let denies = |rule: &&Rule| rule.effect == Effect::Hide || effect.writable();
        if let Some(rule) = firm.around(&found.path).find(denies) {
            return refuse(format!("is denied by {}, and that is locked", rule.layer));
        }
        if found.path.starts_with(self.resolve(&self.machine.history_dir()).path) {
            return refuse("can't be granted: it holds the history, which no sandbox may reach".into());
        } else if found.path.starts_with(self.resolve(&self.machine.running_dir()).path) {
            return refuse("can't be granted: it holds the ways into running sandboxes".into());
        }
        if found.path.parent().is_none() {
            // The sandbox keeps its own /proc, /dev and /tmp.
            let own = |child: &PathBuf| ["/proc", "/dev", "/tmp"].iter().any(|own| child == Path::new(own));
            for child in children(&found.path).into_iter().filter(|child| !own(child) && child.consult().exists()) {
                let found = self.resolve(&child);
                self.keep_links(&found);
                if found.links.is_empty() && firm.around(&child).all(|rule| !denies(&rule)) {
                    self.plan.rules.add(asked(layer, &found, effect));
                }
            }
            return Ok(());
        }
        match (found.found, effect) {
            _ if self.through_hostile_link(&found) => {
                let (path, real) = (path.display(), found.path.display());
                self.plan.notices.push(format!(
                    "{path} is a link in a writable folder, so it grants nothing; name {real} if you mean it"
                ));
                return Ok(());
            }
            _ if found.path.starts_with("/proc") => {
                return refuse("can't be granted: the sandbox has its own /proc".into());
            }
            _ if found.path == Path::new("/dev") => {
                return refuse("can't be granted: the sandbox has its own /dev; name a device with --device".into());
            }
            (Found::Nothing, _) if Pattern::split(path).1.is_some() => {
                return refuse("is a pattern, and only `protect` and `hide` take those; name the folder".into());
            }
            (Found::Nothing, Effect::Cache) => {
                effect = Effect::Private;
                // A profile names a tool's own folders, where a placeholder would be in the way of the host's tool.
                if layer.source != Source::Profile {
                    self.note_new_cache(&found.path);
                }
            }
            // The grant only lifts the guard, in a folder that is writable as it is.
            (Found::Nothing, Effect::Write) if self.are_settings(&found.path) => {}
            (Found::Nothing, Effect::Write) if self.plan.new_folders.iter().any(|new| *new == found.path) => {}
            (Found::Nothing, _) => {
                self.plan.notices.push(format!("{} does not exist, so it is not granted", path.display()));
                return Ok(());
            }
            (Found::File, Effect::Cache) => return refuse("is a file, and a cache must be a folder".into()),
            (Found::Folder, Effect::Socket) => return refuse("is a folder; name the socket in it".into()),
            (_, Effect::Device) if !found.path.starts_with("/dev") => {
                return refuse("is not a device: those are in /dev".into());
            }
            _ => {}
        }
        self.keep_links(&found);
        self.plan.rules.add(asked(layer, &found, effect));
        Ok(())
    }
}
