//! What every Linux back end must do. `scripts/test` runs this suite once for each.

#![cfg(target_os = "linux")]
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]

#[path = "../common/mod.rs"]
mod common;

mod blind_spots;
mod habits;
mod home;
mod mediated;
