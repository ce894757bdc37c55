//! Which hosts a sandbox may reach, and with which requests: one parser and one verdict, for the gateway, `why` and `describe`.

mod address;
mod intranet;
mod listening;
mod name;
mod pattern;
#[cfg(test)]
mod request_tests;
mod request_verdict;
pub mod requests;
mod rules;

pub use address::AddressClass;
pub use intranet::Intranet;
pub use listening::Listening;
pub use name::{Destination, Host, HostError};
pub use pattern::HostPattern;
pub use rules::{HostRules, HostVerdict};
