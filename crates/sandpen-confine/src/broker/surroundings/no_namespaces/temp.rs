//! The temp folders, where they can't be mounted over.
//!
//! A new name in one is made in the private temp folder. A link on the host leads there while the sandbox lasts, so that
//! reading and running it, which the broker doesn't see, work too. Calls that would stop at that link come here.
//!
//! The link goes by way of a descriptor that only the sandbox's processes have, so the host's can't follow it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use sandpen_policy::files::present;
use sandpen_policy::{Cause, Effect, Reason, resolve};

use crate::protocol::Setup;
use crate::run_folder::{inside_only, is_inside_only, private_side};

struct Folder {
    shared: PathBuf,
    private: PathBuf,
    /// No grant lies in it, so the private folder can stand for it as a whole.
    is_replaced: bool,
}

#[derive(Default)]
pub struct SharedTemp {
    folders: Vec<Folder>,
    pub run: PathBuf,
    workspace: PathBuf,
    pub spare_fd: u32,
    /// Each link, and the private entry that it stands for.
    links: HashMap<PathBuf, PathBuf>,
    touched: Vec<(PathBuf, PathBuf)>,
    /// The threads that have closed the spare descriptor.
    pub closers: HashSet<i32>,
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
            private: private_side(run, &rule.path),
            is_replaced: !rules.below(&rule.path).any(|inner| matches!(inner.effect, Effect::Read | Effect::Write)),
        });
        Self {
            folders: folders.collect(),
            run: run.into(),
            workspace: setup.plan.workspace.clone(),
            spare_fd: setup.mediation.kernel.spare_fd,
            ..Self::default()
        }
    }

    pub fn is_in_use(&self) -> bool {
        !self.folders.is_empty()
    }

    fn inside_only(&self, path: &Path) -> PathBuf {
        inside_only(&self.run, self.spare_fd, path)
    }

    fn is_link_to(&self, link: &Path, target: &Path) -> bool {
        link.read_link().is_ok_and(|found| found == self.inside_only(target))
    }

    /// The target for a link at `place` that the host can see: one that leads only the sandbox into its temp folder.
    pub fn link_target(&self, place: &Path, target: PathBuf) -> PathBuf {
        let name = self.run.file_name().filter(|_| self.is_in_use());
        let way = target.ancestors().find(|way| name.is_some() && way.file_name() == name);
        let way = way.filter(|way| resolve(&place.with_file_name(way)).path == self.run);
        way.and_then(|way| Some(self.inside_only(target.strip_prefix(way).ok()?))).unwrap_or(target)
    }

    /// The same for the addresses in a git config.
    pub fn config_text(&self, text: Vec<u8>) -> Vec<u8> {
        let both = str::from_utf8(&text).ok().zip(self.run.to_str().filter(|run| !run.is_empty()));
        both.map(|(text, run)| text.replace(run, &self.inside_only(&self.run).to_string_lossy()).into()).unwrap_or(text)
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
        let is_hosts_way = self.workspace.starts_with(link);
        is_hosts_way || !self.links.contains_key(link) && present(link) && !self.is_link_to(link, target)
    }

    /// The name at the top of a temp folder that this path goes through, if that is another sandbox's link.
    pub fn taken_by_another_sandbox(&self, path: &[u8]) -> Option<PathBuf> {
        let asked = Path::new(OsStr::from_bytes(path));
        self.folders.iter().find_map(|folder| {
            let name = asked.strip_prefix(&folder.shared).ok()?.iter().next()?;
            // The name on the way to the workspace is the host's.
            let is_unknown = |link: &PathBuf| !self.workspace.starts_with(link) && !self.links.contains_key(link);
            let link = Some(folder.shared.join(name)).filter(is_unknown)?;
            let target = link.read_link().ok()?;
            (is_inside_only(&target) && target != self.inside_only(&folder.private.join(name))).then_some(link)
        })
    }

    /// The reason for a denial that only sharing these folders brings about. No grant is a fit answer to it.
    pub fn cause(&self, path: &Path) -> Option<Cause> {
        let taken = self.taken_by_another_sandbox(path.as_os_str().as_bytes());
        taken.map(|_| Cause::fixed("another sandbox has this temp name; use another, or $TMPDIR"))
    }

    /// Makes and removes links for the names that the last call touched.
    pub fn update_links(&mut self) {
        for (link, target) in std::mem::take(&mut self.touched) {
            if !present(&target) {
                self.links.remove(&link);
                if self.is_link_to(&link, &target) {
                    let _ = std::fs::remove_file(link);
                }
            } else if !self.links.contains_key(&link) && symlink(self.inside_only(&target), &link).is_ok() {
                self.links.insert(link, target);
            }
        }
    }

    pub fn clear(&mut self) {
        for (link, _) in self.links.iter().filter(|(link, target)| self.is_link_to(link, target)) {
            let _ = std::fs::remove_file(link);
        }
    }

    /// Whether the path names one of the folders, or an entry right in it. Below that, the link does the job.
    pub fn is_at_top(&self, path: &Path) -> bool {
        self.folders.iter().any(|folder| path.strip_prefix(&folder.shared).is_ok_and(|rest| rest.iter().count() < 2))
    }

    pub fn has_link_named(&self, name: &OsStr) -> bool {
        !self.links.is_empty() && self.folders.iter().any(|folder| self.links.contains_key(&folder.shared.join(name)))
    }
}
