//! How a shell line becomes a command, and back.

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Models write for bash.
const SHELLS: [&str; 3] = ["/bin/bash", "/usr/bin/bash", "/bin/sh"];

/// The shell that runs lines.
pub fn line_shell() -> OsString {
    let [preferred @ .., last] = SHELLS;
    preferred.into_iter().find(|path| Path::new(path).exists()).unwrap_or(last).into()
}

/// The command that runs a line.
pub fn argv_of(line: &OsStr) -> Vec<OsString> {
    vec![line_shell(), "-c".into(), "--".into(), line.into()]
}

pub fn line_of(argv: &[OsString]) -> Option<&OsStr> {
    match argv {
        [shell, c, end, line] if SHELLS.iter().any(|known| shell == known) && c == "-c" && end == "--" => Some(line),
        _ => None,
    }
}
