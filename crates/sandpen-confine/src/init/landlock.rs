//! Gives the kernel the Landlock rules that `compile` has listed.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{CWD, FileType, OFlags};
use rustix::io::{Errno, Result};

use crate::compile::landlock::{Domains, READ, WRITE};
use crate::notes::Notes;
use crate::paths::open_real;
use crate::protocol::{Handles, Setup};
use crate::sys::landlock::{READ_FILE, Ruleset, TRUNCATE, WRITE_FILE};
use crate::{Doing, Failure, Step};

/// Enters the coarse domain, and returns the strict one.
pub fn confine(setup: &Setup, handles: &Handles, notes: &Notes) -> Step<Option<Ruleset>> {
    let own = setup.own_folder();
    let Some(domains) = Domains::of(&setup.plan, &setup.mediation, &own) else { return Ok(None) };
    let coarse = Ruleset::new(domains.handled.coarse, 0, domains.scopes).doing("make a Landlock ruleset")?;
    let strict =
        Ruleset::new(domains.handled.strict, domains.network, domains.scopes).doing("make a Landlock ruleset")?;
    for grant in &domains.grants {
        let add = |place: OwnedFd| {
            if grant.is_split {
                grant_entries(&domains, &strict, grant.path, &place)?;
            }
            strict.allow(&place, grant.rights.strict).and_then(|()| coarse.allow(&place, grant.rights.coarse))
        };
        match open_real(CWD, grant.path, OFlags::PATH) {
            Err(Errno::LOOP | Errno::NOENT | Errno::NOTDIR) if grant.is_optional => Ok(()),
            opened => opened.and_then(add),
        }
        .doing(format_args!("add a Landlock rule for {}", grant.path.display()))?;
    }
    let mut streams = handles.streams.iter();
    streams.try_for_each(|stream| grant_stream([&coarse, &strict], stream)).doing("add a rule for a stream")?;
    let mut own = notes.folder.iter().chain(handles.history.iter().map(|[store, _]| store));
    own.try_for_each(|folder| coarse.allow(folder, READ | WRITE)).doing("add a rule for notes and history")?;
    coarse.enforce().doing("enter a Landlock domain")?;
    // The sandbox ends with a signal to every process, which only the scope keeps from the user's others.
    let reaches_launcher =
        || rustix::process::getppid().is_some_and(|it| rustix::process::test_kill_process(it).is_ok());
    if domains.scopes != 0 && !setup.has_mounts() && reaches_launcher() {
        let message = "this kernel accepts Landlock's rules, but does not enforce them; use another kernel".into();
        return Err(Failure { message, unavailable: true });
    }
    Ok(Some(strict))
}

fn grant_entries(domains: &Domains, strict: &Ruleset, path: &Path, folder: &OwnedFd) -> Result<()> {
    for entry in path.read_dir().into_iter().flatten().flatten() {
        let path = entry.path();
        if entry.file_type().is_ok_and(|kind| kind.is_symlink()) || domains.shut.contains(&*path) {
            continue;
        }
        let Ok(place) = open_real(folder, entry.file_name().as_ref(), OFlags::PATH) else { continue };
        match domains.split.contains(&*path) {
            true => grant_entries(domains, strict, &path, &place)?,
            false => strict.allow(&place, READ_FILE)?,
        }
    }
    Ok(())
}

/// A command may open its streams again by name, in the same way.
fn grant_stream(rulesets: [&Ruleset; 2], stream: &OwnedFd) -> Result<()> {
    let rights = match rustix::fs::fcntl_getfl(stream)? & OFlags::ACCMODE {
        _ if FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode) == FileType::Directory => 0,
        OFlags::RDONLY => READ_FILE,
        OFlags::WRONLY => WRITE_FILE | TRUNCATE,
        _ => READ_FILE | WRITE_FILE | TRUNCATE,
    };
    match rulesets.iter().try_for_each(|ruleset| ruleset.allow(stream, rights)) {
        // Pipes and sockets have no path, need no rule, and can't have one.
        Err(Errno::BADFD) => Ok(()),
        granted => granted,
    }
}
