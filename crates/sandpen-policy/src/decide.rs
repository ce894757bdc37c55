//! The one verdict on a file access, behind the broker, `why` and the report.

use std::ffi::OsString;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::files::present;
use crate::git::by_name;
use crate::guard::settings::Settings;
use crate::guard::{Guard, Part};
use crate::rules::BUILT_IN;
use crate::{Access, Backend, Effect, Found, PROJECT_FILE, Plan, Reason, Rule};

const SETTINGS: &str = "settings that decide what an agent, an editor or a tool runs on the host";

/// Another project's policy, whose restrictions an edit would lift. A new one can only restrict, so it may be made.
static OTHER_POLICY: LazyLock<Rule> =
    LazyLock::new(|| Rule::built_in(PROJECT_FILE.into(), Found::File, Effect::Protect, Reason::Own));

pub struct Judge<'a> {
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

/// A verdict in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cause {
    pub rule: String,
    pub layer: String,
    /// Whether a grant would be a fit answer. It is not for what is hidden or guarded on purpose.
    pub grantable: bool,
    /// For settings, which the user may well want written: the path to grant.
    pub lifted_by: Option<OsString>,
}

impl<'a> Judge<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, guard: Guard::new(plan, None) }
    }

    /// One that keeps what was slow to find out in this folder.
    pub fn with_notes(plan: &'a Plan, notes: Option<&Path>) -> Self {
        Self { plan, guard: Guard::new(plan, notes) }
    }

    /// `path` is a real path, but for its last name where the access is to the entry itself.
    pub fn decide(&mut self, access: Access, path: &Path) -> Verdict<'a> {
        let rules = &self.plan.rules;
        let (rule, allowed) = rules.settle(access, path);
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
            Reason::GitConfig | Reason::GitHooks => {
                let is_git = |rule: &Rule| matches!(rule.reason, Reason::GitConfig | Reason::GitHooks);
                let otherwise = rules.around(path).find(|rule| !is_git(rule) && rule.effect != Effect::Read)?;
                let part = if rule.reason == Reason::GitConfig { Part::Config } else { Part::Runs { twin: None } };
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
}

impl Rule {
    /// Whether the guard by name holds where this rule settles a write. A grant of a guarded path lifts it.
    pub fn has_git_guard_by_name(&self) -> bool {
        self.effect == Effect::Write && !(self.reason == Reason::Asked && by_name::is_guarded(&self.path))
    }
}

impl Verdict<'_> {
    /// Whether the entry may be taken away. That plants nothing, so other checkouts than the workspace's can be deleted.
    pub fn removable(&self) -> bool {
        !self.kept && (self.allowed || self.rule.is_some_and(Rule::is_guarded))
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
            (_, Some(Part::Named)) => Cause::git("a git folder, its hooks and its config can't be made or changed"),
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

impl Cause {
    pub fn fixed(rule: impl Into<String>) -> Self {
        Self { rule: rule.into(), layer: BUILT_IN.into(), grantable: false, lifted_by: None }
    }

    /// The grant is of one skill or plug-in, which may have several files.
    pub fn settings(settings: &Settings, path: &Path) -> Self {
        let grant: std::path::PathBuf = path.iter().take(settings.top.iter().count() + 2).collect();
        Self { lifted_by: Some(grant.into()), ..Self::fixed(SETTINGS) }
    }

    pub fn git(what: &str) -> Self {
        Self::fixed(format!("git guard: {what}"))
    }

    pub fn of(rule: &Rule) -> Self {
        let words = match rule.reason {
            Reason::Asked => &format!("{} {}", key(rule.effect), rule.shown()),
            Reason::System => "a system folder",
            Reason::Workspace => "the workspace",
            Reason::Assistant => "assistant mode",
            Reason::Toolchain => "a toolchain",
            Reason::Dotfile => "a tool's settings, shown without their tokens",
            Reason::Private | Reason::Temp => "private to the sandbox",
            Reason::GitFolder => "the workspace's git checkout",
            Reason::Credentials => "a credential store",
            Reason::Autostart => "what is here runs later, outside the sandbox",
            Reason::Settings => SETTINGS,
            Reason::Own => "sandpen's own policy, state or output",
            Reason::GitHooks => "git guard: hooks, and what leads to them, run outside the sandbox",
            Reason::GitConfig => "git guard: its config can name programs to run",
            Reason::OtherWorktree => "another worktree's git state",
        };
        Self { layer: rule.layer.to_string(), ..Self::fixed(words) }
    }
}

fn key(effect: Effect) -> &'static str {
    match effect {
        Effect::Hide => "hide",
        Effect::Protect => "protect",
        Effect::Write => "write",
        Effect::Socket => "socket",
        Effect::Device => "device",
        Effect::Read | Effect::Closed => "read",
        Effect::Cache | Effect::Private | Effect::Scratch | Effect::Temp => "cache",
    }
}

impl Plan {
    /// The narrowest flags that would allow a denied access, going by the files that this process sees.
    /// `in_folder` says that the access changes the folder's entry, so that granting the file alone would not do.
    pub fn fix(&self, cause: &Cause, access: Access, path: &Path, in_folder: bool) -> Option<Vec<String>> {
        if let Some(settings) = &cause.lifted_by {
            let is_locked = self.is_locked(&["files.write", "files.read"]);
            return settings.to_str().filter(|_| !is_locked).map(|path| vec!["--write".into(), path.into()]);
        } else if !cause.grantable {
            return None;
        }
        let (flag, widened): (_, &[&str]) = match access {
            Access::Connect => ("--socket", &["files.sockets"]),
            _ if path.starts_with("/dev") && !path.starts_with("/dev/shm") => {
                ("--device", &["files.devices", "files.write"])
            }
            Access::Read => ("--read", &["files.read"]),
            Access::Write => ("--write", &["files.write", "files.read"]),
        };
        let target = match flag {
            "--write" => path.ancestors().skip(in_folder.into()).find(|path| present(path))?,
            _ => path,
        };
        let hopeless = path.starts_with("/proc") || flag == "--write" && !user_may_write(target);
        if hopeless || self.is_locked(widened) {
            return None;
        }
        Some(vec![flag.into(), target.to_str()?.into()])
    }

    fn is_locked(&self, keys: &[&str]) -> bool {
        self.locked.iter().any(|lock| keys.iter().any(|key| crate::locks::covers(lock, key)))
    }
}

#[cfg(unix)]
fn user_may_write(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let owned = || path.metadata().is_ok_and(|file| file.uid() == rustix::process::geteuid().as_raw());
    path.parent().is_some() && (rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok() || owned())
}

#[cfg(not(unix))]
fn user_may_write(_: &Path) -> bool {
    true
}
