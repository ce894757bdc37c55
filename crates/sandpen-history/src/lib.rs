//! What commands changed, and the way back. This crate is internal to sandpen: use the `sandpen` crate.
//!
//! A broker calls the [`Recorder`] before each change, which logs it and keeps what it would destroy. Only `record/`,
//! `store/` and what they import run inside a sandbox. `undo/` and `show/` run on the host, over files that a hostile
//! command has shaped, so they follow no link. docs/history.md has the format of the store.

#![forbid(unsafe_code)]
#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has a history"))]

mod answers;
#[cfg(target_os = "linux")]
mod commands;
#[cfg(target_os = "linux")]
mod content;
#[cfg(target_os = "linux")]
mod facts;
#[cfg(target_os = "linux")]
mod folders;
#[cfg(target_os = "linux")]
mod git;
#[cfg(target_os = "linux")]
mod log;
#[cfg(target_os = "linux")]
mod past;
mod places;
#[cfg(target_os = "linux")]
mod record;
#[cfg(target_os = "linux")]
mod show;
#[cfg(target_os = "linux")]
mod span;
#[cfg(target_os = "linux")]
mod store;
#[cfg(target_os = "linux")]
mod tree;
#[cfg(target_os = "linux")]
mod undo;

pub use answers::{Change, ChangeKind, Loss, Patch, Selection, Step, Undo, Undone};
#[cfg(target_os = "linux")]
pub use {
    commands::{Parting, is_agent, line_of, shell_line},
    past::Past,
    record::{Act, Entry, Host, Recorder, TrueIds},
    store::Store,
    undo::{Intent, Permit, Undoer},
};
