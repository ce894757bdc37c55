//! `sandpen setup`, which has an agent start its shell through a launcher, and `sandpen hook`, which that launcher calls.

mod agent;
mod call;
mod change;
mod claude;
mod command;
mod json;
mod opencode;
mod os;
mod pi;
mod trial;

pub use self::command::{Hook, Setup};
