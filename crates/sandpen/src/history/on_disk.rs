//! The store, as the user or one sandbox may use it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use sandpen_history::{Change, Past, Patch, Selection, Step, Store, Undo, Undoer, Undone};
use sandpen_policy::{Access, Machine, Plan, Policy};

use super::permit::Permit;
use crate::approval::Warden;
use crate::backend::history_store;
use crate::backend::platform::recording;
use crate::{Error, ErrorKind};

pub struct OnDisk {
    store: Store,
    asker: Asker,
}

enum Asker {
    /// With why the policy records nothing, if so.
    User(Machine, Option<&'static str>),
    Sandbox(Arc<Warden>),
}

impl OnDisk {
    /// A command may have made or removed the `.git` by which its workspace was found.
    pub fn of_workspace(machine: Machine, policy: &Policy, is_named: bool) -> Self {
        let store = |workspace| Store::new(machine.history_dir(), workspace, policy.history());
        let home = sandpen_policy::resolve(&machine.home).path;
        let around = machine.cwd.ancestors().take_while(|folder| !is_named && !home.starts_with(folder));
        let known = [&*policy.workspace].into_iter().chain(around).map(store).find(Store::exists);
        let off = match () {
            () if !policy.history().enabled => Some("the policy has `history.enabled = false`"),
            () => (!policy.broker()).then_some("the policy turns off the broker, which records it"),
        };
        Self { store: known.unwrap_or_else(|| store(&policy.workspace)), asker: Asker::User(machine.clone(), off) }
    }

    pub fn of_sandbox(warden: Arc<Warden>) -> Self {
        let plan = &warden.first.journal.plan;
        Self {
            store: Store::new(plan.history_root.clone(), &plan.workspace, plan.history),
            asker: Asker::Sandbox(warden),
        }
    }

    pub fn workspace(&self) -> &Path {
        &self.store.workspace
    }

    fn why_none(&self) -> Option<String> {
        match &self.asker {
            Asker::Sandbox(warden) => {
                (!warden.first.journal.plan.history.enabled).then(|| "this sandbox records none".into())
            }
            Asker::User(_, Some(why)) => Some(why.to_string()),
            Asker::User(..) if self.store.exists() => None,
            Asker::User(machine, None) => {
                #[cfg(target_os = "linux")]
                let obstacle = sandpen_confine::kernel::Kernel::probe().broker_obstacle();
                #[cfg(not(target_os = "linux"))]
                let obstacle: Option<&str> = None;
                Some(match (obstacle, history_store::open(machine)) {
                    (Some(obstacle), _) => format!("the broker records it, and can't run here: {obstacle}"),
                    (_, Ok(Some(_))) => format!(
                        "none was recorded for {}; steps are filed under the workspace in which the command ran, by its \
                         path at that time (--workspace DIR), and --no-history and --no-broker record none",
                        self.workspace().display()
                    ),
                    _ => format!("{} can't be written", machine.history_dir().display()),
                })
            }
        }
    }

    fn error(&self, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::NotFound if cause.get_ref().is_some() => {
                let why = self.why_none().map(|why| format!("; there is no history, since {why}"));
                Error::new(ErrorKind::NoSuchStep, format!("{cause}{}", why.unwrap_or_default()))
            }
            io::ErrorKind::Unsupported => Error::new(ErrorKind::Refused, cause.to_string()),
            _ if cause.get_ref().is_some() => Error::new(ErrorKind::Io, cause.to_string()),
            _ => Error::io("use the history")(cause),
        }
    }

    fn with<T>(&self, act: impl FnOnce(Past) -> io::Result<T>) -> Result<T, Error> {
        let own = self.sandbox().map(|warden| {
            warden.first.session.end_background_steps();
            warden.first.journal.steps.of(None)
        });
        let past = recording::host().and_then(|host| Past::read(self.store.clone(), host, own));
        past.and_then(act).map_err(|cause| self.error(cause))
    }

    fn sandbox(&self) -> Option<&Warden> {
        if let Asker::Sandbox(warden) = &self.asker { Some(warden) } else { None }
    }

    /// With what the sandbox has been granted.
    fn plan(&self) -> Option<Plan> {
        self.sandbox().map(|warden| warden.first.journal.with_current(Plan::clone))
    }

    pub fn steps(&self) -> Result<Vec<Step>, Error> {
        self.with(|past| Ok(past.steps()))
    }

    pub fn changes(&self, selection: &Selection) -> Result<Vec<Change>, Error> {
        self.with(|mut past| past.changes(selection))
    }

    pub fn patch(&self, selection: &Selection) -> Result<Patch, Error> {
        let plan = self.plan();
        let notes = plan.as_ref().map(Plan::dotenv_notes).unwrap_or_default();
        let may_read = |path: &Path| {
            // A git config can have a token that commands aren't shown.
            let is_config =
                || path.ancestors().any(sandpen_policy::git::is_dot_git) && path.to_string_lossy().contains("/config");
            plan.as_ref().is_none_or(|plan| {
                plan.rules.allows(Access::Read, path)
                    && plan.shown_files.iter().all(|file| file.path != path)
                    && !is_config()
                    && !plan.may_hide_values_in(&notes, path)
            })
        };
        self.with(|mut past| past.patch(selection, &may_read))
    }

    /// With no selection, a redo.
    pub fn undo(
        &self,
        selection: Option<&Selection>,
        how: Undo,
        progress: &dyn Fn(usize, usize),
    ) -> Result<Undone, Error> {
        let plan = self.plan();
        let mut permit = plan.as_ref().map(|plan| {
            let mut permit =
                Permit::new(plan, self.sandbox().is_some_and(|warden| warden.first.session.has_processes()));
            move |intent: sandpen_history::Intent| permit.judge(intent)
        });
        let done = self.with(|past| {
            let mut undoer = Undoer { past, how, permit: permit.as_mut().map(|permit| permit as _), progress };
            match selection {
                Some(selection) => undoer.undo(selection),
                None => undoer.redo(),
            }
        })?;
        let id = done.step.as_ref().and_then(|step| step.id.parse().ok());
        self.sandbox().zip(id).into_iter().for_each(|(warden, id)| warden.first.journal.steps.add(id, None));
        Ok(done)
    }

    fn users_store(&self) -> Result<&Store, Error> {
        match &self.asker {
            Asker::User(machine, _) => {
                history_store::open(machine).map(|_| &self.store).map_err(|cause| self.error(cause))
            }
            Asker::Sandbox(_) => Err(Error::new(ErrorKind::Refused, "only the user's own history can do that")),
        }
    }

    pub fn checkpoint(&self, name: &str) -> Result<(), Error> {
        self.users_store()?.set_checkpoint(name).map_err(|cause| self.error(cause))
    }

    pub fn checkpoints(&self) -> Result<Vec<(String, u64)>, Error> {
        self.store.checkpoints().map(|all| all.into_iter().collect()).map_err(|cause| self.error(cause))
    }

    pub fn clear(&self, everywhere: bool) -> Result<usize, Error> {
        self.users_store()?.clear(everywhere).map_err(|cause| self.error(cause))
    }
}
