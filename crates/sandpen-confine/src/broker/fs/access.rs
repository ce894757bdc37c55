//! `access` for writing. The kernel's answer ignores Landlock, and takes a shadow's link for the host's read-only file.

use rustix::io::{Errno, Result};
use sandpen_policy::{Access, Effect, Need};

use crate::broker::caller::Caller;
use crate::broker::resolve::Target;
use crate::broker::{Broker, Reply};
use crate::calls::At;

impl Broker<'_> {
    /// The answer grants nothing, so all but a refusal is left to the kernel.
    pub fn may_write(&mut self, caller: Caller, at: At, flags: i32) -> Result<Reply> {
        let follow = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let Ok(Target::Entry(place)) = self.locate(caller, at.folder, &caller.path(at.path)?, follow, Need::Change)
        else {
            return Ok(Reply::Pass);
        };
        let rules = &self.plan.rules;
        let read_only = !rules.allows(Access::Write, &place.path)
            && rules.settle(Access::Read, &place.path).0.is_none_or(|rule| rule.effect == Effect::Read)
            && place.stat().is_ok();
        if read_only { Err(Errno::ACCESS) } else { Ok(Reply::Pass) }
    }
}
