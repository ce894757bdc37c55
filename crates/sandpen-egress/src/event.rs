//! What the gateway tells its owner.

use std::io;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// A connection was opened. `address` is the server's, or the upstream proxy's.
    Connection {
        target: String,
        address: String,
    },
    /// `target` has no port when the program got no further than a name lookup.
    Denial {
        target: String,
        rule: String,
        fix: Option<Vec<String>>,
    },
    /// `target` is `METHOD URL`.
    RequestDenial {
        target: String,
        rule: String,
        fix: Option<Vec<String>>,
    },
    Grant {
        target: String,
    },
    /// `target` is the rule.
    RequestGrant {
        target: String,
    },
}

/// Hears of each event before the sandbox does. An error refuses the connection or grant, so none goes unrecorded.
pub type Observer = Arc<dyn Fn(Event) -> io::Result<()> + Send + Sync>;
