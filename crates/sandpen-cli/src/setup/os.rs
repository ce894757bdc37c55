//! The few steps that only Unix has. `setup` refuses other systems before it gets here.

use std::fs::{File, Permissions};
use std::io;
use std::process::Command;

#[cfg(unix)]
pub fn become_program(command: &mut Command) -> io::Error {
    std::os::unix::process::CommandExt::exec(command)
}

#[cfg(unix)]
pub fn replace_input(file: &File) -> io::Result<()> {
    Ok(rustix::stdio::dup2_stdin(file)?)
}

#[cfg(unix)]
pub fn executable() -> Option<Permissions> {
    Some(std::os::unix::fs::PermissionsExt::from_mode(0o700))
}

#[cfg(unix)]
pub fn parent() -> u32 {
    std::os::unix::process::parent_id()
}

#[cfg(not(unix))]
pub fn become_program(_: &mut Command) -> io::Error {
    io::ErrorKind::Unsupported.into()
}

#[cfg(not(unix))]
pub fn replace_input(_: &File) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(not(unix))]
pub fn executable() -> Option<Permissions> {
    None
}

#[cfg(not(unix))]
pub fn parent() -> u32 {
    std::process::id()
}
