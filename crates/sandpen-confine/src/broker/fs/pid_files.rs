//! A pid or lock file that names a running process outside the sandbox must not be taken over.
//!
//! Commands can't see that process, so to them the file looks stale, and a second server would start on the same data.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use rustix::fs::{FileType, FlockOperation, OFlags, Stat};
use rustix::io::{Errno, Result};
use sandpen_policy::catalog::PID_FILES;
use sandpen_policy::files::{Existing, read_small, write_whole};
use sandpen_policy::git::is_dot_git;
use sandpen_policy::pattern::wildcard;
use sandpen_policy::{Cause, Need};

use crate::broker::Broker;
use crate::broker::caller::Caller;
use crate::broker::fs::judged::content_of;
use crate::broker::resolve::Place;
use crate::paths::open_real;
use crate::processes;
use crate::protocol::{Event, PidFile};
use crate::sys::{Lock, lock_bytes};

const LONGEST: i64 = 4096;
const MOST_REMEMBERED: usize = 1000;
/// Among the notes: the versions of pid files that sandboxes left behind when they ended.
const LEFT_BEHIND: &str = "pid-files.json";

/// Those that this sandbox's commands have written.
pub type Written = HashSet<PathBuf>;

#[derive(PartialEq)]
pub enum Taking {
    Opening,
    Replacing,
}

type Version = (u64, i64, u64);

fn version(stat: &Stat) -> Version {
    (stat.st_ino, stat.st_mtime, stat.st_mtime_nsec)
}

pub fn has_such_a_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    // Git's locks hold the next version of a file.
    let is_gits = || name.ends_with(b".lock") && path.ancestors().any(is_dot_git);
    PID_FILES.iter().any(|known| wildcard(known.as_bytes(), name, true)) && !is_gits()
}

/// The first word, or else the number after the word `pid`, as in JSON and ini files.
fn pid_in(text: &str) -> Option<i32> {
    let first = text
        .trim_start_matches('\u{feff}')
        .split([' ', '\t', '\r', '\n', ':', '@', '\0'])
        .find(|word| !word.is_empty())?;
    let words = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    first.parse().ok().or_else(|| words.skip_while(|word| !word.eq_ignore_ascii_case("pid")).nth(1)?.parse().ok())
}

fn pid_at(place: &Place) -> Option<i32> {
    let pid = match place.kind()? {
        FileType::RegularFile if place.stat().ok()?.st_size <= LONGEST => {
            pid_in(&String::from_utf8_lossy(&content_of(place).ok()?))
        }
        // Browsers keep it at the end of a link's text.
        FileType::Symlink => {
            let text = rustix::fs::readlinkat(&place.folder, &place.name, Vec::new()).ok()?;
            text.to_str().ok()?.rsplit(['-', '+', ':']).next()?.parse().ok()
        }
        _ => None,
    };
    pid.filter(|&pid| pid > 1)
}

/// A program that opens such a file asks the kernel who has it, and the kernel's answer is right in a sandbox too.
fn is_locked(place: &Place) -> bool {
    open_real(&place.folder, place.name.as_ref(), OFlags::RDONLY | OFlags::NONBLOCK).is_ok_and(|file| {
        let tries =
            [rustix::fs::flock(&file, FlockOperation::NonBlockingLockShared), lock_bytes(&file, Lock::Shared, 0, 0)];
        tries.contains(&Err(Errno::AGAIN))
    })
}

/// The newest number in the sandbox's own namespace.
fn last_pid() -> Option<i32> {
    std::fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse().ok()
}

impl Broker<'_> {
    pub fn spare_pid_file(&mut self, caller: Caller, place: &Place, taking: Taking) -> Result<()> {
        let path = &place.path;
        if !has_such_a_name(path) || self.setup.is_in_guest() || !self.plan.rules.writes_through(path) {
            return Ok(());
        }
        let Some((pid, stat)) = pid_at(place).zip(place.stat().ok()) else { return Ok(()) };
        let is_own = match self.setup.has_mounts() {
            true => {
                self.pid_files.contains(path) && last_pid().is_none_or(|last| pid <= last)
                    || self.left_behind().contains(&version(&stat))
            }
            false => processes::descends_from(pid, self.spawner),
        };
        if is_own || taking == Taking::Opening && is_locked(place) {
            return Ok(());
        }
        let written = SystemTime::UNIX_EPOCH + Duration::new(stat.st_mtime.max(0) as u64, stat.st_mtime_nsec as u32);
        let (folder, age) = (path.parent().unwrap_or(path).into(), written.elapsed().unwrap_or_default());
        let namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default().into();
        self.tell(&Event::Replacing(PidFile { folder, pid, age, namespace }));
        if self.handles.events.receive().is_ok_and(|(is_running, _): (bool, _)| !is_running) {
            return Ok(());
        }
        let rule = format!("it names process {pid}, which is running outside this sandbox; stop that first");
        Err(self.deny(caller, Need::Change, path, Cause::fixed(rule)))
    }

    pub fn note_pid_file(&mut self, path: &Path) {
        if self.pid_files.len() < MOST_REMEMBERED && has_such_a_name(path) {
            self.pid_files.insert(path.into());
        }
    }

    fn left_behind(&self) -> Vec<Version> {
        let bytes = self.notes.path().and_then(|notes| read_small(&notes.join(LEFT_BEHIND)).ok());
        bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
    }

    /// The numbers in them were the sandbox's own, and a process of the host's may have the same.
    pub fn remember_pid_files(&self) {
        let is_ours = |place: &Place| pid_at(place).is_some_and(|pid| last_pid().is_none_or(|last| pid <= last));
        let places = self.pid_files.iter().filter_map(|path| Place::at(path).ok()).filter(is_ours);
        let mut versions: Vec<_> = places.filter_map(|place| place.stat().ok().as_ref().map(version)).collect();
        if let Some(notes) = self.notes.path().filter(|_| self.setup.has_mounts() && !versions.is_empty()) {
            versions.extend(self.left_behind());
            versions.truncate(MOST_REMEMBERED);
            let _ = serde_json::to_vec(&versions)
                .map(|bytes| write_whole(&notes.join(LEFT_BEHIND), &bytes, Existing::Refresh));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_is_found_as_servers_write_it() {
        for text in
            ["41\n/data\n1700000000\n5432\n", "        41\n", "41 host", r#"{"port":3000,"pid":41}"#, "PID=41\r\n"]
        {
            assert_eq!(pid_in(text), Some(41), "{text}");
        }
        for text in ["", "version = 3", "# rapid 41", "3.12.1\n"] {
            assert_eq!(pid_in(text), None, "{text}");
        }
    }
}
