//! Policy layers, the resolved plan and its verdicts.

#![forbid(unsafe_code)]

pub mod hosts;
