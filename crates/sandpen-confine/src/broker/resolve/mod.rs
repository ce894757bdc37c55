//! Resolves a path as its caller would, to a real path and a descriptor of the folder that it is in.
//!
//! That folder is opened by its real path with links forbidden, so what is judged is what is acted on.

mod bounds;
mod place;
mod walk;

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::io::{Errno, Result};
use sandpen_policy::{Access, Need, guard};

use self::bounds::Bounds;
pub use self::place::{Held, Place, Target, kind};
pub use self::walk::{Locator, leads_to};
use self::walk::{Lost, bad_fd};
use super::Broker;
use super::caller::Caller;
use crate::calls::At;

/// How often a call is tried anew because someone else changed its path meanwhile.
pub const MOST_TRIES: usize = 200;

fn descriptor_link(caller: Caller, fd: i32) -> String {
    if fd == libc::AT_FDCWD { format!("{}/cwd", caller.thread) } else { format!("{}/fd/{fd}", caller.thread) }
}

impl Broker<'_> {
    /// Finds what a path leads to. A path that leads nowhere inside may still be a denial: the host may have it.
    pub fn find(&mut self, caller: Caller, folder: i32, path: &[u8], follow: bool, need: Need) -> Result<Target> {
        let found = self.locate(caller, folder, path, follow, need).map_err(|lost| {
            if let Some(path) = &lost.path {
                let verdict = self.checker.verdict(need.access(), path);
                if !verdict.allowed && verdict.part.is_none() {
                    self.report(caller, need, path, verdict.cause(need.access(), path));
                    // The answer is the same whether or not the host has the folder.
                    if need.creates() && !self.plan.rules.allows(Access::Read, path) {
                        return Errno::ACCESS;
                    }
                }
            }
            lost.errno
        })?;
        if let Target::Entry(place) = &found
            && need.access() == Access::Write
            && let Some(at_stake) = guard::folder_at_stake(&place.path)
            && self.take_turn(caller, &place.path, at_stake)?
        {
            return self.find(caller, folder, path, follow, need);
        }
        Ok(found)
    }

    /// The entry itself, for calls that never follow its link.
    pub fn entry(&mut self, caller: Caller, at: At, need: Need) -> Result<Place> {
        match self.find(caller, at.folder, &caller.path(at.path)?, false, need)? {
            Target::Entry(place) => Ok(place),
            Target::Held(_) => Err(Errno::NOENT),
        }
    }

    /// For a call that the kernel will answer if this finds nothing. It reports nothing.
    pub fn place_of(&mut self, caller: Caller, at: At, follow: bool, need: Need) -> Option<Place> {
        match self.locate(caller, at.folder, &caller.path(at.path).ok()?, follow, need) {
            Ok(Target::Entry(place)) => Some(place),
            _ => None,
        }
    }

    /// The file that a call acts on, held open, and its path if it has one.
    pub fn subject(
        &mut self,
        caller: Caller,
        at: At,
        follow: bool,
        flags: i32,
        need: Need,
    ) -> Result<(OwnedFd, Option<PathBuf>)> {
        let path = caller.path(at.path)?;
        let target = match &path[..] {
            [] if flags & libc::AT_EMPTY_PATH != 0 => Target::Held(self.held(caller, at.folder)?),
            _ => self.find(caller, at.folder, &path, follow || path.ends_with(b"/"), need)?,
        };
        match target {
            Target::Held(held) => {
                self.history.spare_kept(&held)?;
                if held.has_lost_name {
                    self.spare_other_names(caller, &held)?;
                }
                Ok((held.file, held.path))
            }
            Target::Entry(place) => {
                Ok((place.hold().inspect_err(|_| self.report_unseen(caller, need, &place))?, Some(place.path)))
            }
        }
    }

    /// Nothing has this name inside, but the host may have a file there that a grant would show.
    pub fn report_unseen(&mut self, caller: Caller, need: Need, place: &Place) {
        let verdict = self.checker.verdict(need.access(), &place.path);
        if !verdict.allowed && !self.plan.rules.allows(Access::Read, &place.path) {
            self.report(caller, need, &place.path, verdict.cause(need.access(), &place.path));
        }
    }

    pub fn held(&self, caller: Caller, fd: i32) -> Result<Held> {
        caller.vouch(Held::open(Path::new("/proc").join(descriptor_link(caller, fd))).map_err(bad_fd)?)
    }

    pub fn locate(
        &mut self,
        caller: Caller,
        folder: i32,
        path: &[u8],
        follow: bool,
        need: Need,
    ) -> std::result::Result<Target, Lost> {
        let (path, mut tries) = (&*Bounds::within(caller.resolve, path)?, 0);
        loop {
            let (start, rest) = self.start_of(caller, folder, path)?;
            let is_start = |missing: &PathBuf| Path::new(OsStr::from_bytes(&start)).starts_with(missing);
            let full = if start.is_empty() { rest.to_vec() } else { [&start, &b"/"[..], rest].concat() };
            match self.locate_whole(caller, full, rest, follow, need) {
                // The caller stands in that folder, so someone has just renamed it.
                Err(Lost { errno: Errno::NOENT, missing: Some(at), .. }) if is_start(&at) && tries < MOST_TRIES => {
                    tries += 1
                }
                found => return found,
            }
        }
    }

    /// The folder that a path starts from, or nothing for an absolute one, and the path from there.
    fn start_of<'p>(&self, caller: Caller, folder: i32, path: &'p [u8]) -> Result<(Vec<u8>, &'p [u8])> {
        match path.first() {
            None => Err(Errno::NOENT),
            Some(b'/') => Ok((Vec::new(), path)),
            Some(_) => match (self.locator.folder_of(&descriptor_link(caller, folder)), path.strip_prefix(b"../")) {
                // A folder that has been removed still has a way up.
                (Err(Errno::NOENT), Some(rest)) if caller.resolve.is_none_or(|flags| flags.is_empty()) => {
                    let above = Held::open(format!("/proc/{}/..", descriptor_link(caller, folder)).into())?;
                    caller.vouch((above.path.ok_or(Errno::NOENT)?.into_os_string().into_vec(), rest))
                }
                (start, _) => caller.vouch((start?, path)),
            },
        }
    }

    fn locate_whole(
        &mut self,
        caller: Caller,
        mut full: Vec<u8>,
        rest: &[u8],
        follow: bool,
        need: Need,
    ) -> std::result::Result<Target, Lost> {
        if let Some(name) = self.temp.taken_by_another_sandbox(&full) {
            return Err(Lost { errno: Errno::ACCESS, path: Some(name), missing: None });
        }
        let mut redirected = self.temp.redirect(&mut full) || self.plan.lead_to_alias(&mut full);
        let start = full.strip_suffix(rest).filter(|_| !rest.starts_with(b"/")).unwrap_or_default();
        let bounds = Bounds::new(caller.resolve, OsStr::from_bytes(start).as_ref());
        let is_bounded = bounds.is_some();
        let mut target = match bounds {
            // It was redirected to another folder than the one that it starts from.
            Some(_) if start.is_empty() && !rest.starts_with(b"/") => return Err(Errno::XDEV.into()),
            None => self.locator.resolve(caller, &full, follow, need)?,
            bounds => self.locator.walk(caller, &full, follow, need, bounds)?,
        };
        // A link, `..` or a doubled slash may have led to the top of a temp folder.
        if let Target::Entry(place) = &target
            && self.temp.is_in_use()
        {
            let mut real = place.real_spelling();
            if real != full && self.temp.redirect(&mut real) {
                (target, redirected) = (self.locator.resolve(caller, &real, follow && !is_bounded, need)?, true);
            }
        }
        if let Target::Entry(place) = &mut target {
            place.redirected = redirected || caller.resolve.is_some();
        }
        Ok(target)
    }
}
