# Rust with rustup: a crate whose dependency is in the host's registry, not yet unpacked.
# shellcheck shell=bash disable=SC2154

prepare() {
  need_rustup
  put Cargo.toml <<'END'
[package]
name = "digits"
version = "0.1.0"
edition = "2021"

[dependencies]
itoa = "1"
libc = "0.2"
END
  put src/lib.rs <<'END'
/// ```
/// assert_eq!(digits::count(1234), 4);
/// ```
pub fn count(number: libc::c_int) -> usize {
    itoa::Buffer::new().format(number).len()
}

#[test]
fn the_sign_counts() {
    assert_eq!(count(-1), 2);
}
END
  fetch cargo fetch
  rm -r "$home"/.cargo/registry/src/*/itoa-*
}

check() {
  inside 'cargo test; cargo new --quiet tool; git add Cargo.* src; git commit -qm one'
}
