//! The guards that go by more than a path's rule: which paths decide what git, an agent or an editor runs on the host,
//! and what may be put there. See docs/git.md and docs/settings.md.

mod absent;
mod arrival;
mod git;
mod keys;
mod programs;
mod references;
pub mod settings;
pub mod stock;
mod survey;
pub mod unguarded;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;

use self::absent::Absent;
pub use self::git::{COMMON_DIR, completes_git_folder, folder_at_stake, judged_files};
pub use self::programs::Program;
use self::settings::Settings;
use self::survey::Survey;
use crate::files::read_small;
use crate::git::{Checkout, Steps, is_dot_git};
use crate::sources::Consult;
use crate::{Access, Cause, Effect, Plan, Rule};

/// What a guarded path is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Config,
    /// An entry named `.git` that is no folder.
    Pointer,
    CommonDir,
    /// Any of these, known by its name alone: see `git::by_name`.
    Named,
    /// A hooks folder, what is in it, or a file that a config includes.
    /// `original` is a file that it may be a copy of: the main checkout's for a linked worktree, or the user's template.
    Runs {
        original: Option<PathBuf>,
    },
    Steps(Steps),
    Settings(Settings),
}

pub struct Guard<'a> {
    plan: &'a Plan,
    /// What the checkouts around each folder run.
    known: HashMap<OsString, git::Runs>,
    since: Instant,
    survey: Survey<'a>,
    pub absent: Absent,
}

/// Where `path` is once the folder `from` has moved `to`.
pub fn moved(path: &Path, from: &Path, to: &Path) -> PathBuf {
    path.strip_prefix(from).map_or_else(|_| path.into(), |rest| to.iter().chain(rest).collect())
}

impl<'a> Guard<'a> {
    /// `notes` is a folder in which to keep what was slow to find out.
    pub fn new(plan: &'a Plan, notes: Option<&Path>) -> Self {
        Self {
            plan,
            known: HashMap::new(),
            since: Instant::now(),
            survey: Survey::new(plan, notes),
            absent: Absent::new(notes),
        }
    }

    /// To be called when a checkout has come or changed.
    pub fn forget(&mut self) {
        self.known.clear();
        self.since = Instant::now();
    }

    /// To be called before a command starts, which must be held to all that the host has changed by then.
    pub fn begin_anew(&mut self) {
        self.forget();
        self.survey.begin_anew();
    }

    /// To be called when the git folder `git` has come, or it or a pointer of that name has changed.
    pub fn note_git_folder(&mut self, git: &Path) {
        self.forget();
        let users =
            self.survey.known.iter().filter(|(_, found)| found.git.as_deref().is_some_and(|at| at.starts_with(git)));
        let mut tops: Vec<_> = users.map(|(top, _)| top.clone()).collect();
        tops.push(git.parent().filter(|_| is_dot_git(git)).unwrap_or(git).into());
        tops.iter().for_each(|top| self.survey.note(top));
    }

    /// To be called when a folder or a link has moved.
    pub fn note_move(&mut self, from: &Path, to: &Path) {
        self.forget();
        self.survey.note_move(from, to);
        let is_used = |git: &Path| git.starts_with(to);
        if is_dot_git(to) || self.survey.known.values().any(|found| found.git.as_deref().is_some_and(is_used)) {
            self.note_git_folder(to);
        }
    }

    /// To be called when a link has come among a project's settings.
    pub fn note_settings(&mut self, project: &Path) {
        self.survey.note(project);
    }

