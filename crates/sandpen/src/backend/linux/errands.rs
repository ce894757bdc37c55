//! What the launcher does for the broker, which has judged it. Each errand is as narrow as it can be all the same: the
//! launcher is not confined, and may be root.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, XattrFlags};
use rustix::io::{Errno, Result};
use sandpen_confine::channel::Channel;
use sandpen_confine::paths::{by_fd, open_real};
use sandpen_confine::protocol::{Errand, ErrandDone, PROCESS_SETTINGS, STAGED};
use sandpen_policy::files::children;

const LONGEST_ATTRIBUTE: usize = 64 << 10;

pub fn answer(broker: &Channel, errand: Errand, fds: &[OwnedFd]) -> io::Result<()> {
    let mut opened = None;
    let done: ErrandDone = run(errand, fds, &mut opened).map_err(Errno::raw_os_error);
    broker.send(&done, opened.as_ref().map(AsFd::as_fd).as_slice())
}

fn run(errand: Errand, fds: &[OwnedFd], opened: &mut Option<OwnedFd>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match (errand, fds) {
        (Errand::ListGroups, []) => {
            bytes.extend(rustix::process::getgroups()?.iter().flat_map(|group| group.as_raw().to_ne_bytes()));
        }
        (Errand::SetGroup(group), [file]) => set_group(file, group)?,
        (Errand::SetGroup(_), [file, model]) => set_group(file, rustix::fs::fstat(model)?.st_gid)?,
        (Errand::ReadGroup, [file]) => bytes.extend(rustix::fs::fstat(file)?.st_gid.to_ne_bytes()),
        (Errand::ReadAcl(acl), [file]) => {
            bytes.resize(LONGEST_ATTRIBUTE, 0);
            let length = rustix::fs::getxattr(by_fd(file), acl.name(), &mut bytes[..])?;
            bytes.truncate(length);
        }
        (Errand::WriteAcl { acl, value, flags }, [file]) => {
            rustix::fs::setxattr(by_fd(own(file)?), acl.name(), &value, XattrFlags::from_bits_retain(flags))?;
        }
        (Errand::OpenProcessSetting { thread, name, reads }, [process]) if PROCESS_SETTINGS.contains(&&*name) => {
            let (folder, access) = (folder_of(process, thread)?, if reads { OFlags::RDWR } else { OFlags::WRONLY });
            let file = rustix::fs::open(folder.join(name), access | OFlags::CLOEXEC, Mode::empty())?;
            // Had the process ended, its id could have been another's by then.
            *opened = folder_of(process, None).map(|_| Some(file))?;
        }
        (Errand::OpenFolder(path), [folder]) => {
            let found = open_real(CWD, path.as_ref(), OFlags::PATH | OFlags::DIRECTORY)?;
            let [asked, hosts] = [folder, &found].map(|it| rustix::fs::fstat(it).map(|it| (it.st_dev, it.st_ino)));
            *opened = Some((asked? == hosts?).then_some(found).ok_or(Errno::STALE)?);
        }
        (Errand::CatchUp, []) => {}
        (Errand::Cover(covers), [mounts]) => sandpen_confine::sys::cover::cover(mounts, &covers)?,
        (Errand::Unstage { from, to }, [stage, folder])
            if from.as_bytes().starts_with(STAGED.as_bytes())
                && [&from, &to].iter().all(|it| !it.as_bytes().contains(&b'/')) =>
        {
            rustix::fs::renameat(stage, from, folder, to)?;
        }
        _ => return Err(Errno::ACCESS),
    }
    Ok(bytes)
}

fn own(file: &OwnedFd) -> Result<&OwnedFd> {
    (rustix::fs::fstat(file)?.st_uid == rustix::process::geteuid().as_raw()).then_some(file).ok_or(Errno::PERM)
}

/// As far as a user without capabilities may.
fn set_group(file: &OwnedFd, group: u32) -> Result<()> {
    let own_groups = rustix::process::getgroups()?.into_iter().chain([rustix::process::getegid()]).map(Gid::as_raw);
    if !own_groups.chain([rustix::fs::fstat(file)?.st_gid]).any(|own| own == group) {
        return Err(Errno::PERM);
    }
    rustix::fs::chownat(own(file)?, "", None, Some(Gid::from_raw(group)), AtFlags::EMPTY_PATH)
}

fn last_number(file: PathBuf, name: &str) -> Option<i32> {
    let text = std::fs::read(file).ok()?;
    String::from_utf8_lossy(&text)
        .lines()
        .find_map(|line| line.strip_prefix(name))?
        .split_whitespace()
        .last()?
        .parse()
        .ok()
}

/// The host's id of the process that a pidfd names. `None` once that is gone.
pub fn pid_of(process: &OwnedFd) -> Option<i32> {
    last_number(format!("/proc/self/fdinfo/{}", process.as_raw_fd()).into(), "Pid:").filter(|&pid| pid > 0)
}

/// The folder in the host's /proc of the process that a pidfd names, or of its thread with this id inside.
fn folder_of(process: &OwnedFd, thread: Option<i32>) -> Result<PathBuf> {
    let folder = PathBuf::from(format!("/proc/{}", pid_of(process).ok_or(Errno::NOENT)?));
    if thread.is_none() {
        return Ok(folder);
    }
    // It is the newest threads that get names.
    let mut threads = children(&folder.join("task")).into_iter().rev();
    threads.find(|task| last_number(task.join("status"), "NSpid:") == thread).ok_or(Errno::NOENT)
}
