//! Unix sockets that have a path: the sandbox's own and the granted ones can be reached, and no other.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::FileType;
use rustix::io::{Errno, Result};
use sandpen_policy::{Access, Arrival, Need};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::net::address::{Address, address_of};
use crate::broker::reply::{Because, OK, Reply};
use crate::broker::resolve::{Place, Target, kind};
use crate::paths::by_fd;
use crate::sys::landlock::{MAKE_SOCK, Ruleset};
use crate::sys::net;

const LONGEST_PATH: usize = 108;

/// The socket files that the broker has bound. Holding each keeps its inode from being used again.
pub type Bound = HashMap<(u64, u64), OwnedFd>;

impl Broker<'_> {
    pub fn unix_destination(&mut self, caller: Caller, path: &[u8]) -> Result<Option<Address>> {
        let (file, path, redirected) = match self.find(caller, libc::AT_FDCWD, path, true, Need::Connect)? {
            Target::Held(held) => (Ok(held.file), held.path.ok_or(Errno::CONNREFUSED)?, false),
            Target::Entry(place) => (place.hold(), place.path, place.redirected),
        };
        let (verdict, seen) = (self.checker.verdict(Access::Connect, &path), self.checker.verdict(Access::Read, &path));
        let file = file.inspect_err(|_| {
            if !seen.allowed {
                self.report(caller, Need::Connect, &path, verdict.cause(Access::Connect, &path));
            }
        })?;
        let stat = rustix::fs::fstat(&file)?;
        if kind(&stat) != FileType::Socket {
            return Err(Errno::CONNREFUSED);
        }
        // A cache shows the host's files, sockets too.
        let private =
            seen.rule.is_some_and(|rule| rule.effect.is_private() && rule.effect != sandpen_policy::Effect::Cache);
        let own = private
            || self.network.sockets.bound.contains_key(&(stat.st_dev, stat.st_ino))
            || path.starts_with(self.setup.own_folder());
        if verdict.allowed || own {
            let address = Address { bytes: address_of(by_fd(&file).as_bytes()), _held: Some(file) };
            return Ok((self.mediation.sockets || redirected).then_some(address));
        }
        let writable = self.plan.rules.allows(Access::Write, &path);
        if writable
            && !self.mediation.sockets
            && (!self.mediation.files || seen.rule.is_some_and(|rule| rule.effect.is_private()))
        {
            // The broker did not see it bound, and Landlock knows whose it is.
            return Ok(None);
        }
        self.report(caller, Need::Connect, &path, verdict.cause(Access::Connect, &path));
        // It may be left from an earlier run, and programs take this answer as leave to replace it.
        Err(if writable { Errno::CONNREFUSED } else { Errno::ACCESS })
    }

    pub fn bind_path(&mut self, caller: Caller, fd: i32, path: &[u8]) -> Result<Reply> {
        let Target::Entry(place) = self.find(caller, libc::AT_FDCWD, path, false, Need::Create)? else {
            return Err(Errno::ADDRINUSE);
        };
        let verdict = self.checker.verdict(Access::Write, &place.path);
        if self.is_direct(&verdict, &place) && !self.mediation.sockets {
            return self.let_kernel_go_on(Because::KernelJudgesAddresses);
        }
        if place.stat().is_ok() {
            return Err(Errno::ADDRINUSE);
        }
        self.admit(caller, &place, &verdict, Arrival::File)?;
        let socket = self.socket(caller, fd)?;
        self.files.umask.adopt(caller)?;
        self.make(caller, &place, || self.bind_at(&socket, &place, path))?;
        let file = Place::at(&place.path)?.hold()?;
        let stat = rustix::fs::fstat(&file)?;
        if self.network.sockets.bound.len() % 64 == 63 {
            self.network.sockets.bound.retain(|_, file| rustix::fs::fstat(file).is_ok_and(|stat| stat.st_nlink > 0));
        }
        self.network.sockets.bound.insert((stat.st_dev, stat.st_ino), file);
        Ok(OK)
    }

    /// `bind` takes no folder descriptor, and programs read its name back, so the kernel must resolve the path again.
    /// It does so on a thread that can make a socket nowhere but below the folder that was judged.
    fn bind_at(&self, socket: &OwnedFd, place: &Place, asked: &[u8]) -> Result<i64> {
        let real = place.path.as_os_str().as_bytes();
        let is_bare = place.plain && !asked.contains(&b'/');
        let name = if is_bare || real.len() >= LONGEST_PATH { place.name.as_bytes() } else { real };
        let (folder, has_landlock) = (&place.folder, self.mediation.kernel.landlock > 0);
        let bind = || {
            if has_landlock {
                let only_there = Ruleset::new(MAKE_SOCK, 0, 0)?;
                only_there.allow(folder, MAKE_SOCK)?;
                only_there.enforce()?;
            }
            rustix::process::fchdir(folder)?;
            net::bind(socket, &address_of(name))
        };
        let bound = std::thread::scope(|scope| std::thread::Builder::new().spawn_scoped(scope, bind).ok()?.join().ok());
        rustix::process::chdir("/")?;
        bound.unwrap_or(Err(Errno::AGAIN))
    }
}
