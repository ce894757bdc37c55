//! Go's `GOPROXY`, from the variable or from the file that `go env -w` writes.

use std::path::PathBuf;

use super::reader::Reader;
use crate::Error;
use crate::inside::first_set;

pub(super) fn load(reader: &mut Reader) -> Result<(), Error> {
    let usual = || reader.config_folder().join("go/env");
    let text = reader.read(&first_set(reader.launcher, &["GOENV"]).map_or_else(usual, PathBuf::from))?;
    let in_file = text.lines().rev().find_map(|line| line.trim().strip_prefix("GOPROXY="));
    if let Some(list) = first_set(reader.launcher, &["GOPROXY"]).or(in_file) {
        let shown = reader.allow_list(list, &[',', '|'])?;
        reader.inside.variables.insert("GOPROXY".into(), shown);
    }
    // Also for the database of checksums.
    reader.allow_default("go")
}
