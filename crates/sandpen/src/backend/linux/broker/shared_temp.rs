//! `/tmp` and `/dev/shm` where they can't be mounted over.
//!
//! A new name in either is made in the private temp folder. For /tmp, a link on the host leads there while the sandbox
//! lasts, so that reading and running it, which the broker doesn't see, work too.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use sandpen_policy::Effect;
use sandpen_policy::files::present;

use crate::backend::linux::protocol::Setup;

#[derive(Default)]
pub struct SharedTemp {
    run_folder: Option<PathBuf>,
    /// Those of the two that the policy leaves to the sandbox.
    closed: Vec<&'static str>,
    /// The run folder is the first generation's to remove.
    is_first: bool,
    links: HashSet<OsString>,
    touched: Vec<OsString>,
}

impl SharedTemp {
    pub fn new(setup: &Setup) -> Self {
        let is_closed = |name: &&str| {
            setup.plan.rules.around(name.as_ref()).next().is_some_and(|rule| rule.effect == Effect::Closed)
        };
        let closed = ["/tmp/", "/dev/shm/"].into_iter().filter(is_closed).collect();
        Self {
            run_folder: setup.run_folder.clone().filter(|_| setup.mediation.shared_host).map(Into::into),
            closed,
            is_first: setup.generation == 0,
            ..Self::default()
        }
    }

    /// True if the path was changed.
    pub fn redirect(&mut self, path: &mut Vec<u8>) -> bool {
        let Some(run) = &self.run_folder else { return false };
        let Some((top, rest)) = self.closed.iter().find_map(|top| Some((*top, path.strip_prefix(top.as_bytes())?)))
        else {
            return false;
        };
        let mut names = rest.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b"."));
        let Some(name) = names.next().map(OsStr::from_bytes) else { return false };
        if !self.links.contains(name) && present(&Path::new(top).join(name)) {
            // Another generation may have made the link.
            if !Path::new(top).join(name).read_link().is_ok_and(|target| target == run.join("tmp").join(name)) {
                return false;
            }
            self.links.insert(name.into());
        }
        let private = if top == "/tmp/" { "/tmp/" } else { "/tmp/.shm/" };
        if top != "/tmp/" {
            let _ = std::fs::create_dir(run.join("tmp/.shm"));
        }
        self.touched.extend((top == "/tmp/").then(|| name.to_owned()));
        *path = [run.as_os_str().as_bytes(), private.as_bytes(), rest].concat();
        true
    }

    /// Makes and removes links for the names that the last call touched.
    pub fn update_links(&mut self) {
        let Some(run) = &self.run_folder else { return };
        for name in self.touched.drain(..) {
            let (link, target) = (Path::new("/tmp").join(&name), run.join("tmp").join(&name));
            if !present(&target) {
                if self.links.remove(&name) && link.read_link().is_ok_and(|ours| ours == target) {
                    let _ = std::fs::remove_file(link);
                }
            } else if std::os::unix::fs::symlink(target, link).is_ok() {
                self.links.insert(name);
            }
        }
    }

    pub fn clear(&mut self) {
        if let Some(run) = &self.run_folder {
            if self.is_first {
                let _ = crate::caches::remove_tree(run);
            } else {
                // Their links go with them. No generation ends before the sandbox does.
                let made = self.links.iter().map(|name| run.join("tmp").join(name));
                made.for_each(|path| _ = std::fs::remove_file(&path).or_else(|_| crate::caches::remove_tree(&path)));
            }
            self.touched.extend(self.links.iter().cloned());
            self.update_links();
        }
    }
}
