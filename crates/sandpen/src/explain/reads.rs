//! Guesses which of the host's files a failed command missed: those that it names, and those that the project leads to.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use sandpen_policy::catalog::{PLAIN_PROGRAMS, TEXT_PROGRAMS};
use sandpen_policy::files::children;
use sandpen_policy::pattern::wildcard;
use sandpen_policy::words::{Simple, pieces};
use sandpen_policy::{Access, Cause, Effect, Found, Plan, Reason, resolve};

use super::Begun;
use super::search::{self, Lead};
use crate::{Denial, Hint, HintKind};

const MOST_HINTS: usize = 5;
const MOST_PATHS: usize = 2000;
const MOST_SCRIPTS: usize = 8;

pub struct Reads<'a> {
    plan: &'a Plan,
    denials: &'a [Denial],
    has_entry: &'a dyn Fn(&Path) -> bool,
    tried: HashSet<PathBuf>,
    /// The real paths that have a hint.
    told: Vec<PathBuf>,
    pub hints: Vec<Hint>,
}

impl<'a> Reads<'a> {
    pub fn new(plan: &'a Plan, denials: &'a [Denial], has_entry: &'a dyn Fn(&Path) -> bool) -> Self {
        Self { plan, denials, has_entry, tried: HashSet::new(), told: Vec::new(), hints: Vec::new() }
    }

    /// A failure that `is_explained` already gets no guess that rests on a link or a manifest being there.
    pub fn look_at(&mut self, commands: &[Simple], begun: &Begun, is_explained: bool) {
        let (mut cwd, mut scripts, mut may_follow_leads) = (begun.cwd.clone(), Vec::new(), false);
        for command in commands {
            let is_among = |names: &[&str]| command.program().is_none_or(|name| names.contains(&name));
            let is_plain = is_among(PLAIN_PROGRAMS) || is_among(TEXT_PROGRAMS);
            may_follow_leads |= !is_plain;
            command.outputs.iter().for_each(|word| self.check_output(&self.plan.path_named(word, &cwd)));
            let words = command.words.iter().filter(|_| command.program().is_none() || !is_among(TEXT_PROGRAMS));
            for word in words.flat_map(|word| [word.as_str()].into_iter().chain(pieces(word))).take(MOST_PATHS) {
                let path = self.plan.path_named(word, &cwd);
                if !is_plain && scripts.len() < MOST_SCRIPTS && path.is_file() {
                    scripts.push((path.clone(), cwd.clone()));
                }
                matches_of(path).iter().for_each(|path| self.check(path, "which the command names"));
            }
            if command.program() == Some("git") {
                self.check_checkout(&cwd);
            }
            if let ([_, .., folder], Some("cd" | "pushd")) = (command.call(), command.program()) {
                cwd = resolve(&self.plan.path_named(folder, &cwd)).path;
            }
        }
        if !self.hints.is_empty() || !may_follow_leads {
            return;
        }
        scripts.iter().for_each(|(script, cwd)| self.check_text(script, cwd));
        let is_explained = is_explained || !self.hints.is_empty();
        for lead in search::leads(self.plan, &cwd, begun.at, !is_explained) {
            match lead {
                Lead::Link(link) => self.check(&link, &format!("which {} leads to", self.short(&link))),
                Lead::Manifest(file) => self.check_text(&file, file.parent().unwrap_or(&file)),
            }
        }
    }

    fn check_checkout(&mut self, cwd: &Path) {
        self.plan.named_to_git(cwd).iter().for_each(|(path, origin)| self.check(path, origin));
        for file in self.plan.cut_includes(cwd) {
            if self.hints.len() < MOST_HINTS && self.tried.insert(file.clone()) {
                let (shown, fix) = (file.display(), self.grant(Access::Read, &file));
                let fix = fix.filter(|_| self.plan.rules.allows(Access::Read, &file));
                let text = format!("git gets only a part of {shown}, which its config includes");
                self.hints.push(Hint { fix, ..Hint::new(HintKind::Read, shown.to_string(), text) });
            }
        }
    }

    fn check_text(&mut self, file: &Path, from: &Path) {
        let (text, origin) = (search::text_of(self.plan, file), format!("which {} names", self.short(file)));
        // `/home` and the like are more often a web page's path.
        let leads_out = |word: &&str| {
            word.starts_with("../")
                || word.starts_with(['/', '~', '$']) && word.get(1..).is_some_and(|it| it.contains('/'))
        };
        let is_comment = |line: &&str| ["#", "//", "/*", "* "].iter().any(|mark| line.trim_start().starts_with(mark));
        let lines = text.trim_start_matches("#!").lines().filter(|line| !is_comment(line));
        for word in lines.flat_map(pieces).filter(leads_out) {
            self.check(&self.plan.path_named(word, from), &origin);
        }
    }

