//! Gives a sandbox's broker the history's store.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Access, Mode, OFlags};
use sandpen_confine::protocol::Recording;
use sandpen_history::Host;
use sandpen_policy::Machine;
use sandpen_policy::files::private_folder;

fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

pub fn host() -> io::Result<Host> {
    use sandpen_confine::sys::{has_writers, is_alone};
    Ok(Host { root: open_folder("/".as_ref())?.into(), is_alone, has_writers, true_ids: None })
}

/// The store's folder, which is made if need be. `None` where the home is missing or can't be written, on purpose.
pub fn open_store(machine: &Machine) -> io::Result<Option<OwnedFd>> {
    let folder = machine.history_dir();
    let store = match open_folder(&folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let nearest = folder.ancestors().find(|at| at.exists()).unwrap_or(&folder);
            let is_homeless = folder.starts_with(&machine.home) && !machine.home.is_dir();
            if is_homeless || rustix::fs::access(nearest, Access::WRITE_OK).is_err() {
                return Ok(None);
            }
            private_folder().recursive(true).create(&folder).and_then(|()| open_folder(&folder))?
        }
        opened => opened?,
    };
    if Some(rustix::fs::fstat(&store)?.st_uid) != machine.user {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    Ok(rustix::fs::accessat(&store, ".", Access::WRITE_OK, rustix::fs::AtFlags::empty()).is_ok().then_some(store))
}

pub struct Prepared {
    pub recording: Recording,
    pub handles: Option<[OwnedFd; 2]>,
    pub notice: Option<String>,
}

/// Comes before the plan is made, which then knows that there is a folder to hide.
pub fn prepare(machine: &Machine, is_wanted: bool) -> Prepared {
    let off = Prepared { recording: Recording::Off, handles: None, notice: None };
    let open = || open_store(machine)?.map(|store| Ok([store, open_folder("/".as_ref())?])).transpose();
    match if is_wanted { open() } else { io::Result::Ok(None) } {
        Ok(None) => off,
        Ok(handles) => Prepared { recording: Recording::On, handles, ..off },
        Err(cause) => {
            let why = format!("{} can't be used: {cause}", machine.history_dir().display());
            match cause.kind() {
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                    Prepared { recording: Recording::Impossible(why), ..off }
                }
                _ => Prepared {
                    notice: Some(format!("this run can't be undone, since {why}; mend that, or add --no-history")),
                    ..off
                },
            }
        }
    }
}
