//! What `setup` puts into settings.

use serde_json::Value;

/// A profile leaves out each setting that has this name in it.
pub const LAUNCHER: &str = "sandpen-shell";

/// Something in a settings file, under these keys.
pub enum Entry {
    Set(&'static [&'static str], Value),
    /// One item of a list.
    Add(&'static [&'static str], Value),
}
