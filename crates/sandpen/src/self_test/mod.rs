//! Shows what a back end holds on this very machine: each guarantee's probe with its control, and some everyday jobs.
//!
//! All happens in a throw-away folder with a made-up home, and against servers on the loopback that are started for it.
//! [`Builder::self_test`](crate::Builder::self_test) runs it.

pub(crate) mod first_run;
mod jobs;
mod probes;
mod report;
mod servers;
mod stage;
mod system;
mod trial;

pub use self::report::{Extent, Report, Verdict};
pub use self::system::System;
pub(crate) use self::trial::run;
