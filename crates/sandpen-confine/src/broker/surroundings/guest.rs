//! In a VM the broker outside makes the changes. But the guest's kernel fails many calls without asking the host, so
//! the broker in the guest looks at each first, to report those in the same words.

use std::path::{Path, PathBuf};

use rustix::fs::Stat;
use rustix::io::Result;
use sandpen_policy::git::Steps;
use sandpen_policy::guard::settings;
use sandpen_policy::{Access, Need};

use super::Surroundings;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::net::address::{family_of, read_address};
use crate::broker::reply::{Because, Reply};
use crate::broker::resolve::Target;
use crate::calls::{At, Call};

pub struct Guest;

impl Surroundings for Guest {
    fn intercept(&self, broker: &mut Broker, caller: Caller, call: Call) -> Option<Result<Reply>> {
        broker.is_for_the_host(caller, call).then(|| broker.let_kernel_go_on(Because::TheHostJudges))
    }

    /// The host's broker asks the launcher.
    fn is_own_pid_file(&self, _: &Broker, _: &Path, _: i32, _: &Stat) -> bool {
        true
    }

    /// The host's broker keeps the guarded name to itself, and judges the rename anew.
    fn aside(&self) -> &'static str {
        ".sandpen-draft"
    }

    fn has_leases(&self) -> bool {
        false
    }

    fn has_gateway(&self) -> bool {
        false
    }
}

impl Broker<'_> {
    /// False for what the rules plainly deny, which then takes the usual way to its refusal, and for the few calls that
    /// would not reach the host as they were made.
    fn is_for_the_host(&mut self, caller: Caller, call: Call) -> bool {
        let (plan, rules) = (self.plan, &self.plan.rules);
        let mut find = |at, follow, need| self.path_of(caller, at, follow, need);
        let (paths, need) = match call {
            Call::Open { at, flags, .. } => {
                let changes = flags & (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) != 0;
                let need = if changes { Need::Change } else { Need::Read };
                let path = find(at, flags & (libc::O_NOFOLLOW | libc::O_EXCL) == 0, need);
                // 9p opens and truncates apart, and the host refuses each.
                if flags & libc::O_TRUNC != 0 && path.as_ref().is_some_and(|path| is_judged_by_content(path)) {
                    return false;
                }
                ([path, None], need)
            }
            // No share is read-only to the guest's kernel.
            Call::Access { rights, .. } if rights as i32 & libc::W_OK != 0 => return false,
            Call::Status { at, .. } | Call::Access { at, .. } | Call::Run { at } => {
                ([find(at, true, Need::Read), None], Need::Read)
            }
            Call::Change { at, flags, .. } => {
                ([find(at, flags & libc::AT_SYMLINK_NOFOLLOW == 0, Need::Change), None], Need::Change)
            }
            Call::MakeFolder { at, .. } => {
                let path = find(at, false, Need::Change);
                // `mkdir -p` goes on into a link cache's link, which must have become a folder by then.
                if path.as_ref().is_some_and(|path| path.starts_with(plan.link_cache_folder()) && path.is_symlink()) {
                    return false;
                }
                ([path, None], Need::Change)
            }
            Call::MakeNode { at, .. } | Call::Symlink { at, .. } | Call::Remove { at, .. } => {
                ([find(at, false, Need::Change), None], Need::Change)
            }
            Call::Rename { from, to, .. } => ([from, to].map(|at| find(at, false, Need::Change)), Need::Change),
            Call::Link { from, to, .. } => {
                let [from, to] = [from, to].map(|at| find(at, false, Need::Change));
                // A cache is another mount, so the guest's kernel would fail a tool's probe of it.
                let rule = to.as_ref().and_then(|path| rules.decide(Access::Write, path).0);
                if rule.is_some_and(|rule| rule.effect.is_private()) {
                    return false;
                }
                ([from, to], Need::Change)
            }
            Call::Connect { address, .. } => {
                return read_address(caller, address).is_ok_and(|address| family_of(&address) == libc::AF_UNIX);
            }
            Call::Close { .. }
            | Call::Signal { .. }
            | Call::ReachProcess { .. }
            | Call::Listen { .. }
            | Call::AskForPrivileges => {
                return false;
            }
            _ => return true,
        };
        paths.iter().flatten().all(|path| {
            // Whether it is one of git's guarded files is the host's to find out.
            let (rule, allowed) = rules.decide(need.access(), path);
            allowed || rule.is_some_and(|rule| rule.reason.is_gits())
        })
    }

    /// `None` for a descriptor, and where the caller's memory is closed, as it is before a command's exec.
    fn path_of(&mut self, caller: Caller, at: At, follow: bool, need: Need) -> Option<PathBuf> {
        match self.locate(caller, at.folder, &caller.path(at.path).ok()?, follow, need) {
            Ok(Target::Entry(place)) => Some(place.path),
            Ok(Target::Held(_)) => None,
            Err(lost) => lost.path,
        }
    }
}

/// Git rewrites a submodule's pointer in place, libraries a config, and editors a rebase's list.
fn is_judged_by_content(path: &Path) -> bool {
    let is_edited = Steps::at(path).is_some() || settings::has_safe_content(path);
    (path.ends_with(".git") || path.ends_with(".git/config") || is_edited) && path.is_file()
}