    /// What `path` is, and the guarded path that it is or lies in. `rule` is the one that lets it be written.
    pub fn classify(&mut self, path: &Path, rule: &Rule) -> Option<(Part, PathBuf)> {
        let part = |settings: Settings| (Part::Settings(settings.clone()), settings.top);
        // A cache is no project: nobody starts an agent there, and no checkout keeps its hooks there.
        if rule.effect != Effect::Write {
            let of_repository = settings::around(path, &rule.path).filter(Settings::are_a_repositorys);
            return of_repository.map(part).or_else(|| self.classify_for_git(path));
        }
        self.survey.prepare_for(path);
        settings::around(path, &rule.path).map(part).or_else(|| self.classify_for_git(path)).or_else(|| {
            let holds = |top: &&PathBuf| self.plan.rules.within(path, top);
            self.survey.known.iter().find_map(|(project, found)| match found.runs.iter().find(holds) {
                Some(top) => Some((Part::Runs { original: None }, top.clone())),
                None => {
                    Some(part(Settings { project: project.clone(), top: found.settings.iter().find(holds)?.clone() }))
                }
            })
        })
    }

    /// What to store if the command gives the guarded file `path` this content, or why it may not.
    pub fn accept(&self, part: &Part, path: &Path, old: &[u8], new: &[u8]) -> Result<Vec<u8>, Cause> {
        let Part::Settings(settings) = part else {
            return self.accept_for_git(part, path, old, new).map_err(|what| Cause::git(&what));
        };
        let has_keys = settings.are_judged_by_keys(path);
        let follows = |old: &[u8]| old == new || has_keys && settings.unsafe_change(path, old, new).is_none();
        let is_copy = || self.originals(settings, path).any(|it| read_small(&it).is_ok_and(|text| follows(&text)));
        let is_back = || self.absent.had(path, new) || self.absent.last_content(path).is_some_and(follows);
        // What the workspace's own hold now may be restrictions that no other version has.
        let may_be_dropped = old.is_empty() || !self.plan.workspace.starts_with(&settings.project);
        if follows(old) || settings::runs_nothing(path, new) || may_be_dropped && (is_copy() || is_back()) {
            return Ok(new.into());
        }
        let cause = Cause::settings(settings, path);
        let old = self.absent.last_content(path).filter(|_| old.is_empty()).unwrap_or(old);
        Err(match settings.unsafe_change(path, old, new).filter(|_| has_keys) {
            Some(what) => Cause { rule: format!("{what}, in {}", cause.rule), ..cause },
            None => cause,
        })
    }

    /// Whether a link among settings is a copy of one of the user's own, and leads to nothing that was put there first.
    pub fn is_copied_link(&self, settings: &Settings, path: &Path, target: &Path) -> bool {
        let found = crate::resolve(&path.with_file_name(target));
        let is_guarded = found.path.starts_with(&settings.project)
            && (!found.exists() || settings::around(&found.path, &settings.project).is_some());
        is_guarded
            && self
                .originals(settings, path)
                .any(|original| original.consult().read_link().is_ok_and(|it| it == target))
    }

    /// The user's own settings that `path` may be a copy of: those at its place in the checkout that its own came from.
    pub fn originals(&self, settings: &Settings, path: &Path) -> impl Iterator<Item = PathBuf> {
        let checkout = settings.project.ancestors().find_map(Checkout::at);
        let tops = checkout.iter().flat_map(|checkout| {
            let main = checkout.common.parent().filter(|_| is_dot_git(&checkout.common));
            main.into_iter().chain([&*self.plan.workspace]).map(|top| moved(path, &checkout.top, top))
        });
        let is_linked = |original: &Path| {
            self.survey.known.values().flat_map(|found| &found.settings).any(|top| original.starts_with(top))
        };
        let is_guarded = |original: &PathBuf| {
            let is_plain = original.parent().is_some_and(|folder| crate::resolve(folder).path == folder);
            let is_users = match self.plan.rules.decide(Access::Write, original) {
                (Some(rule), true) => {
                    // A project below the workspace may be anyone's.
                    rule.effect == Effect::Write
                        && settings.project != self.plan.workspace
                        && (settings::around(original, &rule.path).is_some() || is_linked(original))
                }
                _ => true,
            };
            original != path && is_plain && is_users && self.plan.rules.allows(Access::Read, original)
        };
        tops.filter(is_guarded).collect::<Vec<_>>().into_iter()
    }
}
