//! The limits that the gateway puts on a sandbox. docs/network.md states them.

use std::time::Duration;

/// Connections at once, in each direction, unless the configuration says otherwise.
pub const CONNECTIONS: usize = 4096;
/// The head of an HTTP request, or a TLS ClientHello.
pub const HEAD_BYTES: usize = 64 * 1024;
pub const HEADERS: usize = 200;
/// To finish a request head or a handshake.
pub const HEAD_TIME: Duration = Duration::from_secs(10);
/// To resolve a name and connect to it.
pub const DIAL_TIME: Duration = Duration::from_secs(20);
/// To deliver what the sandbox sent just before it ended.
pub const DRAIN_TIME: Duration = Duration::from_millis(500);
/// On top of that, for a server that is slow to take it.
pub const SLOW_DRAIN_TIME: Duration = Duration::from_millis(2500);
/// Streams at once on one HTTP/2 connection.
pub const STREAMS: u32 = 128;
/// Names that the DNS stub hands out addresses for.
pub const NAMES: usize = 65_000;
/// A certificate bundle or a package manager's configuration.
pub const FILE_BYTES: u64 = 8 * 1024 * 1024;
/// Shorter values would turn up by chance in replies, and be masked there.
pub const SECRET_BYTES: std::ops::RangeInclusive<usize> = 6..=16 * 1024;
/// For a secret's command, which may wait for the user to unlock something.
pub const COMMAND_TIME: Duration = Duration::from_secs(60);
/// Runs of one secret's command in a minute.
pub const RENEWALS: usize = 10;
/// The list of what git wants to fetch, or of the branches that it pushes.
pub const GIT_BYTES: usize = 10 * 1024 * 1024;
/// Such lists that are read at once.
pub const GIT_READS: usize = 8;
/// Cookies, tokens and links from secrets' hosts that are remembered at the least.
pub const ISSUED: usize = 100_000;
