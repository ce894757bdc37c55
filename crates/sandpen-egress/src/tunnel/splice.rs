//! Moves bytes between sockets without copying them, where the system can.

#[cfg(target_os = "linux")]
pub(crate) use linux::Pipes;

/// What one turn of a direction did.
pub(crate) enum Moved {
    Bytes(usize),
    /// The source has ended, or the other side takes no more. The opposite direction may still hold an answer.
    End,
}

#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub(crate) struct Pipes {}

#[cfg(not(target_os = "linux"))]
impl Pipes {
    /// There is no `splice` here, so the caller copies.
    pub async fn splice(
        &self,
        _from: &tokio::net::TcpStream,
        _to: &tokio::net::TcpStream,
    ) -> Option<std::io::Result<Moved>> {
        None
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{self, PipeReader, PipeWriter};
    use std::os::fd::AsFd;
    use std::sync::Mutex;

    use nix::fcntl::{FcntlArg, SpliceFFlags, fcntl, splice};
    use tokio::io::Interest;
    use tokio::net::TcpStream;
    use tokio::sync::Semaphore;

    use super::Moved;
    use crate::lock;

    /// Pipe buffers count against a quota that all of the user's processes share.
    const MAX_PIPES: usize = 4;
    const PIPE_BYTES: usize = 1024 * 1024;

    /// A few pipes that connections borrow while they have bytes in flight.
    pub(crate) struct Pipes {
        empty: Mutex<Vec<(PipeReader, PipeWriter)>>,
        loans: Semaphore,
    }

    impl Default for Pipes {
        fn default() -> Self {
            Self { empty: Mutex::default(), loans: Semaphore::new(MAX_PIPES) }
        }
    }

    impl Pipes {
        /// Moves what `from` has ready. `None` means that no pipe is free, and the caller must copy.
        pub async fn splice(&self, from: &TcpStream, to: &TcpStream) -> Option<io::Result<Moved>> {
            let _loan = self.loans.try_acquire().ok()?;
            let (reader, writer) = lock(&self.empty).pop().or_else(new_pipe)?;
            let filled = from.try_io(Interest::READABLE, || shift(from, &writer, PIPE_BYTES));
            let mut left = *filled.as_ref().unwrap_or(&0);
            while left > 0 {
                match to.async_io(Interest::WRITABLE, || shift(&reader, to, left)).await {
                    Ok(count @ 1..) => left -= count,
                    // The pipe still holds this connection's bytes, so it is closed and not lent again.
                    _ => return Some(Ok(Moved::End)),
                }
            }
            lock(&self.empty).push((reader, writer));
            Some(filled.map(|count| if count == 0 { Moved::End } else { Moved::Bytes(count) }))
        }
    }

    fn new_pipe() -> Option<(PipeReader, PipeWriter)> {
        let pipe = io::pipe().ok()?;
        // A pipe of the default size is only slower.
        let _ = fcntl(&pipe.1, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
        Some(pipe)
    }

    fn shift(from: impl AsFd, to: impl AsFd, count: usize) -> io::Result<usize> {
        Ok(splice(from, None, to, None, count, SpliceFFlags::SPLICE_F_NONBLOCK)?)
    }
}
