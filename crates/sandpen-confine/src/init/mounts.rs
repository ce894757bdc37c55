//! Carries out a layout in a new mount namespace, and makes it the root.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, UnmountFlags};

use super::caches::{self, Caches};
use super::furnish;
use super::layers::{self, Layers};
use super::tree::{attach, copy_of, copy_of_open, folder_in, make_entry, new_file_system};
use crate::compile::layout::{Layout, Mount, View};
use crate::paths::open_real;
use crate::protocol::{OWN_FOLDER, Setup};
use crate::sys::set_mount_flags;
use crate::{Doing, Step, forbidden};

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;

/// Returns the listener in sandpen's own folder, and the lock on the private cache layer.
/// `meanwhile` runs on this thread while another makes the plain mounts.
pub fn build(
    setup: &Setup,
    notices: &mut Vec<String>,
    meanwhile: impl FnOnce() -> Step,
) -> Step<(UnixListener, Option<File>)> {
    let plan = &setup.plan;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", private).doing("make mounts private").map_err(forbidden)?;
    let stored = open_real(CWD, &plan.cache_root, OFlags::PATH | OFlags::DIRECTORY).ok();
    let store = stored.as_ref().and_then(|stored| layers::store_in(stored).ok());
    // The other thread is the first to need it.
    let layout = LazyLock::new(|| Layout::of(plan, &setup.mediation));
    let plain_mounts = || {
        let mut view = Tree::new()?;
        let private = &mut |mount: &Mount| caches::private(store.as_ref(), &mount.path);
        view.mount_all(layout.mounts.iter().filter(|mount| !mount.is_in_cache), setup, private).map(|()| view)
    };
    let (mut view, mut caches) = std::thread::scope(|scope| {
        let other = std::thread::Builder::new().spawn_scoped(scope, plain_mounts).doing("start a thread")?;
        meanwhile()?;
        let warm: Vec<_> =
            layout.mounts.iter().filter(|mount| mount.view == View::Cache).map(|mount| &*mount.path).collect();
        let both = stored.as_ref().zip(store.as_ref()).filter(|_| !warm.is_empty());
        let layers = both.and_then(|(stored, store)| Layers::take(stored, store).ok());
        let is_passing = layers.is_none() && !warm.is_empty() || store.is_none();
        if is_passing && stored.is_some() {
            let folder = plan.cache_root.display();
            notices.push(format!("nothing can be stored in {folder}, so changes to caches end with this run"));
        }
        let mut caches = Caches::new(plan, store.as_ref(), layers);
        caches.prepare(&warm);
        other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|view| (view, caches))
    })?;
    view.mount_all(layout.mounts.iter().filter(|mount| mount.is_in_cache), setup, &mut |mount| match mount.view {
        View::Cache => caches.warm(&mount.path),
        _ => caches::private(store.as_ref(), &mount.path),
    })?;
    for link in &layout.links {
        // A link is a convenience: where it can't be made, the real path still works.
        let _ =
            view.parent(&link.path, true).and_then(|(folder, name)| rustix::fs::symlinkat(&link.target, folder, name));
    }
    let _ = view.folder(&plan.home, true);
    if let Some(binary) = &plan.binary {
        let place = Path::new(OWN_FOLDER).join("sandpen");
        copy_of(Path::new(binary), READ_ONLY)
            .and_then(|copy| view.put(&copy, &place, false, View::Empty))
            .doing("mount the sandpen binary")?;
    }
    show_terminal(&view, setup);
    let layer = caches.finish(notices);
    rustix::process::fchdir(&view.root).doing("enter the new root")?;
    let status = furnish(setup, Path::new("."))?;
    view.sealed
        .iter()
        .try_for_each(|path| set_mount_flags(view.folder(path, false)?, READ_ONLY, false))
        .and_then(|()| set_mount_flags(&view.root, READ_ONLY, false))
        .doing("seal the new root")?;
    rustix::process::pivot_root(".", ".").doing("switch to the new root").map_err(forbidden)?;
    rustix::mount::unmount(".", UnmountFlags::DETACH).doing("let go of the old root").map_err(forbidden)?;
    Ok((status, layer))
}

/// `ttyname` looks for the terminal in /dev, and the sandbox's /dev/pts doesn't have the launcher's.
fn show_terminal(view: &Tree, setup: &Setup) {
    if let Some(terminal) = &setup.terminal {
        let copy = copy_of(Path::new(terminal), MountAttrFlags::empty());
        let _ = copy.and_then(|copy| view.put(&copy, Path::new("/dev/console"), false, View::Empty));
    }
}

