//! The plan: a policy resolved on this machine. Back ends get this and never read a policy.

mod asked;
mod builder;
mod builtin;
mod carried;
mod dotenvs;
mod dotfiles;
mod egress;
mod environment;
mod git_config;
mod git_variables;
mod isolation;
mod loans;
mod logins;
mod meant;
mod moved;
mod new_caches;
mod profiles;
mod repository;
mod secret_commands;
mod secrets;
mod settings;
pub mod signing;
mod system;
mod system_folders;
mod toolchains;
mod unmounted;
mod withheld;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::dotenvs::Hiding;
pub use self::secret_commands::SecretCommand;
pub use self::secrets::SecretSource;
pub use self::system_folders::is_service_name;
pub use self::unmounted::TEMP;
pub use self::withheld::withheld_notice;
use crate::files::{name_for, raw_path};
use crate::sources::Consult;
use crate::{Access, Backend, Effect, Error, Guarantee, Link, Machine, Mode, Policy, Request, Result, Rules};

/// In sandpen's own folder inside: where `sandpen` there asks about its sandbox.
pub const STATUS_SOCKET: &str = "status";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub mode: Mode,
    /// As asked for, until a back end has been chosen.
    pub backend: Backend,
    pub broker: bool,
    pub accepted: BTreeSet<Guarantee>,
    /// What the chosen back end does not enforce.
    pub unenforced: BTreeSet<Guarantee>,
    /// What would close each of those gaps.
    pub remedies: BTreeMap<Guarantee, String>,
    #[serde(with = "raw_path")]
    pub workspace: PathBuf,
    #[serde(with = "raw_path")]
    pub cwd: PathBuf,
    #[serde(with = "raw_path")]
    pub home: PathBuf,
    /// Where this workspace's private caches are kept.
    #[serde(with = "raw_path")]
    pub cache_root: PathBuf,
    pub rules: Rules,
    /// The links by which granted paths were named.
    pub links: Vec<Link>,
    pub shown_files: Vec<ShownFile>,
    pub link_caches: Vec<LinkCache>,
    /// The caches whose usual paths the broker leads to their link caches, each with its link cache.
    pub aliases: Vec<Link>,
    /// For the launcher to furnish.
    #[serde(skip)]
    pub state_folders: Vec<crate::profiles::StateFolder>,
    /// The folders that flags grant with a `/` at the end. The launcher makes those that are missing.
    pub new_folders: Vec<OsString>,
    /// The `cache` folders that the host doesn't have.
    pub new_caches: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    /// The names of the launcher's variables that stay outside.
    pub withheld: Vec<String>,
    /// Git may want to sign.
    signs: bool,
    /// If the launcher is to sign for it.
    #[serde(skip)]
    pub signer: Option<signing::SigningKeys>,
    /// The user's git configs that may be changed.
    granted_configs: Vec<OsString>,
    /// On macOS: the Mach services that are granted, and every file of git's config, hidden or not.
    pub services: Vec<String>,
    pub git_configs: Vec<OsString>,
    pub open_network: bool,
    pub egress: egress::Egress,
    pub isolation: isolation::Isolation,
    /// If commands pass the gate.
    pub gate: Option<crate::gate::GateRules>,
    pub timeout: Option<Duration>,
    pub memory: Option<u64>,
    pub processes: Option<u32>,
    pub history: crate::layers::HistoryLimits,
    #[serde(with = "raw_path")]
    pub history_root: PathBuf,
    pub trace_reads: bool,
    /// A command may be given a file of the host's as a stream.
    pub files_as_streams: bool,
    /// The sandbox is to outlast its commands, whatever they do.
    pub lasts: bool,
    /// What `sandpen allow` knows the sandbox by.
    pub name: Option<String>,
    /// The git configs that the broker shows without their tokens.
    pub configs_with_tokens: Vec<OsString>,
    pub dotenvs: dotenvs::Dotenvs,
    /// The `sandpen` binary, to be put on PATH inside.
    pub binary: Option<OsString>,
    /// Shell and editor start-up files, whose changes are reported.
    pub startup_files: Vec<OsString>,
    pub locked: Vec<String>,
    pub notices: Vec<String>,
    /// Notices that hold only where there are no mounts.
    unmounted_notices: Vec<String>,
    shared_hooks: Vec<OsString>,
    git_templates: Vec<OsString>,
}

/// A plan that has been fitted to its back end. Only this can be given to a sandbox, and it can't be changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frozen(Plan);

impl std::ops::Deref for Frozen {
    type Target = Plan;

    fn deref(&self) -> &Plan {
        &self.0
    }
}

impl Frozen {
    /// The start of another plan.
    pub fn into_draft(self) -> Plan {
        self.0
    }
}

/// Content that the command reads in place of a file's own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShownFile {
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    #[serde(with = "serde_bytes")]
    pub content: Vec<u8>,
    /// Otherwise it is a plain copy, and the file itself would do.
    pub differs: bool,
}

/// A private folder that a tool's variable points at. It starts as links to what `source` holds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkCache {
    pub variable: String,
    #[serde(with = "raw_path")]
    pub source: PathBuf,
    #[serde(with = "raw_path")]
    pub path: PathBuf,
    /// Otherwise a mount does the job, and the link cache is for back ends that have none.
    pub in_use: bool,
    /// What follows the path in the variable.
    pub suffix: String,
    /// The tool resolves links before it writes, so the top two levels must be real folders from the start.
    pub resolved: bool,
    /// Its `bin` is put on PATH.
    pub scripts: bool,
    /// The name of a folder in it that starts empty, since the tool can't use links there.
    pub unlinked: Option<String>,
}

