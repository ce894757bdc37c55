//! The calls to Windows. All of the back end's `unsafe` is in this folder.

#![allow(unsafe_code)]

pub mod process;
pub mod security;

use std::ffi::OsString;
use std::io;
use std::os::windows::ffi::OsStringExt;
use std::path::PathBuf;

use windows_sys::Wdk::System::SystemServices::RtlGetVersion;
use windows_sys::Win32::System::SystemInformation::{GetSystemDirectoryW, OSVERSIONINFOW};

/// For calls that return false and leave the cause with the thread.
fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// As in `10.0.26100`. The usual call tells a program without a manifest that this is Windows 8.
pub fn release() -> String {
    let mut version = OSVERSIONINFOW { dwOSVersionInfoSize: size_of::<OSVERSIONINFOW>() as u32, ..Default::default() };
    // SAFETY: the structure has the size that it states.
    unsafe { RtlGetVersion(&mut version) };
    format!("{}.{}.{}", version.dwMajorVersion, version.dwMinorVersion, version.dwBuildNumber)
}

/// From the system, since variables can be set by anyone.
pub fn system_folder() -> io::Result<PathBuf> {
    let mut name = [0; 260];
    // SAFETY: the buffer has the length that is given.
    let length = unsafe { GetSystemDirectoryW(name.as_mut_ptr(), name.len() as u32) };
    let name = name.get(..length as usize).filter(|name| !name.is_empty()).ok_or_else(io::Error::last_os_error)?;
    Ok(OsString::from_wide(name).into())
}
