//! The rules that every plan has: what is guarded, and what the mode grants.

use std::path::Path;

use super::builder::{Builder, matching};
use super::system::System;
use crate::catalog::{AUTOSTART, CREDENTIALS, PACKAGE_FOLDERS, STARTUP, SYSTEM, SYSTEM_SECRETS, SYSTEM_STATE};
use crate::files::children;
use crate::machine::{CACHE_DIR, CONFIG_DIR, STATE_DIR};
use crate::sources::Consult;
use crate::{Access, Effect, Error, Found, Mode, Reason, Request, Result, Rule};

const DEVICES: [&str; 8] =
    ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts"];

impl Builder<'_> {
    pub fn guards(&mut self, request: &Request) -> Result<()> {
        let (machine, own) = (self.machine, self.system.lists());
        for (names, effect, reason) in [
            (CREDENTIALS, Effect::Hide, Reason::Credentials),
            (own.credentials, Effect::Hide, Reason::Credentials),
            (AUTOSTART, Effect::Protect, Reason::Autostart),
            (own.autostart, Effect::Protect, Reason::Autostart),
            (&[STATE_DIR, CACHE_DIR], Effect::Hide, Reason::Own),
            (&[CONFIG_DIR], Effect::Protect, Reason::Own),
        ] {
            names.iter().flat_map(|name| machine.places(name)).for_each(|path| self.guard(&path, effect, reason));
        }
        // A grant of the folder around it must not open it.
        if self.plan.rules.allows(Access::Read, &self.resolver.resolve(&machine.state_dir()).path) {
            self.guard(&machine.history_dir(), Effect::Hide, Reason::Own);
            self.guard(&machine.running_dir(), Effect::Hide, Reason::Own);
        }
        let project = self.plan.workspace.join(crate::PROJECT_FILE);
        self.guard(&project, Effect::Protect, Reason::Settings);
        let policies = self.policy.files.iter().filter(|file| **file != project && !file.starts_with("/dev"));
        policies.chain(&request.binary).for_each(|file| self.guard(file, Effect::Protect, Reason::Own));
        // The package's own code picks the binary, and would start another.
        let above = request.binary.iter().flat_map(|binary| binary.ancestors());
        let stores = above.filter(|folder| PACKAGE_FOLDERS.iter().any(|name| folder.ends_with(name)));
        for package in stores.map(|store| store.join("sandpen")).filter(|package| package.consult().is_dir()) {
            self.guard(&package, Effect::Protect, Reason::Own);
        }
        for output in &request.outputs {
            let path = crate::output_path(machine, request, output)?;
            if !path.starts_with("/dev") || path.starts_with("/dev/shm") {
                self.guard(&path, Effect::Protect, Reason::Own);
            }
        }
        Ok(())
    }

    pub fn base_grants(&mut self, request: &Request) -> Result<()> {
        match self.system {
            System::Linux => self.linux_folders(),
            System::MacOs => self.macos_folders(),
            System::Windows => {}
        }
        let home = self.resolve(&self.machine.home);
        self.keep_links(&home);
        if self.plan.mode == Mode::Assistant {
            match self.system {
                System::Linux => self.linux_assistant(),
                System::MacOs => self.macos_assistant(),
                System::Windows => self.unless_denied(&home.path, Effect::Write, Reason::Assistant),
            }
        } else if home.path.parent().is_some()
            && self.seen_by(&home.path).is_some_and(|rule| rule.reason == Reason::System)
        {
            self.add(home, Effect::Closed, Reason::System);
        }
        self.workspace(request)?;
        self.temp_folders();
        if self.plan.rules.writes_through(&self.plan.home) {
            self.guard_what_the_user_runs();
        }
        Ok(())
    }

    fn linux_folders(&mut self) {
        for name in SYSTEM {
            let found = self.resolve(Path::new(name));
            if found.exists() && self.seen_by(&found.path).is_none() {
                self.add(found, Effect::Read, Reason::System);
            } else {
                self.keep_links(&found);
            }
        }
        self.plan.rules.add(Rule::built_in("/proc".into(), Found::Folder, Effect::Read, Reason::System));
        for name in DEVICES {
            let found = if name == "/dev/pts" { Found::Folder } else { Found::File };
            self.plan.rules.add(Rule::built_in(name.into(), found, Effect::Device, Reason::System));
        }
        if self.plan.open_network {
            self.show(Path::new("/etc/resolv.conf"), Reason::System);
        }
    }

    fn workspace(&mut self, request: &Request) -> Result<()> {
        let named = request.workspace.as_ref().map(|named| self.machine.cwd.join(self.machine.expand(named)));
        let found = self.resolve(&named.unwrap_or_else(|| self.plan.workspace.clone()));
        let denial = self.plan.rules.around(&found.path).find(|rule| rule.effect.denies()).cloned();
        let firm = self.firm.around(&found.path).next().is_some();
        let granted = self
            .plan
            .rules
            .around(&found.path)
            .next()
            .is_some_and(|rule| rule.reason == Reason::Asked && !rule.effect.denies());
        // Standing in a guarded folder is no grant of it. A worktree that an agent keeps among its settings is a project.
        let is_checkout = found.path.join(".git").consult().exists();
        let denial = denial.filter(|rule| {
            !granted && (firm || rule.reason != Reason::Asked && !(rule.reason == Reason::Autostart && is_checkout))
        });
        if let Some(rule) = denial.as_ref().filter(|rule| rule.effect == Effect::Hide) {
            let cause = crate::Cause::of(rule);
            let problem = format!(
                "the workspace is hidden ({}, from {}); work elsewhere, or grant it by name",
                cause.rule, cause.layer
            );
            return Err(Error::invalid(found.path.display(), problem));
        }
        let writable = self.plan.mode != Mode::ReadOnly && denial.is_none();
        self.add(found, if writable { Effect::Write } else { Effect::Read }, Reason::Workspace);
        Ok(())
    }

    fn linux_assistant(&mut self) {
        let is_one_of = |path: &Path, names: &[&str]| names.iter().any(|name| path == Path::new(name));
        let tops = children(Path::new("/")).into_iter().filter(|top| !is_one_of(top, &["/proc", "/dev", "/tmp"]));
        for path in tops.chain([self.plan.home.clone(), "/run/media".into()]) {
            let found = self.resolve(&path);
            let system = found.found != Found::Folder || is_one_of(&path, SYSTEM) || is_one_of(&path, SYSTEM_STATE);
            if !found.links.is_empty() {
                self.keep_links(&found);
            } else if found.exists()
                && path.parent().is_some()
                && self.plan.rules.around(&path).all(|rule| !rule.effect.denies())
            {
                self.add(found, if system { Effect::Read } else { Effect::Write }, Reason::Assistant);
            }
        }
        for name in SYSTEM.iter().filter(|name| name.starts_with("/home/")) {
            self.guard(Path::new(name), Effect::Protect, Reason::System);
        }
    }

    fn guard_what_the_user_runs(&mut self) {
        for folder in self.machine.paths("PATH") {
            let real = self.resolve(&folder).path;
            if !self.in_project(&real) && !self.plan.home.starts_with(&real) {
                self.guard(&folder, Effect::Protect, Reason::Autostart);
            }
        }
        for path in STARTUP.iter().flat_map(|name| self.machine.places(name)) {
            let found = self.resolve(&path);
            self.plan
                .startup_files
                .extend(found.links.into_iter().map(|link| link.path).chain([found.path]).map(Into::into));
        }
    }

    fn temp_folders(&mut self) {
        for path in self.system.lists().temp.iter().map(Path::new) {
            let taken = self.plan.rules.around(path).any(|rule| rule.reason != Reason::Assistant && rule.path == path);
            if taken || path.consult().is_symlink() {
                continue;
            }
            // A folder that only leads to a grant or the home is not temp: a write there must fail, not vanish.
            let grants = self.plan.rules.below(path).filter(|rule| rule.effect.shows_host()).map(|rule| &rule.path);
            let inside =
                grants.chain([&self.plan.home]).filter_map(|inner| inner.strip_prefix(path).ok()?.iter().next());
            let leading: Vec<_> = inside.map(|name| path.join(name)).collect();
            for folder in leading {
                let is_granted = self
                    .seen_by(&folder)
                    .is_some_and(|rule| rule.reason == Reason::Asked && rule.effect == Effect::Read);
                let effect =
                    if is_granted && self.plan.home.starts_with(&folder) { Effect::Read } else { Effect::Closed };
                let found =
                    if folder.consult().exists() && !folder.consult().is_dir() { Found::File } else { Found::Folder };
                self.plan.rules.add(Rule::built_in(folder, found, effect, Reason::System));
            }
            self.plan.rules.add(Rule::built_in(path.into(), Found::Folder, Effect::Temp, Reason::Private));
        }
    }

    /// Hiding these costs start-up time, so it is done only where the files' own permissions don't do it.
    pub fn system_secrets(&mut self) {
        if self.system != System::Linux {
            return;
        }
        for path in SYSTEM_SECRETS.iter().flat_map(|entry| matching(entry)) {
            let needed = self.machine.user == Some(0) || !path.starts_with("/etc") || is_privileged_read(&path);
            if needed && self.plan.rules.allows(Access::Read, &path) && path.consult().exists() {
                self.guard(&path, Effect::Hide, Reason::Credentials);
            }
        }
    }
}

/// Whether this user can read what others can't.
#[cfg(unix)]
fn is_privileged_read(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let opens = |access| rustix::fs::access(path, access).is_ok();
    path.consult().metadata().is_ok_and(|file| {
        file.mode() & 0o004 == 0
            && opens(if file.is_dir() { rustix::fs::Access::EXEC_OK } else { rustix::fs::Access::READ_OK })
    })
}

#[cfg(not(unix))]
fn is_privileged_read(_: &Path) -> bool {
    false
}
