//! Resolves a path as its caller would, to a real path and a descriptor of the folder that it is in.
//!
//! That folder is opened by its real path with links forbidden, so what is judged is what is acted on.

use std::cell::OnceCell;
use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, Stat, StatxFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::{Access, Need, Plan, shadows};

use crate::broker::Broker;
use crate::broker::caller::{Caller, field};
use crate::paths::{by_fd, open_real};

const MOST_LINKS: usize = 40;
/// How often a call is tried anew because someone else changed its path meanwhile.
pub const MOST_TRIES: usize = 200;
const DELETED: &[u8] = b" (deleted)";

pub enum Target {
    Entry(Place),
    Held(Held),
}

/// A name in a folder. There may be nothing by that name.
pub struct Place {
    pub path: PathBuf,
    pub folder: OwnedFd,
    /// As the caller ended the path: it may be `.` or `..`, or end in a slash, and the kernel has an answer for each.
    pub name: OsString,
    /// The caller's own path would lead the kernel elsewhere.
    pub redirected: bool,
    /// No link or `..` was on the way.
    pub plain: bool,
    entry: OnceCell<Result<Stat>>,
}

/// A file that was named through a process's descriptor.
pub struct Held {
    /// Opened with O_PATH.
    pub file: OwnedFd,
    /// `None` for a pipe, a memfd, or a file that has no name left.
    pub path: Option<PathBuf>,
    /// The name that it has, or last had.
    pub last_path: Option<PathBuf>,
    /// The link in /proc.
    link: PathBuf,
}

pub struct Lost {
    pub errno: Errno,
    /// Where the path would have led, if a folder on the way is missing.
    pub path: Option<PathBuf>,
    /// The entry on the way that could not be entered.
    missing: Option<PathBuf>,
}

impl From<Errno> for Lost {
    fn from(errno: Errno) -> Self {
        Self { errno, path: None, missing: None }
    }
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

impl Place {
    pub fn at(path: &Path) -> Result<Self> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Self::new(folder, name, false)
    }

    fn new(folder: &Path, name: &OsStr, slash: bool) -> Result<Self> {
        let path = match name.as_bytes() {
            b"." => folder.to_owned(),
            b".." => folder.parent().unwrap_or(folder).to_owned(),
            _ => folder.join(name),
        };
        let name = OsString::from_vec([name.as_bytes(), if slash { b"/" } else { b"" }].concat());
        let folder = open_real(CWD, folder, OFlags::PATH | OFlags::DIRECTORY)?;
        Ok(Self { path, folder, name, redirected: false, plain: false, entry: OnceCell::new() })
    }

    /// The real path, with the end that the caller gave it, so that the kernel still has the same answer.
    fn real_spelling(&self) -> Vec<u8> {
        let end: &[u8] = match self.name.as_bytes() {
            b"." | b"./" | b".." | b"../" => b"/.",
            [.., b'/'] => b"/",
            _ => b"",
        };
        [self.path.as_os_str().as_bytes(), end].concat()
    }

    pub fn stat(&self) -> Result<Stat> {
        let name = self.name.as_bytes().strip_suffix(b"/").unwrap_or(self.name.as_bytes());
        *self.entry.get_or_init(|| rustix::fs::statat(&self.folder, name, AtFlags::SYMLINK_NOFOLLOW))
    }

    pub fn kind(&self) -> Option<FileType> {
        self.stat().ok().as_ref().map(kind)
    }

    /// The entry itself, link or not.
    pub fn hold(&self) -> Result<OwnedFd> {
        open_real(&self.folder, self.name.as_ref(), OFlags::PATH | OFlags::NOFOLLOW)
    }
}

