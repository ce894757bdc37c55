//! The programs that print secrets. They run on the host, so nothing that a command can write may steer one.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::builder::Builder;
use super::toolchains::is_program;
use crate::catalog::PROGRAM_FOLDERS;
use crate::layers::{Layer, Source};
use crate::sources::Consult;
use crate::{Effect, Error, Found, Machine, Plan, Reason, Result};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SecretCommand {
    /// A whole path.
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// Commands can write the home, where any program may look for start-up files. So it must not run after one has.
    pub runs_once: bool,
}

impl Builder<'_> {
    /// Comes once all that is writable is known. The last layer that gives a secret a `file` or a `command` counts.
    pub(super) fn secret_commands(&mut self) -> Result<()> {
        let mut last = BTreeMap::new();
        for layer in &self.policy.layers {
            let sourced = layer.settings.secrets.iter().filter(|(_, it)| it.file.is_some() || it.command.is_some());
            last.extend(sourced.map(|(name, secret)| (name, (layer, &secret.command))));
        }
        for (name, (layer, words)) in last {
            let Some(words) = words else { continue };
            let refused = |problem| Error::invalid(&layer.name, format!("the command of secret {name}: {problem}"));
            let command = self.secret_command(layer, words).map_err(refused)?;
            self.plan.egress.secrets.entry(name.clone()).or_default().command = Some(command);
        }
        Ok(())
    }

    fn secret_command(&mut self, layer: &Layer, words: &[String]) -> std::result::Result<SecretCommand, String> {
        let (named, arguments) = words.split_first().ok_or("it is empty; write [\"program\", \"argument\"]")?;
        if layer.source == Source::File && self.plan.could_be_planted(Path::new(&layer.name)) {
            return Err(
                "commands can write this policy; move it out of their reach, or use a trusted sandpen.toml".into()
            );
        }
        let program = self.find_program(named)?;
        let arguments: Vec<_> = arguments.iter().map(|word| self.machine.expand(word.as_ref())).collect();
        let in_arguments =
            arguments.iter().filter_map(|word| word.to_str()).flat_map(|word| paths_in(word, self.machine));
        let interpreter = first_line(&program).strip_prefix("#!").map(|line| paths_in(line, self.machine));
        for path in [program.clone()].into_iter().chain(interpreter.into_iter().flatten()).chain(in_arguments) {
            if self.plan.could_be_planted(&path) {
                return Err(format!("commands can write {}, so it must not run on the host", path.display()));
            }
            // It runs again later, after which grants may have come. And a file that it reads may hold the value.
            let found = self.resolve(&path);
            if found.found == Found::File && found.path.starts_with(&self.plan.home) {
                let holds_data = path != program && !first_line(&path).starts_with("#!") && !is_program(&path);
                let (effect, reason) =
                    if holds_data { (Effect::Hide, Reason::Credentials) } else { (Effect::Protect, Reason::Own) };
                self.guard(&path, effect, reason);
            }
        }
        let runs_once = self.plan.rules.writes_through(&self.plan.home);
        Ok(SecretCommand {
            program: program.into(),
            arguments: arguments.into_iter().map(Into::into).collect(),
            runs_once,
        })
    }

    fn find_program(&self, named: &str) -> std::result::Result<PathBuf, String> {
        let path = self.machine.expand(named.as_ref());
        if path.is_absolute() {
            return Ok(path);
        } else if named.contains(std::path::is_separator) {
            return Err(format!("{named:?} is a relative path; give the whole one, outside the workspace"));
        }
        let file = format!("{named}{}", std::env::consts::EXE_SUFFIX);
        let mut places = PROGRAM_FOLDERS.iter().map(|folder| self.machine.place(folder).join(&file));
        places.find(|path| path.is_absolute() && path.consult().is_file()).ok_or_else(|| {
            format!("{named:?} is in none of the usual folders, and PATH is not searched; give its whole path")
        })
    }
}

/// The whole paths in an argument, which may be a line for a shell.
fn paths_in(text: &str, machine: &Machine) -> Vec<PathBuf> {
    let words = text.split(|c: char| c.is_whitespace() || "'\"=;|&<>()`,".contains(c));
    let in_home = |word: &str| word.replacen("${HOME}", "~", 1).replacen("$HOME", "~", 1);
    let paths = [text]
        .into_iter()
        .chain(words.flat_map(|word| [word].into_iter().chain(parts_of(word))))
        .map(|word| machine.expand(in_home(word).as_ref()));
    paths.filter(|path| path.is_absolute() && !path.starts_with("/dev")).collect()
}

/// What may be a path in a list such as `/a:/b`, a `file:` URL, or an option such as `-I/a`.
fn parts_of(word: &str) -> impl Iterator<Item = &str> {
    let is_host = |part: &&str| part.starts_with("//") && !part.starts_with("///");
    let parts = word.split(':').filter(move |part| !is_host(part));
    parts.map(|part| part.strip_prefix('-').map_or(part, |option| option.trim_start_matches(char::is_alphabetic)))
}

fn first_line(file: &Path) -> String {
    use std::io::Read;
    let mut start = Vec::new();
    let opened = file.consult().is_file().then(|| file.consult().open().ok()).flatten();
    opened.map(|file| file.take(256).read_to_end(&mut start));
    String::from_utf8_lossy(&start).lines().next().unwrap_or_default().into()
}

impl Plan {
    /// Whether a command can have written what this path leads to, in this sandbox or in one with a wider mode.
    fn could_be_planted(&self, path: &Path) -> bool {
        let found = crate::resolve(path);
        let in_project = |at: &Path| self.rules.within(at, &self.workspace) && !self.home.starts_with(&self.workspace);
        let mut ways = found.links.iter().map(|link| &link.path).chain([&found.path]);
        ways.any(|at| in_project(at) || self.rules.writes_through(at))
    }

    /// The launcher's variables for a program that commands must not steer: none names a path that they can write.
    pub fn variables_beyond_reach(&self, machine: &Machine) -> BTreeMap<OsString, OsString> {
        let is_safe = |path: &PathBuf| path == &machine.home || !(path.is_absolute() && self.could_be_planted(path));
        let clean = |name: &OsStr, value: &OsString| {
            if name.as_encoded_bytes().ends_with(b"PATH") {
                let kept = std::env::split_paths(value).filter(|folder| folder.is_absolute() && is_safe(folder));
                return std::env::join_paths(kept).ok().filter(|list| !list.is_empty());
            }
            let mut named = std::env::split_paths(value).chain(paths_in(&value.to_string_lossy(), machine));
            named.all(|path| is_safe(&path)).then(|| value.clone())
        };
        machine.env.iter().filter_map(|(name, value)| Some((name.clone(), clean(name, value)?))).collect()
    }
}
