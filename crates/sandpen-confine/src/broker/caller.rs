//! The thread whose call is being answered: its memory, descriptors and state.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use rustix::fs::ResolveFlags;
use rustix::io::{Errno, Result};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use crate::calls::Status;
use crate::sys::process::{read_memory, write_memory};
use crate::sys::raw_status;
use crate::sys::seccomp::Listener;

const PATH_MAX: usize = 4096;

#[derive(Clone, Copy)]
pub struct Caller {
    pub id: u64,
    pub thread: i32,
    /// `None` only for this process itself, in fuzzing.
    pub listener: Option<&'static Listener>,
    /// Present in a call of `openat2`: what it forbids on the way to the file.
    pub resolve: Option<ResolveFlags>,
}

/// The value on a `Name:` line, as /proc's files have them.
pub fn field<'a>(text: &'a [u8], name: &str) -> Option<&'a str> {
    let value = text.split(|&byte| byte == b'\n').find_map(|line| line.strip_prefix(name.as_bytes()))?;
    str::from_utf8(value).ok().map(str::trim)
}

impl Caller {
    pub fn is_waiting(self) -> bool {
        self.listener.is_none_or(|listener| listener.is_waiting(self.id))
    }

    /// For whatever was read by the thread's id: had the caller died, that id could have been another's by then.
    pub fn vouch<T>(self, read: T) -> Result<T> {
        if self.is_waiting() { Ok(read) } else { Err(Errno::SRCH) }
    }

    pub fn read(self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        if length > 0 && read_memory(self.thread, address, &mut bytes)? < length {
            return Err(Errno::FAULT);
        }
        self.vouch(bytes)
    }

    /// Reads `N` eight-byte fields.
    pub fn words<const N: usize>(self, address: u64) -> Result<[u64; N]> {
        let bytes = self.read(address, 8 * N)?;
        Ok(std::array::from_fn(|index| u64::from_ne_bytes(bytes.as_chunks().0[index])))
    }

    pub fn write(self, address: u64, bytes: &[u8]) -> Result<()> {
        write_memory(self.vouch(self.thread)?, address, bytes)
    }

    pub fn write_status(self, into: Status, file: &OwnedFd) -> Result<()> {
        self.write(into.address, &raw_status(file, into.mask)?)
    }

    /// A string, without its NUL. Address 0 stands for the empty one.
    pub fn path(self, mut address: u64) -> Result<Vec<u8>> {
        if address == 0 {
            return Ok(Vec::new());
        }
        let mut text = Vec::new();
        let mut piece = [0; 512];
        loop {
            // A read must not run into the next page, which may not be mapped.
            let length = piece.len().min(4096 - address as usize % 4096);
            let count = read_memory(self.thread, address, &mut piece[..length])?;
            let end = piece[..count].iter().position(|&byte| byte == 0);
            text.extend(&piece[..end.unwrap_or(count)]);
            address = match end {
                _ if text.len() >= PATH_MAX => return Err(Errno::NAMETOOLONG),
                Some(_) => return self.vouch(text),
                None if count == 0 => return Err(Errno::FAULT),
                None => address + count as u64,
            };
        }
    }

    fn status(self) -> Vec<u8> {
        std::fs::read(format!("/proc/{}/status", self.thread)).unwrap_or_default()
    }

    pub fn process(self) -> i32 {
        field(&self.status(), "Tgid:").and_then(|id| id.parse().ok()).unwrap_or(self.thread)
    }

    /// The longest that it may make a file, if it has such a limit.
    pub fn longest_file(self) -> Option<i64> {
        let limits = std::fs::read(format!("/proc/{}/limits", self.thread)).ok()?;
        field(&limits, "Max file size")?.split_whitespace().next()?.parse().ok()
    }

    pub fn session(self) -> i32 {
        crate::processes::look_up(self.thread).map_or(0, |member| member.session)
    }

    /// Whether the kernel has a signal ready for this very thread.
    pub fn is_signalled(self) -> bool {
        let status = self.status();
        let set = |name| field(&status, name).and_then(|bits| u64::from_str_radix(bits, 16).ok()).unwrap_or(0);
        let is_main = field(&status, "Tgid:") == field(&status, "Pid:");
        (set("SigPnd:") | if is_main { set("ShdPnd:") } else { 0 }) & !set("SigBlk:") != 0
    }

    /// A copy of one of its descriptors.
    pub fn take(self, fd: i32) -> Result<OwnedFd> {
        let open = |id| rustix::process::pidfd_open(Pid::from_raw(id).ok_or(Errno::SRCH)?, PidfdFlags::empty());
        let process = open(self.thread).or_else(|_| open(self.process()))?;
        rustix::process::pidfd_getfd(self.vouch(process)?, fd, PidfdGetfdFlags::empty())
    }
}

/// Makes the broker's umask the caller's. It is read for each call: trapping `umask` would let that call fail with
/// EINTR, which its callers take for a mask.
#[derive(Default)]
pub struct Umask {
    last: Option<(i32, File)>,
    current: Option<u32>,
}

impl Umask {
    pub fn adopt(&mut self, caller: Caller) -> Result<()> {
        let mut head = [0; 128];
        let known = self.last.as_ref().filter(|(thread, _)| *thread == caller.thread);
        if known.is_none_or(|(_, status)| status.read_at(&mut head, 0).is_err()) {
            let status = File::open(format!("/proc/{}/status", caller.thread)).or(Err(Errno::SRCH))?;
            status.read_at(&mut head, 0).or(Err(Errno::SRCH))?;
            self.last = Some((caller.thread, status));
        }
        let mask = field(&head, "Umask:").and_then(|mask| u32::from_str_radix(mask, 8).ok()).ok_or(Errno::SRCH)?;
        if self.current.replace(mask) != Some(mask) {
            rustix::process::umask(rustix::fs::Mode::from_raw_mode(mask));
        }
        Ok(())
    }
}
