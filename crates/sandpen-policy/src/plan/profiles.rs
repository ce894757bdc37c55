//! What profiles add to a plan: paths that differ from machine to machine, and agents' state folders.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use super::builder::{Builder, matching};
use super::carried::Carried;
use crate::catalog::CREDENTIALS;
use crate::files::{children, name_for, present, read_small};
use crate::layers::Layer;
use crate::pattern::wildcard;
use crate::profiles::{Entry, State, StateFolder, copy, is_name};
use crate::sources::Consult;
use crate::{Effect, Error, Found, Reason, Result, Rule};

impl Builder<'_> {
    /// The paths that a profile's grant stands for. A profile serves many machines, so it may name what isn't here.
    pub fn profile_paths(&mut self, layer: &Layer, path: &Path, effect: Effect) -> Vec<PathBuf> {
        let mut names = path.iter();
        let program = names.next().and_then(|first| first.to_str()?.strip_prefix('{')?.strip_suffix('}'));
        let path = match program.map(|program| (program, self.folder_of(program))) {
            Some((_, Some(folder))) => folder.join(names.as_path()),
            Some((program, None)) => {
                let notice = format!("{}: `{program}` is not on PATH, so nothing of it is granted", layer.name);
                self.plan.notices.extend((!self.plan.notices.contains(&notice)).then_some(notice));
                return Vec::new();
            }
            None if path.starts_with("~") => {
                path.to_str().map_or_else(|| self.machine.expand(path), |name| self.machine.place(name))
            }
            None => layer.base.join(path),
        };
        let paths = path.to_str().map_or_else(|| vec![path.clone()], matching);
        // A private folder can be made, though not inside one of the host's.
        let made = effect == Effect::Cache && program.is_none();
        paths.into_iter().filter(|path| made || path.consult().exists()).collect()
    }

    /// The real folder of a program on PATH, leaving out any that a command can have put there.
    fn folder_of(&mut self, program: &str) -> Option<PathBuf> {
        self.machine.paths("PATH").into_iter().find_map(|folder| {
            let found = self.resolve(&folder.join(program));
            let planted = self.in_project(&found.path) || found.links.iter().any(|link| self.in_project(&link.path));
            found.path.parent().filter(|_| found.found == Found::File && !planted).map(Into::into)
        })
    }

    pub fn state_folders(&mut self) -> Result<()> {
        let policy = self.policy;
        let asked = policy
            .layers
            .iter()
            .flat_map(|layer| layer.settings.state.iter().map(move |(name, state)| (name, (layer, state))));
        let asked = asked.collect::<BTreeMap<_, _>>();
        for (name, (layer, state)) in asked.clone() {
            let leaf = checked_leaf(name, state)
                .map_err(|problem| Error::invalid(&layer.name, format!("state.{name}: {problem}")))?;
            let moved = self.machine.paths(&state.variable).into_iter().next();
            let moved = moved.map(|named| if state.variable_is_home { named.join(leaf) } else { named });
            moved.iter().for_each(|folder| self.guard_moved(state, folder));
            let host = moved.clone().unwrap_or_else(|| layer.base.join(self.machine.expand(&state.folder)));
            let around = self.resolve(&self.machine.state_dir()).path.join("agents").join(name);
            // Short, since agents put sockets here, whose paths are limited.
            let around = around.join(&name_for(&self.plan.workspace)[..16]);
            let entries = self.entries(state, &host, moved.is_some());
            // Of two folders for one variable the agent gets the later, which may be there to hold another login.
            let is_used = !asked.iter().any(|(later, (_, other))| *later > name && other.variable == state.variable);
            let lent = if is_used { self.lend(layer, state, &host) } else { BTreeMap::new() };
            let (logins, copies_logins) = (state.logins.clone(), state.copies_logins);
            let folder = StateFolder { path: around.join(leaf), logins, copies_logins, lent, entries };
            let value = if state.variable_is_home { around } else { folder.path.clone() };
            let users = self.plan.env.insert(state.variable.clone().into(), value.into());
            let users = users.filter(|_| state.variable_is_home);
            self.plan.env.extend(users.map(|value| (format!("{}_OUTSIDE", state.variable).into(), value)));
            let rule = Rule::built_in(folder.path.clone(), Found::Folder, Effect::Scratch, Reason::Private);
            self.plan.rules.add(Rule { layer: layer.name.clone().into(), ..rule });
            self.plan.state_folders.push(folder);
        }
        Ok(())
    }

    /// The catalog knows the folder and its logins only in their usual place.
    fn guard_moved(&mut self, state: &State, folder: &Path) {
        self.guard(folder, Effect::Protect, Reason::Autostart);
        for login in CREDENTIALS.iter().filter_map(|name| Path::new(name).strip_prefix(&state.folder).ok()) {
            self.guard(&folder.join(login), Effect::Hide, Reason::Credentials);
        }
    }

    fn entries(&mut self, state: &State, host: &Path, is_moved: bool) -> BTreeMap<PathBuf, Entry> {
        let (mut entries, mut read) = (BTreeMap::new(), Vec::new());
        let fits = |pattern: &Path, name: &Path| {
            wildcard(pattern.as_os_str().as_encoded_bytes(), name.as_os_str().as_encoded_bytes(), false)
        };
        let expanded = |named: &Path| {
            if !named.to_string_lossy().contains('*') {
                return vec![named.to_owned()];
            }
            let names = children(host).into_iter().filter_map(|path| path.file_name().map(PathBuf::from));
            names.filter(|name| fits(named, name)).collect()
        };
        let is_login = |named: &Path| CREDENTIALS.iter().any(|known| state.folder.join(named) == Path::new(known));
        let listed = state.settings.iter().map(Path::new).chain(state.overrides.keys().map(Path::new));
        for named in &listed.flat_map(expanded).collect::<Vec<_>>() {
            let name = Path::new(named.file_name().unwrap_or_default());
            if entries.contains_key(name) {
                continue;
            }
            // What lies beside the folder in its usual place lies in it once it is moved.
            let is_inside = is_moved && present(&host.join(name));
            let source = host.join(if is_inside { name.into() } else { self.machine.expand(named) });
            let overrides = state.overrides.iter().find(|(files, _)| fits(files.as_ref(), name)).map(|(_, set)| set);
            let brought = match self.bringable(&source) {
                Some(real) if real.consult().is_dir() => {
                    self.show_for_agent(&source);
                    self.hide_secrets_of_part(&real);
                    read.extend(if name == Path::new("hooks") { settings_in(&real) } else { Vec::new() });
                    Ok(Some(Entry::Link(real)))
                }
                // The agent may read it in place of its instructions.
                Some(real) if name.extension().is_some_and(|ending| ending == "md") => {
                    read_small(&real).map(|bytes| Some(Entry::instructions(&bytes)))
                }
                Some(real) => {
                    read_small(&real).and_then(|bytes| copy::without_tokens(name, &bytes, overrides)).map(|copy| {
                        self.tell_of_lost_settings(&source, &copy.left_out);
                        read.push((real, copy.settings));
                        Some(Entry::Copy(copy.content))
                    })
                }
                None if present(&source)
                    && !self.is_hidden(&crate::resolve(&source).path)
                    && source.consult().exists() =>
                {
                    Err(std::io::Error::other("a command could have made the link to it; grant its target with --read"))
                }
                None if overrides.is_none() && is_login(named) && source.consult().exists() => {
                    Err(std::io::Error::other("it holds keys; export those that the agent needs"))
                }
                None => Ok(None),
            };
            let only_overrides = || Some(Entry::Copy(copy::without_tokens(name, b"", Some(overrides?)).ok()?.content));
            let entry = self.or_notice(brought, &source).or_else(only_overrides);
            entries.insert(name.into(), entry.unwrap_or(Entry::Absent));
        }
        if let Some(name) = &state.instructions {
            let source = host.join(name);
            let users = self.bringable(&source).map(|real| read_small(&real)).transpose();
            entries.insert(name.into(), Entry::instructions(&self.or_notice(users, &source).unwrap_or_default()));
        }
        entries.extend(state.files.iter().map(|(name, text)| (name.into(), Entry::Instructions(text.clone().into()))));
        // A project's settings open nothing, but the user learns what they would need.
        let projects = self.plan.workspace.join(state.folder.file_name().unwrap_or_default());
        let is_dotted = projects.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        read.extend(if is_dotted && self.in_project(&projects) { settings_in(&projects) } else { Vec::new() });
        let mut carried = Carried::new(host, &state.variable);
        read.iter().for_each(|(file, settings)| self.carry_named(&mut carried, file, settings));
        for name in carried.through_variable {
            let source = self.resolve(&host.join(&name));
            let holds_shown = self.plan.rules.below(&source.path).any(|rule| rule.effect == Effect::Read);
            let is_carried = holds_shown || self.stays_in_view(&source.path);
            if name.file_name().is_some() && source.exists() && is_carried {
                entries.entry(name).or_insert(Entry::Link(source.path));
            }
        }
        entries
    }

    fn tell_of_lost_settings(&mut self, file: &Path, keys: &[String]) {
        let own = format!("projects.{}", self.plan.workspace.display());
        let applies = |key: &&str| !key.starts_with("projects.") || key.starts_with(&own);
        let keys: Vec<_> = keys.iter().map(String::as_str).filter(applies).collect();
        if !keys.is_empty() {
            let has_helper = keys.iter().any(|key| key.ends_with("Helper"));
            let helper = if has_helper { ", or make the helper a secret's `command`" } else { "" };
            self.plan.notices.push(format!(
                "the agent starts without {} of {}, which may hold or fetch a token; \
                 pass the token with --secret NAME=HOST, and name that variable in its place{helper}",
                keys.join(", "),
                file.display()
            ));
        }
    }

    /// The real path, if there is something and the sandbox may learn of it.
    fn bringable(&mut self, path: &Path) -> Option<PathBuf> {
        let found = self.resolve(path);
        let allowed = self.is_shown(&found.path) || self.discover(path).is_some();
        (allowed && found.exists()).then_some(found.path)
    }

    fn or_notice<T>(&mut self, read: std::io::Result<Option<T>>, source: &Path) -> Option<T> {
        read.unwrap_or_else(|cause| {
            self.plan.notices.push(format!("the agent starts without {}: {cause}", source.display()));
            None
        })
    }
}

