//! The addresses and terminals that are the sandbox's own, for as long as it has them open.
//!
//! An epoll set is a list of open files that doesn't keep them open: the kernel drops an entry with the last descriptor.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::event::epoll;
use rustix::io::{Errno, Result};

#[derive(Debug, PartialEq)]
pub enum Own {
    /// `both` says that an IPv6 socket takes IPv4 too.
    Port {
        address: SocketAddr,
        datagram: bool,
        both: bool,
        inode: u64,
    },
    Abstract(Vec<u8>),
    Terminal(PathBuf),
}

#[derive(Default)]
pub struct Alive {
    set: Option<OwnedFd>,
    entries: HashMap<u64, Own>,
    count: u64,
}

impl Alive {
    pub fn add(&mut self, file: impl AsFd, own: Own) -> Result<()> {
        let set = match self.set.take() {
            Some(set) => set,
            None => epoll::create(epoll::CreateFlags::CLOEXEC)?,
        };
        self.count += 1;
        match epoll::add(self.set.insert(set), file, epoll::EventData::new_u64(self.count), epoll::EventFlags::ONESHOT)
        {
            Ok(()) => self.entries.insert(self.count, own),
            Err(Errno::EXIST) => None,
            Err(errno) => return Err(errno),
        };
        if self.count.is_multiple_of(256) {
            self.forget_closed();
        }
        Ok(())
    }

    pub fn has(&mut self, wanted: &dyn Fn(&Own) -> bool) -> bool {
        self.entries.values().any(wanted) && {
            self.forget_closed();
            self.entries.values().any(wanted)
        }
    }

    fn forget_closed(&mut self) {
        let ids = self.set.iter().flat_map(entries_of);
        self.entries = ids.filter_map(|id| self.entries.remove_entry(&id)).collect();
    }
}

/// The data of each entry in an epoll set.
pub fn entries_of(set: &OwnedFd) -> Vec<u64> {
    let list = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", set.as_raw_fd())).unwrap_or_default();
    let entries = list.split("data:").skip(1);
    entries.filter_map(|rest| u64::from_str_radix(rest.split_whitespace().next()?, 16).ok()).collect()
}
