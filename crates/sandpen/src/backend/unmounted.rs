//! Real folders in place of mounts, for the back ends that show the host's own file tree.

#[cfg(not(target_os = "linux"))]
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use sandpen_policy::guard::unguarded::RUN_PREFIX;
use sandpen_policy::{Backend, Effect, Found, Machine, Plan, Reason, Rule, TEMP};

use super::Context;
#[cfg(not(target_os = "linux"))]
use crate::caches;
use crate::egress::Files;
use crate::status;

/// Leaves room in a socket's address for the run folder's name, and for a name in it.
const LONGEST_PLACE: usize = 64;

/// Names the folder that lasts as long as the sandbox, where no command can write, and leads the plan's temp there.
pub fn name_run_folder(plan: &mut Plan, context: &Context) -> io::Result<PathBuf> {
    let usable = |folder: &PathBuf| may_add_to(folder) && !plan.rules.writes_through(folder);
    let real = |place: &PathBuf| sandpen_policy::resolve(place).path;
    let places = places(plan.backend, context.machine).into_iter().map(|place| real(&place));
    let short = places.filter(|place| cfg!(windows) || place.as_os_str().len() <= LONGEST_PLACE);
    let place = short.chain(std::iter::once_with(|| real(&plan.cache_root))).find(usable);
    let place = place.ok_or_else(|| io::Error::other("neither TMPDIR nor /tmp can be written"))?;
    // Short, since a socket's path is; and not to be guessed, since another user could take it first.
    let run = place.join(format!("{RUN_PREFIX}{:010x}", getrandom::u64().map_err(io::Error::other)? >> 24));
    plan.with_temp_at(&run.join(TEMP));
    Ok(run)
}

/// The best first. A Mac's TMPDIR takes more than half of a socket's address.
pub(super) fn places(backend: Backend, machine: &Machine) -> Vec<PathBuf> {
    let usual = if cfg!(windows) { vec![std::env::temp_dir()] } else { vec!["/tmp".into(), "/var/tmp".into()] };
    let named = machine.paths("TMPDIR");
    if backend == Backend::Seatbelt { [usual, named] } else { [named, usual] }.concat()
}

fn may_add_to(folder: &Path) -> bool {
    #[cfg(unix)]
    return rustix::fs::access(folder.join("."), rustix::fs::Access::WRITE_OK).is_ok();
    #[cfg(not(unix))]
    folder.is_dir()
}

/// Both steps at once.
#[cfg(not(target_os = "linux"))]
pub fn run_folder(plan: &mut Plan, context: &Context) -> io::Result<caches::TempTree> {
    let run = caches::TempTree::at(name_run_folder(plan, context)?);
    plan.make_run_folder(run.path()).map(|()| run)
}

/// Completes the plan of a back end that has no broker either, and returns the files to write.
pub fn finish_plan(plan: &mut Plan, own: &Path, files: Files) -> Vec<(PathBuf, Vec<u8>)> {
    let mut to_write = plan.without_shown_files(own);
    to_write.extend(files.into_iter().map(|(name, content)| (own.join(name), content.into_vec())));
    status::announce(plan, own);
    let binary = plan.binary.as_ref().map(|binary| (sandpen_policy::resolve(binary.as_ref()).path, Found::File));
    for (path, found) in binary.into_iter().chain([(own.into(), Found::Folder)]) {
        plan.rules.add(Rule::built_in(path, found, Effect::Read, Reason::System));
    }
    to_write
}

/// Writes the files, and has `fill` work in the link caches. The launcher is not confined, so it enters those only while no
/// other sandbox of this workspace runs, and first removes any link that a command has left in their place.
#[cfg(not(target_os = "linux"))]
pub fn furnish(
    plan: &Plan,
    files: &[(PathBuf, Vec<u8>)],
    in_use: Option<&fs::File>,
    fill: impl FnOnce(),
) -> io::Result<()> {
    let write = |(path, content): &(PathBuf, Vec<u8>)| {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let _ = fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        io::Write::write_all(&mut fs::File::create_new(path)?, content)
    };
    let link_caches = plan.link_cache_folder();
    files.iter().filter(|(path, _)| !path.starts_with(&link_caches)).try_for_each(write)?;
    let Some(in_use) = in_use.filter(|_| !plan.link_caches.is_empty()) else { return Ok(()) };
    in_use.unlock()?;
    if in_use.try_lock().is_ok() {
        for folder in [&link_caches].into_iter().chain(plan.link_caches.iter().map(|link_cache| &link_cache.path)) {
            if folder.symlink_metadata().is_ok_and(|entry| !entry.is_dir()) {
                fs::remove_file(folder).or_else(|_| fs::remove_dir(folder))?;
            }
            fs::create_dir_all(folder)?;
        }
        fill();
        files.iter().filter(|(path, _)| path.starts_with(&link_caches)).try_for_each(write)?;
        in_use.unlock()?;
    }
    in_use.lock_shared()
}
