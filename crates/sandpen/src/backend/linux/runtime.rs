//! This program with its loader and libraries, so that it can run on a root that has other ones, or none.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandpen_confine::protocol::OWN_FOLDER;

use super::entry;

/// Each file by its place inside, and where the host has it.
pub struct Runtime {
    pub files: Vec<(PathBuf, PathBuf)>,
    /// What starts the program there.
    pub argv: Vec<OsString>,
}

impl Runtime {
    pub fn of_this_program() -> io::Result<Self> {
        if !entry::is_in_program() {
            return Err(io::Error::other("sandpen is in a loaded library; run the sandpen binary instead"));
        }
        let folder = Path::new(OWN_FOLDER).join("lib");
        let program = folder.join("program");
        let mut runtime = Self { files: vec![(program.clone(), std::env::current_exe()?)], argv: Vec::new() };
        for (path, is_loader) in entry::libraries() {
            let place = folder.join(path.file_name().unwrap_or_default());
            if is_loader {
                runtime.argv = vec![place.clone().into(), "--library-path".into(), folder.clone().into()];
            }
            runtime.files.push((place, path.canonicalize()?));
        }
        runtime.argv.push(program.into());
        Ok(runtime)
    }
}

/// The first of these programs that only root can have put there.
pub fn installed(name: &str) -> Option<PathBuf> {
    const FOLDERS: [&str; 4] = ["/usr/bin", "/bin", "/usr/local/bin", "/run/current-system/sw/bin"];
    let is_roots = |path: &Path| path.metadata().is_ok_and(|entry| entry.uid() == 0 && entry.mode() & 0o002 == 0);
    FOLDERS.into_iter().map(|folder| Path::new(folder).join(name)).find(|path| path.ancestors().all(is_roots))
}

/// Read without setting it, which other threads would feel.
pub fn umask() -> u32 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let field = status.lines().find_map(|line| line.strip_prefix("Umask:"));
    field.and_then(|digits| u32::from_str_radix(digits.trim(), 8).ok()).unwrap_or(0o022)
}
