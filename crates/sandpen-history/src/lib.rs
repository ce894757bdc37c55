//! What commands changed, and the way back. This crate is internal to sandpen: use the `sandpen` crate.
//!
//! A broker calls the [`Recorder`] before each change, which logs it and keeps what it would destroy. Only `record/`,
//! `store/` and what they import run inside a sandbox. `undo/` and `show/` run on the host, over files that a hostile
//! command has shaped, so they follow no link. macOS has no broker, and compares [`Snapshot`]s.
//! docs/history.md has the format of the store.

#![forbid(unsafe_code)]
#![cfg_attr(windows, allow(dead_code, reason = "Windows has no history"))]

mod answers;
#[cfg(unix)]
mod commands;
#[cfg(unix)]
mod content;
#[cfg(unix)]
mod facts;
#[cfg(unix)]
mod folders;
#[cfg(unix)]
mod git;
#[cfg(unix)]
mod log;
#[cfg(unix)]
mod past;
mod places;
#[cfg(unix)]
mod record;
#[cfg(unix)]
mod show;
#[cfg(unix)]
mod span;
#[cfg(unix)]
mod store;
#[cfg(unix)]
mod system;
#[cfg(unix)]
mod tree;
#[cfg(unix)]
mod undo;

pub use answers::{Change, ChangeKind, Loss, Patch, Selection, Step, Undo, Undone};
#[cfg(unix)]
pub use {
    commands::{Parting, is_agent, line_of, shell_line},
    content::copy as copy_content,
    past::Past,
    record::{Act, Entry, Host, Recorder, Scope, Snapshot, TrueIds},
    store::Store,
    undo::{Intent, Permit, Undoer},
};
