//! The addresses and terminals that are the sandbox's own, for as long as it has them open.
//!
//! An epoll set is a list of open files that doesn't keep them open: the kernel drops an entry with the last descriptor.

use std::collections::HashMap;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::event::{Timespec, epoll};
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

impl Own {
    /// A server that was shut down has given up its port, and one of the host's may have taken it.
    pub fn lasts(&self, hung_up: bool) -> bool {
        !(hung_up && matches!(self, Self::Port { datagram: false, .. }))
    }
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
        enter(self.set.insert(set), file, self.count)?;
        self.entries.insert(self.count, own);
        if self.count.is_multiple_of(256) {
            self.forget_closed();
        }
        Ok(())
    }

    pub fn has(&mut self, wanted: &dyn Fn(&Own) -> bool) -> bool {
        self.find(wanted).is_some()
    }

    pub fn find(&mut self, wanted: &dyn Fn(&Own) -> bool) -> Option<&Own> {
        if self.entries.values().any(wanted) {
            self.forget_closed();
        }
        self.entries.values().find(|own| wanted(own))
    }

    pub fn note_hang_ups(&self) {
        self.set.iter().for_each(note_hang_ups);
    }

    fn forget_closed(&mut self) {
        let mut before = std::mem::take(&mut self.entries);
        for Entry { data, hung_up } in self.set.iter().flat_map(entries_of) {
            self.entries.extend(before.remove_entry(&data).filter(|(_, own)| own.lasts(hung_up)));
        }
    }
}

pub struct Entry {
    pub data: u64,
    pub hung_up: bool,
}

/// Lists a file anew, whether or not it was listed.
pub fn enter(set: &OwnedFd, file: impl AsFd, data: u64) -> Result<()> {
    let (data, flags) = (epoll::EventData::new_u64(data), epoll::EventFlags::ONESHOT);
    match epoll::add(set, &file, data, flags) {
        Err(Errno::EXIST) => epoll::modify(set, &file, data, flags),
        added => added,
    }
}

/// The entries wait for nothing else, and the kernel disarms each one that it reports.
pub fn note_hang_ups(set: &OwnedFd) {
    let mut events = [MaybeUninit::uninit(); 64];
    while epoll::wait(set, &mut events, Some(&Timespec::default())).is_ok_and(|(_, room)| room.is_empty()) {}
}

pub fn entries_of(set: &OwnedFd) -> Vec<Entry> {
    note_hang_ups(set);
    let list = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", set.as_raw_fd())).unwrap_or_default();
    let entry = |line: &str| {
        let field = |name| u64::from_str_radix(line.split_once(name)?.1.split_whitespace().next()?, 16).ok();
        let is_armed = field("events:")? & u64::from(epoll::EventFlags::HUP.bits()) != 0;
        Some(Entry { data: field("data:")?, hung_up: !is_armed })
    };
    list.lines().filter_map(entry).collect()
}
