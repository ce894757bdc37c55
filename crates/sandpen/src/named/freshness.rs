//! Whether a sandbox still is what a new one would be, and which variables a command that joins it gets.
//!
//! Rules follow the machine and the caller's variables, so each command is planned as if it had a sandbox of its own.
//! The last such plan serves again while nothing has changed that it was made from.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use sandpen_policy::sources::Sources;
use sandpen_policy::text::{printable, shell_words};
use sandpen_policy::{Access, Effect, Found, Hiding, Machine, Plan, Policy, Reason, Request, Rule, Settings};

use crate::approval::Warden;
use crate::{Error, lock};

type Variables = BTreeMap<OsString, OsString>;

/// As things were at the start.
pub struct FirstTerms {
    settings: Vec<Settings>,
    /// Held, so that no other folder gets its number.
    workspace: File,
    /// Not fitted to a back end.
    plan: Plan,
    /// The tools whose lack has been told.
    missed: Mutex<HashSet<PathBuf>>,
    /// The last command's caller's.
    last_variables: Mutex<Variables>,
    last_plan: Mutex<Option<(Arc<Fresh>, Sources)>>,
}

/// What a new sandbox would be.
struct Fresh {
    callers: Variables,
    plan: Plan,
    /// The rules that the first plan lacks.
    new: Vec<Rule>,
    /// For the command.
    env: Variables,
}

pub struct Fit {
    pub env: Variables,
    pub notices: Vec<String>,
    /// Of those that stay outside, the ones that are new or that the command names.
    pub withheld: Vec<String>,
}

fn settings_of(warden: &Warden) -> Result<Vec<Settings>, Error> {
    let policy = Policy::load(&warden.terms.machine, &warden.terms.request)?;
    Ok(policy.layers.into_iter().map(|layer| layer.settings).collect())
}

fn plan_for(warden: &Warden, env: Variables) -> Result<Plan, Error> {
    let terms = &warden.terms;
    let (machine, request) = (Machine { env, ..terms.machine.clone() }, Request { cwd: None, ..terms.request.clone() });
    Ok(Plan::of(&terms.policy, &machine, &request, warden.first.journal.plan.broker)?)
}

impl FirstTerms {
    pub fn of(warden: &Warden) -> Result<Self, Error> {
        let plan = plan_for(warden, warden.terms.machine.env.clone())?;
        let workspace = File::open(&plan.workspace).map_err(Error::io("open the workspace"))?;
        Ok(Self {
            settings: settings_of(warden)?,
            workspace,
            plan,
            missed: Mutex::default(),
            last_variables: Mutex::default(),
            last_plan: Mutex::default(),
        })
    }

    /// `None` if the policy has been changed.
    fn fresh(&self, warden: &Warden, callers: &Variables) -> Result<Option<Arc<Fresh>>, Error> {
        // Taken out, so that one caller who waits for a disk keeps no other waiting.
        let last = lock(&self.last_plan).take().filter(|(fresh, _)| fresh.callers == *callers);
        let last = last.and_then(|(fresh, mut sources)| sources.are_unchanged().then_some((Some(fresh), sources)));
        let (fresh, sources) = match last {
            Some(last) => last,
            None => {
                let (fresh, sources) = Sources::of(|| self.plan_anew(warden, callers));
                (fresh?.map(Arc::new), sources)
            }
        };
        *lock(&self.last_plan) = fresh.clone().map(|fresh| (fresh, sources));
        Ok(fresh)
    }

    fn plan_anew(&self, warden: &Warden, callers: &Variables) -> Result<Option<Fresh>, Error> {
        if settings_of(warden)? != self.settings {
            return Ok(None);
        }
        let plan = plan_for(warden, callers.clone())?;
        let is_known = |rule: &Rule| {
            self.plan.rules.around(&rule.path).any(|known| known.path == rule.path && known.effect == rule.effect)
        };
        let new = plan.rules.literal().filter(|rule| !is_known(rule)).cloned().collect();
        let env = variables(warden.first.journal.plan.env.clone(), &self.plan.env, &plan.env);
        Ok(Some(Fresh { callers: callers.clone(), plan, new, env }))
    }

