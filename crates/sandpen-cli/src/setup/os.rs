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

/// None where the parent keeps them to itself.
pub fn parents_variables() -> impl Iterator<Item = (String, String)> {
    let all = std::fs::read(format!("/proc/{}/environ", parent())).unwrap_or_default();
    let pairs = all.split(|byte| *byte == 0).filter_map(|pair| str::from_utf8(pair).ok()?.split_once('='));
    pairs.map(|(name, value)| (name.into(), value.into())).collect::<Vec<_>>().into_iter()
}
