//! `openat2`. Its flags lie in memory that the caller can change, so the kernel never gets to go on with it.

use rustix::fs::{CWD, FileType, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use sandpen_policy::Need;

use super::open_flags::Open;
use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::reply::Reply;
use crate::broker::resolve::{Target, kind};
use crate::calls::{At, Span};

/// The flags, the mode and the rules for resolving.
const KNOWN_SIZE: u64 = 24;
const KNOWN_RULES: u64 = 0x3f;

impl Broker<'_> {
    pub fn open_how(&mut self, caller: Caller, at: At, how: Span) -> Result<Reply> {
        let (open, resolve) = read_how(caller, how)?;
        let (caller, path) = (Caller { resolve: Some(resolve), ..caller }, caller.path(at.path)?);
        let reply = match open.flags.contains(OFlags::PATH) {
            true => match self.open_in_place_of_path(caller, at.folder, &path, open) {
                Err(Errno::NOSYS) => return Err(self.refuse_call(caller, "openat2 with O_PATH", Errno::NOSYS)),
                reply => reply?,
            },
            false => self.open_path(caller, at.folder, &path, open)?,
        };
        if matches!(reply, Reply::Kernel(_)) { Err(Errno::ACCESS) } else { Ok(reply) }
    }

    /// The kernel can't hand over an `O_PATH` descriptor, and one for reading does all that it does. Where there can be
    /// none, the caller is told to use `openat`.
    fn open_in_place_of_path(&mut self, caller: Caller, folder: i32, path: &[u8], open: Open) -> Result<Reply> {
        let follow = !open.flags.contains(OFlags::NOFOLLOW) || path.ends_with(b"/");
        let stat = match self.find(caller, folder, path, follow, Need::Read)? {
            Target::Entry(place) => place.stat()?,
            Target::Held(held) => rustix::fs::fstat(&held.file)?,
        };
        match kind(&stat) {
            FileType::Directory => {}
            _ if open.flags.contains(OFlags::DIRECTORY) => return Err(Errno::NOTDIR),
            FileType::RegularFile => {}
            _ => return Err(Errno::NOSYS),
        }
        let reading = Open { flags: open.flags.difference(OFlags::PATH) | OFlags::NONBLOCK, ..open };
        let opened = self.open_path(caller, folder, path, reading);
        opened.map_err(|errno| if errno == Errno::ACCESS { Errno::NOSYS } else { errno })
    }
}

fn read_how(caller: Caller, how: Span) -> Result<(Open, ResolveFlags)> {
    let bytes = match how.length {
        ..KNOWN_SIZE => return Err(Errno::INVAL),
        4097.. => return Err(Errno::TOOBIG),
        length => caller.read(how.start, length as usize)?,
    };
    if bytes[KNOWN_SIZE as usize..].iter().any(|&byte| byte != 0) {
        return Err(Errno::TOOBIG);
    }
    let [flags, mode, resolve] = [0, 1, 2].map(|index| u64::from_ne_bytes(bytes.as_chunks().0[index]));
    let (open, rules) = (Open::new(flags as i32, mode as u32), ResolveFlags::from_bits_retain(resolve));
    if u64::from(open.flags.bits()) != flags || u64::from(open.mode.bits()) != mode || resolve & !KNOWN_RULES != 0 {
        return Err(Errno::INVAL);
    }
    // The kernel says which of them go together, before it looks at the path.
    match rustix::fs::openat2(CWD, "", open.flags, open.mode, rules) {
        Err(errno) if errno != Errno::NOENT => Err(errno),
        _ => Ok((open, rules)),
    }
}
