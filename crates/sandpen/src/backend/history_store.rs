//! The folder of all the user's history.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Access, Mode, OFlags};
use sandpen_policy::Machine;
use sandpen_policy::files::private_folder;

pub fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    let access = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    let access = OFlags::RDONLY;
    Ok(rustix::fs::open(path, access | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

/// It is made if need be. `None` where the home is missing or can't be written, on purpose.
pub fn open(machine: &Machine) -> io::Result<Option<OwnedFd>> {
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
