//! Reads a command's output until the command ends, whatever else holds the other end.

use std::fs::File;
use std::io::{self, PipeReader};

use crate::terminal::read_or_end;

const CHUNK: usize = 64 << 10;

/// One of a command's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Stream {
    /// Its standard output, or all that its terminal shows.
    Stdout,
    /// Its standard error.
    Stderr,
}

/// Passes on what comes until `running` closes, and what is waiting then.
#[cfg(unix)]
pub fn follow(source: File, running: &PipeReader, mut pass_on: impl FnMut(&[u8])) -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags};
    /// The most that a pipe holds. A process in the background may never stop writing.
    const MOST_WAITING: usize = 1 << 20;
    let (mut buffer, mut late) = (vec![0; CHUNK], 0);
    while late < MOST_WAITING {
        // In this order, an end that is seen comes after all that the command wrote.
        let mut ready = [PollFd::new(running, PollFlags::IN), PollFd::new(&source, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
        let [ended, readable] = ready.map(|fd| !fd.revents().is_empty());
        if !readable {
            break;
        }
        let count @ 1.. = read_or_end(&source, &mut buffer)? else { return Ok(()) };
        pass_on(&buffer[..count]);
        late += if ended { count } else { 0 };
    }
    drain(source)
}

/// Windows can't wait for either of two such pipes, so they are looked at in turn.
#[cfg(windows)]
pub fn follow(source: File, running: &PipeReader, mut pass_on: impl FnMut(&[u8])) -> io::Result<()> {
    use crate::backend::windows::bytes_waiting;
    let mut buffer = vec![0; CHUNK];
    loop {
        // In this order, an end that is seen comes after all that the command wrote.
        let ended = bytes_waiting(running).is_none();
        let Some(mut waiting) = bytes_waiting(&source) else { return Ok(()) };
        if waiting == 0 && !ended {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        while waiting > 0 {
            let count @ 1.. = read_or_end(&source, &mut buffer[..waiting.min(CHUNK)])? else { return Ok(()) };
            pass_on(&buffer[..count]);
            waiting -= count;
        }
        if ended {
            return drain(source);
        }
    }
}

/// A server that the command left behind would die of its next log line if the pipe were closed.
fn drain(source: File) -> io::Result<()> {
    let discard = move || {
        let mut buffer = vec![0; CHUNK];
        while read_or_end(&source, &mut buffer).is_ok_and(|count| count > 0) {}
    };
    std::thread::Builder::new().spawn(discard).map(drop)
}
