//! What stands on the host at the path of a cache that doesn't exist there, while a sandbox has that cache: an empty
//! folder to mount on, or without mounts a link that only the sandbox can follow.
//!
//! A record among the workspace's caches names each, and every sandbox that uses it holds a shared lock on the record.
//! The last one to end takes it away. After a killed launcher, the workspace's next run does.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use sandpen_confine::paths::open_real;
use sandpen_confine::run_folder::way_to_cache;
use sandpen_policy::files::{children, present, private_folder, read_limited};
use sandpen_policy::link_caches::lock_soon;
use sandpen_policy::{Backend, Plan};

pub struct Placeholders {
    records: PathBuf,
    held: Vec<File>,
}

impl Placeholders {
    /// A cache that can't get its place is taken out of the plan, with a notice.
    pub fn make(plan: &mut Plan, spare_fd: u32) -> Self {
        let mut made = Self { records: plan.placeholder_records(), held: Vec::new() };
        made.clear_unused();
        for path in plan.new_caches.clone().into_iter().map(PathBuf::from) {
            if let Err(cause) = made.add(plan, &path, spare_fd) {
                plan.give_up_cache(&path, &format!("can't be made ({cause})"));
            }
        }
        made
    }

    fn add(&mut self, plan: &Plan, path: &Path, spare_fd: u32) -> io::Result<()> {
        // A home that isn't there is not ours to make.
        plan.cache_root.metadata()?;
        private_folder().recursive(true).create(plan.store_of(path))?;
        let link = (plan.backend == Backend::Landlock).then(|| way_to_cache(spare_fd, path));
        if link.is_none() && !plan.lies_in_a_hosts_folder(path) {
            return Ok(());
        }
        let _turn = self.turn(true)?;
        let mut record = File::options().append(true).create(true).open(plan.placeholder_record(path))?;
        record.lock_shared()?;
        // Folders that another cache has made count too, since that one may end first.
        let others: Vec<_> = children(&self.records).iter().filter_map(|it| read(&File::open(it).ok()?)).collect();
        let is_made =
            |at: &&Path| !present(at) || others.iter().any(|(end, top)| end.starts_with(at) && at.starts_with(top));
        let top = path.ancestors().take_while(is_made).last().unwrap_or(path);
        if record.metadata()?.len() == 0 {
            record.write_all(&[path, top].map(|path| path.as_os_str().as_encoded_bytes()).join(&0))?;
        }
        self.held.push(record);
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        let folder = make_folders(folder)?;
        let made = match &link {
            Some(target) => rustix::fs::symlinkat(target, &folder, name),
            None => rustix::fs::mkdirat(&folder, name, Mode::RWXU),
        };
        match made {
            Err(Errno::EXIST) if path.read_link().ok() == link => Ok(()),
            made => Ok(made?),
        }
    }

    fn turn(&self, make: bool) -> io::Result<File> {
        if make {
            private_folder().recursive(true).create(&self.records)?;
        }
        Some(File::open(&self.records)?).filter(lock_soon).ok_or_else(|| io::ErrorKind::TimedOut.into())
    }

    fn clear_unused(&self) {
        let Ok(_turn) = self.turn(false) else { return };
        for name in children(&self.records) {
            let Some(record) = File::open(&name).ok().filter(|record| record.try_lock().is_ok()) else { continue };
            if let Some((path, top)) = read(&record) {
                path.ancestors().take_while(|at| at.starts_with(&top)).for_each(|at| _ = remove(at));
            }
            let _ = fs::remove_file(name);
        }
    }
}

impl Drop for Placeholders {
    fn drop(&mut self) {
        if !self.held.is_empty() {
            self.held.drain(..).for_each(|record| _ = record.unlock());
            self.clear_unused();
        }
    }
}

/// The placeholder's path, and the highest folder that was made for it.
fn read(record: &File) -> Option<(PathBuf, PathBuf)> {
    let bytes = read_limited(record).ok()?;
    let mut paths = bytes.split(|&byte| byte == 0).map(|path| PathBuf::from(OsString::from_vec(path.into())));
    paths.next().zip(paths.next()).filter(|(_, top)| top.is_absolute())
}

/// The way is the workspace's, so no link on it is followed.
fn make_folders(path: &Path) -> rustix::io::Result<OwnedFd> {
    let open = || open_real(CWD, path, OFlags::PATH | OFlags::DIRECTORY);
    match (open(), path.parent().zip(path.file_name())) {
        (Err(Errno::NOENT), Some((parent, name))) => {
            rustix::fs::mkdirat(make_folders(parent)?, name, Mode::from_raw_mode(0o777)).and_then(|()| open())
        }
        (opened, _) => opened,
    }
}

/// Takes away only an empty folder, or our own link.
fn remove(path: &Path) -> rustix::io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let folder = open_real(CWD, folder, OFlags::PATH | OFlags::DIRECTORY)?;
    let target = rustix::fs::readlinkat(&folder, name, Vec::new());
    let is_ours = target.is_ok_and(|target| target.as_bytes().ends_with(Plan::cache_link_name(path).as_bytes()));
    rustix::fs::unlinkat(&folder, name, if is_ours { AtFlags::empty() } else { AtFlags::REMOVEDIR })
}
