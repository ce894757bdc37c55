//! The launcher's side. Any command can send it any errand, so it makes nothing that git would run or be led away by.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use rustix::fs::{AtFlags, Mode, OFlags};
use sandpen_policy::files::read_limited;
use sandpen_policy::git::ASIDE;
use sandpen_policy::git::by_name;
use sandpen_policy::guard::{Guard, Part};
use sandpen_policy::{Access, Cause, Effect, FileDenial, Found, Need, Plan, Reason, Rule};

use super::errand::{self, Deed, Errand};
use crate::denials::Journal;

pub const SOCKET: &str = "git-clerk";
const LONGEST_ERRAND: u64 = 4 << 20;
const PATIENCE: Duration = Duration::from_secs(5);

/// Puts the stand-in first on PATH. It is the `sandpen` binary, so a program that has none goes without.
pub fn appoint(plan: &mut Plan, own: &Path) -> io::Result<()> {
    let Some(binary) = plan.binary.as_ref().filter(|_| plan.rules.literal().any(Rule::has_git_guard_by_name)) else {
        return Ok(());
    };
    let folder = own.join("bin");
    fs::create_dir(&folder).and_then(|()| std::os::unix::fs::symlink(binary, folder.join("git")))?;
    let path = plan.env.entry("PATH".into()).or_default();
    *path = [folder.as_os_str(), path].join(":".as_ref());
    plan.env.insert(errand::VARIABLE.into(), own.join(SOCKET).into());
    plan.rules.add(Rule::built_in(own.join(SOCKET), Found::File, Effect::Socket, Reason::Own));
    Ok(())
}

pub fn attend(mut asker: UnixStream, journal: &Journal) -> io::Result<()> {
    asker.set_read_timeout(Some(PATIENCE)).and_then(|()| asker.set_write_timeout(Some(PATIENCE)))?;
    let mut bytes = Vec::new();
    (&asker).take(LONGEST_ERRAND).read_to_end(&mut bytes)?;
    let errand: Errand = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
    let answer = carry_out(&journal.plan, &errand).map_err(|failure| match failure {
        Failure::System(cause) => cause.to_string(),
        Failure::Refused(cause) => {
            let rule = cause.rule.clone();
            if !matches!(errand.deed, Deed::Ask) {
                journal.file_denied(FileDenial { need: Need::Create, path: errand.path.into(), cause }, None);
            }
            rule
        }
    });
    asker.write_all(&postcard::to_stdvec(&answer).map_err(io::Error::other)?)
}

enum Failure {
    Refused(Cause),
    System(io::Error),
}

impl<T: Into<io::Error>> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self::System(cause.into())
    }
}

fn require(holds: bool, otherwise: &str) -> Result<(), Failure> {
    holds.then_some(()).ok_or_else(|| Failure::Refused(Cause::git(otherwise)))
}

fn carry_out(plan: &Plan, Errand { path, deed }: &Errand) -> Result<(), Failure> {
    if let Deed::Ask = deed {
        return only_the_guard_denies(plan, path);
    }
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    // What is judged is the kernel's name for the folder that is then used.
    let folder = rustix::fs::open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    let path = &real_path(&folder)?.join(name);
    only_the_guard_denies(plan, path)?;
    let accept = |config: &Path, old: &[u8], new: &[u8]| {
        only_the_guard_denies(plan, config)?;
        Guard::new(plan, None).accept(&Part::Config, config, old, new).map_err(Failure::Refused)
    };
    match deed {
        Deed::Ask => Ok(()),
        Deed::Repository(config) => {
            require(is_place_for_git_folder(path), "a git folder can't be made there")?;
            // The folder of hooks that the user's config names was not guarded at the start.
            let is_workspaces = path.parent().is_some_and(|top| plan.workspace.starts_with(top));
            require(!is_workspaces || plan.shared_hooks().is_empty(), "your `core.hooksPath` would be unguarded")?;
            let config = accept(&path.join("config"), b"", config)?;
            let git = make_folder(&folder, name)?;
            make_folder(&git, "hooks".as_ref())?;
            Ok(put(&git, "config".as_ref(), &config, None)?)
        }
        Deed::Folder => {
            let is_plain = by_name::classify(path).is_none() && plan.rules.allows(Access::Write, path);
            require(is_plain || path.ends_with(".git/modules") || is_submodules(path), "that folder can't be made")?;
            Ok(make_folder(&folder, name).map(drop)?)
        }
        Deed::Pointer(text) => {
            require(
                name == ".git" && leads_to_a_submodule(text),
                "a pointer to anything but a submodule's git folder",
            )?;
            Ok(create(&folder, name)?.write_all(text)?)
        }
        Deed::Config { old, new } => {
            require(name == "config" && path.parent().is_some_and(is_place_for_git_folder), "it is not git's config")?;
            let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let file = File::from(rustix::fs::openat(&folder, name, flags, Mode::empty())?);
            if read_limited(&file)? != *old {
                return Err(io::Error::other("another program changed it meanwhile; try again").into());
            }
            Ok(put(&folder, name, &accept(path, old, new)?, Some(file.metadata()?.permissions()))?)
        }
    }
}

