//! Users and groups that the sandbox's user namespace has no id for: all but the user's own and the main group.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, OFlags, XattrFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::Need;
use sandpen_policy::files::children;

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::reply::{Because, OK, Reply};
use crate::broker::resolve::kind;
use crate::calls::{At, Change, Span};
use crate::paths::{by_fd, open_real};
use crate::protocol::{Acl, Errand};

const UNCHANGED: u32 = u32::MAX;
const MOST_MODELS: usize = 32;

impl Broker<'_> {
    /// For a change that was allowed, and that the kernel has called invalid. A private folder's file system can't
    /// store other ids. No other user comes there, so they are left out.
    pub fn change_with_other_ids(
        &self,
        caller: Caller,
        file: &OwnedFd,
        change: Change,
        is_private: bool,
    ) -> Result<()> {
        match change {
            Change::Owner(user, group) => match self.set_owner(caller, file, user, group) {
                Err(Errno::OVERFLOW | Errno::INVAL) if is_private => Ok(()),
                done => done,
            },
            Change::SetAttribute { name, value, flags } => {
                let acl = Acl::named(&caller.path(name.max(1))?).ok_or(Errno::INVAL)?;
                let value = caller.read(value.start, value.length as usize)?;
                match self.send_on(Errand::WriteAcl { acl, value: value.clone(), flags }, &[file.as_fd()]) {
                    Err(Errno::OVERFLOW | Errno::INVAL) if is_private => {
                        let flags = XattrFlags::from_bits_retain(flags);
                        rustix::fs::setxattr(by_fd(file), acl.name(), &without_other_ids(&value), flags)
                    }
                    done => done.map(drop),
                }
            }
            _ => Err(Errno::INVAL),
        }
    }

    fn set_owner(&self, caller: Caller, file: &OwnedFd, user: u32, group: u32) -> Result<()> {
        let (stat, own) = (rustix::fs::fstat(file)?, rustix::process::geteuid().as_raw());
        if stat.st_uid != own || ![UNCHANGED, own].contains(&user) {
            return Err(Errno::PERM);
        }
        // Inside, all other groups have one number. With that, `cp -p` or `sed -i` means the group of its original.
        let model = match kind(&stat) {
            _ if stat.st_gid == group => Some(rustix::io::fcntl_dupfd_cloexec(file, 0)?),
            // A folder's original is closed by now, and what was copied into it has its group.
            FileType::Directory => last_of_group(&by_fd(file), group, |entry| {
                open_real(file, entry.file_name()?.as_ref(), OFlags::PATH | OFlags::NOFOLLOW).ok()
            }),
            _ => last_of_group(&format!("/proc/{}/fd", caller.thread), group, |entry| {
                let fd = entry.file_name()?.to_str()?.parse().ok().filter(|&fd| fd > 2)?;
                let held = self.held(caller, fd).ok()?.file;
                (kind(&rustix::fs::fstat(&held).ok()?) == FileType::RegularFile).then_some(held)
            }),
        };
        let files: Vec<_> = [file].into_iter().chain(&model).map(AsFd::as_fd).collect();
        self.send_on(Errand::SetGroup(group), &files).map(drop)
    }

    /// The kernel would give -1 for each other id, and a copy of the ACL could not be set.
    pub fn read_acl(&mut self, caller: Caller, at: At, follows: bool, name: u64, into: Span) -> Result<Reply> {
        let mut find = || {
            let acl = Acl::named(&caller.path(name).ok()?)?;
            let file = match at.path {
                0 => self.held(caller, at.folder).ok()?.file,
                _ => self.place_of(caller, at, follows, Need::Read)?.hold().ok()?,
            };
            // Few files have one.
            rustix::fs::getxattr(by_fd(&file), acl.name(), &mut [0_u8; 0]).ok()?;
            self.send_on(Errand::ReadAcl(acl), &[file.as_fd()]).ok()
        };
        match find() {
            None => self.let_kernel_go_on(Because::ItOnlyLooks),
            Some((value, _)) if value.len() as u64 > into.length => Err(Errno::RANGE),
            Some((value, _)) => caller.write(into.start, &value).map(|()| Reply::Value(value.len() as i64)),
        }
    }

    pub fn list_groups(&self, caller: Caller, room: i32, into: u64) -> Result<Reply> {
        let (groups, _) = self.send_on(Errand::ListGroups, &[])?;
        match (groups.len() / size_of::<u32>()) as i64 {
            count if count > room.into() => Err(Errno::INVAL),
            0 => Ok(OK),
            count => caller.write(into, &groups).map(|()| Reply::Value(count)),
        }
    }
}

/// Of the files that a folder's entries stand for, one that seems to be this group's.
fn last_of_group(folder: &str, group: u32, hold: impl Fn(&Path) -> Option<OwnedFd>) -> Option<OwnedFd> {
    let entries = children(folder.as_ref());
    let mut files = entries.iter().rev().take(MOST_MODELS).filter_map(|entry| hold(entry));
    files.find(|file| rustix::fs::fstat(file).is_ok_and(|stat| stat.st_gid == group))
}

/// An ACL is a version, and then entries of a tag, the rights and an id.
fn without_other_ids(acl: &[u8]) -> Vec<u8> {
    const USER: u8 = 2;
    const GROUP: u8 = 8;
    let (version, entries) = acl.split_at(acl.len().min(4));
    let is_kept = |entry: &&[u8]| match entry {
        [USER, _, _, _, id @ ..] => id == rustix::process::geteuid().as_raw().to_le_bytes(),
        [GROUP, _, _, _, id @ ..] => id == rustix::process::getegid().as_raw().to_le_bytes(),
        _ => true,
    };
    [version].into_iter().chain(entries.chunks(8).filter(is_kept)).flatten().copied().collect()
}
