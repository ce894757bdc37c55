//! Policy layers, the resolved plan and its verdicts. This crate is internal to sandpen: use the `sandpen` crate.

#![forbid(unsafe_code)]
#![cfg_attr(test, allow(clippy::disallowed_methods, reason = "tests look at files of their own"))]

mod access;
pub mod catalog;
mod cause;
pub mod dotenv;
mod error;
pub mod files;
pub mod formats;
pub mod gate;
pub mod git;
pub mod grants;
pub mod guard;
pub mod hosts;
pub mod layers;
#[cfg(unix)]
pub mod link_caches;
mod load;
pub mod locks;
mod machine;
mod misnamed;
pub mod pattern;
mod plan;
pub mod profiles;
mod request;
mod resolve;
mod rules;
pub mod secrecy;
pub mod settings;
pub mod sources;
mod stuck;
pub mod text;
mod trust;
pub mod units;
pub mod words;
mod workspace;

pub use access::denial::{FileDenial, Need};
pub use access::describe::Description;
pub use access::sign::{ServerSocket, Sign};
pub use access::why::Answer;
pub use access::{Arrival, Checker, Verdict};
pub use cause::Cause;
pub use error::{Error, Result};
pub use layers::{PROJECT_FILE, Policy};
pub use machine::Machine;
pub use plan::{
    Frozen, Hiding, LinkCache, Plan, STATUS_SOCKET, SecretCommand, SecretSource, ShownFile, TEMP, is_service_name,
    signing, withheld_notice,
};
pub use request::Request;
pub use resolve::{Found, Link, Resolved, resolve};
pub use rules::{Access, BUILT_IN, Effect, Reason, Rule, Rules};
pub use settings::{Backend, Guarantee, Mode, Settings};
pub use trust::trust;
pub use workspace::{output_path, workspace};
