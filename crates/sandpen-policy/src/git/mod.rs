//! What sandpen knows of git, all of it read from files: git itself is never run outside the sandbox.

pub mod by_name;
mod checkout;
pub mod config;
mod guard;
mod safe_keys;
mod tokens;

pub use checkout::{Checkout, checkout_around, is_dot_git, is_git_folder};
pub use guard::{ASIDE, COMMON_DIR, Guard, Part, completes_git_folder, is_marker, strands_worktree};
pub use safe_keys::unsafe_change;
pub use tokens::without_token;
