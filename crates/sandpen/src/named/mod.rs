//! Named sandboxes, which outlive the process that started them, and the list of all that are running.
//!
//! A named sandbox is held by a process of its own, its keeper. Others reach it through a socket among sandpen's
//! state, which no sandbox can see or be granted.

mod address;
mod attend;
mod drift;
mod freshness;
mod join;
mod keeper;
mod messages;
mod split_folders;
mod streams;
mod unnamed;

use std::path::PathBuf;

use sandpen_policy::{Machine, Plan, Request};

use self::address::{Address, Folder};
pub use self::join::{Joined, Joining, Start, Told};
pub use self::keeper::keep;
pub use self::messages::{Allow, Listed};
use self::messages::{Ask, Reply};
pub use self::unnamed::Listing;
use crate::{Backend, Denial, Error, ErrorKind, Grant, Hint};

/// The running sandboxes of this user, the oldest first. One that has no name is listed under a number.
pub fn list() -> Result<Vec<Listed>, Error> {
    let mut all: Vec<_> = reachable()?.into_iter().map(|(_, listed)| listed).collect();
    all.sort_by_key(|listed| listed.started);
    Ok(all)
}

fn reachable() -> Result<Vec<(Address, Listed)>, Error> {
    // A run that has only just begun is not listed yet.
    std::thread::sleep(2 * unnamed::LISTED_AFTER);
    let addresses = Folder::open(&Machine::current()?).into_iter().flat_map(|folder| folder.addresses());
    Ok(addresses.filter_map(|address| Some((address.clone(), address.describe()?))).collect())
}

/// The first fix among these that matters, and that [`Running::allow`] would take for a sandbox with this plan.
pub fn grantable(plan: &Plan, denials: &[Denial], hints: &[Hint]) -> Option<Vec<String>> {
    let takes_paths = plan.lasts && crate::backend::check_takes_paths(plan).is_ok();
    let takes_hosts = plan.lasts || !plan.egress.hosts.is_empty() || plan.broker && plan.backend != Backend::Microvm;
    let is_taken = |fix: &Vec<String>| match &fix[..] {
        [flag, _] if flag == "--publish" => true,
        [flag, _] if flag == "--allow-host" || flag == "--resolve" => takes_hosts,
        [flag, path] if flag == "--read" => takes_paths && plan.vet(&Grant::Read(path.into())).is_ok(),
        [flag, path] if flag == "--write" => takes_paths && plan.vet(&Grant::Write(path.into())).is_ok(),
        [flag, path] if flag == "--write-new" => takes_paths && plan.vet(&Grant::WriteNew(path.into())).is_ok(),
        [flag, value] => takes_hosts && plan.egress.has_authority && Grant::from_flag(flag, value).is_some(),
        _ => false,
    };
    // Where requests can't be read, a registry can still be allowed whole.
    let fix_of = |denial: &Denial| match &denial.fix {
        Some(fix) if fix[0] == "--registry" && !plan.egress.has_authority => {
            Some(vec!["--allow-host".into(), denial.target.clone()])
        }
        fix => fix.clone(),
    };
    let fixes = denials.iter().filter(|denial| !denial.harmless).map(fix_of);
    fixes.chain(hints.iter().map(|hint| hint.fix.clone())).flatten().find(is_taken)
}

/// A running sandbox, as seen from outside.
#[derive(Debug)]
pub struct Running {
    address: Address,
    name: String,
}

impl Running {
    /// The one of this name in the workspace. From a folder that is no project, any workspace's, if only one has it.
    pub fn find(name: &str, workspace: Option<PathBuf>) -> Result<Self, Error> {
        let (machine, is_chosen) = (Machine::current()?, workspace.is_some());
        let workspace = sandpen_policy::workspace(&machine, &Request { workspace, ..Request::default() })?;
        let own = Folder::open(&machine).map(|folder| folder.address(&workspace, name));
        if let Some(address) = own.ok().filter(|address| address.connect().is_ok()) {
            return Ok(Self { address, name: name.into() });
        }
        let mut others = reachable()?;
        others.retain(|(_, listed)| listed.name == name);
        let is_anywhere = !address::is_name(name) || !is_chosen && !workspace.join(".git").exists();
        let hint = match &others[..] {
            [(address, _)] if is_anywhere => return Ok(Self { address: address.clone(), name: name.into() }),
            [(_, other), ..] => format!("add --workspace {} for that of another", other.workspace.display()),
            [] => "`sandpen ps` lists those that run".into(),
        };
        Err(Error::new(ErrorKind::Ended, format!("no sandbox {name} runs in {}; {hint}", workspace.display())))
    }

    /// Drops the options of a sandbox that has died, which the next command of that name would get. False if there were none.
    pub fn forget(name: &str, workspace: Option<PathBuf>) -> Result<bool, Error> {
        let machine = Machine::current()?;
        let workspace = sandpen_policy::workspace(&machine, &Request { workspace, ..Request::default() })?;
        Ok(Folder::open(&machine)
            .is_ok_and(|folder| std::fs::remove_file(folder.address(&workspace, name).record()).is_ok()))
    }

    /// Ends it and all that it started, and returns once they are gone.
    pub fn stop(self) -> Result<(), Error> {
        self.address.stop().map_err(Error::io("stop the sandbox"))?;
        self.address.forget();
        Ok(())
    }

    /// Gives it access. A host or a port works at once, and a path from the next command on. With `always`, later
    /// sandboxes of its workspace get it too. Returns what was done, in words.
    pub fn allow(&self, access: Allow, always: bool) -> Result<String, Error> {
        let ask = || {
            let channel = self.address.greet()?.ok_or(std::io::Error::other("it is of another version of sandpen"))?;
            channel.send(&Ask::Allow { access, always }, &[]).and_then(|()| channel.receive())
        };
        match ask().map_err(Error::io("reach the sandbox"))?.0 {
            Reply::Allowed(words) => Ok(words),
            Reply::Failed(kind, message) => Err(Error::new(kind, format!("sandbox {}: {message}", self.name))),
            _ => Err(Error::ended()),
        }
    }
}
