//! A sandbox's only way to the network: allowed hosts, secrets that it can use but not see, and a record of both.
//!
//! A connection comes in through `inbound`, is judged by `context`, dialled by `outbound`, and carried by `tunnel`,
//! or by `http` where it speaks HTTP. Nothing here knows how the sandbox is built: the back end hands over listeners.

#![forbid(unsafe_code)]

pub mod audit;
mod context;
mod error;
mod event;
mod gateway;
mod http;
mod inbound;
mod inside;
mod keys;
pub mod limits;
mod outbound;
pub mod registry;
mod secret;
mod trust;
mod tunnel;
mod verifier;

pub use error::Error;
pub use event::{Event, Observer};
pub use gateway::{Config, Gateway, Listener, SocketMaker};
pub use inside::{Inside, Variables, proxy_token};
pub use secret::{Secret, Secrets};
pub use trust::Trust;

/// Locks a table that stays consistent even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
