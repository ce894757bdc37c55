//! Turns a frozen plan into plain data: mounts, Landlock rules and a seccomp filter. Nothing here changes anything.

pub mod filter;
pub mod landlock;
pub mod layout;
pub mod mediation;
