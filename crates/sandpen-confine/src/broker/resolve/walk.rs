//! Walks along a path name by name, as the kernel would for the caller.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, OFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::{Access, Need, Plan, link_caches};

use super::bounds::Bounds;
use super::place::{DELETED, Held, Place, Target, kind};
use crate::broker::caller::Caller;
use crate::paths::open_real;

const MOST_LINKS: usize = 40;

pub struct Lost {
    pub errno: Errno,
    /// Where the path would have led, if a folder on the way is missing.
    pub path: Option<PathBuf>,
    /// The entry on the way that could not be entered.
    pub missing: Option<PathBuf>,
}

impl From<Errno> for Lost {
    fn from(errno: Errno) -> Self {
        Self { errno, path: None, missing: None }
    }
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &OsStr> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(OsStr::from_bytes)
}

pub fn bad_fd(errno: Errno) -> Errno {
    if errno == Errno::NOENT { Errno::BADF } else { errno }
}

pub struct Locator<'a> {
    plan: &'a Plan,
    processes: OwnedFd,
}

/// For fuzzing: where the broker takes an absolute path of this process's to lead, unless it is through a descriptor.
pub fn leads_to(plan: &Plan, path: &Path, follow: bool) -> std::io::Result<Option<PathBuf>> {
    let caller = Caller { id: 0, thread: std::process::id() as i32, listener: None, resolve: None };
    let found = Locator::new(plan)?.resolve(caller, path.as_os_str().as_bytes(), follow, Need::Change);
    Ok(if let Target::Entry(place) = found.map_err(|lost| lost.errno)? { Some(place.path) } else { None })
}

impl<'a> Locator<'a> {
    pub fn new(plan: &'a Plan) -> Result<Self> {
        Ok(Self { plan, processes: open_real(CWD, Path::new("/proc"), OFlags::PATH)? })
    }

    pub fn resolve(&self, caller: Caller, full: &[u8], follow: bool, need: Need) -> std::result::Result<Target, Lost> {
        match simple(full, full.ends_with(b"/")) {
            Some(Ok(mut place)) if !(follow && place.kind() == Some(FileType::Symlink)) => {
                place.plain = true;
                Ok(Target::Entry(place))
            }
            _ => self.walk(caller, full, follow, need, None),
        }
    }

    /// The real path of the folder that a link in /proc leads to.
    pub fn folder_of(&self, link: &str) -> Result<Vec<u8>> {
        let path = rustix::fs::readlinkat(&self.processes, link, Vec::new()).map_err(bad_fd)?.into_bytes();
        if !path.starts_with(b"/") {
            return Err(Errno::NOTDIR);
        }
        if path.ends_with(DELETED) {
            // Another folder may really have that name.
            let held = rustix::fs::statat(&self.processes, link, AtFlags::empty())?;
            if !rustix::fs::lstat(&path[..]).is_ok_and(|it| (it.st_dev, it.st_ino) == (held.st_dev, held.st_ino)) {
                return Err(if kind(&held) == FileType::Directory { Errno::NOENT } else { Errno::NOTDIR });
            }
        }
        Ok(path)
    }

