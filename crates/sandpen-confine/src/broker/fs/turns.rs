//! Two sandboxes on one folder could each take a harmless half of a step that plants a hook, so such steps take turns.
//!
//! The turn at a folder is a lock on one byte of a file that all the user's brokers share, with shared locks on the
//! bytes of the folders around it. So sandboxes wait for each other only where they really meet.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};

use crate::sys::{Lock, lock_bytes};

/// A turn takes microseconds, unless its broker has been stopped.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Turns<'a> {
    file: Option<&'a OwnedFd>,
    held: Vec<PathBuf>,
}

/// The same in every broker. Two folders that get one byte only wait for each other needlessly.
fn byte_of(folder: &Path) -> i64 {
    let bytes = folder.as_os_str().as_encoded_bytes().iter().map(u8::to_ascii_lowercase);
    (bytes.fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)) >> 2)
        as i64
}

impl<'a> Turns<'a> {
    pub fn new(file: Option<&'a OwnedFd>) -> Self {
        Self { file, held: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.held.len()
    }

    /// True if the turn is new, and what was looked at before it is stale.
    pub fn take(&mut self, folder: &Path) -> Result<bool> {
        let Some(file) = self.file.filter(|_| !self.held.iter().any(|held| folder.starts_with(held))) else {
            return Ok(false);
        };
        self.held.push(folder.into());
        let began = Instant::now();
        loop {
            let around = self.held.iter().flat_map(|held| held.ancestors().skip(1)).map(|at| (at, Lock::Shared));
            let mut wanted = around.chain(self.held.iter().map(|held| (&**held, Lock::Exclusive)));
            match wanted.try_for_each(|(folder, lock)| lock_bytes(file, lock, byte_of(folder), 1)) {
                Err(Errno::AGAIN | Errno::ACCESS) => _ = lock_bytes(file, Lock::None, 0, 0),
                // A file system without locks can't make anyone wait.
                _ => return Ok(true),
            }
            if began.elapsed() > PATIENCE {
                self.held.clear();
                return Err(Errno::BUSY);
            }
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    pub fn end(&mut self) {
        if let Some(file) = self.file.filter(|_| !self.held.is_empty()) {
            let _ = lock_bytes(file, Lock::None, 0, 0);
            self.held.clear();
        }
    }
}
