//! `sandpen setup`, which has an agent start its shell through a launcher, and `sandpen hook`, which that launcher calls.

mod agent;
mod call;
mod change;
mod claude;
mod codex;
mod command;
mod cursor;
mod document;
mod entry;
mod gemini;
mod json;
mod opencode;
mod os;
mod pi;
mod toml;
mod trial;

pub use self::command::{Hook, Setup};
