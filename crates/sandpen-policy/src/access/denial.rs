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
    /// To write a file that is missing. One that is there would do too.
    Fill,
    /// Tools ask for a folder whose parent may be missing, and then for that parent.
    MakeFolder,
    /// To put a new entry there, whether or not there is one.
    Replace,
    Remove,
    Connect,
}

impl Need {
    pub fn creates(self) -> bool {
        matches!(self, Self::Create | Self::Fill | Self::MakeFolder | Self::Replace)
    }

    pub fn access(self) -> Access {
        match self {
            Self::Read => Access::Read,
            Self::Connect => Access::Connect,
            Self::Change | Self::Create | Self::Fill | Self::MakeFolder | Self::Replace | Self::Remove => Access::Write,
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
