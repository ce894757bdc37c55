//! The layout as an engine's mounts. What an engine can't make, such as an empty folder or a file with given content,
//! is made in a private folder of the host's.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use sandpen_confine::compile::layout::{Layout, Mount, View};
use sandpen_confine::paths::by_fd;
use sandpen_confine::protocol::{LAUNCHER_SOCKET, OWN_FOLDER, Setup};
use sandpen_policy::text::shell_words;
use sandpen_policy::{Effect, Reason};

use crate::backend::linux::runtime::Runtime;
use crate::caches::TempTree;

pub enum Source {
    Memory,
    Host { path: PathBuf, writable: bool },
    Device,
}

pub struct Stage {
    /// In sandpen's cache, which is hidden from every sandbox.
    pub folder: TempTree,
    /// By their paths inside. A folder comes before what is in it.
    pub mounts: Vec<(PathBuf, Source)>,
}

impl Stage {
    pub fn new(setup: &Setup, runtime: &Runtime) -> io::Result<Self> {
        let (plan, own) = (&setup.plan, Path::new(OWN_FOLDER));
        let mut stage = Self { folder: TempTree::new_in(&plan.cache_root)?, mounts: Vec::new() };
        let layout = Layout::of(plan, &setup.mediation);
        for mount in &layout.mounts {
            let source = stage.source(mount, setup)?;
            stage.mounts.extend(source.map(|source| (mount.path.clone(), source)));
        }
        // On an image's root, the layout's idea that a closed folder is empty already doesn't hold.
        let closed = plan.rules.around(&plan.home).next().is_some_and(|rule| rule.effect == Effect::Closed);
        if closed && !stage.mounts.iter().any(|(path, _)| plan.home.starts_with(path)) {
            stage.mounts.push((plan.home.clone(), stage.empty_folder()?));
            stage.mounts.sort_by(|a, b| a.0.cmp(&b.0));
        }
        fs::create_dir(stage.root())?;
        // The engine would make these itself, but as a user whose files ours may be unable to remove.
        for (path, source) in &stage.mounts {
            stage.make(path, |place| match source {
                Source::Host { path, .. } if !path.is_dir() => File::create(place).map(drop),
                Source::Memory => mount_point(place, 0o1777),
                _ => fs::create_dir_all(place),
            })?;
        }
        stage.make(Path::new("/dev"), |place| mount_point(place, 0o755))?;
        for folder in ["/proc", "/sys", "/run"].map(Path::new).into_iter().chain([&*plan.home]) {
            stage.make(folder, |place| fs::create_dir_all(place))?;
        }
        for link in &layout.links {
            let _ = stage.make(&link.path, |place| std::os::unix::fs::symlink(&link.target, place));
        }
        stage.mounts.push((own.into(), Source::Memory));
        stage.mounts.push((own.join(LAUNCHER_SOCKET), read_only(stage.folder.path().join(LAUNCHER_SOCKET))));
        stage.mounts.extend(runtime.files.iter().map(|(place, file)| (place.clone(), read_only(file.clone()))));
        if let Some(binary) = &plan.binary {
            let words: Vec<_> = runtime.argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
            let source = match plan.isolation.container.image {
                Some(_) => stage.file(format!("#!/bin/sh\nexec {} \"$@\"\n", shell_words(&words)).as_bytes(), 0o755)?,
                None => read_only(binary.into()),
            };
            stage.mounts.push((own.join("sandpen"), source));
        }
        Ok(stage)
    }

    /// The container's root where there is no image.
    pub fn root(&self) -> PathBuf {
        self.folder.path().join("root")
    }

    pub fn listen(&self) -> io::Result<UnixListener> {
        // The folder's own path may be too long for a socket's address.
        let folder = File::open(self.folder.path())?;
        let socket = Path::new(&by_fd(&folder)).join(LAUNCHER_SOCKET);
        let listener = UnixListener::bind(&socket)?;
        fs::set_permissions(socket, fs::Permissions::from_mode(0o600)).map(|()| listener)
    }

    fn source(&self, mount: &Mount, setup: &Setup) -> io::Result<Option<Source>> {
        let (plan, path) = (&setup.plan, &mount.path);
        Ok(Some(match mount.view {
            View::Device if plan.rules.around(path).any(|rule| rule.reason == Reason::Asked) => Source::Device,
            // The engine makes its own, with more masked.
            View::Device | View::Terminals | View::Processes => return Ok(None),
            View::ReadOnly if path == Path::new("/sys") => return Ok(None),
            View::ReadOnly | View::Cache => read_only(path.clone()),
            View::Writable => {
                if plan.link_caches.iter().any(|link_cache| link_cache.path == *path) {
                    fs::create_dir_all(path)?;
                }
                Source::Host { path: path.clone(), writable: true }
            }
            View::Private if plan.is_new_cache(path) => Source::Host { path: plan.store_of(path), writable: true },
            View::Temp | View::Private => Source::Memory,
            View::ShownFile(index) => self.file(&plan.shown_files[index].content, 0o644)?,
            View::Empty if mount.is_folder => self.empty_folder()?,
            View::Empty => self.file(b"", 0)?,
        }))
    }

    fn next_name(&self) -> PathBuf {
        self.folder.path().join(self.mounts.len().to_string())
    }

    fn empty_folder(&self) -> io::Result<Source> {
        fs::create_dir(self.next_name()).map(|()| read_only(self.next_name()))
    }

    fn file(&self, content: &[u8], mode: u32) -> io::Result<Source> {
        File::options().write(true).create_new(true).mode(mode).open(self.next_name())?.write_all(content)?;
        Ok(read_only(self.next_name()))
    }

    /// Makes an entry for this path inside, if it lies in a folder of ours. Nothing is made in the host's own.
    fn make(&self, path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let around = self.mounts.iter().rfind(|(folder, _)| path != folder && path.starts_with(folder));
        let (top, folder) = match around {
            Some((top, Source::Host { path: folder, .. })) if folder != top => (&**top, folder.clone()),
            Some(_) => return Ok(()),
            None => (Path::new("/"), self.root()),
        };
        let place = folder.join(path.strip_prefix(top).unwrap_or(path));
        if place.ancestors().take_while(|above| *above != folder).any(Path::is_symlink) {
            return Ok(());
        }
        fs::create_dir_all(place.parent().unwrap_or(&folder)).and_then(|()| make(&place))
    }
}

/// runc gives a tmpfs the mode of its mount point, whatever was asked, and it may belong to another user.
fn mount_point(place: &Path, mode: u32) -> io::Result<()> {
    fs::create_dir_all(place).and_then(|()| fs::set_permissions(place, fs::Permissions::from_mode(mode)))
}

fn read_only(path: PathBuf) -> Source {
    Source::Host { path, writable: false }
}
