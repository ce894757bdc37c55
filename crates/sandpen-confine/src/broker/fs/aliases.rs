//! Without overlays, a cache's usual path can be led to its shadow: see `Plan::alias_caches_named_in`.

use std::ffi::OsStr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD};
use rustix::io::Result;
use sandpen_policy::{Access, Need, Plan};

use crate::broker::caller::Caller;
use crate::broker::resolve::Target;
use crate::broker::{Broker, OK, Reply};
use crate::calls::{Asked, At, asked_of};
use crate::paths::by_fd;
use crate::sys::raw_status;

/// True if it changed the path.
pub fn redirect(plan: &Plan, path: &mut Vec<u8>) -> bool {
    let asked = Path::new(OsStr::from_bytes(path));
    let has_own_rule =
        || plan.rules.settle(Access::Write, asked).0.is_some_and(|rule| rule.effect.writable() || rule.effect.denies());
    let alias = plan
        .aliases
        .iter()
        .filter(|alias| path.starts_with(alias.path.as_os_str().as_bytes()) && asked.starts_with(&alias.path));
    let Some(alias) = alias.max_by_key(|alias| alias.path.as_os_str().len()).filter(|_| !has_own_rule()) else {
        return false;
    };
    *path = [alias.target.clone().into_os_string().into_vec(), path[alias.path.as_os_str().len()..].into()].concat();
    true
}

impl Broker<'_> {
    /// The answer to a `stat` or an `access` whose path was led elsewhere. `None` for any other.
    pub fn look_at_alias(&mut self, caller: Caller, at: At, number: i64, args: [u64; 6]) -> Option<Result<Reply>> {
        let asked = asked_of(number, args).filter(|_| !self.plan.aliases.is_empty())?;
        // A shadow's links stand for what they lead to.
        let Ok(Target::Entry(place)) = self.locate(caller, at.folder, &caller.path(at.path).ok()?, true, Need::Read)
        else {
            return None;
        };
        (place.redirected && self.plan.rules.allows(Access::Read, &place.path)).then(|| {
            let file = place.hold()?;
            match asked {
                Asked::Status { into, mask, .. } => caller.write(into, &raw_status(&file, mask)?),
                Asked::Access(rights) => rustix::fs::accessat(
                    CWD,
                    by_fd(&file),
                    rustix::fs::Access::from_bits_retain(rights),
                    AtFlags::empty(),
                ),
            }
            .map(|()| OK)
        })
    }
}
