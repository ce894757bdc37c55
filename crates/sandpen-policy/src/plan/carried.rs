//! Shows the programs that an agent's settings name. An agent goes on without a hook that it can't find, even one
//! that guards it, so whatever is not shown gets a notice.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::builder::Builder;
use super::logins::is_safe_part;
use crate::catalog::{AGENT_FOLDERS, CONTAINERS, SCRIPT_ENDINGS};
use crate::files::{children, present, read_small};
use crate::profiles::named::{commands, has_token, words};
use crate::sources::Consult;
use crate::text::shell_words;
use crate::{Effect, Found, Reason};

/// Scripts name other scripts, which must not go on without end.
const MOST_PATHS: usize = 200;

/// One agent's settings, as they are gone through.
pub(super) struct Carried<'a> {
    /// The agent's folder on the host, and the variable that stands for it.
    folder: &'a Path,
    variable: &'a str,
    seen: BTreeSet<PathBuf>,
    /// What was named through the variable, and so must also be in the state folder.
    pub through_variable: BTreeSet<PathBuf>,
}

impl<'a> Carried<'a> {
    pub fn new(folder: &'a Path, variable: &'a str) -> Self {
        Self { folder, variable, seen: BTreeSet::new(), through_variable: BTreeSet::new() }
    }
}

