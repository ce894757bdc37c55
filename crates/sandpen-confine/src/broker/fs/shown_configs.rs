//! Git configs that have a token are shown as a copy without it. `open` and `stat` find that here, and a `.env` file's too.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, MemfdFlags, Mode, SealFlags};
use rustix::io::Result;
use sandpen_policy::Need;
use sandpen_policy::git::ASIDE;
use sandpen_policy::git::hidden_tokens;

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::judged::content_of;
use crate::broker::resolve::Place;
use crate::calls::At;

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

    /// What a command gets in place of this file, if anything.
    pub fn shown_copy(&mut self, place: &Place) -> Result<Option<&OwnedFd>> {
        match self.holds_token(&place.path) && place.kind() != Some(FileType::Symlink) {
            true => self.shown_config(place).map(Some),
            false => self.shown_dotenv(place),
        }
    }

    fn shown_config(&mut self, place: &Place) -> Result<&OwnedFd> {
        let real = content_of(place)?;
        if self.files.shown_configs.get(&place.path).is_none_or(|(known, _)| *known != real) {
            let copy = rustix::fs::memfd_create("config", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            rustix::io::write(&copy, hidden_tokens::shown(&real).as_ref().unwrap_or(&real))?;
            rustix::fs::fcntl_add_seals(&copy, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
            self.files.shown_configs.insert(place.path.clone(), (real, copy));
        }
        let copy = &self.files.shown_configs[&place.path].1;
        // Git gives a new config the mode of the one that it read.
        rustix::fs::fchmod(copy, Mode::from_raw_mode(place.stat()?.st_mode)).map(|()| copy)
    }

    /// The file that this path names, if it may have a copy. Most paths are told apart by their last name.
    pub fn shown_otherwise(&mut self, caller: Caller, at: At, follows: bool) -> Option<Place> {
        let configs =
            Some(&self.plan.configs_with_tokens).filter(|it| !it.is_empty() || self.dotenvs.are_answered())?;
        let path = caller.path(at.path).ok()?;
        let name = path.rsplit(|&byte| byte == b'/').next().filter(|name| !name.is_empty())?;
        let is_dotenv = self.dotenvs.may_be_called(OsStr::from_bytes(name).as_ref());
        (is_dotenv || configs.iter().any(|config| config.as_encoded_bytes().ends_with(name))).then_some(())?;
        let place = self.place_of(caller, at, follows, Need::Read)?;
        ((is_dotenv || self.plan.hides_tokens_in(&place.path)) && place.kind() == Some(FileType::RegularFile))
            .then_some(place)
    }
}
