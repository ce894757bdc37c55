//! What a back end sees that is no denial, but may explain why something doesn't work. The launcher weighs it.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

/// Each program's name is the command's own text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Sign {
    RefusedCall {
        program: String,
        call: String,
    },
    /// It made a call of another architecture's, and was ended.
    ForeignProgram(String),
    /// A set-user-id program has found that it got no privileges.
    NoPrivileges(String),
    /// The process with this command line is about to look a name up, or to have the proxy do so.
    LookingUp(String),
    /// A TCP server has started.
    Listening {
        port: u16,
        socket: ServerSocket,
    },
    /// A connection stays on the sandbox's loopback. Only the first to each server is told.
    Dialled(SocketAddr),
    /// The server at this port is no mere probe, and has had no client.
    Waiting {
        port: u16,
        for_long: bool,
    },
    /// A `.env` file has come, or got secrets, and can't be hidden in this sandbox.
    SecretsInSight(std::ffi::OsString),
    /// The host's file at this path has stand-ins, which a command put there.
    StandInsLeft(std::ffi::OsString),
    /// A copy has taken the place of a file that had a name elsewhere.
    Parted(std::ffi::OsString),
    /// The command lines of what still ran when the sandbox's one command ended.
    LeftRunning(Vec<String>),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ServerSocket {
    pub inode: u64,
    /// The kernel's list doesn't show this, and it leaves the IPv4 port to others.
    pub only_ipv6: bool,
}
