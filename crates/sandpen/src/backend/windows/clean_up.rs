//! Undoes what sandboxes have left on the user's files.

use std::io;
use std::path::Path;

use super::ledger;
use super::sys::security;

/// Takes back the entries that were made for the workspace whose cache folder this is.
pub fn take_back(folder: &Path) -> io::Result<()> {
    ledger::take_back(folder, &mut security::edit_list)
}
