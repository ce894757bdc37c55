//! What every Linux back end must do. `scripts/test` runs this suite once for each.
//!
//! It needs `sh`, `bash`, `git`, `python3` and util-linux, and `cargo` at `SANDPEN_TEST_CARGO` or where it was built.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

#[path = "../common/mod.rs"]
mod common;

mod approval;
mod assistant;
mod blind_spots;
mod caches;
mod denials;
mod dice;
mod dotenv;
mod dotfiles;
mod environment;
mod failed_calls;
mod file_calls;
mod file_operations;
mod git_guard;
mod git_hooks;
mod git_settings;
mod git_tokens;
mod git_whole;
mod git_work;
mod grants;
mod habits;
mod hard_links;
mod hints;
mod history;
mod home;
mod lent_logins;
mod library;
mod limits;
mod mediated;
mod mistakes;
mod moved_caches;
mod named;
mod nesting;
mod new_caches;
mod no_broker;
mod openat2;
mod patterns;
mod pid_files;
mod processes;
mod profiles;
mod serve;
mod settings;
mod setup;
mod signing;
mod sockets;
mod support;
mod system;
mod temp;
mod terminals;
mod toolchains;
mod verdicts;
