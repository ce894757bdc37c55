//! Reads a policy's files, in their order.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::files::read_small;
use crate::layers::{FLAGS, Layer, PROJECT_FILE, Source};
use crate::sources::Consult;
use crate::{Error, Machine, Policy, Request, Result, Settings, locks, trust, workspace};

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
        let is_above_home = |folder: &Path| home.parent().is_some_and(|above| above.starts_with(folder));
        let folders = self.workspace.ancestors().skip(1).take_while(|folder| !is_above_home(folder));
        let is_users = |file: &PathBuf| machine.owns(file) && !file.consult().is_symlink();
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
            Source::File => file.consult().open().and_then(|file| crate::files::read_limited(&file)),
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
}
