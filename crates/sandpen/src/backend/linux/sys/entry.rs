//! How a program that links sandpen becomes the sandbox's init: it is started again with a variable set, and this
//! constructor takes over before `main`.

pub const VARIABLE: &str = "SANDPEN_INIT";

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = take_over;

extern "C" fn take_over() {
    // SAFETY: `getauxval` has no preconditions.
    let privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    if !privileged && std::env::var_os(VARIABLE).is_some() {
        crate::backend::linux::launch::restarted();
        super::process::exit(1);
    }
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