    pub fn walk(
        &self,
        caller: Caller,
        full: &[u8],
        follow: bool,
        need: Need,
        mut bounds: Option<Bounds>,
    ) -> std::result::Result<Target, Lost> {
        let mut pending: VecDeque<OsString> = names(full).map(Into::into).collect();
        let (mut at, mut slash, mut links) = (PathBuf::from("/"), full.ends_with(b"/"), 0);
        loop {
            let mut name = pending.pop_front().unwrap_or_else(|| ".".into());
            if let Some(bounds) = &mut bounds {
                bounds.reach(&at)?;
                if name == ".." && !bounds.may_leave(&at)? {
                    name = ".".into();
                }
            }
            let last = pending.is_empty();
            let next = at.join(&name);
            if at == Path::new("/proc") && self.enter_process(caller, &name, &mut pending)? {
                bounds.iter().try_for_each(|bounds| bounds.follow_link(false))?;
                continue;
            }
            let is_dots = name == "." || name == "..";
            // No file can be made under a name that ends in a slash, so the kernel doesn't look it up.
            let stops = is_dots || !follow || slash && matches!(need, Need::Create | Need::MakeFolder);
            let entry = if last && stops { Err(Errno::NOENT) } else { rustix::fs::lstat(&next) };
            match entry.as_ref().map(kind) {
                Ok(FileType::Symlink) if self.plan.rules.pattern_against(need.access(), &next).is_some() => {
                    return Err(Lost { errno: Errno::ACCESS, path: Some(next), missing: None });
                }
                Ok(FileType::Symlink) if need.access() == Access::Write && link_caches::open_up(self.plan, &next) => {
                    pending.push_front(name)
                }
                Ok(FileType::Symlink) => {
                    let is_magic = at.starts_with("/proc") && at != Path::new("/proc");
                    bounds.iter().try_for_each(|bounds| bounds.follow_link(is_magic))?;
                    let target = match (is_magic, last && !slash) {
                        (true, true) => return Ok(Target::Held(Held::open(next)?)),
                        (true, false) => self.folder_of(next.to_str().ok_or(Errno::NOENT)?)?,
                        (false, _) => match rustix::fs::readlink(&next, Vec::new()) {
                            // It is no link any more, so the same name is looked at again.
                            Err(Errno::INVAL | Errno::NOENT) => name.into_vec(),
                            target => target?.into_bytes(),
                        },
                    };
                    links += 1;
                    if links > MOST_LINKS {
                        return Err(Errno::LOOP.into());
                    }
                    slash |= last && target.ends_with(b"/");
                    names(&target).rev().for_each(|name| pending.push_front(name.into()));
                    if target.starts_with(b"/") {
                        at = bounds.as_ref().map_or_else(|| Ok("/".into()), Bounds::root)?;
                    }
                }
                _ if last => {
                    bounds.iter_mut().try_for_each(|bounds| bounds.reach(&next))?;
                    let lost = |errno| Lost { errno, path: None, missing: Some(at.clone()) };
                    return Place::new(&at, &name, slash).map(Target::Entry).map_err(lost);
                }
                Ok(FileType::Directory) if name == ".." => _ = at.pop(),
                Ok(FileType::Directory) if name == "." => {}
                Ok(FileType::Directory) => at = next,
                Ok(_) => return Err(Errno::NOTDIR.into()),
                Err(&errno) => {
                    let plain = errno == Errno::NOENT && pending.iter().all(|name| name != "..");
                    return Err(Lost {
                        errno,
                        path: plain.then(|| next.iter().chain(pending.iter().map(|name| &**name)).collect()),
                        missing: Some(next),
                    });
                }
            }
        }
    }

    /// In /proc, `self` means the caller, and the broker's own entries are not the caller's to use.
    /// True if `name` was replaced.
    fn enter_process(&self, caller: Caller, name: &OsStr, pending: &mut VecDeque<OsString>) -> Result<bool> {
        let instead = match name.as_bytes() {
            b"self" => caller.process().to_string(),
            b"thread-self" => format!("{}/task/{}", caller.process(), caller.thread),
            [b'0'..=b'9', ..] if Path::new("/proc/self/task").join(name).exists() => return Err(Errno::ACCESS),
            _ => return Ok(false),
        };
        names(instead.as_bytes()).rev().for_each(|name| pending.push_front(name.into()));
        Ok(true)
    }
}

/// Most paths have no link in them, and cost one call.
fn simple(full: &[u8], slash: bool) -> Option<Result<Place>> {
    let name = names(full).next_back()?;
    let mut folder = PathBuf::with_capacity(full.len());
    folder.push("/");
    let mut leading = names(full);
    leading.next_back();
    leading.filter(|name| *name != ".").for_each(|name| folder.push(name));
    let simple = !names(full).any(|name| name == "..") && !folder.starts_with("/proc");
    simple.then(|| Place::new(&folder, name, slash))
}
