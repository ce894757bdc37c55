//! The real git, as the stand-in calls it.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::errand::{self, Deed};

pub struct Git<'a> {
    /// Without arguments.
    pub command: &'a dyn Fn() -> Command,
    pub clerk: &'a Path,
    pub cwd: PathBuf,
    /// Where commands may make any file.
    pub temp: PathBuf,
}

impl Git<'_> {
    pub fn with(&self, arguments: &[OsString]) -> Command {
        let mut command = (self.command)();
        command.args(arguments);
        command
    }

    /// Its answer's lines, if it succeeds.
    pub fn ask(&self, options: &[OsString], question: &[&str]) -> Option<Vec<String>> {
        let done = self.with(options).args(question).stdout(Stdio::piped()).stderr(Stdio::null()).output().ok()?;
        done.status.success().then(|| String::from_utf8_lossy(&done.stdout).lines().map(Into::into).collect())
    }

    pub fn send(&self, path: &Path, deed: Deed) -> io::Result<()> {
        errand::send(self.clerk, path, deed)
    }

    /// Only the clerk can write there.
    pub fn is_guarded(&self, path: &Path) -> bool {
        sandpen_policy::git::by_name::classify(path).is_some() && self.send(path, Deed::Ask).is_ok()
    }
}

/// The exit status, as a shell gives it.
pub fn finish(command: &mut Command) -> io::Result<u8> {
    let status = command.status()?;
    Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}
