//! A denied file access, as a back end reports it.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::{Access, Cause};

/// What a call needed of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need {
    Read,
    Change,
    Create,
    /// To put a new entry there, whether or not there is one.
    Replace,
    Remove,
    Connect,
}

impl Need {
    pub fn access(self) -> Access {
        match self {
            Self::Read => Access::Read,
            Self::Connect => Access::Connect,
            Self::Change | Self::Create | Self::Replace | Self::Remove => Access::Write,
        }
    }
}

/// A denial as a back end saw it. Only the launcher sees the host's files, so it works out the fix.
#[derive(Serialize, Deserialize)]
pub struct FileDenial {
    pub need: Need,
    pub path: OsString,
    pub cause: Cause,
}
