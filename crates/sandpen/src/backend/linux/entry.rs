//! How a program that links sandpen becomes the sandbox's init: it is started again with a variable set, and this
//! constructor takes over before `main`.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use sandpen_confine::protocol::LEADER;
pub use sandpen_confine::protocol::ROLE as VARIABLE;

pub const IN_GUEST: &str = "guest";
pub const IN_CONTAINER: &str = "container";

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = take_over;

extern "C" fn take_over() {
    // SAFETY: `getauxval` has no preconditions.
    let privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    if let Some(role) = std::env::var_os(VARIABLE).filter(|_| !privileged) {
        match role.to_str() {
            #[cfg(feature = "container")]
            Some(IN_CONTAINER) => super::container::inside::run().unwrap_or_default(),
            #[cfg(feature = "microvm")]
            Some(IN_GUEST) => super::microvm::guest::run(),
            Some(LEADER) => sandpen_confine::leader::run(),
            _ => sandpen_confine::init::start::from_input(),
        }
        sandpen_confine::sys::process::exit(1);
    }
}

/// The shared objects that this program was started with, and whether each is the loader.
pub fn libraries() -> Vec<(PathBuf, bool)> {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description with a name, and `found` is the list below.
        unsafe {
            let name = OsStr::from_bytes(CStr::from_ptr((*object).dlpi_name).to_bytes());
            (*found.cast::<Vec<(PathBuf, bool)>>())
                .push((name.into(), (*object).dlpi_addr == libc::getauxval(libc::AT_BASE)));
        }
        0
    }
    let mut found: Vec<(PathBuf, bool)> = Vec::new();
    // SAFETY: `note` gets the list that it expects.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut found).cast()) };
    // The program itself has no name here, and the kernel's own object no file.
    found.retain(|(path, _)| path.is_absolute());
    found
}

/// Whether starting this program again reaches the constructor. It doesn't if sandpen is in a library that was loaded.
pub fn is_in_program() -> bool {
    let object = |address: *const libc::c_void| {
        // SAFETY: `dladdr` only compares the address, and fills a structure for which zeroes are valid.
        unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address, &mut found);
            found.dli_fbase
        }
    };
    // SAFETY: `getauxval` has no preconditions.
    let program = unsafe { libc::getauxval(libc::AT_PHDR) };
    // Naming the constructor also keeps the linker from leaving it out.
    object(std::ptr::from_ref(std::hint::black_box(&CONSTRUCTOR)).cast()) == object(program as *const _)
}
