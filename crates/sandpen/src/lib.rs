//! Runs commands confined: they can build and test the project, but can't read the user's personal files or secrets,
//! write elsewhere, plant something that runs later, or reach a host that wasn't allowed.
//!
//! ```no_run
//! let sandbox = sandpen::Sandbox::builder().workspace("/home/me/project").hide("**/.env").build()?;
//! let outcome = sandbox.command("cargo").arg("test").output()?;
//! for denial in &outcome.denials {
//!     eprintln!("{denial}");
//! }
//! # Ok::<(), sandpen::Error>(())
//! ```
//!
//! The `sandpen` binary is not needed. A program with several threads is started a second time to be the sandbox's
//! first process, and this crate takes that copy over before its `main` runs.

#![deny(unsafe_code, missing_docs)]

mod backend;
mod builder;
mod caches;
mod child;
mod command;
mod denials;
mod egress;
mod error;
mod inherited;
mod inside;
mod outcome;
mod sandbox;
mod stdio;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use builder::Builder;
pub use child::Child;
pub use command::Command;
pub use error::{Error, ErrorKind};
pub use outcome::{Denial, DenialKind, Outcome};
pub use sandbox::Sandbox;
pub use sandpen_policy::{Backend, Guarantee, Mode};
pub use stdio::Stdio;

/// For the `sandpen` binary alone. Nothing in here is a promise.
#[doc(hidden)]
pub mod internal {
    #[cfg(target_os = "linux")]
    pub use crate::backend::linux::die_of_interrupt;
    pub use crate::backend::platform::BACKENDS;
    pub use crate::builder::{from_request, machine};
    pub use crate::caches::{Stored, TempTree, remove_tree, stored};
    pub use crate::egress::lists::{HostLists, host_lists};
    pub use crate::inherited::inherited;
    pub use crate::inside::Status;
    pub use crate::sandbox::plan_of;
}

/// No state behind a lock here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