struct Tree {
    root: OwnedFd,
    own: OwnedFd,
    /// Empty folders, which become read-only once the mount points in them are made. There may be more than descriptors.
    sealed: Vec<PathBuf>,
    files: usize,
}

/// Makes the mount for a private folder or a cache.
type MakeCache<'a> = &'a mut dyn FnMut(&Mount) -> Result<OwnedFd>;

impl Tree {
    /// Paths still start from the old root, below this one, until the end.
    fn new() -> Step<Self> {
        let root = new_file_system("tmpfs", &[("mode", "755")]);
        let root = root.and_then(|root| attach(&root, CWD, "/".as_ref()).map(|()| root));
        let root = root.doing("mount a new root").map_err(forbidden)?;
        let own = folder_in(&root, Path::new(OWN_FOLDER), true).doing("make sandpen's own folder")?;
        Ok(Self { root, own, sealed: Vec::new(), files: 0 })
    }

    fn mount_all<'a>(&mut self, mut mounts: impl Iterator<Item = &'a Mount>, setup: &Setup, cache: MakeCache) -> Step {
        mounts.try_for_each(|mount| {
            let step = self.mount(mount, setup, cache).doing(format_args!("mount {}", mount.path.display()));
            // Containers mask parts of /proc, and then the kernel refuses a new one.
            step.map_err(|failure| if mount.view == View::Processes { forbidden(failure) } else { failure })
        })
    }

    fn mount(&mut self, mount: &Mount, setup: &Setup, cache: MakeCache) -> Result<()> {
        let path = &mount.path;
        let source = match mount.view {
            View::ReadOnly => copy_of(path, READ_ONLY | NO_DEVICES)?,
            View::Writable => copy_of(path, NO_DEVICES)?,
            View::Device => match copy_of(path, READ_ONLY) {
                Err(Errno::NOENT) => return Ok(()),
                copy => copy?,
            },
            View::Temp => match setup.shared_temp(path) {
                Some(folder) => copy_of(&folder, NO_DEVICES)?,
                None => new_file_system("tmpfs", &[("mode", "1777")])?,
            },
            View::Private | View::Cache => cache(mount)?,
            View::Terminals => {
                let folder = new_file_system("devpts", &[("ptmxmode", "666"), ("mode", "620")])?;
                super::terminals::reserve(&folder, &setup.plan.rules)?;
                folder
            }
            // See `sys::join`.
            View::Processes if !setup.has_own_processes() => copy_of(path, READ_ONLY | NO_DEVICES)?,
            View::Processes => {
                // Root may write most of /proc/sys without any capability.
                let processes = new_file_system("proc", &[])?;
                set_mount_flags(&processes, READ_ONLY, false)?;
                processes
            }
            View::Empty if mount.is_folder => {
                let empty = new_file_system("tmpfs", &[("mode", "755")])?;
                self.put(&empty, path, true, mount.over)?;
                self.sealed.push(path.clone());
                return Ok(());
            }
            View::ShownFile(index) if mount.over == View::Empty => {
                let (folder, name) = self.parent(path, true)?;
                return write_file(&folder, name, &setup.plan.shown_files[index].content, 0o644);
            }
            View::ShownFile(index) => self.file(&setup.plan.shown_files[index].content, 0o644)?,
            View::Empty => self.file(b"", 0)?,
        };
        self.put(&source, path, mount.is_folder, mount.over)
    }

    /// A read-only mount of a new file.
    fn file(&mut self, content: &[u8], mode: u32) -> Result<OwnedFd> {
        self.files += 1;
        let name = format!("file-{}", self.files);
        write_file(&self.own, name.as_ref(), content, mode)?;
        copy_of_open(rustix::fs::openat(&self.own, name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?, READ_ONLY)
    }

    fn put(&self, source: &OwnedFd, path: &Path, is_folder: bool, over: View) -> Result<()> {
        // Nothing is ever made in the host's own folders.
        let ours = matches!(over, View::Empty | View::Temp | View::Private | View::Cache);
        let (folder, name) = self.parent(path, ours)?;
        if ours {
            make_entry(&folder, name, is_folder)?;
        }
        attach(source, folder, name)
    }

    fn parent<'a>(&self, path: &'a Path, make: bool) -> Result<(OwnedFd, &'a OsStr)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.folder(folder, make)?, name))
    }

    fn folder(&self, path: &Path, make: bool) -> Result<OwnedFd> {
        folder_in(&self.root, path, make)
    }
}

fn write_file(folder: &OwnedFd, name: &OsStr, content: &[u8], mode: u32) -> Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(mode))?)
        .write_all(content)
        .or(Err(Errno::NOSPC))
}
