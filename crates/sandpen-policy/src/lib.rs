//! Policy layers, the resolved plan and its verdicts. This crate is internal to sandpen: use the `sandpen` crate.

#![forbid(unsafe_code)]

pub mod catalog;
mod decide;
mod denial;
mod describe;
mod error;
pub mod files;
pub mod formats;
pub mod gate;
pub mod git;
pub mod grants;
pub mod guard;
pub mod hosts;
pub mod layers;
pub mod locks;
mod machine;
mod misnamed;
pub mod network;
pub mod pattern;
mod plan;
pub mod profiles;
mod resolve;
mod rules;
pub mod secrecy;
pub mod settings;
#[cfg(unix)]
pub mod shadows;
pub mod text;
mod trust;
pub mod units;
pub mod walls;
mod why;
mod workspace;

pub use decide::{Cause, Judge, Verdict};
pub use denial::{FileDenial, Need};
pub use describe::Description;
pub use error::{Error, Result};
pub use layers::{PROJECT_FILE, Policy, Request, output_path};
pub use machine::Machine;
pub use plan::{Plan, STATUS_SOCKET, Shadow, StandIn, TEMP};
pub use resolve::{Found, Link, Resolved, resolve};
pub use rules::{Access, BUILT_IN, Effect, Reason, Rule, Rules};
pub use settings::{Backend, Guarantee, Mode, Settings};
pub use trust::trust;
pub use why::Answer;
pub use workspace::workspace;
