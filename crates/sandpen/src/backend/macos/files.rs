//! The plan's file rules in Seatbelt's terms.
//!
//! There the last rule that matches wins, so folders come before what is in them, and patterns after all. Every rule
//! on reading names the same operations, as does every rule on writing: a narrower name would win whatever its place.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sandpen_policy::catalog::MACOS_PARENT_LISTERS;
use sandpen_policy::git::by_name::{GUARDED, NESTS};
use sandpen_policy::{Access, Effect, Plan, Rule, Rules, resolve};

use super::sbpl::Action::{Allow, Conceal, Deny};
use super::sbpl::{Profile, escaped};
use crate::Error;

const READING: &str = "file-read* file-clone process-exec";
const WRITING: &str = "file-write* file-link";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Open,
    OpenButForGit,
    Shut,
}

pub fn write(profile: &mut Profile, plan: &Plan) -> Result<(), Error> {
    let mut files = Files { profile, rules: &plan.rules };
    files.profile.heading("Reading. The loader lists the root, and realpath looks at each folder and link on its way.");
    files.profile.text += "(allow file-read* (literal \"/\"))\n";
    files.tree(Access::Read, READING)?;
    files.profile.rule(Allow, "file-read-metadata", &["(vnode-type DIRECTORY SYMLINK)".into()]);
    let listed = listed_parents(plan).map(|folder| files.profile.path("literal", folder));
    let listed = listed.collect::<Result<Vec<_>, _>>()?;
    files.profile.rule(Allow, "file-read-data", &listed);
    // Git stops at a config that it may not read, and goes on without one that is missing.
    let configs = plan.git_configs.iter().map(Path::new).filter(|file| !plan.rules.allows(Access::Read, file));
    let configs = configs.map(|file| files.profile.path("literal", file)).collect::<Result<Vec<_>, _>>()?;
    files.profile.rule(Conceal, READING, &configs);
    files.profile.heading("Writing");
    files.tree(Access::Write, WRITING)?;
    let devices = plan.rules.literal().filter(|rule| rule.effect == Effect::Device);
    let devices = devices.map(|rule| files.profile.path("subpath", &rule.path)).collect::<Result<Vec<_>, _>>()?;
    files.profile.rule(Allow, "file-ioctl", &devices);
    files.profile.heading("Rules follow paths, so the folders on the way to one can't be moved, replaced or cloned.");
    files.pins()
}

/// It shows the names in the home's top folder, so it is only for those who have a tool that needs it.
fn listed_parents(plan: &Plan) -> impl Iterator<Item = &Path> {
    let folders = plan.env.get(std::ffi::OsStr::new("PATH")).into_iter().flat_map(std::env::split_paths);
    let programs = folders.flat_map(|folder| MACOS_PARENT_LISTERS.iter().map(move |name| folder.join(name)));
    let mut installed = programs.filter(|program| program.is_absolute() && program.is_file());
    let is_needed = installed.any(|program| !plan.rules.allows(Access::Write, &resolve(&program).path));
    let is_merely_private = |folder: &&Path| plan.rules.decide(Access::Read, folder).0.is_none();
    plan.workspace.ancestors().filter(move |folder| is_needed && folder.parent().is_some()).filter(is_merely_private)
}

struct Files<'a> {
    profile: &'a mut Profile,
    rules: &'a Rules,
}

