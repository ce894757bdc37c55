//! What sandpen knows of git, all of it read from files: git itself is never run outside the sandbox.

pub mod by_name;
mod checkout;
pub mod config;
pub mod hidden_tokens;
pub mod index;
mod safe_keys;
pub mod steps;
mod tokens;

pub use by_name::ASIDE;
pub use checkout::{Checkout, checkout_around, checkouts_in, is_dot_git, is_git_folder};
pub(crate) use checkout::{pointed_at, shaped};
pub use safe_keys::unsafe_change;
pub use steps::Steps;
pub use tokens::without_token;
