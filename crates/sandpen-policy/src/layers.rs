//! The layers of a policy in their order, and the single values that they add up to.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::files::read_small;
use crate::settings::{Limits, RULE_LIMIT};
use crate::{Backend, Error, Machine, Mode, Result, Settings, locks, trust, workspace};

/// The name of the last layer.
pub(crate) const FLAGS: &str = "flags";
pub const PROJECT_FILE: &str = "sandpen.toml";

/// What a caller asks for, on top of the policy files that are always read.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub workspace: Option<PathBuf>,
    pub cwd: Option<PathBuf>,
    pub policy_files: Vec<PathBuf>,
    pub flags: Settings,
    /// Files that the launcher writes, such as the report: the command can't change them.
    pub outputs: Vec<PathBuf>,
    /// The `sandpen` binary, to be put on PATH inside.
    pub binary: Option<PathBuf>,
    pub trace_reads: bool,
    /// For a sandbox that runs one command.
    pub argv: Vec<std::ffi::OsString>,
    /// For `sandpen srt`: the flags' hosts may lie in a private network.
    pub intranet: Option<crate::hosts::Intranet>,
    /// The gateway runs even with no host allowed, since some may be later.
    pub hosts_may_change: bool,
    /// Variables to take as set or unset in the launcher.
    pub launcher_env: std::collections::BTreeMap<String, Option<String>>,
    /// For the audit log.
    pub label: Option<String>,
    /// For `doctor`'s trials, which need grants of their own and run nothing but sandpen.
    pub ignores_locks: bool,
    /// For commands that only answer a question: a workspace that is too wide gets a notice, not an error.
    pub runs_nothing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    System,
    User,
    Project,
    File,
    Flags,
    Profile,
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub name: String,
    pub source: Source,
    /// Where its relative paths start.
    pub base: PathBuf,
    pub settings: Settings,
}

#[derive(Clone, Debug)]
pub struct Policy {
    /// A real path.
    pub workspace: PathBuf,
    pub layers: Vec<Layer>,
    /// Every file that was read, or would have been.
    pub files: Vec<PathBuf>,
    pub notices: Vec<String>,
}

impl Policy {
    pub fn load(machine: &Machine, request: &Request) -> Result<Self> {
        let workspace = workspace(machine, request)?;
        let mut files = vec![
            (Source::System, machine.system_policy.clone()),
            (Source::User, machine.config_dir().join("policy.toml")),
            (Source::Project, workspace.join(PROJECT_FILE)),
        ];
        files.extend(request.policy_files.iter().map(|file| (Source::File, machine.cwd.join(machine.expand(file)))));
        let mut policy = Self { workspace, layers: Vec::new(), files: Vec::new(), notices: Vec::new() };
        for (source, file) in &files {
            if *source == Source::Project {
                policy.read_projects_around(machine)?;
            }
            policy.read(machine, *source, file)?;
            policy.files.push(file.clone());
        }
        for (source, file) in files.iter().filter(|(source, _)| *source != Source::File) {
            policy.refuse_misnamed(machine, *source, file)?;
        }
        if request.workspace.is_none() {
            policy.mention_inner_file(machine);
        }
        if request.ignores_locks {
            policy.layers.iter_mut().for_each(|layer| layer.settings.locked.clear());
        }
        let settings = request.flags.clone();
        policy.push_with_profiles(
            machine,
            Layer { name: FLAGS.into(), source: Source::Flags, base: machine.cwd.clone(), settings },
        )?;
        policy.check_width(machine, request)?;
        Ok(policy)
    }

    /// A command can make a checkout in a subfolder, which would then be a workspace free of its project's restrictions.
    fn read_projects_around(&mut self, machine: &Machine) -> Result<()> {
        let home = crate::resolve(&machine.home).path;
        let folders = self.workspace.ancestors().skip(1).take_while(|folder| !home.starts_with(folder));
        let is_users = |file: &PathBuf| machine.owns(file) && !file.is_symlink();
        let files: Vec<_> = folders.map(|folder| folder.join(PROJECT_FILE)).filter(is_users).collect();
        for file in files.into_iter().rev() {
            let bytes = read_small(&file).map_err(Error::io("read the policy", &file))?;
            let settings = locks::restrictions(self, Settings::parse(&bytes, &file)?);
            let base = file.parent().unwrap_or(&file).into();
            self.push(Layer { name: file.display().to_string(), source: Source::Project, base, settings })?;
            self.files.push(file);
        }
        Ok(())
    }