impl Builder<'_> {
    /// `file` is the real path of the settings.
    pub fn carry_named(&mut self, carried: &mut Carried, file: &Path, settings: &Value) {
        for line in commands(settings, &self.plan.workspace) {
            for path in self.paths_in(carried, &line) {
                self.carry(carried, &path, file, false);
            }
        }
    }

    fn paths_in(&self, carried: &mut Carried, line: &str) -> Vec<PathBuf> {
        let after = |word: &str, variable: &str| {
            let rest = word.strip_prefix('$')?;
            let braced = || rest.strip_prefix('{')?.strip_prefix(variable)?.split_once('}').map(|(_, rest)| rest);
            Some(PathBuf::from(rest.strip_prefix(variable).or_else(braced)?.strip_prefix('/')?))
        };
        let path = |word: String| {
            if let Some(rest) = after(&word, carried.variable) {
                carried.through_variable.extend(rest.iter().next().map(Into::into));
                return Some(carried.folder.join(rest));
            }
            let named = after(&word, "HOME").map(|rest| self.machine.home.join(rest));
            Some(named.unwrap_or_else(|| self.machine.expand(word.as_ref()))).filter(|path| path.is_absolute())
        };
        words(line).into_iter().filter_map(path).collect()
    }

    /// A script also names what it is there to keep the agent from, so less is said of what it names.
    fn carry(&mut self, carried: &mut Carried, path: &Path, by: &Path, by_script: bool) {
        let found = self.resolve(path);
        let is_hosts = !["/dev", "/proc"].iter().any(|own| path.starts_with(own) || found.path.starts_with(own));
        let is_system =
            self.seen_by(&found.path).is_some_and(|rule| rule.reason == Reason::System && rule.effect.shows_host());
        if !found.exists() || !is_hosts || self.plan.home.starts_with(&found.path) || self.in_project(path) {
            return;
        }
        // The user's own settings are never cut short.
        let is_too_many = carried.seen.len() >= MOST_PATHS && (by_script || self.in_project(by));
        if is_system && self.is_shown(path) || is_too_many || !carried.seen.insert(path.into()) {
            return;
        }
        let in_view = self.stays_in_view(&found.path);
        let is_program = found.found == Found::File && is_program(&found.path);
        let script = is_program.then(|| String::from_utf8(read_small(&found.path).ok()?).ok()).flatten();
        let refusal = if in_view {
            None
        } else if self.is_hidden(&found.path) {
            Some("it is hidden")
        } else if !is_program {
            Some("it is not a program")
        } else if self.in_project(by) || self.plan.rules.writes_through(by) || self.through_hostile_link(&found) {
            Some("a command could have named it")
        } else if script.as_deref().is_some_and(has_token) {
            Some("it has a token in it")
        } else {
            None
        };
        if let Some(reason) = refusal {
            if !by_script
                || !self.is_hidden(&found.path) && (found.found == Found::File || path.parent() == by.parent())
            {
                let flag = shell_words(&["--read".into(), found.path.display().to_string()]);
                let (path, by) = (path.display(), by.display());
                self.plan
                    .notices
                    .push(format!("the agent starts without {path}, which {by} names: {reason}; to allow it: {flag}"));
            }
            return;
        }
        if self.in_project(by) {
            return;
        }
        let real = found.path.clone();
        if in_view {
            self.keep_links(&found);
        } else {
            self.add(found, Effect::Read, Reason::Dotfile);
        }
        if !is_program || is_system {
            return;
        }
        let folder = self.resolve(carried.folder).path;
        let part = real.ancestors().find(|part| part.parent() == Some(&folder) && part.ends_with("scripts"));
        part.into_iter().for_each(|part| self.show_for_agent(part));
        // A virtual environment's interpreter is a link out of it.
        self.show_package(path, by);
        let is_package = self.show_package(&real, by);
        if let Some(script) = script.filter(|_| !is_package) {
            self.carry_from_script(carried, &real, &script);
        }
    }

    /// What a script names by its path, and what lies beside it under a name that it uses.
    fn carry_from_script(&mut self, carried: &mut Carried, script: &Path, text: &str) {
        let lines = || text.lines().filter(|line| !line.trim_start().starts_with('#') || line.starts_with("#!"));
        let mut paths: Vec<_> = lines().flat_map(|line| self.paths_in(carried, line)).collect();
        let is_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
        let loading = |line: &&str| ["import", "require"].iter().any(|word| line.contains(word));
        let modules = lines().filter(loading).flat_map(|line| line.split(|c| !is_name(c) || c == '.'));
        let modules: BTreeSet<_> = modules.collect();
        let files: BTreeSet<_> = lines().flat_map(|line| line.split(|c| !is_name(c))).collect();
        for other in script.parent().map(children).unwrap_or_default() {
            let [name, stem] = [other.file_name(), other.file_stem()].map(|name| name.and_then(|name| name.to_str()));
            let is_spelt =
                |name: &str| files.contains(name) && (name.contains('.') || text.contains(&format!("/{name}")));
            if name.is_some_and(is_spelt) || stem.is_some_and(|stem| modules.contains(stem)) {
                paths.push(other);
            }
        }
        paths.iter().for_each(|path| self.carry(carried, path, script, true));
        // Python finds a module by listing its folder, which only a mount allows without showing all that is in it.
        let is_module = |path: &&PathBuf| *path != script && path.extension().is_some_and(|ending| ending == "py");
        let has_modules = paths.iter().filter(is_module).any(|path| path.parent() == script.parent());
        if let Some(folder) = script.parent().filter(|folder| has_modules && !self.stays_in_view(folder)) {
            self.plan.unmounted_notices.push(format!(
                "{} won't find the modules beside it on this back end; move them all to {}, or add {}",
                script.display(),
                carried.folder.join("scripts").display(),
                shell_words(&["--read".into(), folder.display().to_string()])
            ));
        }
    }

    /// Shows the code that a program needs around it, but not the rest of its project. True if it has such code.
    fn show_package(&mut self, program: &Path, by: &Path) -> bool {
        if self.plan.rules.writes_through(by) {
            return false;
        }
        let containers: Vec<_> = CONTAINERS.iter().flat_map(|name| self.machine.places(name)).collect();
        let is_fit = |root: &&Path| !self.plan.home.starts_with(root) && !containers.iter().any(|other| other == root);
        let roots = || program.ancestors().skip(1).take_while(is_fit);
        let parts = if let Some(modules) = roots().filter(|root| root.ends_with("node_modules")).last() {
            vec![modules.to_owned()]
        } else if let Some(root) = roots().nth(1).filter(|root| present(&root.join("pyvenv.cfg"))) {
            vec![root.to_owned()]
        } else if let Some(root) = roots().take(3).find(|root| present(&root.join("package.json"))) {
            let own = program.ancestors().find(|part| part.parent() == Some(root));
            let own = own.filter(|own| ["dist", "build", "lib", "src", "out"].iter().any(|name| own.ends_with(name)));
            ["package.json", "node_modules"].iter().map(|name| root.join(name)).chain(own.map(Into::into)).collect()
        } else {
            Vec::new()
        };
        parts.iter().for_each(|part| self.show_for_agent(part));
        parts.iter().any(|part| part != program && program.starts_with(part))
    }

    /// Agents' folders are hidden later on, and then a grant around them no longer reaches in.
    pub fn show_for_agent(&mut self, path: &Path) {
        self.show(path, Reason::Dotfile);
        let found = self.resolve(path);
        if found.exists() && self.is_shown(&found.path) && !self.stays_in_view(&found.path) {
            self.add(found, Effect::Read, Reason::Dotfile);
        }
    }

    pub fn stays_in_view(&mut self, path: &Path) -> bool {
        let folders: Vec<_> = AGENT_FOLDERS.iter().flat_map(|name| self.machine.places(name)).collect();
        let folder = folders.iter().map(|folder| self.resolve(folder).path).find(|folder| path.starts_with(folder));
        let rule = self.seen_by(path).filter(|rule| rule.effect.shows_host());
        rule.is_some_and(|rule| {
            folder.is_none_or(|folder| {
                let mut parts = path.ancestors().filter(|part| part.parent() == Some(&folder));
                rule.path.starts_with(&folder) || parts.any(is_safe_part)
            })
        })
    }
}

/// By its ending or its first bytes. The mode won't do: on some file systems every file has the bit.
fn is_program(path: &Path) -> bool {
    let mut start = [0; 4];
    let marks: [&[u8]; 5] = [b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe", b"MZ\x90"];
    let is_marked = |start: [u8; 4]| marks.iter().any(|mark| start.starts_with(mark));
    path.consult().is_file()
        && (path.extension().is_some_and(|ending| SCRIPT_ENDINGS.iter().any(|known| ending == *known))
            || crate::files::open_regular(path)
                .is_ok_and(|mut file| file.read_exact(&mut start).is_ok() && is_marked(start)))
}
