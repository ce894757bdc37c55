//! Git configs that have a token are shown as a copy without it.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, MemfdFlags, Mode, SealFlags};
use rustix::io::Result;
use sandpen_policy::Need;
use sandpen_policy::git::hidden_tokens;
use sandpen_policy::guard::ASIDE;

use crate::broker::caller::Caller;
use crate::broker::fs::judged::content_of;
use crate::broker::resolve::{Place, Target};
use crate::broker::{Broker, OK, Reply};
use crate::calls::{Asked, At, asked_of};
use crate::sys::raw_status;

/// For each config, its real content and the copy. That is kept, since `cp` checks that it opened what it looked at.
pub type Copies = HashMap<PathBuf, (Vec<u8>, OwnedFd)>;

impl Broker<'_> {
    /// Whether this is such a config, or the next version of one.
    pub fn holds_token(&self, path: &Path) -> bool {
        let is_next = |config: &Path| {
            let lock = [config.as_os_str(), ".lock".as_ref()].join("".as_ref());
            path == lock || path == config.with_file_name(ASIDE)
        };
        self.plan.configs_with_tokens.iter().any(|config| path == config || is_next(config.as_ref()))
    }

    pub fn shown_config(&mut self, place: &Place) -> Result<&OwnedFd> {
        let real = content_of(place)?;
        if self.shown_configs.get(&place.path).is_none_or(|(known, _)| *known != real) {
            let copy = rustix::fs::memfd_create("config", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            rustix::io::write(&copy, hidden_tokens::shown(&real).as_ref().unwrap_or(&real))?;
            rustix::fs::fcntl_add_seals(&copy, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
            self.shown_configs.insert(place.path.clone(), (real, copy));
        }
        let copy = &self.shown_configs[&place.path].1;
        // Git gives a new config the mode of the one that it read.
        rustix::fs::fchmod(copy, Mode::from_raw_mode(place.stat()?.st_mode)).map(|()| copy)
    }

    /// The answer to a `stat` of such a config. `None` for any other call.
    pub fn look_at_shown_config(
        &mut self,
        caller: Caller,
        at: At,
        number: i64,
        args: [u64; 6],
    ) -> Option<Result<Reply>> {
        let configs = &self.plan.configs_with_tokens;
        let asked = asked_of(number, args).filter(|_| !configs.is_empty());
        let Some(Asked::Status { into, mask, follows }) = asked else { return None };
        let path = caller.path(at.path).ok()?;
        let name = path.rsplit(|&byte| byte == b'/').next().filter(|name| !name.is_empty())?;
        configs.iter().find(|config| config.as_encoded_bytes().ends_with(name))?;
        let Ok(Target::Entry(place)) = self.locate(caller, at.folder, &path, follows, Need::Read) else { return None };
        (self.plan.hides_tokens_in(&place.path) && place.kind() == Some(FileType::RegularFile))
            .then(|| caller.write(into, &raw_status(self.shown_config(&place)?, mask)?).map(|()| OK))
    }
}
