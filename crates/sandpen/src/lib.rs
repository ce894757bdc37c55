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
//!
//! The binary uses nothing but this API. [`Builder::plan`] answers questions about a policy without running anything,
//! [`files`] reads and changes files as a command could, [`history`] shows and undoes what commands changed,
//! [`availability`] lists the back ends, [`self_test`] tries one, [`caches`] lists what workspaces keep on disk, and
//! [`inside`] serves a program that runs in a sandbox.
//!
//! The features `gate`, `container` and `microvm`, on by default, build the command gate and those back ends. The
//! feature `tokio` adds the `_async` methods.

#![deny(unsafe_code, missing_docs)]
#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "parts of the shared code serve only Linux's back ends")
)]

mod apart;
mod approval;
#[cfg(feature = "tokio")]
mod asynchronous;
pub mod availability;
mod backend;
mod builder;
pub mod caches;
mod child;
mod command;
mod denials;
mod egress;
mod error;
mod explain;
pub mod files;
#[cfg(feature = "gate")]
pub mod gate;
pub mod history;
pub mod inside;
mod inspect;
mod last_step;
mod launch;
#[cfg(target_os = "linux")]
pub mod named;
mod one_command;
mod outcome;
mod output;
mod own_steps;
mod sandbox;
pub mod self_test;
pub mod shell;
mod status;
mod stdio;
mod terminal;
mod terms;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use approval::{Answer, Question, Subject};
#[cfg(feature = "tokio")]
pub use asynchronous::AsyncChild;
pub use builder::Builder;
pub use child::{Child, Control};
pub use command::Command;
pub use egress::HostLists;
pub use error::{Error, ErrorKind};
pub use one_command::pass_on_interrupt;
pub use outcome::{Denial, DenialKind, Hint, HintKind, Outcome};
pub use output::Stream;
pub use sandbox::Sandbox;
/// Settings, plans and their verdicts as plain values. Unlike the rest of this API, they may change in any release.
pub use sandpen_policy as policy;
pub use sandpen_policy::grants::Grant;
pub use sandpen_policy::settings::Approval;
pub use sandpen_policy::{Backend, Guarantee, Mode};
pub use stdio::Stdio;
pub use terminal::Terminal;

/// No state behind a lock here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
