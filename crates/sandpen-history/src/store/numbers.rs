//! A file of two numbers that all of a user's sandboxes share.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

/// Its holder may be stopped, or be making room.
const PATIENCE: Duration = Duration::from_secs(60);

/// It is locked as long as this lives.
pub struct Numbers {
    file: File,
    pub values: [u64; 2],
}

impl Numbers {
    pub fn lock(path: &Path) -> io::Result<Self> {
        let (file, began) = (super::open_file(path, false)?, Instant::now());
        while let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            if began.elapsed() > PATIENCE {
                return Err(io::Error::other("another sandpen is stopped while it uses the store; continue or end it"));
            }
            std::thread::sleep(Duration::from_micros(200));
        }
        let mut bytes = [[0; 8]; 2];
        file.read_at(bytes.as_flattened_mut(), 0)?;
        Ok(Self { file, values: bytes.map(u64::from_le_bytes) })
    }

    /// In place, which works on a full disk, and can't be cut in two.
    pub fn store(&mut self, values: [u64; 2]) -> io::Result<()> {
        self.values = values;
        self.file.write_all_at(values.map(u64::to_le_bytes).as_flattened(), 0)
    }
}
