//! How a shell line becomes a command, and back.

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Models write for bash.
#[cfg(unix)]
const SHELLS: [&str; 3] = ["/bin/bash", "/usr/bin/bash", "/bin/sh"];
#[cfg(windows)]
const SHELLS: [&str; 2] = [r"C:\Windows\System32\cmd.exe", "cmd.exe"];
/// What comes between the shell and its line.
const SWITCHES: [&str; 2] = if cfg!(windows) { ["/d", "/c"] } else { ["-c", "--"] };

/// The shell that runs lines.
pub fn line_shell() -> OsString {
    let [preferred @ .., last] = SHELLS;
    preferred.into_iter().find(|path| Path::new(path).exists()).unwrap_or(last).into()
}

/// The command that runs a line.
pub fn argv_of(line: &OsStr) -> Vec<OsString> {
    vec![line_shell(), SWITCHES[0].into(), SWITCHES[1].into(), line.into()]
}

pub fn line_of(argv: &[OsString]) -> Option<&OsStr> {
    match argv {
        [shell, switches @ .., line] if SHELLS.iter().any(|known| shell == known) && switches == SWITCHES => Some(line),
        _ => None,
    }
}