/// The JSON and TOML files in a folder, parsed. A link there could lead to what is not the agent's.
fn settings_in(folder: &Path) -> Vec<(PathBuf, serde_json::Value)> {
    let parsed = |file: PathBuf| {
        let settings = copy::parse(&file, &read_small(&file).ok()?).ok()??;
        Some((file, settings))
    };
    let is_settings = |file: &PathBuf| file.extension().is_some_and(|end| end == "json" || end == "toml");
    let files = children(folder)
        .into_iter()
        .filter(|file| is_settings(file) && !file.consult().is_symlink() && !folder.consult().is_symlink());
    files.take(32).filter_map(parsed).collect()
}

/// The last name of the folder, if no name in `state` leads anywhere else than it seems to.
fn checked_leaf<'a>(name: &str, state: &'a State) -> std::result::Result<&'a Path, &'static str> {
    let is_one_name = |file: &String| Path::new(file).components().eq([Component::Normal(file.as_ref())]);
    let is_table = |(file, value): (&String, &serde_json::Value)| {
        value.is_object() && [".json", ".jsonc", ".toml"].iter().any(|ending| file.ends_with(ending))
    };
    let locks =
        state.tokens.values().flat_map(BTreeMap::values).filter_map(|token| token.renewal.as_ref()?.lock.as_ref());
    let files = state.instructions.iter().chain(&state.logins).chain(state.overrides.keys());
    let mut files = files.chain(state.tokens.keys()).chain(state.files.keys()).chain(locks);
    if !is_name(name) || !is_name(&state.variable) {
        Err("its name and its `variable` may have only letters, digits, `-` and `_`")
    } else if !files.all(is_one_name) {
        Err("`instructions`, `logins`, `tokens`, `files` and `overrides` name files directly in the folder")
    } else if !state.overrides.iter().all(is_table) {
        Err("each of `overrides` is a table for a .json or .toml file")
    } else if state.settings.iter().any(|path| path.file_name().is_none()) {
        Err("each of `settings` must end in a name")
    } else {
        state.folder.file_name().map(Path::new).ok_or("`folder` must end in a name")
    }
}
