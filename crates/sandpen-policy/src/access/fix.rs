//! The flags that would allow what was denied.

use std::path::{Path, PathBuf};

use crate::catalog::REPLACED_BY_LOCK;
use crate::files::present;
use crate::{Access, Cause, Plan, resolve};

impl Plan {
    /// The narrowest flags that would allow a denied access, going by the files that this process sees.
    /// `in_folder` says that the access changes the folder's entry, so that granting the file alone would not do.
    pub fn fix(&self, cause: &Cause, access: Access, path: &Path, in_folder: bool) -> Option<Vec<String>> {
        if let Some(folder) = cause.kept_apart.as_ref().filter(|_| !self.is_locked(&["files.cache"])) {
            return Some(vec!["--cache".into(), folder.to_str()?.into()]);
        } else if let Some(settings) = &cause.lifted_by {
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
        if let Some(file) = self.replaced_through(path).filter(|_| flag == "--write") {
            let flag = if present(&file) { flag } else { "--write-new" };
            return file.to_str().filter(|_| !self.is_locked(widened)).map(|file| vec![flag.into(), file.into()]);
        }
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

    /// The same for making the folder `path`. Where the folder around it holds much else, the grant is of the new one.
    pub fn fix_for_folder(&self, cause: &Cause, path: &Path) -> Option<Vec<String>> {
        let mut fix = self.fix(cause, Access::Write, path, false)?;
        let new = path.ancestors().take_while(|at| !present(at)).last().filter(|_| cause.lifted_by.is_none());
        if let Some(new) = new.filter(|new| fix[0] == "--write" && new.parent().is_some_and(|it| self.is_wide(it))) {
            fix[1] = format!("{}{}", new.to_str()?, std::path::MAIN_SEPARATOR);
        }
        Some(fix)
    }

    /// The same for writing the file `path`, where it may as well be there already.
    pub fn fix_for_file(&self, cause: &Cause, path: &Path) -> Option<Vec<String>> {
        let fix = self.fix(cause, Access::Write, path, false)?;
        let is_wide = path
            .parent()
            .is_some_and(|folder| fix[0] == "--write" && folder == Path::new(&fix[1]) && self.is_wide(folder));
        Some(if is_wide { vec!["--write-new".into(), path.to_str()?.into()] } else { fix })
    }

    /// The settings file that `lock` is to replace.
    fn replaced_through(&self, lock: &Path) -> Option<PathBuf> {
        let file =
            lock.extension().filter(|ending| *ending == "lock").map(|_| resolve(&lock.with_extension("")).path)?;
        REPLACED_BY_LOCK.iter().map(|name| self.home.join(name)).find(|known| resolve(known).path == file)
    }

    /// Whether a grant of this folder would open other projects, or the settings of many tools.
    fn is_wide(&self, folder: &Path) -> bool {
        let holds = |inner: &Path| inner != folder && inner.starts_with(folder);
        let guards_inside = || self.rules.below(folder).any(|rule| rule.effect.denies());
        self.home.starts_with(folder)
            || holds(&self.workspace)
            || !folder.starts_with(&self.workspace) && guards_inside()
    }

    pub fn is_locked(&self, keys: &[&str]) -> bool {
        self.locked.iter().any(|lock| keys.iter().any(|key| crate::settings::keys::covers(lock, key)))
    }
}

#[cfg(unix)]
fn user_may_write(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;

    use crate::sources::Consult;
    let owned = || path.consult().metadata().is_ok_and(|file| file.uid() == rustix::process::geteuid().as_raw());
    path.parent().is_some() && (rustix::fs::access(path, rustix::fs::Access::WRITE_OK).is_ok() || owned())
}

#[cfg(not(unix))]
fn user_may_write(_: &Path) -> bool {
    true
}
