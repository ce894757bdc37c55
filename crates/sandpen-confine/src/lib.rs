//! All that runs inside a sandbox on Linux: the init, the spawner and the broker. ARCHITECTURE.md gives a reading order.
//! This crate is internal to sandpen: use the `sandpen` crate.

#![cfg(target_os = "linux")]
#![deny(unsafe_code)]

mod broker;
pub mod calls;
pub mod channel;
pub mod compile;
pub mod inherited;
pub mod init;
pub mod kernel;
pub mod leader;
mod notes;
pub mod paths;
pub mod processes;
pub mod protocol;
pub mod run_folder;
mod step;
pub mod sys;

pub use broker::leads_to;
pub use step::{Doing, Failure, Step, forbidden, namespace_remedy};