    fn read(&mut self, machine: &Machine, source: Source, file: &Path) -> Result<()> {
        let read = match source {
            // The caller named it, so it may be a pipe.
            Source::File => std::fs::File::open(file).and_then(|file| crate::files::read_limited(&file)),
            _ => read_small(file),
        };
        let bytes = match read {
            Err(error)
                if source != Source::File && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(());
            }
            other => other.map_err(Error::io("read the policy", file))?,
        };
        if source == Source::Project && !crate::resolve(file).path.starts_with(&self.workspace) {
            // An error would quote a line of whatever the link leads to.
            return Err(Error::invalid(
                file.display(),
                "a link that leads out of the workspace; use --policy for that file",
            ));
        }
        let mut settings = Settings::parse(&bytes, file)?;
        if source == Source::Project && !trust::is_trusted(machine, &self.workspace, &bytes) {
            if !locks::widened(self, &settings).is_empty()
                || !settings.locked.is_empty()
                || settings.gate.approval.is_some()
            {
                self.notices.push(format!(
                    "{} is not trusted, so only its restrictions apply; read it, then run `sandpen trust`",
                    file.display()
                ));
            }
            settings = locks::restrictions(self, settings);
        }
        self.push_with_profiles(
            machine,
            Layer { name: file.display().to_string(), source, base: self.workspace.clone(), settings },
        )
    }

    /// Adds a layer on top, unless it breaks a lock or a limit.
    pub fn push(&mut self, layer: Layer) -> Result<()> {
        let count: usize = self.layers.iter().chain([&layer]).map(|layer| layer.settings.rule_count()).sum();
        if count > RULE_LIMIT {
            return Err(Error::invalid(layer.name, format!("{count} rules are more than the limit of 10,000")));
        }
        locks::check(self, &layer)?;
        self.layers.push(layer);
        Ok(())
    }

    /// The last layer's value.
    pub fn value<T>(&self, key: impl Fn(&Settings) -> Option<T>) -> Option<T> {
        self.layers.iter().rev().find_map(|layer| key(&layer.settings))
    }

    pub fn mode(&self) -> Mode {
        self.value(|settings| settings.mode).unwrap_or(Mode::Workspace)
    }

    pub fn backend(&self) -> Backend {
        self.value(|settings| settings.backend).unwrap_or(Backend::Auto)
    }

    pub fn broker(&self) -> bool {
        self.value(|settings| settings.broker).unwrap_or(true)
    }

    pub fn open_network(&self) -> bool {
        self.value(|settings| settings.network.open).unwrap_or(false)
    }

    pub fn limits(&self) -> Limits {
        Limits {
            timeout: self.value(|settings| settings.limits.timeout),
            memory: self.value(|settings| settings.limits.memory),
            processes: self.value(|settings| settings.limits.processes),
        }
    }

    /// The layer that locks this key.
    pub fn lock(&self, key: &str) -> Option<&Layer> {
        self.layers.iter().find(|layer| layer.settings.locked.iter().any(|lock| locks::covers(lock, key)))
    }
}

/// Where the launcher is to write a file of its own. An earlier command may have left a link at that name.
pub fn output_path(machine: &Machine, request: &Request, named: &Path) -> Result<PathBuf> {
    let path = machine.cwd.join(machine.expand(named));
    let Ok(workspace) = workspace(machine, request) else { return Ok(path) };
    let home = crate::resolve(&machine.home).path;
    let planted = |link: &crate::Link| link.path.starts_with(&workspace) && !home.starts_with(&workspace);
    if !path.starts_with("/dev") && (path.is_symlink() || crate::resolve(&path).links.iter().any(planted)) {
        return Err(Error::invalid(named.display(), "a link, which a command may have made; name the real path"));
    }
    Ok(path)
}
