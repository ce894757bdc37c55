//! The temp folders, where they can't be mounted over.
//!
//! A new name in one is made in the private temp folder. A link on the host leads there while the sandbox lasts, so that
//! reading and running it, which the broker doesn't see, work too. Calls that would stop at that link come here.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use rustix::io::Result;
use sandpen_policy::catalog::SOUGHT_ABOVE;
use sandpen_policy::files::present;
use sandpen_policy::{Access, Cause, Effect, Reason};

use super::caller::Caller;
use super::locate::{Place, Target};
use super::{Broker, OK, Reply};
use crate::backend::linux::calls::{At, Call, link_status};
use crate::backend::linux::protocol::Setup;
use crate::backend::linux::run_folder::{is_twin_of, private_twin};
use crate::backend::linux::sys::raw_status;
use crate::denials::Need;

struct Folder {
    shared: PathBuf,
    private: PathBuf,
    /// No grant lies in it, so the private folder can stand for it as a whole.
    is_replaced: bool,
}

#[derive(Default)]
pub struct SharedTemp {
    folders: Vec<Folder>,
    /// Each link, and where it leads.
    links: HashMap<PathBuf, PathBuf>,
    touched: Vec<(PathBuf, PathBuf)>,
}

fn is_link_to(link: &Path, target: &Path) -> bool {
    link.read_link().is_ok_and(|found| found == target)
}

/// With a link by this name, the command would choose what the host's tools run in every folder below.
fn is_sought(link: &Path) -> bool {
    link.file_name().is_some_and(|name| SOUGHT_ABOVE.iter().any(|sought| name.eq_ignore_ascii_case(sought)))
}

impl SharedTemp {
    pub fn new(setup: &Setup) -> Self {
        let Some(run) = setup.run_folder.as_ref().filter(|_| setup.mediation.shared_host).map(Path::new) else {
            return Self::default();
        };
        let rules = &setup.plan.rules;
        let closed = rules.literal().filter(|rule| (rule.effect, rule.reason) == (Effect::Closed, Reason::Private));
        let folders = closed.map(|rule| Folder {
            shared: rule.path.clone(),
            private: private_twin(run, &rule.path),
            is_replaced: !rules.below(&rule.path).any(|inner| matches!(inner.effect, Effect::Read | Effect::Write)),
        });
        Self { folders: folders.collect(), ..Self::default() }
    }

    /// True if the broker must carry out a call on this path itself, which it may have changed.
    pub fn redirect(&mut self, path: &mut Vec<u8>) -> bool {
        let asked = Path::new(OsStr::from_bytes(path));
        for Folder { shared, private, .. } in &self.folders {
            // A program that has the folder open, or stands below it, comes by the private name.
            if let Ok(rest) = asked.strip_prefix(private) {
                let Some(name) = rest.file_name().filter(|_| rest.iter().count() == 1) else { return false };
                let (link, target) = (shared.join(name), private.join(name));
                if self.is_taken(&link, &target) && !present(&target) {
                    *path = link.into_os_string().into_encoded_bytes();
                } else {
                    self.touched.push((link, target));
                }
                return true;
            }
        }
        let found = self.folders.iter().find_map(|folder| {
            let rest = path.strip_prefix(folder.shared.as_os_str().as_bytes())?;
            matches!(rest, [] | [b'/', ..]).then_some((folder, rest))
        });
        let Some((folder, rest)) = found else { return false };
        match rest.split(|&byte| byte == b'/').find(|name| !matches!(*name, b"" | b".")).map(OsStr::from_bytes) {
            Some(name) => {
                let (link, target) = (folder.shared.join(name), folder.private.join(name));
                if self.is_taken(&link, &target) {
                    return false;
                }
                self.touched.push((link, target));
            }
            None if folder.is_replaced => {}
            None => return false,
        }
        let _ = std::fs::create_dir(&folder.private);
        *path = [folder.private.as_os_str().as_bytes(), rest].concat();
        true
    }

    /// Whether the host has something by this name. A link to `target` may be another generation's.
    fn is_taken(&self, link: &Path, target: &Path) -> bool {
        is_sought(link) || !self.links.contains_key(link) && present(link) && !is_link_to(link, target)
    }

    /// The reason for a denial that only sharing these folders brings about. No grant is a fit answer to it.
    pub fn cause(&self, path: &Path) -> Option<Cause> {
        let is_kept_free = |at: &Path| is_sought(at) && self.is_at_top(at) && !present(at);
        let is_twin = |at: &Path| self.folders.iter().any(|folder| is_twin_of(at, &folder.shared));
        path.ancestors().find_map(|at| match () {
            () if is_kept_free(at) => {
                Some(Cause::fixed("the host's tools would find this name; use a folder below it"))
            }
            () if is_twin(at) => Some(Cause::fixed("another sandbox has this temp name; use another, or $TMPDIR")),
            () => None,
        })
    }

    /// Makes and removes links for the names that the last call touched.
    pub fn update_links(&mut self) {
        for (link, target) in self.touched.drain(..) {
            if !present(&target) {
                self.links.remove(&link);
                if is_link_to(&link, &target) {
                    let _ = std::fs::remove_file(link);
                }
            } else if !is_sought(&link) && !self.links.contains_key(&link) && symlink(&target, &link).is_ok() {
                self.links.insert(link, target);
            }
        }
    }

    pub fn clear(&mut self) {
        for (link, _) in self.links.drain().filter(|(link, target)| is_link_to(link, target)) {
            let _ = std::fs::remove_file(link);
        }
    }

    /// Whether the path names one of the folders, or an entry right in it. Below that, the link does the job.
    fn is_at_top(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.strip_prefix(&folder.shared).is_ok_and(|rest| rest.iter().count() < 2))
    }

    fn has_link_named(&self, name: &OsStr) -> bool {
        !self.links.is_empty() && self.folders.iter().any(|folder| self.links.contains_key(&folder.shared.join(name)))
    }
}

impl Broker<'_> {
    /// The answer to a call that only reads, and was trapped since it doesn't follow links. `None` for any other.
    pub fn look_past_link(&mut self, caller: Caller, number: i64, args: [u64; 6], call: Call) -> Option<Result<Reply>> {
        let changes = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
        match call {
            _ if !self.mediation.shared_host => None,
            // `cp` and `mv` look at their target from such a descriptor. The kernel can't hand one over, so it is a plain one.
            Call::Open { at, flags, .. } if flags & libc::O_PATH != 0 => Some(match self.private_place(caller, at) {
                Some(_) => self.open(caller, at, flags & (libc::O_DIRECTORY | libc::O_CLOEXEC | libc::O_NOFOLLOW), 0),
                None => Ok(Reply::Pass),
            }),
            Call::Open { at, flags, .. } if flags & changes == 0 && !self.mediation.reads => {
                self.in_temp(caller, at).is_none().then_some(Ok(Reply::Pass))
            }
            Call::Look { at, runs: false } => {
                let own = link_status(number, args).and_then(|asked| {
                    let status = self.private_place(caller, at)?.hold().and_then(|file| raw_status(&file, asked.mask));
                    Some(status.and_then(|bytes| caller.write(asked.into, &bytes)).map(|()| OK))
                });
                own.or_else(|| (!self.mediation.looks).then_some(Ok(Reply::Pass)))
            }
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
