//! Looks through the workspace for what can lead a tool out of it: links, and files that name other folders.

use std::collections::VecDeque;
use std::fs::{DirEntry, Metadata};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use sandpen_policy::catalog::{MANIFESTS, PACKAGE_FOLDERS, UNSEARCHED_FOLDERS};
use sandpen_policy::pattern::wildcard;
use sandpen_policy::{Access, Plan, resolve};

/// Commands fail often, so the search must stay within a few milliseconds.
const MOST_FOLDERS: usize = 400;
const MOST_ENTRIES: usize = 20_000;
const LONGEST_TEXT: u64 = 128 << 10;
/// File times come from a clock that lags by a tick.
const TICK: Duration = Duration::from_millis(10);

pub enum Lead {
    Link(PathBuf),
    Manifest(PathBuf),
}

/// Those that a command which began at `since` has used, and with `or_may_have` also those of which that is unknown.
/// The nearest to `cwd` come first.
pub fn leads(plan: &Plan, cwd: &Path, since: SystemTime, or_may_have: bool) -> Vec<Lead> {
    let has_times = plan.rules.writes_through(&plan.workspace) && keeps_access_times(&plan.workspace);
    let is_wanted = |entry: &DirEntry| {
        let used = entry.metadata().ok().filter(|_| has_times).and_then(|entry| was_used(&entry, since));
        used.unwrap_or(or_may_have)
    };
    let starts: Vec<_> = cwd.ancestors().filter(|folder| folder.starts_with(&plan.workspace)).collect();
    let starts = if starts.is_empty() { vec![&*plan.workspace] } else { starts };
    let mut pending: VecDeque<PathBuf> = starts.iter().map(Into::into).collect();
    let (mut leads, mut entries) = (Vec::new(), 0);
    for _ in 0..MOST_FOLDERS {
        let Some(folder) = pending.pop_front() else { break };
        if !plan.rules.allows(Access::Read, &folder) {
            continue;
        }
        let holds_packages = PACKAGE_FOLDERS.iter().any(|name| folder.ends_with(name));
        let is_scope = folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"@"));
        for entry in folder.read_dir().into_iter().flatten().flatten().take(MOST_ENTRIES - entries) {
            entries += 1;
            let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
            let fits = |names: &[&str]| names.iter().any(|it| wildcard(it.as_bytes(), name.as_encoded_bytes(), false));
            if kind.is_symlink() {
                leads.extend(is_wanted(&entry).then(|| Lead::Link(entry.path())));
            } else if kind.is_file() {
                leads.extend((fits(MANIFESTS) && is_wanted(&entry)).then(|| Lead::Manifest(entry.path())));
            } else if fits(PACKAGE_FOLDERS) || holds_packages && fits(&["@*"]) {
                pending.push_front(entry.path());
            } else if kind.is_dir() && !holds_packages && !is_scope && !fits(UNSEARCHED_FOLDERS) {
                pending.extend(Some(entry.path()).filter(|path| !starts.contains(&&**path)));
            }
        }
    }
    leads
}

/// Reading a file, or following a link, renews its access time if that is a day old or no later than its last change.
/// `None` if it is neither, and so tells nothing.
fn was_used(entry: &Metadata, since: SystemTime) -> Option<bool> {
    const DAY: Duration = Duration::from_secs(24 * 60 * 60);
    let (accessed, modified) = (entry.accessed().ok()?, entry.modified().ok()?);
    if accessed <= modified {
        // Within one tick, a use leaves the times equal.
        (modified + TICK / 2 < since).then_some(false)
    } else if accessed + TICK >= since {
        Some(true)
    } else {
        (accessed + DAY < since).then_some(false)
    }
}

#[cfg(target_os = "linux")]
fn keeps_access_times(folder: &Path) -> bool {
    let local = [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC, libc::TMPFS_MAGIC];
    rustix::fs::statfs(folder).is_ok_and(|mount| {
        local.iter().any(|&kind| kind as u64 == mount.f_type as u64)
            && mount.f_flags as u64 & (libc::ST_NOATIME | libc::ST_RDONLY) == 0
    })
}

#[cfg(not(target_os = "linux"))]
fn keeps_access_times(_: &Path) -> bool {
    false
}

/// The text of a small file in the workspace that commands may read, or nothing.
pub fn text_of(plan: &Plan, file: &Path) -> String {
    let real = resolve(file).path;
    let is_open = real.starts_with(&plan.workspace) && plan.rules.allows(Access::Read, &real);
    let is_small = real.metadata().is_ok_and(|entry| entry.is_file() && entry.len() <= LONGEST_TEXT);
    let bytes = (is_open && is_small && !plan.hides_tokens_in(&real) && !plan.shows_stand_ins_in(&real))
        .then(|| read_real(&real).ok())
        .flatten();
    String::from_utf8_lossy(&bytes.filter(|bytes| !bytes.contains(&0)).unwrap_or_default()).into_owned()
}

/// A process that still runs inside could put a link on the way.
#[cfg(target_os = "linux")]
fn read_real(path: &Path) -> std::io::Result<Vec<u8>> {
    use rustix::fs::{CWD, OFlags};
    let file = sandpen_confine::paths::open_real(CWD, path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY)?;
    sandpen_policy::files::read_limited(&file.into())
}

#[cfg(not(target_os = "linux"))]
fn read_real(path: &Path) -> std::io::Result<Vec<u8>> {
    sandpen_policy::files::read_small(path)
}
