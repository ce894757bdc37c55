//! How a shell line becomes a command, as in [`Sandbox::shell`](crate::Sandbox::shell).

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// Models write for bash.
#[cfg(target_os = "linux")]
const SHELLS: [&str; 3] = ["/bin/bash", "/usr/bin/bash", "/bin/sh"];
/// The system's own is bash 3.2, which passes over TMPDIR for its here-documents.
#[cfg(target_os = "macos")]
const SHELLS: [&str; 3] = ["/opt/homebrew/bin/bash", "/usr/local/bin/bash", "/bin/bash"];
#[cfg(windows)]
const SHELLS: [&str; 2] = [r"C:\Windows\System32\cmd.exe", "cmd.exe"];
/// What comes between the shell and its line.
const SWITCHES: [&str; 2] = if cfg!(windows) { ["/d", "/c"] } else { ["-c", "--"] };

/// The shell that runs lines.
pub fn program() -> OsString {
    let [preferred @ .., last] = SHELLS;
    preferred.into_iter().find(|path| Path::new(path).exists()).unwrap_or(last).into()
}

/// The command that runs a line.
pub fn argv(line: &OsStr) -> Vec<OsString> {
    vec![program(), SWITCHES[0].into(), SWITCHES[1].into(), line.into()]
}

pub(crate) fn line_of(argv: &[OsString]) -> Option<&OsStr> {
    match argv {
        [shell, switches @ .., line] if SHELLS.iter().any(|known| shell == known) && switches == SWITCHES => Some(line),
        _ => None,
    }
}

/// Linux takes no argument past 128 KiB, so a longer line goes in pieces that the shell joins.
pub(crate) fn startable(words: Vec<OsString>) -> Vec<OsString> {
    #[cfg(target_os = "linux")]
    {
        use std::os::unix::ffi::OsStrExt;
        const PIECE: usize = 127 << 10;
        const JOIN: &str = r#"eval "set --; $(printf %s "$@")""#;
        if let Some(line) = line_of(&words).filter(|line| line.len() > PIECE) {
            let pieces = line.as_bytes().chunks(PIECE).map(|piece| OsStr::from_bytes(piece).into());
            return argv(JOIN.as_ref()).into_iter().chain([program()]).chain(pieces).collect();
        }
    }
    words
}
