//! The sandbox's temp folders and cache layers are not guarded, so nothing in a guarded folder may lead the host there.
//!
//! Each lies below a name that marks it. A way to one must spell that name in some link or address, however many of
//! those it is made of, or go through another process's entry in /proc.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use crate::sources::Consult;

/// The folder, among a workspace's caches, that holds what is not guarded.
pub const UNGUARDED: &str = "sandpen-unguarded";
/// With ten hexadecimal digits, the name of the folder that holds a sandbox's temp files where there are no mounts.
pub const RUN_PREFIX: &str = "sandpen-";

pub(super) const LEADS_THERE: &str = "it would lead the host into the sandbox's own files, which nothing guards";

const MOST_LINKS: usize = 40;

pub fn is_run_folder(name: &[u8]) -> bool {
    name.split_at_checked(RUN_PREFIX.len()).is_some_and(|(prefix, digits)| {
        prefix.eq_ignore_ascii_case(RUN_PREFIX.as_bytes())
            && digits.len() == 10
            && digits.iter().all(u8::is_ascii_hexdigit)
    })
}

pub fn is_spelt_in(text: &[u8]) -> bool {
    text.split(|&byte| byte == b'/' || byte == b':')
        .any(|name| name.eq_ignore_ascii_case(UNGUARDED.as_bytes()) || is_run_folder(name))
}

/// The same, or it could go through a process's entry once the links on its way have been made.
pub fn may_lead_there(text: &[u8]) -> bool {
    let names: Vec<_> = text.split(|&byte| byte == b'/').filter(|name| !matches!(*name, b"" | b".")).collect();
    let is_pid = |name: &[u8]| name.iter().all(u8::is_ascii_digit);
    let enters = |pair: &[&[u8]]| {
        pair[0] == b"proc" && is_pid(pair[1]) || is_pid(pair[0]) && matches!(pair[1], b"cwd" | b"root" | b"fd")
    };
    is_spelt_in(text) || names.windows(2).any(enters)
}

/// Every entry that is looked at on the way along an absolute path. What is in /proc differs from one process to the
/// next, so a way that enters it ends with the whole of its rest.
pub fn way_along(path: &Path) -> Vec<PathBuf> {
    let parts = |path: &Path| path.components().map(|part| part.as_os_str().to_owned()).collect::<Vec<_>>();
    let (mut pending, mut at) = (VecDeque::from(parts(path)), PathBuf::new());
    let (mut way, mut links) = (Vec::new(), 0);
    while let Some(name) = pending.pop_front() {
        match Path::new(&name).components().next() {
            Some(Component::ParentDir) => _ = at.pop(),
            Some(Component::Normal(_)) => {
                at.push(name);
                if at == Path::new("/proc") {
                    at.extend(pending.drain(..));
                }
                way.push(at.clone());
                let target =
                    (links < MOST_LINKS && !at.starts_with("/proc")).then(|| at.consult().read_link().ok()).flatten();
                if let Some(target) = target {
                    links += 1;
                    at.pop();
                    parts(&target).into_iter().rev().for_each(|name| pending.push_front(name));
                }
            }
            Some(Component::CurDir) | None => {}
            Some(_) => at.push(name),
        }
    }
    way
}

/// Whether the host could come to another process's folders by this way. Its own entry leads it only to its own.
pub fn enters_a_process(way: &[PathBuf]) -> bool {
    let Some(rest) = way.last().and_then(|end| end.strip_prefix("/proc").ok()) else { return false };
    let is_pid = |name: &OsStr| name.as_encoded_bytes().iter().all(u8::is_ascii_digit);
    rest.iter().next().is_none_or(is_pid)
        || rest.iter().any(|name| ["..", "root", "cwd"].iter().any(|way| name == *way))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_marking_names_count() {
        for text in ["../sandpen-unguarded/x", "me@localhost:sandpen-0123456789/tmp", "/c/SANDPEN-UNGUARDED"] {
            assert!(is_spelt_in(text.as_bytes()), "{text}");
        }
        for text in ["../sandpen-policy/src", "/tmp/sandpen-0123456789x", "https://a.test/sandpen"] {
            assert!(!is_spelt_in(text.as_bytes()), "{text}");
        }
    }

    #[test]
    #[cfg(unix)]
    fn a_way_into_another_process_is_told_from_one_into_the_own() {
        let enters = |path: &str| enters_a_process(&way_along(Path::new(path)));
        assert!(["/proc/7/cwd", "/etc/../proc", "/proc/self/root/proc/7/cwd"].map(enters) == [true; 3]);
        assert!(["/proc/self/fd/1", "/proc/mounts", "/etc"].map(enters) == [false; 3]);
    }
}
