//! In a VM the broker outside makes the changes. But the guest's kernel fails many calls without asking the host, so
//! the broker in the guest looks at each first, to report those in the same words.

use rustix::io::Result;
use sandpen_policy::Reason;

use super::Broker;
use super::caller::Caller;
use super::locate::Target;
use crate::backend::linux::calls::{At, Call};
use crate::denials::Need;

impl Broker<'_> {
    /// False for what the rules plainly deny, which then takes the usual way to its refusal.
    pub fn is_for_the_host(&mut self, caller: Caller, call: Call) -> Result<bool> {
        let (places, follow) = match call {
            Call::Open { at, flags, .. } => {
                let follow = flags & (libc::O_NOFOLLOW | libc::O_EXCL) == 0;
                if flags & (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) == 0 {
                    return self.may_pass(caller, at, follow, Need::Read);
                }
                ([Some(at), None], follow)
            }
            Call::Look { at, .. } => return self.may_pass(caller, at, true, Need::Read),
            Call::MayWrite { .. } => return Ok(true),
            Call::Change { at, flags, .. } => ([Some(at), None], flags & libc::AT_SYMLINK_NOFOLLOW == 0),
            Call::MakeFolder { at, .. } | Call::MakeNode { at, .. } => ([Some(at), None], false),
            Call::Symlink { at, .. } | Call::Remove { at, .. } => ([Some(at), None], false),
            Call::Link { from, to, .. } | Call::Rename { from, to, .. } => ([Some(from), Some(to)], false),
        };
        places
            .into_iter()
            .flatten()
            .try_fold(true, |all, at| Ok(all && self.may_pass(caller, at, follow, Need::Change)?))
    }

    fn may_pass(&mut self, caller: Caller, at: At, follow: bool, need: Need) -> Result<bool> {
        let path = if at.path == 0 { Vec::new() } else { caller.path(at.path)? };
        if path.is_empty() {
            return Ok(true);
        }
        let path = match self.locate(caller, at.folder, &path, follow, need) {
            Ok(Target::Entry(place)) => Some(place.path),
            Ok(Target::Held(_)) => None,
            Err(lost) => lost.path,
        };
        Ok(path.is_none_or(|path| {
            // Whether it is one of git's guarded files is the host's to find out.
            let (rule, allowed) = self.plan.rules.settle(need.access(), &path);
            allowed || rule.is_some_and(|rule| matches!(rule.reason, Reason::GitConfig | Reason::GitHooks))
        }))
    }
}
