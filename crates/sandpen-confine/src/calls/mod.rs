//! The system calls that the broker answers, each in one form whatever its variant and architecture.

mod actions;
pub mod table;

/// A path in the caller's memory, and the descriptor that it starts from. Address 0 means that descriptor itself.
#[derive(Clone, Copy, Debug)]
pub struct At {
    pub folder: i32,
    pub path: u64,
}

/// Bytes in the caller's memory.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub start: u64,
    pub length: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Call {
    Open { at: At, flags: i32, mode: u32 },
    OpenHow { at: At, how: Span },
    MakeFolder { at: At, mode: u32 },
    MakeNode { at: At, mode: u32, device: u64 },
    Symlink { target: u64, at: At },
    Link { from: At, to: At, flags: i32 },
    Remove { at: At, flags: i32 },
    Rename { from: At, to: At, flags: u32 },
    Change { at: At, flags: i32, change: Change },
    Status { at: At, follows: bool, into: Status },
    Access { at: At, follows: bool, rights: u32 },
    Attribute { at: At, follows: bool, name: u64, into: Span },
    Groups { room: i32, into: u64 },
    LimitCores { limit: u64 },
    Run { at: At },
    Close { fd: u32 },
    CloseFrom { fd: u32 },
    MakeSocket { family: i32, kind: i32, protocol: u32 },
    MakePair { family: i32, kind: i32, into: u64 },
    Connect { fd: i32, address: Span },
    Bind { fd: i32, address: Span },
    Listen { fd: i32, backlog: i32 },
    ReuseAddress { fd: i32, value: Span },
    Send { fd: i32, message: Message, flags: i32 },
    Signal { target: i32, signal: i32 },
    SignalGroup { target: i32, signal: i32 },
    SignalHeld { fd: i32, signal: i32 },
    ReachProcess { target: i32 },
    AskForPrivileges,
}

impl Call {
    pub fn may_change_files(self) -> bool {
        match self {
            Self::Open { flags, .. } => flags & (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) != 0,
            Self::OpenHow { .. } => true,
            Self::MakeFolder { .. } | Self::MakeNode { .. } | Self::Symlink { .. } | Self::Link { .. } => true,
            Self::Remove { .. } | Self::Rename { .. } | Self::Change { .. } | Self::Bind { .. } => true,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Mode(u32),
    Owner(u32, u32),
    Length(i64),
    /// The address of two times, and how many nanoseconds their second field counts; 0 if they have none.
    Times(u64, i64),
    SetAttribute {
        name: u64,
        value: Span,
        flags: u32,
    },
    RemoveAttribute {
        name: u64,
    },
}

/// Where a file's status is to go. With a mask it has the form of `statx`, and otherwise that of `stat`.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub address: u64,
    pub mask: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub enum Message {
    Plain { data: Span, address: Span },
    Header(u64),
    Headers { first: u64, count: u32 },
}