    /// The inner error says why only a new sandbox will do.
    pub fn fit(&self, warden: &Warden, callers: Variables, argv: &[OsString]) -> Result<Result<Fit, String>, Error> {
        let folders = [self.workspace.metadata(), self.plan.workspace.metadata()];
        let [then, now] = folders.map(|folder| folder.ok().map(|folder| (folder.dev(), folder.ino())));
        let is_new = |name: &&String| {
            let values = [&callers, &warden.terms.machine.env].map(|env| env.get(OsStr::new(name)));
            values[0].is_some_and(|value| !value.is_empty()) && values[0] != values[1]
        };
        if then != now {
            return Ok(Err("had a workspace that has been replaced".into()));
        } else if let Some(name) = self.plan.egress.secrets.keys().find(is_new) {
            return Ok(Err(format!("had another value of the secret {name}")));
        }
        let Some(fresh) = self.fresh(warden, &callers)? else {
            return Ok(Err("has a policy that has been changed".into()));
        };
        let Fresh { plan: fresh, new, env, .. } = &*fresh;
        let token = fresh.configs_with_tokens.iter().find(|file| !self.plan.configs_with_tokens.contains(file));
        let is_off = warden.first.journal.plan.dotenvs.hiding == Hiding::Off;
        let token = token.or(fresh.dotenvs.files.iter().find(|file| is_off && !self.plan.dotenvs.files.contains(file)));
        let has_changed =
            |(name, value): &(&String, &String)| self.plan.dotenvs.values.get(*name).is_some_and(|old| old != *value);
        if let Some((name, _)) = fresh.dotenvs.values.iter().find(has_changed) {
            return Ok(Err(format!("had another value of the secret {name}")));
        }
        let (open, missed) = warden.first.journal.with_current(|plan| {
            let open = new.iter().find(|rule| lets_through(plan, rule)).map(|rule| rule.path.as_os_str());
            let is_missed = |rule: &&Rule| {
                matches!(rule.reason, Reason::Toolchain | Reason::Dotfile)
                    && rule.effect == Effect::Read
                    && rule.found != Found::Nothing
                    && !plan.rules.allows(Access::Read, &rule.path)
            };
            (open, new.iter().filter(is_missed).find(|rule| lock(&self.missed).insert(rule.path.clone())))
        });
        if let Some(path) = open.or(token.map(|file| &**file)) {
            return Ok(Err(format!("was started before {} needed a guard", printable(&path.to_string_lossy()))));
        }
        let notice = |rule: &Rule| {
            let (path, name) = (rule.path.to_string_lossy(), self.plan.name.clone().unwrap_or_default());
            let stop = shell_words(&["sandpen", "stop", &name].map(String::from));
            format!(
                "this sandbox began without {}, which a new one could read; for that, run `{stop}`",
                printable(&path)
            )
        };
        let (earlier, line) =
            (std::mem::replace(&mut *lock(&self.last_variables), callers.clone()), argv.join(" ".as_ref()));
        let (line, mut withheld) = (line.to_string_lossy(), fresh.withheld.clone());
        withheld.retain(|name| earlier.get(OsStr::new(name)) != callers.get(OsStr::new(name)) || line.contains(name));
        Ok(Ok(Fit { env: env.clone(), notices: missed.map(notice).into_iter().collect(), withheld }))
    }
}

/// Whether the running sandbox allows, on the host's files, what this rule denies.
fn lets_through(plan: &Plan, rule: &Rule) -> bool {
    let access = match rule.effect {
        Effect::Hide => Access::Read,
        Effect::Protect => Access::Write,
        _ => return false,
    };
    let is_hosts = |by: &Rule| if access == Access::Read { by.effect.shows_host() } else { by.effect == Effect::Write };
    let inner = if rule.found == Found::Folder { rule.path.join("file") } else { rule.path.clone() };
    plan.rules.decide(access, &rule.path).0.is_some_and(is_hosts) && plan.why(access, &inner).allowed
}

/// Changes those `inside` as the planned ones have changed.
fn variables(mut inside: Variables, first: &Variables, now: &Variables) -> Variables {
    for name in first.keys().chain(now.keys()).collect::<HashSet<_>>() {
        // The back end may have added to a value, or put its own in its place.
        let added = match (inside.get(name), first.get(name)) {
            (None, None) => Some(&[][..]),
            (Some(value), Some(planned)) if value == planned || name == "PATH" => {
                value.as_bytes().strip_prefix(planned.as_bytes())
            }
            _ => None,
        };
        let Some(added) = added.map(OsStr::from_bytes).filter(|_| first.get(name) != now.get(name)) else { continue };
        match now.get(name).map(|value| [&**value, added].join("".as_ref())) {
            Some(value) => inside.insert(name.clone(), value),
            None => inside.remove(name),
        };
    }
    inside
}
