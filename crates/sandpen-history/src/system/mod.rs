//! The calls in which Linux and macOS differ. Each `entry` is one that `hold` gave.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod own;

use rustix::fs::{FileType, Mode, RawMode};

pub use self::own::*;

/// A stored mode is as wide as Linux's.
pub fn mode(stored: u32) -> Mode {
    Mode::from_raw_mode(stored as RawMode)
}

pub fn kind(stored: u32) -> FileType {
    FileType::from_raw_mode(stored as RawMode)
}
