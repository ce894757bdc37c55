//! Gives a sandbox's broker the history's store.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;

use sandpen_confine::protocol::Recording;
use sandpen_history::Host;
use sandpen_policy::Machine;

use crate::backend::history_store::{self, open_folder};

pub fn host() -> io::Result<Host> {
    use sandpen_confine::sys::{has_writers, is_alone};
    Ok(Host { root: open_folder("/".as_ref())?.into(), is_alone, has_writers, true_ids: None })
}

pub struct Prepared {
    pub recording: Recording,
    pub handles: Option<[OwnedFd; 2]>,
    pub notice: Option<String>,
}

/// Comes before the plan is made, which then knows that there is a folder to hide.
pub fn prepare(machine: &Machine, is_wanted: bool) -> Prepared {
    let off = Prepared { recording: Recording::Off, handles: None, notice: None };
    let open = || history_store::open(machine)?.map(|store| Ok([store, open_folder("/".as_ref())?])).transpose();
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
