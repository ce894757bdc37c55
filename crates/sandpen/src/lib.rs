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
#![cfg_attr(
    not(target_os = "linux"),
    allow(dead_code, reason = "parts of the shared code serve only Linux's back ends")
)]

mod approval;
#[cfg(feature = "tokio")]
mod asynchronous;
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
mod launch;
mod outcome;
mod output;
mod sandbox;
mod shell;
mod stdio;
mod terminal;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use approval::{Answer, Question, Subject};
#[cfg(feature = "tokio")]
pub use asynchronous::AsyncChild;
pub use builder::Builder;
pub use child::{Child, Control};
pub use command::Command;
pub use error::{Error, ErrorKind};
pub use outcome::{Denial, DenialKind, Outcome};
pub use output::Stream;
pub use sandbox::Sandbox;
pub use sandpen_policy::grants::Grant;
pub use sandpen_policy::settings::Approval;
pub use sandpen_policy::{Backend, Guarantee, Mode};
pub use stdio::Stdio;
pub use terminal::Terminal;

/// For the `sandpen` binary alone. Nothing in here is a promise.
#[doc(hidden)]
pub mod internal {
    pub use crate::approval::gate::build as build_gate;
    pub use crate::approval::{Ask, ask_about_commands_on_terminal};
    #[cfg(target_os = "linux")]
    pub use crate::backend::linux::{die_of_interrupt, use_one_heap};
    pub use crate::backend::native;
    pub use crate::backend::platform::BACKENDS;
    pub use crate::backend::{WALLS, missing_for};
    pub use crate::builder::{from_request, machine};
    pub use crate::caches::{Stored, TempTree, stored};
    pub use crate::command::ask_through;
    pub use crate::egress::lists::{HostLists, host_lists};
    pub use crate::inherited::inherited;
    pub use crate::inside::Status;
    pub use crate::sandbox::{end, plan_of, request_through};
    pub use crate::shell::{argv_of, line_shell};
    pub use sandpen_policy::files::remove_tree;
}

/// No state behind a lock here is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