impl Held {
    fn open(link: PathBuf) -> Result<Self> {
        let file = rustix::fs::open(&link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let name = rustix::fs::readlink(by_fd(&file), Vec::new())?.into_bytes();
        let stat = rustix::fs::fstat(&file)?;
        let is_it = |name: &[u8]| {
            rustix::fs::lstat(name).is_ok_and(|other| (other.st_dev, other.st_ino) == (stat.st_dev, stat.st_ino))
        };
        let name = name.strip_suffix(DELETED).filter(|_| !is_it(&name)).unwrap_or(&name);
        let last_path: Option<PathBuf> = name.starts_with(b"/").then(|| OsStr::from_bytes(name).into());
        Ok(Self { file, path: last_path.clone().filter(|_| stat.st_nlink > 0), last_path, link })
    }

    /// The descriptor's number, and how it was opened. The same read shows that it is still this very file.
    pub fn opened_as(&self) -> Option<(i32, OFlags)> {
        let (number, table) = (self.link.file_name()?, self.link.parent().filter(|table| table.ends_with("fd"))?);
        let info = std::fs::read(table.with_file_name("fdinfo").join(number)).ok()?;
        let ours = rustix::fs::statx(&self.file, "", AtFlags::EMPTY_PATH, StatxFlags::INO | StatxFlags::MNT_ID).ok()?;
        let same = field(&info, "ino:")?.parse() == Ok(ours.stx_ino)
            && field(&info, "mnt_id:")?.parse() == Ok(ours.stx_mnt_id);
        let flags = OFlags::from_bits_retain(u32::from_str_radix(field(&info, "flags:")?, 8).ok()?);
        (same && !flags.contains(OFlags::PATH)).then_some((number.to_str()?.parse().ok()?, flags))
    }
}

fn descriptor_link(caller: Caller, fd: i32) -> String {
    if fd == libc::AT_FDCWD { format!("{}/cwd", caller.thread) } else { format!("{}/fd/{fd}", caller.thread) }
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &OsStr> {
    path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(OsStr::from_bytes)
}

fn bad_fd(errno: Errno) -> Errno {
    if errno == Errno::NOENT { Errno::BADF } else { errno }
}

impl Broker<'_> {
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
        let mut tries = 0;
        loop {
            let (start, rest) = self.start_of(caller, folder, path)?;
            let is_start = |missing: &PathBuf| Path::new(OsStr::from_bytes(&start)).starts_with(missing);
            let full = if start.is_empty() { rest.to_vec() } else { [&start, &b"/"[..], rest].concat() };
            match self.locate_whole(caller, full, follow, need) {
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
                (Err(Errno::NOENT), Some(rest)) => {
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
        follow: bool,
        need: Need,
    ) -> std::result::Result<Target, Lost> {
        if let Some(name) = self.temp.taken_by_another_sandbox(&full) {
            return Err(Lost { errno: Errno::ACCESS, path: Some(name), missing: None });
        }
        let mut redirected =
            self.temp.redirect(&mut full) || crate::broker::fs::aliases::redirect(self.plan, &mut full);
        let mut target = self.locator.resolve(caller, &full, follow, need)?;
        // A link, `..` or a doubled slash may have led to the top of a temp folder.
        if let Target::Entry(place) = &target
            && self.mediation.shared_host
        {
            let mut real = place.real_spelling();
            if real != full && self.temp.redirect(&mut real) {
                (target, redirected) = (self.locator.resolve(caller, &real, follow, need)?, true);
            }
        }
        if let Target::Entry(place) = &mut target {
            place.redirected = redirected;
        }
        Ok(target)
    }
}

pub struct Locator<'a> {
    plan: &'a Plan,
    processes: OwnedFd,
}

/// For fuzzing: where the broker takes an absolute path of this process's to lead, unless it is through a descriptor.
pub fn leads_to(plan: &Plan, path: &Path, follow: bool) -> std::io::Result<Option<PathBuf>> {
    let caller = Caller { id: 0, thread: std::process::id() as i32, listener: None };
    let found = Locator::new(plan)?.resolve(caller, path.as_os_str().as_bytes(), follow, Need::Change);
    Ok(if let Target::Entry(place) = found.map_err(|lost| lost.errno)? { Some(place.path) } else { None })
}

impl<'a> Locator<'a> {
    pub fn new(plan: &'a Plan) -> Result<Self> {
        Ok(Self { plan, processes: open_real(CWD, Path::new("/proc"), OFlags::PATH)? })
    }

    fn resolve(&self, caller: Caller, full: &[u8], follow: bool, need: Need) -> std::result::Result<Target, Lost> {
        match simple(full, full.ends_with(b"/")) {
            Some(Ok(place)) if !(follow && place.kind() == Some(FileType::Symlink)) => {
                Ok(Target::Entry(Place { plain: true, ..place }))
            }
            _ => self.walk(caller, full, follow, need),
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

    fn walk(&self, caller: Caller, full: &[u8], follow: bool, need: Need) -> std::result::Result<Target, Lost> {
        let mut pending: VecDeque<OsString> = names(full).map(Into::into).collect();
        let (mut at, mut slash, mut links) = (PathBuf::from("/"), full.ends_with(b"/"), 0);
        loop {
            let name = pending.pop_front().unwrap_or_else(|| ".".into());
            let last = pending.is_empty();
            let next = at.join(&name);
            if at == Path::new("/proc") && self.enter_process(caller, &name, &mut pending)? {
                continue;
            }
            let is_dots = name == "." || name == "..";
            // No file can be made under a name that ends in a slash, so the kernel doesn't look it up.
            let stops = is_dots || !follow || slash && need == Need::Create;
            let entry = if last && stops { Err(Errno::NOENT) } else { rustix::fs::lstat(&next) };
            match entry.as_ref().map(kind) {
                Ok(FileType::Symlink) if self.plan.rules.pattern_against(need.access(), &next).is_some() => {
                    return Err(Lost { errno: Errno::ACCESS, path: Some(next), missing: None });
                }
                Ok(FileType::Symlink) if need.access() == Access::Write && shadows::open_up(self.plan, &next) => {
                    pending.push_front(name)
                }
                Ok(FileType::Symlink) => {
                    let is_magic = at.starts_with("/proc") && at != Path::new("/proc");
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
                        at = "/".into();
                    }
                }
                _ if last => {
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