    fn check(&mut self, path: &Path, origin: &str) {
        let is_own =
            ["/proc", "/dev/fd", "/dev/stdin", "/dev/stdout", "/dev/stderr"].iter().any(|it| path.starts_with(it));
        if is_own || self.hints.len() == MOST_HINTS || self.tried.len() == MOST_PATHS || !self.tried.insert(path.into())
        {
            return;
        }
        let (plan, found) = (self.plan, resolve(path));
        let real = &found.path;
        // The folders on the way to the workspace are there.
        let is_way = plan.workspace.starts_with(real) && *real != plan.workspace || plan.home.starts_with(real);
        let is_told = self.told.iter().any(|told| real.starts_with(told))
            || self.denials.iter().any(|denial| !denial.harmless && [real, path].contains(&Path::new(&denial.target)));
        if !found.exists() || is_way || is_told || !user_may_read(real) {
            return;
        }
        let named = plan.way_by_absent_link(&found);
        let way = named.as_ref().unwrap_or(real);
        let is_hidden = plan.rules.decide(Access::Read, real).0.is_some_and(|rule| rule.effect == Effect::Hide);
        let (rule, fix) = match self.covering(way).or_else(|| self.covering(real)) {
            Some(_) if is_hidden => (plan.why(Access::Read, real).rule, None),
            Some(own) if own == real || (self.has_entry)(way) => return,
            Some(own) => (format!("the sandbox has its own {}", own.display()), self.grant(Access::Read, way)),
            None => match plan.why(Access::Read, path) {
                answer if answer.allowed => return,
                answer => (answer.rule, answer.fix),
            },
        };
        let shown = if plan.rules.allows(Access::Read, real) { way } else { real };
        let text = format!("the sandbox can't read {}, {origin}: {rule}", shown.display());
        self.hints.push(Hint { fix, ..Hint::new(HintKind::Read, shown.display().to_string(), text) });
        self.told.push(found.path);
    }

    /// A write to a folder of the host's that one of the sandbox's own covers fails as if the folder were missing.
    fn check_output(&mut self, path: &Path) {
        let found = resolve(path.parent().unwrap_or(path));
        let own = self.covering(&found.path).filter(|own| *own != found.path && found.found == Found::Folder);
        if let Some(own) = own.filter(|_| self.hints.len() < MOST_HINTS && !(self.has_entry)(&found.path)) {
            let (folder, fix) = (found.path.display(), self.grant(Access::Write, &found.path));
            let text = format!("the sandbox has no {folder} to write in: it has its own {}", own.display());
            self.hints.push(Hint { fix, ..Hint::new(HintKind::Write, folder.to_string(), text) });
        }
    }

    /// The folder of the sandbox's own that lies over this path of the host's.
    fn covering(&self, path: &Path) -> Option<&'a Path> {
        let rule = self.plan.rules.decide(Access::Read, path).0?;
        let stands_in = (rule.effect, rule.reason) == (Effect::Closed, Reason::Private) && rule.path == path;
        (stands_in || matches!(rule.effect, Effect::Temp | Effect::Private)).then_some(&rule.path)
    }

    fn grant(&self, access: Access, path: &Path) -> Option<Vec<String>> {
        self.plan.fix(&Cause { grantable: true, ..Cause::fixed("") }, access, path, false)
    }

    fn short(&self, path: &Path) -> String {
        path.strip_prefix(&self.plan.workspace).unwrap_or(path).components().collect::<PathBuf>().display().to_string()
    }
}

/// For a path with `*` in its last name, the folder and the first matches.
fn matches_of(path: PathBuf) -> Vec<PathBuf> {
    let pattern = path.file_name().map(|name| name.as_encoded_bytes()).filter(|name| name.contains(&b'*'));
    let Some((pattern, folder)) = pattern.zip(path.parent()) else { return vec![path] };
    let fits = |file: &PathBuf| wildcard(pattern, file.file_name().unwrap_or_default().as_encoded_bytes(), false);
    let found: Vec<_> = children(folder).into_iter().filter(fits).take(MOST_HINTS).collect();
    found.first().map(|_| folder.to_owned()).into_iter().chain(found).collect()
}

fn user_may_read(path: &Path) -> bool {
    #[cfg(unix)]
    return rustix::fs::access(path, rustix::fs::Access::READ_OK).is_ok();
    #[cfg(not(unix))]
    path.exists()
}
