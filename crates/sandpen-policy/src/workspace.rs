//! Which folder is the workspace, and which are too wide to become one unasked.

use std::path::{Path, PathBuf};

use crate::files::present;
use crate::sources::Consult;
use crate::{Error, Found, Link, Machine, Mode, Policy, Request, Result, git, resolve};

/// Folders that the system or many programs share.
const SHARED: &str = "/tmp /var/tmp /dev/shm /etc /usr /usr/bin /usr/sbin /usr/lib /usr/share /usr/local /usr/local/bin \
    /usr/local/lib /bin /sbin /lib /var /var/lib /var/log /run /boot /dev /proc /sys /home /root /Users /Applications \
    /Library /System /Volumes /private /private/tmp /private/etc /private/var /private/var/tmp";
/// Containers often have their project at one of these.
const SHARED_UNLESS_CHECKOUT: [&str; 4] = ["/opt", "/srv", "/mnt", "/media"];

/// The real path of the workspace, however wide it is.
pub fn workspace(machine: &Machine, request: &Request) -> Result<PathBuf> {
    let Some(named) = &request.workspace else {
        let checkout = git::checkout_around(machine, &machine.cwd);
        let fits = |top: &PathBuf| *top == machine.cwd || !is_shared(top);
        return Ok(checkout.filter(fits).unwrap_or_else(|| machine.cwd.clone()));
    };
    let found = resolve(&machine.cwd.join(machine.expand(named)));
    if found.found != Found::Folder {
        return Err(Error::invalid(named.display(), "the workspace is not a folder; make it first"));
    }
    Ok(found.path)
}

/// Where the launcher is to write a file of its own. An earlier command may have left a link at that name.
pub fn output_path(machine: &Machine, request: &Request, named: &Path) -> Result<PathBuf> {
    let path = machine.cwd.join(machine.expand(named));
    let Ok(workspace) = workspace(machine, request) else { return Ok(path) };
    let home = resolve(&machine.home).path;
    let planted = |link: &Link| link.path.starts_with(&workspace) && !home.starts_with(&workspace);
    if !path.starts_with("/dev") && (path.consult().is_symlink() || resolve(&path).links.iter().any(planted)) {
        return Err(Error::invalid(named.display(), "a link, which a command may have made; name the real path"));
    }
    Ok(path)
}

impl Policy {
    /// Standing in a folder is a grant of it only if it could be a project.
    pub(crate) fn check_width(&mut self, machine: &Machine, request: &Request) -> Result<()> {
        let (folder, home) = (&self.workspace, resolve(&machine.home).path);
        let is_home = *folder == home || same_folder(folder, &home);
        let what = match folder.parent() {
            None => return Err(Error::RootAsWorkspace),
            _ if request.workspace.is_some() => return Ok(()),
            // That mode gives the home anyway.
            _ if is_home && self.mode() == Mode::Assistant => return Ok(()),
            _ if is_home => "your home",
            _ if home.starts_with(folder) || machine.home.starts_with(folder) => "a folder that holds your home",
            Some(parent) if is_a_users_home(parent, folder) => "a user's home",
            _ if is_shared(folder) => "a folder that other programs use too",
            _ => return Ok(()),
        };
        let error = Error::WideWorkspace { folder: folder.clone(), what };
        if !request.runs_nothing {
            return Err(error);
        }
        self.notices.push(format!("nothing would run here, and this answer holds only with that flag: {error}"));
        Ok(())
    }
}

/// `sudo`, or a changed `HOME`, makes the user's own home look like any folder.
fn is_a_users_home(parent: &Path, folder: &Path) -> bool {
    ["/home", "/var/home", "/Users"].iter().any(|homes| parent == Path::new(homes))
        && [".profile", ".bashrc", ".ssh", "Library"].iter().any(|name| present(&folder.join(name)))
}

fn is_shared(folder: &Path) -> bool {
    let is = |name: &str| folder.as_os_str() == name;
    SHARED.split(' ').any(is)
        || folder.parent() == Some("/run/user".as_ref())
        || (SHARED_UNLESS_CHECKOUT.into_iter().any(is) || folder.starts_with("/etc")) && !present(&folder.join(".git"))
        || is_everyones(folder)
}

/// Writable by all and sticky, as temp folders are. So is the top of any new tmpfs, which may be a project's volume.
#[cfg(unix)]
fn is_everyones(folder: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let is_volume = |device| folder.join("..").consult().metadata().is_ok_and(|around| around.dev() != device);
    folder.consult().metadata().is_ok_and(|entry| entry.mode() & 0o1002 == 0o1002 && !is_volume(entry.dev()))
}

/// A bind mount, or another letter case, gives a folder a second real path.
#[cfg(unix)]
fn same_folder(a: &Path, b: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let identity = |path: &Path| path.consult().metadata().ok().map(|entry| (entry.dev(), entry.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

#[cfg(not(unix))]
fn is_everyones(_: &Path) -> bool {
    false
}

#[cfg(not(unix))]
fn same_folder(a: &Path, b: &Path) -> bool {
    a.as_os_str().eq_ignore_ascii_case(b)
}
