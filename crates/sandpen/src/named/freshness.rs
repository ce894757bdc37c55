//! Whether a sandbox still is what a new one would be, and which variables a command that joins it gets.
//!
//! Rules follow the machine and the caller's variables, so each command is planned as if it had a sandbox of its own.
//! The last such plan serves again while nothing has changed that it was made from.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sandpen_policy::grants::LIVE;
use sandpen_policy::sources::Sources;
use sandpen_policy::text::{printable, shell_words};
use sandpen_policy::{Access, Effect, Found, Hiding, Machine, Plan, Policy, Reason, Request, Rule, Settings};

use super::drift::{self, Places};
use super::split_folders::{self, SplitFolders};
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
    view: Mutex<View>,
    /// The tools, and the split folders, whose lack has been told.
    missed: Mutex<HashSet<PathBuf>>,
    /// The last command's caller's.
    last_variables: Mutex<Variables>,
    last_plan: Mutex<Option<(Arc<Fresh>, Sources)>>,
}

/// The host's files as they were when the newest generation began.
struct View {
    live_grants: usize,
    places: Places,
    split_folders: SplitFolders,
}

fn live_grants(plan: &Plan) -> usize {
    plan.rules.literal().filter(|rule| rule.layer == LIVE).count()
}

impl View {
    fn of(plan: &Plan) -> Self {
        Self { live_grants: live_grants(plan), places: Places::of(plan), split_folders: SplitFolders::of(plan) }
    }
}

/// What a new sandbox would be.
struct Fresh {
    callers: Variables,
    plan: Plan,
    /// The rules that the first plan lacks.
    new: Vec<Rule>,
    /// How else the running sandbox has fallen behind.
    outdated: Option<String>,
    /// For the command.
    env: Variables,
}

pub struct Fit {
    pub env: Variables,
    pub notices: Vec<String>,
    /// Of those that stay outside, the ones that are new or that the command names.
    pub withheld: Vec<String>,
}

/// Of the caller's variables, only the one that says where the policy is counts.
fn settings_of(warden: &Warden, callers: &Variables) -> Result<Vec<Settings>, Error> {
    let (mut machine, name) = (warden.terms.machine.clone(), OsString::from("XDG_CONFIG_HOME"));
    machine.env.remove(&name);
    machine.env.extend(callers.get(&name).map(|folder| (name.clone(), folder.clone())));
    let policy = Policy::load(&machine, &warden.terms.request)?;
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
            settings: settings_of(warden, &warden.terms.machine.env)?,
            workspace,
            view: View::of(&warden.first.journal.plan).into(),
            plan,
            missed: Mutex::default(),
            last_variables: Mutex::default(),
            last_plan: Mutex::default(),
        })
    }

    /// To be called after each grant, since a path starts a generation.
    pub fn note_grant(&self, warden: &Warden) {
        let mut view = lock(&self.view);
        warden.first.journal.with_current(|plan| {
            if live_grants(plan) != view.live_grants {
                *view = View::of(plan);
            }
        });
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
        if settings_of(warden, callers)? != self.settings {
            return Ok(None);
        }
        let plan = plan_for(warden, callers.clone())?;
        let outdated = self.outdated_by(&plan, warden)?;
        let is_known = |rule: &Rule| {
            self.plan.rules.around(&rule.path).any(|known| known.path == rule.path && known.effect == rule.effect)
        };
        let new = plan.rules.literal().filter(|rule| !is_known(rule)).cloned().collect();
        let env = variables(warden.first.journal.plan.env.clone(), &self.plan.env, &plan.env);
        Ok(Some(Fresh { callers: callers.clone(), plan, new, outdated, env }))
    }

    fn outdated_by(&self, fresh: &Plan, warden: &Warden) -> Result<Option<String>, Error> {
        let (mut changed, new) = warden.first.journal.with_current(|current| {
            (drift::changed_copy(&self.plan, current, fresh), drift::new_copies(current, fresh))
        });
        // One that only this caller's variables name is no change, or two callers would keep replacing the sandbox.
        if changed.is_none() && !new.is_empty() {
            let as_first = plan_for(warden, warden.terms.machine.env.clone())?;
            changed = new.into_iter().find(|path| drift::copy_in(&as_first, path).is_some());
        }
        let changed = changed.map(|path| format!("was started before {} was changed", shown(path)));
        let lost = drift::lost_grant(&self.plan, fresh);
        Ok(changed.or(lost.map(|path| format!("was given {}, which is no longer granted", shown(path)))))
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
        let Fresh { plan: fresh, new, outdated, env, .. } = &*fresh;
        let token = fresh.configs_with_tokens.iter().find(|file| !self.plan.configs_with_tokens.contains(file));
        let is_off = warden.first.journal.plan.dotenvs.hiding == Hiding::Off;
        let token = token.or(fresh.dotenvs.files.iter().find(|file| is_off && !self.plan.dotenvs.files.contains(file)));
        let has_changed =
            |(name, value): &(&String, &String)| self.plan.dotenvs.values.get(*name).is_some_and(|old| old != *value);
        if let Some((name, _)) = fresh.dotenvs.values.iter().find(has_changed) {
            return Ok(Err(format!("had another value of the secret {name}")));
        }
        let (open, missed) = warden.first.journal.with_current(|plan| {
            let open = new.iter().find(|rule| drift::lets_through(plan, rule)).map(|rule| rule.path.as_os_str());
            let is_missed = |rule: &&Rule| {
                matches!(rule.reason, Reason::Toolchain | Reason::Dotfile)
                    && rule.effect == Effect::Read
                    && rule.found != Found::Nothing
                    && !plan.rules.allows(Access::Read, &rule.path)
            };
            (open, new.iter().filter(is_missed).find(|rule| lock(&self.missed).insert(rule.path.clone())))
        });
        if let Some(path) = open.or(token.map(|file| &**file)) {
            return Ok(Err(format!("was started before {} needed a guard", shown(path.as_ref()))));
        } else if let Some(how) = outdated {
            return Ok(Err(how.clone()));
        }
        let view = lock(&self.view);
        let newcomers = view.split_folders.newcomers(fresh);
        let needed = newcomers.iter().map(PathBuf::as_path).find(|path| split_folders::is_needed(fresh, path));
        if let Some(path) = view.places.replaced().or(needed) {
            return Ok(Err(format!("was started before {} was made or replaced", shown(path))));
        }
        let is_untold = |path: &&PathBuf| lock(&self.missed).insert(path.parent().unwrap_or(path).into());
        let missed = missed.map(|rule| &rule.path).or_else(|| newcomers.iter().find(is_untold));
        let notice = |path: &PathBuf| {
            let (path, name) = (shown(path), self.plan.name.clone().unwrap_or_default());
            let stop = shell_words(&["sandpen", "stop", &name].map(String::from));
            format!("this sandbox began without {path}, which a new one could read; for that, run `{stop}`")
        };
        let (earlier, line) =
            (std::mem::replace(&mut *lock(&self.last_variables), callers.clone()), argv.join(" ".as_ref()));
        let (line, mut withheld) = (line.to_string_lossy(), fresh.withheld.clone());
        withheld.retain(|name| earlier.get(OsStr::new(name)) != callers.get(OsStr::new(name)) || line.contains(name));
        Ok(Ok(Fit { env: env.clone(), notices: missed.map(notice).into_iter().collect(), withheld }))
    }
}

fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy())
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
