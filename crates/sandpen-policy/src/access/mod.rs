//! The one verdict on a file access, behind the broker and `why`. It reads the plan and the files, and changes nothing.

pub mod denial;
pub mod describe;
mod fix;
pub mod sign;
mod ways;
pub mod why;

use std::path::Path;
use std::sync::LazyLock;

use crate::files::present;
use crate::git::{by_name, is_dot_git};
use crate::guard::{Guard, Part, settings};
use crate::{Access, BUILT_IN, Backend, Cause, Effect, Found, PROJECT_FILE, Plan, Reason, Rule};

/// Another project's policy, whose restrictions an edit would lift. A new one can only restrict, so it may be made.
static OTHER_POLICY: LazyLock<Rule> =
    LazyLock::new(|| Rule::built_in(PROJECT_FILE.into(), Found::File, Effect::Protect, Reason::Own));

pub struct Checker<'a> {
    plan: &'a Plan,
    pub guard: Guard<'a>,
}

#[derive(Clone, Debug)]
pub struct Verdict<'a> {
    pub allowed: bool,
    pub rule: Option<&'a Rule>,
    /// Present if a guard alone stands in the way, so that judged content may still go there.
    pub part: Option<Part>,
    /// It may be replaced, but not removed.
    kept: bool,
}

/// What is about to get a name.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival<'a> {
    File,
    /// To this target.
    Link(&'a Path),
    NewFolder,
    /// With what is in it, from this path.
    Folder(&'a Path),
}

impl<'a> Checker<'a> {
    /// `notes` is a folder in which to keep what was slow to find out.
    pub fn new(plan: &'a Plan, notes: Option<&Path>) -> Self {
        Self { plan, guard: Guard::new(plan, notes) }
    }

    /// `path` is a real path, but for its last name where the access is to the entry itself.
    pub fn verdict(&mut self, access: Access, path: &Path) -> Verdict<'a> {
        let rules = &self.plan.rules;
        let (rule, allowed) = rules.decide(access, path);
        let is_assistants = |rule: &Rule| (rule.effect, rule.reason) == (Effect::Write, Reason::Assistant);
        let is_policy = access == Access::Write && self.plan.broker && path.ends_with(PROJECT_FILE);
        if is_policy && self.plan.backend != Backend::Seatbelt && rule.is_some_and(is_assistants) && present(path) {
            return Verdict { allowed: false, rule: Some(&OTHER_POLICY), part: None, kept: true };
        }
        if self.plan.backend == Backend::Seatbelt {
            let git = rule.filter(|rule| access == Access::Write && rule.has_git_guard_by_name());
            let git = git.and_then(|_| by_name::classify(path));
            return Verdict { allowed: allowed && git.is_none(), rule, part: git, kept: false };
        }
        let part = rule.filter(|_| access == Access::Write && self.plan.broker).and_then(|rule| match rule.reason {
            reason if reason.is_gits() => {
                let otherwise =
                    rules.around(path).find(|rule| !rule.reason.is_gits() && rule.effect != Effect::Read)?;
                let part = if reason == Reason::GitHooks { Part::Runs { original: None } } else { Part::Config };
                (otherwise.effect == Effect::Write).then_some(part)
            }
            _ if rule.is_guarded() => {
                let (part, guarded) = self.guard.classify(path, rule)?;
                let lifted = rule.reason == Reason::Asked && rules.within(&rule.path, &guarded);
                (!lifted).then_some(part)
            }
            _ => None,
        });
        // `git gc` locks the HEAD of every worktree, and rewrites its log.
        let upkeep = rule.is_some_and(|rule| {
            rule.reason == Reason::OtherWorktree && self.plan.broker && {
                let is_one_of = |names: &[&str]| names.iter().any(|name| path == rule.path.join(name));
                is_one_of(&["HEAD.lock", "logs/HEAD.lock", "logs/HEAD"])
                    && rule.path.parent().is_some_and(|all| rules.writes_through(all))
            }
        });
        // They may hold the user's own restrictions on an agent.
        let is_workspaces = matches!(&part, Some(Part::Settings(it)) if self.plan.workspace.starts_with(&it.project));
        let kept = upkeep && path.ends_with("HEAD") || is_workspaces;
        Verdict { allowed: allowed && part.is_none() || upkeep, rule, part, kept }
    }

    /// Why `arrival` may not take the name `path`, given the verdict on writing there. A folder that would become a git
    /// folder goes to `vet`, with the path that it has now.
    pub fn refuses_arrival(
        &mut self,
        verdict: &Verdict,
        path: &Path,
        arrival: Arrival,
        vet: impl FnOnce(&Guard, &Path, &Path) -> Option<Cause>,
    ) -> Option<Cause> {
        let (rules, guard) = (&self.plan.rules, &mut self.guard);
        let guarded = verdict.rule.filter(|rule| rule.is_guarded() && (rule.path != path || rule.layer == BUILT_IN));
        let refusal = match (arrival, &verdict.part) {
            (Arrival::NewFolder, Some(Part::Pointer)) => guard.refuses_folder(path, path).map(|what| Cause::git(&what)),
            // An empty folder runs nothing.
            (Arrival::NewFolder, Some(Part::Runs { .. } | Part::Settings(_))) => None,
            (Arrival::Folder(content), None | Some(Part::Pointer)) if guarded.is_some() && is_dot_git(path) => {
                vet(guard, path, content)
            }
            _ => (!verdict.allowed).then(|| verdict.cause(Access::Write, path)),
        };
        refusal.or_else(|| match arrival {
            Arrival::Link(target) => {
                rules.upset_by_link(path).map(Cause::of).or_else(|| guard.refuses_link(path, target, guarded?))
            }
            Arrival::Folder(content) => {
                let upset = rules.upset_by_folder(path, content);
                upset.map(Cause::of).or_else(|| guard.refuses_move(path, content, guarded?))
            }
            Arrival::File | Arrival::NewFolder => None,
        })
    }

    /// Why the folder at `path` may not leave its place with what is in it.
    pub fn refuses_to_move(&self, path: &Path) -> Option<Cause> {
        let Plan { rules, workspace, .. } = self.plan;
        let is_asked = || rules.around(path).any(|rule| rule.path == path && rule.effect == Effect::Write);
        let own_settings = || settings::supplied(path, Some(path)).filter(|it| it.project == *workspace && !is_asked());
        rules.upset_by_folder(path, path).map(Cause::of).or_else(|| own_settings().map(|it| Cause::settings(&it, path)))
    }
}

