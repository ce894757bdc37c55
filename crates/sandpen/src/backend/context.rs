//! What a back end is started with.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

use sandpen_policy::files::present;
use sandpen_policy::{Backend, Guarantee, Machine, Plan, output_path};

use crate::terms::{Apart, Terms};
use crate::{Error, ErrorKind};

/// The part of a sandbox's `Terms` that a back end may know.
pub struct Context<'a> {
    pub machine: &'a Machine,
    /// For a sandbox that runs one command.
    pub argv: &'a [OsString],
    pub takes_grants: bool,
    pub hosts_may_change: bool,
    pub shares_streams: bool,
    pub only_looking: bool,
    pub disproved: &'a BTreeMap<Guarantee, String>,
    /// Private, so that a back end can't read the policy, and has to go by the plan.
    terms: &'a Terms,
}

impl<'a> Context<'a> {
    pub fn of(terms: &'a Terms) -> Self {
        Self {
            machine: &terms.machine,
            argv: &terms.request.argv,
            takes_grants: terms.hooks.takes_grants,
            hosts_may_change: terms.request.hosts_may_change,
            shares_streams: terms.shares_streams,
            only_looking: terms.only_looking,
            disproved: &terms.disproved,
            terms,
        }
    }

    pub fn plan(&self, backend: Backend, broker: bool) -> Result<Plan, Error> {
        let Terms { policy, machine, request, .. } = self.terms;
        let mut plan = Plan::of(policy, machine, request, broker)?;
        if !self.only_looking && self.make_granted(&plan)? {
            plan = Plan::of(policy, machine, request, broker)?;
        }
        plan.backend = backend;
        plan.keep_ways_in(self.argv);
        plan.state_folders.iter().try_for_each(|folder| folder.furnish())?;
        Ok(plan)
    }

    /// Only what exists can be granted. True if anything was made.
    fn make_granted(&self, plan: &Plan) -> Result<bool, Error> {
        let Terms { machine, request, .. } = self.terms;
        let files = request.new_files.iter().map(|file| output_path(machine, request, file).map(|path| (path, false)));
        let folders = plan.new_folders.iter().map(|folder| Ok((folder.into(), true)));
        let mut missing: Vec<(PathBuf, bool)> = folders.chain(files).collect::<Result<_, _>>()?;
        missing.retain(|(path, _)| !present(path));
        for (path, is_folder) in &missing {
            let made = if *is_folder { fs::create_dir(path) } else { File::create_new(path).map(drop) };
            if let Some(cause) = made.err().filter(|cause| cause.kind() != io::ErrorKind::AlreadyExists) {
                return Err(Error::new(ErrorKind::Io, format!("cannot make {}: {cause}", path.display())));
            }
        }
        Ok(!missing.is_empty())
    }

    pub fn apart(&self) -> Apart {
        let Terms { machine, request, policy, run_apart, .. } = self.terms;
        Apart {
            machine: machine.clone(),
            layers: policy.layers.clone(),
            binary: request.binary.clone(),
            run: *run_apart,
        }
    }

    pub fn wanted_backend(&self) -> Backend {
        self.terms.policy.backend()
    }

    pub fn accepts(&self, guarantee: Guarantee) -> bool {
        self.terms.accepts(guarantee)
    }

    pub fn wants_broker(&self) -> bool {
        self.terms.policy.broker()
    }

    pub fn wants_history(&self) -> bool {
        self.terms.policy.history().enabled && !self.only_looking
    }

    #[cfg(target_os = "macos")]
    pub fn acceptance_is_locked(&self) -> bool {
        self.terms.policy.lock("accept_unenforced").is_some()
    }

    /// Whether the user gave it a value, which then stays.
    pub fn sets_variable(&self, name: &str) -> bool {
        self.terms.policy.layers.iter().any(|layer| layer.settings.env.set.contains_key(name))
    }
}
