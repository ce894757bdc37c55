//! An undo that a sandbox asks for may do only what its commands could. Otherwise a command could write a hook where
//! it is harmless, remove it, and have it brought back once that place runs it.

use std::path::Path;

use sandpen_history::Intent;
use sandpen_policy::dotenv::{self, StandIns};
use sandpen_policy::files::{read_limited, read_small};
use sandpen_policy::guard::{Guard, completes_git_folder};
use sandpen_policy::{Access, Arrival, Cause, Checker, Plan};

pub struct Permit<'a> {
    plan: &'a Plan,
    checker: Checker<'a>,
    dotenvs: StandIns,
    /// Some of the sandbox's processes are running.
    is_watched: bool,
}

fn vet(guard: &Guard, place: &Path, content: &Path) -> Option<Cause> {
    // A command may still hold the files of a folder that was not guarded, and only the broker can replace them.
    let holds_judged = sandpen_policy::guard::judged_files().any(|(name, _)| content.join(name).exists());
    let is_new = !sandpen_policy::git::is_git_folder(content);
    let refusal = guard.refuses_folder(place, content).or((holds_judged && is_new).then(|| "a new repository".into()));
    refusal.map(|what| Cause::git(&what))
}

impl<'a> Permit<'a> {
    pub fn new(plan: &'a Plan, is_watched: bool) -> Self {
        Self { plan, checker: Checker::new(plan, None), dotenvs: plan.stand_ins(plan.dotenv_notes()), is_watched }
    }

    pub fn judge(&mut self, intent: Intent) -> Result<(), String> {
        let refusal = match intent {
            Intent::Link(from, to) | Intent::Move(from, to) if self.brings_secrets_into_sight(from, to) => {
                Some(Cause::fixed("a .env file would get a name under which its secrets show"))
            }
            Intent::Write { path, .. }
                if self.is_watched
                    && self.dotenvs.notes.files.contains(path)
                    && !dotenv::is_granted(self.plan, path) =>
            {
                Some(Cause::fixed(
                    "a process that is still running could read the secrets of this .env file as it comes back",
                ))
            }
            Intent::Remove(path) => self.leaving(path),
            Intent::MakeFolder(path) => self.arriving(path, Arrival::NewFolder),
            Intent::MakeLink(path, target) => self.arriving(path, Arrival::Link(target)),
            Intent::Write { path, content, mode } => self.writing(path, content, mode),
            Intent::Link(from, to) => self.changing(from).or_else(|| self.arriving(to, Arrival::File)),
            Intent::Move(from, to) => self.changing(from).or_else(|| match from.read_link() {
                Ok(target) => self.arriving(to, Arrival::Link(&target)),
                _ if from.is_dir() => {
                    self.checker.refuses_to_move(from).or_else(|| self.arriving(to, Arrival::Folder(from)))
                }
                _ => self.arriving(to, Arrival::File),
            }),
            Intent::Alter(path) if path.is_dir() && self.leaving(path).is_none() => None,
            Intent::Alter(path) => self.changing(path),
        };
        refusal.map_or(Ok(()), |cause| Err(format!("{}; only the user can undo that, with `sandpen undo`", cause.rule)))
    }

    fn brings_secrets_into_sight(&mut self, from: &Path, to: &Path) -> bool {
        let notes = &mut self.dotenvs.notes;
        if from.is_dir() {
            return !notes.add_move(self.plan, from, to);
        }
        let has_secrets = self.plan.may_hide_values_in(notes, from)
            && read_small(from).map_or(from.is_file(), |real| self.dotenvs.shown(from, &real).is_some());
        has_secrets && !(dotenv::is_named(to) && self.dotenvs.notes.add_file(to).is_ok())
    }

    /// A private folder has no history, but the host's folder at its path may have had.
    fn outside(&self, path: &Path) -> Option<Cause> {
        let rule = self.plan.rules.around(path).find(|rule| rule.effect.writable());
        rule.is_none_or(|rule| rule.effect.is_private()).then(|| Cause::fixed("outside the writable folders"))
    }

    fn changing(&mut self, path: &Path) -> Option<Cause> {
        let verdict = self.checker.verdict(Access::Write, path);
        self.outside(path).or_else(|| (!verdict.allowed).then(|| verdict.cause(Access::Write, path)))
    }

    fn leaving(&mut self, path: &Path) -> Option<Cause> {
        let verdict = self.checker.verdict(Access::Write, path);
        self.outside(path).or_else(|| (!verdict.removable()).then(|| verdict.cause(Access::Write, path)))
    }

    fn arriving(&mut self, path: &Path, arrival: Arrival) -> Option<Cause> {
        let verdict = self.checker.verdict(Access::Write, path);
        let refusal = self.outside(path).or_else(|| self.checker.refuses_arrival(&verdict, path, arrival, vet));
        let completed = completes_git_folder(path);
        if completed.is_some()
            || sandpen_policy::git::is_dot_git(path)
            || matches!(arrival, Arrival::Folder(_) | Arrival::Link(_))
        {
            self.checker.guard.forget();
        }
        refusal.or_else(|| vet(&self.checker.guard, completed?, completed?))
    }

    fn writing(&mut self, path: &Path, content: Option<&std::fs::File>, mode: u32) -> Option<Cause> {
        let is_plain = mode & 0o170_511 == 0o100_400;
        let Some(part) = self.checker.verdict(Access::Write, path).part.filter(|_| is_plain) else {
            return self.arriving(path, Arrival::File);
        };
        let Ok(new) = content.map_or(Ok(Vec::new()), read_limited) else { return self.changing(path) };
        let accepted = self.checker.guard.accept(&part, path, &read_small(path).unwrap_or_default(), &new);
        self.checker.guard.forget();
        match accepted {
            // It would be written as it is, and not as the guard has mended it.
            Ok(stored) if stored != new || completes_git_folder(path).is_some() => self.changing(path),
            accepted => accepted.err(),
        }
    }
}
