//! The flags that would allow what was denied.

use std::path::Path;

use crate::files::present;
use crate::{Access, Cause, Plan};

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

    pub fn is_locked(&self, keys: &[&str]) -> bool {
        self.locked.iter().any(|lock| keys.iter().any(|key| crate::settings::keys::covers(lock, key)))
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
