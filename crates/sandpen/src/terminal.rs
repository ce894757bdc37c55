//! A pseudo-terminal that was made for one command.

use std::fs::File;
use std::io::{self, Read, Write};

use crate::stdio::Handle;

/// The caller's end of a command's terminal: write what is typed, and read what is shown. Dropping the last copy hangs
/// the terminal up. Reading and writing block, but its descriptor doesn't, so an event loop can watch that.
#[derive(Debug)]
pub struct Terminal(pub(crate) File);

impl Terminal {
    /// Another handle to it, as for another thread.
    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    /// Changes its size, which tells the command.
    pub fn resize(&self, rows: u16, columns: u16) -> io::Result<()> {
        system::resize(&self.0, rows, columns)
    }

    /// The command's end.
    pub(crate) fn follower(&self) -> io::Result<Handle> {
        system::follower(&self.0)
    }
}

pub use system::open;

/// Reads a pipe or a terminal. Linux fails the read of a terminal once nothing holds the other end, where a pipe ends.
pub fn read_or_end(mut file: &File, buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match file.read(buffer) {
            #[cfg(unix)]
            Err(error) if error.raw_os_error() == Some(libc::EIO) => return Ok(0),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => system::wait(file, false)?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            read => return read,
        }
    }
}

impl Read for Terminal {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        read_or_end(&self.0, buffer)
    }
}

impl Write for Terminal {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => system::wait(&self.0, true)?,
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(unix)]
mod system {
    use std::fs::File;
    use std::io;
    use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

    use rustix::event::{PollFd, PollFlags};
    use rustix::fs::{Mode, OFlags};
    use rustix::termios::Winsize;

    const FLAGS: OFlags = OFlags::RDWR.union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

    pub fn open() -> io::Result<OwnedFd> {
        // A blocking write would wait for ever for a command that has ended.
        Ok(rustix::fs::open("/dev/ptmx", FLAGS | OFlags::NONBLOCK, Mode::empty())?)
    }

    pub fn wait(leader: &File, to_write: bool) -> io::Result<()> {
        let mut ready = [PollFd::new(leader, if to_write { PollFlags::OUT } else { PollFlags::IN })];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
        let is_hung_up = ready[0].revents().contains(PollFlags::HUP);
        if to_write && is_hung_up { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }

    pub fn resize(leader: &File, ws_row: u16, ws_col: u16) -> io::Result<()> {
        Ok(rustix::termios::tcsetwinsize(leader, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
    }

    pub fn follower(leader: &File) -> io::Result<OwnedFd> {
        rustix::pty::grantpt(leader)?;
        rustix::pty::unlockpt(leader)?;
        // Its name may be one in the sandbox's own /dev.
        #[cfg(target_os = "linux")]
        return Ok(rustix::pty::ioctl_tiocgptpeer(leader, rustix::pty::OpenptFlags::from_bits_retain(FLAGS.bits()))?);
        #[cfg(not(target_os = "linux"))]
        Ok(rustix::fs::open(rustix::pty::ptsname(leader, Vec::new())?, FLAGS, Mode::empty())?)
    }

    impl AsFd for super::Terminal {
        fn as_fd(&self) -> BorrowedFd<'_> {
            self.0.as_fd()
        }
    }
}

#[cfg(not(unix))]
mod system {
    use std::fs::File;
    use std::io::{self, ErrorKind::Unsupported};

    use crate::stdio::Handle;

    pub fn open() -> io::Result<Handle> {
        Err(io::Error::new(Unsupported, "sandpen makes no terminals on this system"))
    }

    pub fn wait(_: &File, _: bool) -> io::Result<()> {
        Err(Unsupported.into())
    }

    pub fn resize(_: &File, _: u16, _: u16) -> io::Result<()> {
        Err(Unsupported.into())
    }

    pub fn follower(_: &File) -> io::Result<Handle> {
        Err(Unsupported.into())
    }
}
