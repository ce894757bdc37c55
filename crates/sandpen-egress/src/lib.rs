//! A sandbox's only way to the network: allowed hosts, secrets that it can use but not see, and a record of both.
//!
//! A connection comes in through `inbound`, is checked by `context`, dialled by `outbound`, and carried by `tunnel`,
//! or by `http` where it speaks HTTP, after `requests` has judged each request. Nothing here knows how the sandbox is
//! built: the back end hands over listeners.

#![forbid(unsafe_code)]

pub mod audit;
mod authority;
pub mod client;
mod context;
mod error;
mod event;
mod gateway;
mod http;
mod inbound;
mod inside;
mod java;
mod keys;
pub mod limits;
mod login;
mod outbound;
pub mod registry;
mod requests;
mod secret;
mod stubs;
mod trust;
mod tunnel;
mod upload;
mod verifier;

pub use authority::Authority;
pub use context::{OwnServers, RegistryFinder, SocketMaker};
pub use error::Error;
pub use event::{Event, Observer};
pub use gateway::{Config, Gateway};
pub use inbound::Listener;
pub use inside::{Inside, Variables, proxy_token};
pub use secret::{Logins, Secret, Secrets, Supplier};
pub use trust::Trust;

/// Locks a table that stays consistent even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// `splice` and `writev` have no MSG_NOSIGNAL, and the program that embeds this may not ignore SIGPIPE.
fn block_sigpipe() {
    #[cfg(unix)]
    let _ = nix::sys::signal::SigSet::from(nix::sys::signal::Signal::SIGPIPE).thread_block();
}
