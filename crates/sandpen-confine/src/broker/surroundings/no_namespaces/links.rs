//! Keeps the links in the host's temp folders working for the commands, and out of their sight.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{CWD, OFlags};
use rustix::io::Result;
use sandpen_policy::{Access, Need};

use crate::broker::Broker;
use crate::broker::caller::{Caller, field};
use crate::broker::reply::{Because, OK, Reply};
use crate::broker::resolve::{Place, Target};
use crate::calls::{At, Call};
use crate::paths::open_real;

impl Broker<'_> {
    /// Programs close descriptors that they don't know, most often just before they run another. So the spare one is put
    /// back at their next call, and for each new program.
    pub(super) fn keep_spare_fd(&mut self, caller: Caller, call: Call) {
        let spare = self.temp.spare_fd;
        if let Call::Close { fd } | Call::CloseFrom { fd } = call {
            return self.temp.closers.extend((fd <= spare).then_some(caller.thread));
        }
        let is_wanted = self.temp.closers.remove(&caller.thread) || matches!(call, Call::Run { .. });
        if let Some(run) = is_wanted.then(|| self.lacks_spare_fd(caller)).flatten() {
            let _ = self.listener.give(caller.id, run, false, Some(spare), false);
        }
    }

    /// The run folder, unless the caller would keep it, or has put a file of its own at that number.
    fn lacks_spare_fd(&self, caller: Caller) -> Option<OwnedFd> {
        let open = || open_real(CWD, &self.temp.run, OFlags::RDONLY | OFlags::DIRECTORY).ok();
        let info = match std::fs::read(format!("/proc/{}/fdinfo/{}", caller.thread, self.temp.spare_fd)) {
            Err(error) => return (error.kind() == std::io::ErrorKind::NotFound).then(open)?,
            Ok(info) => info,
        };
        let closes = u32::from_str_radix(field(&info, "flags:")?, 8).ok()? & libc::O_CLOEXEC as u32 != 0;
        let held = closes.then(|| self.held(caller, self.temp.spare_fd as i32).ok()?.path)??;
        (held == self.temp.run).then(open)?
    }

    /// The answer to a call that only reads, and was trapped since it doesn't follow links. `None` for any other.
    pub(super) fn look_past_link(&mut self, caller: Caller, call: Call) -> Option<Result<Reply>> {
        let changes = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
        match call {
            // `cp` and `mv` look at their target from such a descriptor. The kernel can't hand one over, so it is a plain one.
            Call::Open { at, flags, .. } if flags & libc::O_PATH != 0 => Some(match self.private_place(caller, at) {
                Some(_) => self.open(caller, at, flags & (libc::O_DIRECTORY | libc::O_CLOEXEC | libc::O_NOFOLLOW), 0),
                None => self.let_kernel_go_on(Because::ItOnlyLooks),
            }),
            Call::Open { at, flags, .. } if flags & changes == 0 && !self.mediation.reads => {
                self.in_temp(caller, at).is_none().then(|| self.let_kernel_go_on(Because::KernelJudgesReads))
            }
            Call::Status { at, follows: false, into } => Some(
                self.private_place(caller, at)?.hold().and_then(|file| caller.write_status(into, &file)).map(|()| OK),
            ),
            _ => None,
        }
    }

    /// The private entry that the caller's path stands for.
    fn private_place(&mut self, caller: Caller, at: At) -> Option<Place> {
        let path = self.in_temp(caller, at)?;
        let Ok(Target::Entry(place)) = self.locate(caller, at.folder, &path, false, Need::Read) else { return None };
        (place.redirected && self.plan.rules.allows(Access::Read, &place.path)).then_some(place)
    }

    /// The caller's path, if it may end at the top of a temp folder. Most don't, and this is all that they cost.
    fn in_temp(&self, caller: Caller, at: At) -> Option<Vec<u8>> {
        let bytes = caller.path(at.path).ok()?;
        let path = Path::new(OsStr::from_bytes(&bytes));
        let is_at_top = match path.iter().filter(|name| *name != ".").count() {
            _ if path.file_name().is_some_and(|name| self.temp.has_link_named(name)) => true,
            _ if path.is_absolute() => self.temp.is_at_top(path),
            0 | 1 if at.folder == libc::AT_FDCWD => {
                let folder = self.locator.folder_of(&format!("{}/cwd", caller.thread)).ok()?;
                self.temp.is_at_top(&Path::new(OsStr::from_bytes(&folder)).join(path))
            }
            _ => false,
        };
        is_at_top.then_some(bytes)
    }
}
