//! Where a command's standard streams lead.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
#[cfg(unix)]
pub(crate) use std::os::fd::{OwnedFd as Handle, OwnedFd as SocketHandle};
#[cfg(windows)]
pub(crate) use std::os::windows::io::{OwnedHandle as Handle, OwnedSocket as SocketHandle};

/// One of a command's standard streams, as in [`std::process::Stdio`].
#[derive(Debug)]
pub struct Stdio(Kind);

#[derive(Debug)]
enum Kind {
    Inherit,
    Null,
    Piped,
    Given(Handle),
}

impl Stdio {
    /// This process's own stream.
    pub const fn inherit() -> Self {
        Self(Kind::Inherit)
    }

    /// Reads nothing, and discards what is written.
    pub const fn null() -> Self {
        Self(Kind::Null)
    }

    /// A pipe, whose other end is in the [`Child`](crate::Child).
    pub const fn piped() -> Self {
        Self(Kind::Piped)
    }

    /// An inherited pipe may lead to a program that shows what it reads.
    pub(crate) fn may_reach_terminal(&self) -> bool {
        match &self.0 {
            Kind::Inherit => true,
            Kind::Given(handle) => io::IsTerminal::is_terminal(handle),
            Kind::Null | Kind::Piped => false,
        }
    }

    /// The command's end of stream 0, 1 or 2, and ours if it is a pipe.
    pub(crate) fn open(&self, stream: usize) -> io::Result<(Handle, Option<Handle>)> {
        Ok(match &self.0 {
            Kind::Inherit => (inherited(stream)?, None),
            Kind::Null => (
                File::options().read(true).write(true).open(if cfg!(windows) { "NUL" } else { "/dev/null" })?.into(),
                None,
            ),
            Kind::Given(handle) => (handle.try_clone()?, None),
            Kind::Piped => match io::pipe()? {
                (reader, writer) if stream == 0 => (reader.into(), Some(writer.into())),
                (reader, writer) => (writer.into(), Some(reader.into())),
            },
        })
    }
}

#[cfg(unix)]
fn inherited(stream: usize) -> io::Result<Handle> {
    [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()][stream].try_clone_to_owned()
}

#[cfg(windows)]
fn inherited(stream: usize) -> io::Result<Handle> {
    use std::os::windows::io::AsHandle;
    [io::stdin().as_handle(), io::stdout().as_handle(), io::stderr().as_handle()][stream].try_clone_to_owned()
}

macro_rules! given {
    ($($source:ty),*) => {$(
        impl From<$source> for Stdio {
            fn from(source: $source) -> Self {
                Self(Kind::Given(source.into()))
            }
        }
    )*};
}

given!(File, PipeReader, PipeWriter, Handle);