impl Rule {
    /// Whether the guard by name holds where this rule decides a write. A grant of a guarded path lifts it.
    pub fn has_git_guard_by_name(&self) -> bool {
        self.effect == Effect::Write && !(self.reason == Reason::Asked && by_name::is_guarded(&self.path))
    }
}

impl Verdict<'_> {
    /// Whether the entry may be taken away. That plants nothing, so other checkouts than the workspace's can be deleted.
    pub fn removable(&self) -> bool {
        let is_anothers = |rule: &Rule| rule.is_guarded() || rule.reason == Reason::GitToken && self.part.is_some();
        !self.kept && (self.allowed || self.rule.is_some_and(is_anothers))
    }

    pub fn is_private(&self) -> bool {
        self.rule.is_some_and(|rule| rule.effect.is_private())
    }

    /// What was made under one of the two has not been judged for the other, so it must be copied, not moved or linked.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        let is_guarded = |verdict: &Self| verdict.rule.is_some_and(Rule::is_guarded);
        self.is_private() != other.is_private() || self.is_private() && is_guarded(self) != is_guarded(other)
    }

    pub fn cause(&self, access: Access, path: &Path) -> Cause {
        match (self.rule, &self.part) {
            (_, Some(Part::Settings(settings))) => Cause::settings(settings, path),
            (_, Some(Part::Steps(_))) => {
                Cause::git("the steps of a rebase or cherry-pick may be continued on the host")
            }
            (_, Some(Part::Config)) => {
                Cause::git("its config changes only through `git config`, and only in safe keys")
            }
            (_, Some(Part::Runs { .. })) => {
                Cause::git("hooks, and files that git's config includes, run outside the sandbox")
            }
            (_, Some(Part::Named)) => {
                Cause::git("a git folder and its config change only through `git`, and its hooks not at all")
            }
            (_, Some(_)) => Cause::git("this file tells git where its hooks and config are"),
            (Some(rule), None) if self.allowed || rule.effect.denies() => Cause::of(rule),
            (_, None) => {
                let rule = match access {
                    Access::Read => "outside the readable folders",
                    Access::Write => "outside the writable folders",
                    Access::Connect => "a socket of the host",
                };
                Cause { grantable: true, ..Cause::fixed(rule) }
            }
        }
    }
}
