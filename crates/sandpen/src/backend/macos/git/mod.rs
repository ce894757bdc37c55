//! Everyday git under a guard that goes by name, and so lets no command make a git folder or change a config.
//!
//! Inside, `git` on PATH is a stand-in. It has the real git work on a copy in the temp folder, and hands the result to the
//! launcher's clerk, which judges it as the broker does on Linux. Only the clerk is trusted.

mod arguments;
pub mod clerk;
mod config_copy;
pub(super) mod errand;
mod new_checkout;
pub(super) mod real;
mod refusal;
pub mod stand_in;