impl Plan {
    /// `broker` says whether the back end will have one, which the policy alone does not decide.
    pub fn of(policy: &Policy, machine: &Machine, request: &Request, broker: bool) -> Result<Self> {
        let limits = policy.limits();
        let layers = || policy.layers.iter().map(|layer| &layer.settings);
        let plan = Self {
            mode: policy.mode(),
            backend: policy.backend(),
            broker,
            accepted: layers().flat_map(|settings| settings.accept_unenforced.iter().copied()).collect(),
            unenforced: BTreeSet::new(),
            remedies: BTreeMap::new(),
            workspace: policy.workspace.clone(),
            cwd: policy.workspace.clone(),
            home: crate::resolve(&machine.home).path,
            cache_root: crate::resolve(&machine.cache_dir()).path.join(name_for(&policy.workspace)),
            rules: Rules::new(builder::ignores_case(&policy.workspace, policy.backend())),
            links: Vec::new(),
            shown_files: Vec::new(),
            link_caches: Vec::new(),
            aliases: Vec::new(),
            state_folders: Vec::new(),
            new_folders: Vec::new(),
            new_caches: Vec::new(),
            env: BTreeMap::new(),
            withheld: Vec::new(),
            signs: false,
            signer: None,
            granted_configs: Vec::new(),
            services: Vec::new(),
            git_configs: Vec::new(),
            open_network: policy.open_network(),
            egress: egress::Egress::default(),
            isolation: isolation::Isolation::of(policy, machine)?,
            gate: policy.has_gate().then(|| policy.gate_rules()),
            timeout: limits.timeout.map(|timeout| timeout.0),
            memory: limits.memory.map(|size| size.0),
            processes: limits.processes.map(u32::from),
            history: policy.history(),
            history_root: machine.history_dir(),
            trace_reads: request.trace_reads,
            files_as_streams: false,
            lasts: false,
            name: request.name.clone(),
            configs_with_tokens: Vec::new(),
            dotenvs: dotenvs::Dotenvs::default(),
            binary: request.binary.clone().map(Into::into),
            startup_files: Vec::new(),
            locked: layers().flat_map(|settings| settings.locked.iter().cloned()).collect(),
            notices: policy.notices.clone(),
            unmounted_notices: Vec::new(),
            shared_hooks: Vec::new(),
            git_templates: Vec::new(),
        };
        let mut builder = builder::Builder::new(plan, policy, machine);
        builder.asked_rules()?;
        builder.resolver.list(&builder.plan.home);
        builder.guards(request)?;
        builder.egress()?;
        builder.base_grants(request)?;
        builder.settings();
        builder.toolchains();
        builder.user_git_config();
        builder.repository();
        builder.dotfiles();
        builder.system_secrets();
        builder.environment()?;
        builder.state_folders()?;
        builder.agents_logins()?;
        builder.secret_commands()?;
        builder.drop_caches_without_a_place();
        let mut plan = builder.plan;
        plan.egress.hosts.intranet = request.intranet.clone();
        plan.withhold_judge_key(policy, machine);
        plan.start_in(machine, request)?;
        plan.find_dotenvs(machine);
        plan.note_withheld(policy, machine, &request.argv);
        Ok(plan)
    }

    pub fn freeze(self) -> Frozen {
        Frozen(self)
    }

    fn start_in(&mut self, machine: &Machine, request: &Request) -> Result<()> {
        let visible =
            |folder: &PathBuf| self.rules.decide(Access::Read, folder).0.is_some_and(|rule| rule.effect.shows_host());
        self.cwd = match &request.cwd {
            Some(named) => {
                let found = crate::resolve(&machine.cwd.join(machine.expand(named)));
                let is_temp = self.temp_folders().any(|temp| *temp == found.path);
                if !(is_temp || found.path.parent().is_none() || visible(&found.path) && found.path.consult().is_dir())
                {
                    let problem = "the sandbox has no such folder to start in; --cwd grants nothing, so add --read";
                    return Err(Error::invalid(named.display(), problem));
                }
                found.path
            }
            None if machine.cwd.starts_with(&self.workspace) => machine.cwd.clone(),
            None => self.workspace.clone(),
        };
        // A shell keeps the name by which the user came, if that still leads there.
        let named = machine.paths("PWD").pop().map(|name| (crate::resolve(&name), name));
        let named = named.filter(|(found, _)| found.path == self.cwd).map(|(found, name)| {
            self.links.extend(found.links);
            name
        });
        self.env.insert("PWD".into(), named.unwrap_or_else(|| self.cwd.clone()).into());
        Ok(())
    }

    pub fn temp_folders(&self) -> impl Iterator<Item = &PathBuf> {
        self.rules.literal().filter(|rule| rule.effect == Effect::Temp).map(|rule| &rule.path)
    }

    pub fn hides_tokens_in(&self, config: &std::path::Path) -> bool {
        self.configs_with_tokens.iter().any(|path| path == config)
    }

    pub fn shared_hooks(&self) -> Vec<PathBuf> {
        self.shared_hooks.iter().map(PathBuf::from).collect()
    }

    pub(crate) fn git_templates(&self) -> impl Iterator<Item = PathBuf> {
        self.git_templates.iter().map(PathBuf::from)
    }

    /// Adds a folder at the end of PATH.
    pub fn extend_path(&mut self, folder: &std::path::Path) {
        let path = self.env.entry("PATH".into()).or_default();
        path.push(if cfg!(windows) { ";" } else { ":" });
        path.push(folder);
    }
}