fn only_the_guard_denies(plan: &Plan, path: &Path) -> Result<(), Failure> {
    let decides = |rule: &&Rule| !rule.reason.is_gits() && !matches!(rule.effect, Effect::Read | Effect::Socket);
    match plan.rules.pattern_against(Access::Write, path).or_else(|| plan.rules.around(path).find(decides)) {
        Some(rule) if rule.has_git_guard_by_name() => Ok(()),
        Some(rule) if rule.effect.denies() => Err(Failure::Refused(Cause::of(rule))),
        _ => Err(Failure::Refused(Cause::fixed("outside the guarded folders"))),
    }
}

fn is_place_for_git_folder(path: &Path) -> bool {
    path.ends_with(".git") && !by_name::is_guarded(path) || is_submodules(path)
}

fn is_submodules(path: &Path) -> bool {
    path.ancestors().skip(1).any(|folder| folder.ends_with(".git/modules")) && !by_name::is_guarded(path)
}

/// Only up, and then down by guarded names: a link on the way could be turned elsewhere later.
fn leads_to_a_submodule(text: &[u8]) -> bool {
    let target = str::from_utf8(text).ok().and_then(|text| text.strip_prefix("gitdir: ")?.strip_suffix('\n'));
    target.filter(|target| !target.contains(char::is_control)).is_some_and(|target| {
        let down: PathBuf = Path::new(target).components().skip_while(|part| *part == Component::ParentDir).collect();
        down.starts_with(".git/modules")
            && down.components().all(|part| matches!(part, Component::Normal(_)))
            && is_place_for_git_folder(&down)
    })
}

fn real_path(folder: &OwnedFd) -> io::Result<PathBuf> {
    #[cfg(target_os = "macos")]
    return Ok(<OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(rustix::fs::getpath(folder)?.as_bytes()).into());
    #[cfg(not(target_os = "macos"))]
    fs::read_link(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(folder)))
}

fn make_folder(folder: &OwnedFd, name: &OsStr) -> io::Result<OwnedFd> {
    rustix::fs::mkdirat(folder, name, Mode::RWXU | Mode::RWXG | Mode::RWXO)?;
    Ok(rustix::fs::openat(folder, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?)
}

fn create(folder: &OwnedFd, name: &OsStr) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(folder, name, flags, Mode::from_raw_mode(0o666))?.into())
}

/// By way of a name that is guarded too, so that no command can open it in between.
fn put(folder: &OwnedFd, name: &OsStr, content: &[u8], mode: Option<fs::Permissions>) -> io::Result<()> {
    let clear = || _ = rustix::fs::unlinkat(folder, ASIDE, AtFlags::empty());
    clear();
    let mut file = create(folder, ASIDE.as_ref())?;
    let written =
        mode.into_iter().try_for_each(|mode| file.set_permissions(mode)).and_then(|()| file.write_all(content));
    written.and_then(|()| Ok(rustix::fs::renameat(folder, ASIDE, folder, name)?)).inspect_err(|_| clear())
}