impl Files<'_> {
    fn state(&self, access: Access, path: &Path) -> State {
        match self.rules.decide(access, path) {
            (Some(rule), true) if access == Access::Write && rule.has_git_guard_by_name() => State::OpenButForGit,
            (_, true) => State::Open,
            (_, false) => State::Shut,
        }
    }

    /// Only the paths at which the verdict changes are written: a long profile is slow to compile.
    fn tree(&mut self, access: Access, operations: &str) -> Result<(), Error> {
        let mut levels: BTreeMap<(usize, State), BTreeSet<&Path>> = BTreeMap::new();
        for Rule { path, .. } in self.rules.literal() {
            let state = self.state(access, path);
            if state != path.parent().map_or(State::Shut, |folder| self.state(access, folder)) {
                levels.entry((path.components().count(), state)).or_default().insert(path);
            }
        }
        for ((_, state), paths) in levels {
            let mut filters = Vec::new();
            for path in paths {
                filters.push(self.profile.path("subpath", path)?);
                if state == State::Shut {
                    filters.push(self.in_any_case(path, b"(/|$)"));
                }
            }
            self.profile.rule(if state == State::Shut { Deny } else { Allow }, operations, &filters);
            if state == State::OpenButForGit {
                let git = git_expressions().map(|expression| self.profile.regex(&expression)).join("\n    ");
                let both = format!("(require-all (require-any {})\n   (require-any\n    {git}))", filters.join(" "));
                self.profile.rule(Deny, operations, &[both]);
            }
        }
        let patterns =
            self.rules.patterns().iter().filter(|rule| rule.effect == Effect::Hide || access == Access::Write);
        let filters: Vec<_> = patterns.map(|rule| self.in_any_case(&rule.path, &pattern_expression(rule))).collect();
        self.profile.rule(Deny, operations, &filters);
        Ok(())
    }

    /// A name that doesn't exist yet reaches Seatbelt as the command spelled it, and the volume takes any spelling.
    /// The granted folder around it does exist, and is left as it is.
    fn in_any_case(&mut self, path: &Path, end: &[u8]) -> String {
        let grants = self.rules.around(path).filter(|rule| rule.effect.shows_host() && path.starts_with(&rule.path));
        let granted = grants.map(|rule| rule.path.components().count()).next().unwrap_or_default();
        let mut expression = b"^".to_vec();
        for (depth, name) in path.iter().enumerate().skip(1) {
            expression.push(b'/');
            expression.extend(escaped(name.as_encoded_bytes(), depth >= granted));
        }
        self.profile.regex(&[&expression, end].concat())
    }

    fn pins(&mut self) -> Result<(), Error> {
        let rules = self.rules;
        // Each path is the first to be pinned on its way up, and has what is hidden in it if the flag says so.
        let mut starts: Vec<(PathBuf, bool)> = Vec::new();
        for rule in rules.literal() {
            match rule.effect {
                Effect::Write | Effect::Scratch => starts.push((rule.path.clone(), false)),
                Effect::Protect | Effect::Hide | Effect::Closed => {
                    starts.extend(rule.path.parent().map(|folder| (folder.into(), rule.effect != Effect::Protect)));
                }
                _ => {}
            }
        }
        for rule in rules.patterns() {
            let hides = rule.effect == Effect::Hide;
            starts.push((rule.path.clone(), hides));
            if let Some(progress) = rules.progress(rule, &rule.path) {
                progress.search(&rule.path, &mut |found| {
                    starts.extend(found.parent().map(|folder| (folder.into(), hides)));
                    false
                });
            }
        }
        let on_the_way = |access, only_hiding: bool| -> BTreeSet<&Path> {
            let folders =
                starts.iter().filter(|(_, hides)| *hides || !only_hiding).flat_map(|(path, _)| path.ancestors());
            folders.filter(|folder| folder.parent().is_some() && rules.allows(access, folder)).collect()
        };
        for (operations, folders) in [
            ("file-write-create file-write-unlink", on_the_way(Access::Write, false)),
            ("file-clone", on_the_way(Access::Read, true)),
        ] {
            let mut filters = Vec::new();
            for folder in folders {
                filters.push(self.profile.path("literal", folder)?);
                if rules.around(folder).all(|rule| rule.path != folder) {
                    filters.push(self.in_any_case(folder, b"$"));
                }
            }
            self.profile.rule(Deny, operations, &filters);
        }
        Ok(())
    }
}

/// What follows the rule's plain path. `.` might not match a newline, so none is used.
fn pattern_expression(rule: &Rule) -> Vec<u8> {
    let name = |name: &[u8]| match name {
        b"**" => b"(/[^/]+)*".to_vec(),
        _ => {
            let pieces: Vec<_> = name.split(|&byte| byte == b'*').map(|piece| escaped(piece, true)).collect();
            [b"/".to_vec(), pieces.join(&b"[^/]*"[..])].concat()
        }
    };
    rule.pattern.iter().flat_map(|pattern| pattern.names()).flat_map(name).chain(*b"(/|$)").collect()
}

/// One for any git folder's hooks and config, and one for a git folder's own entry.
fn git_expressions() -> [Vec<u8>; 2] {
    let any_of = |names: &[&str]| {
        let names: Vec<_> = names.iter().map(|name| escaped(name.as_bytes(), true)).collect();
        format!("({})", String::from_utf8_lossy(&names.join(&b'|')))
    };
    let (git, nest, guarded) = (any_of(&[".git"]), any_of(&NESTS), any_of(&GUARDED));
    [format!("/{git}(/{nest}(/[^/]+)*)?/{guarded}(/|$)"), format!("/{git}(/{nest}(/[^/]+)?)?$")].map(Into::into)
}
