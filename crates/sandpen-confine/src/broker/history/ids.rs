//! The groups and ACLs of files as the host sees them, which is where an undo puts them back.

use std::os::fd::AsFd;
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Result;
use sandpen_history::TrueIds;

use crate::channel::Channel;
use crate::paths::open_real;
use crate::protocol::{Acl, Errand};

/// The launcher is asked only about a file that has an ACL, or seems to have another group than the main one.
pub fn from_launcher(events: &Channel) -> Result<Arc<TrueIds>> {
    let (events, own) = (Channel::from(rustix::io::fcntl_dupfd_cloexec(events, 0)?), rustix::process::getegid());
    Ok(Arc::new(move |folder, name, group, attributes| {
        let ask = |errand: Errand| {
            let file = open_real(folder, name.as_ref(), OFlags::PATH | OFlags::NOFOLLOW).ok()?;
            errand.send(&events, &[file.as_fd()]).ok().map(|(bytes, _)| bytes)
        };
        if *group != own.as_raw() {
            *group = ask(Errand::ReadGroup).and_then(|bytes| bytes.try_into().ok()).map_or(*group, u32::from_ne_bytes);
        }
        for (name, value) in attributes {
            if let Some(real) = Acl::named(name).and_then(|acl| ask(Errand::ReadAcl(acl))) {
                *value = real;
            }
        }
    }))
}
