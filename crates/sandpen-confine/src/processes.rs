//! Which processes belong to the sandbox, read from /proc.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use rustix::process::WaitOptions;
use sandpen_policy::guard::Program;

use crate::sys::signals;

#[derive(Clone, Copy)]
pub struct Member {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    pub terminal: u64,
}

/// `pid` may be a thread's id.
pub fn look_up(pid: i32) -> Option<Member> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before these fields is the process's own choice, and may hold anything.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let mut numbers = fields.split_whitespace().skip(1).map(str::parse::<i32>);
    let mut next = || numbers.next()?.ok();
    Some(Member { pid, parent: next()?, group: next()?, session: next()?, terminal: next()? as u32 as u64 })
}

pub fn arguments(pid: i32) -> Vec<OsString> {
    let bytes = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let words = bytes.strip_suffix(b"\0").unwrap_or(&bytes).split(|&byte| byte == 0);
    words.map(|word| OsStr::from_bytes(word).into()).collect()
}

/// Whether it has run no program since it was forked.
pub fn is_unchanged_fork(pid: i32) -> bool {
    const FORKED_WITHOUT_EXEC: u32 = 0x40;
    let stat = std::fs::read(format!("/proc/{pid}/stat")).unwrap_or_default();
    let fields = stat.rsplit(|&byte| byte == b')').next().and_then(|fields| str::from_utf8(fields).ok());
    let flags = fields.and_then(|fields| fields.split_whitespace().nth(6)?.parse::<u32>().ok());
    flags.is_some_and(|flags| flags & FORKED_WITHOUT_EXEC != 0)
}

pub fn program_of(pid: i32) -> Program {
    Program::new(arguments(pid))
}

pub fn descends_from(pid: i32, ancestor: i32) -> bool {
    std::iter::successors(look_up(pid), |member| look_up(member.parent)).any(|member| member.parent == ancestor)
}

pub fn all() -> Vec<Member> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| look_up(entry.file_name().to_str()?.parse().ok()?)).collect()
}

pub fn descendants(ancestor: i32) -> Vec<Member> {
    let mut children: HashMap<i32, Vec<Member>> = HashMap::new();
    for member in all() {
        children.entry(member.parent).or_default().push(member);
    }
    let mut found = children.remove(&ancestor).unwrap_or_default();
    let mut next = 0;
    while let Some(member) = found.get(next) {
        found.extend(children.remove(&member.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// For a PID namespace's first process: kills all the others, and says whether `only` was the last of them.
pub fn kill_last(only: i32) -> bool {
    let _ = signals::send(-1, libc::SIGKILL);
    let Ok(entries) = std::fs::read_dir("/proc").and_then(Iterator::collect::<Result<Vec<_>, _>>) else { return false };
    let mut pids = entries.iter().filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    pids.all(|pid| pid == 1 || pid == only)
}

/// Kills and reaps all that descends from this process, which is a subreaper.
/// `contained` says that a signal to every process reaches only those.
pub fn end_all(contained: bool) {
    let wait = |options| rustix::io::retry_on_intr(|| rustix::process::wait(options));
    while let Ok(reaped) = wait(WaitOptions::NOHANG) {
        if reaped.is_some() {
            continue;
        }
        if contained {
            let _ = signals::send(-1, libc::SIGKILL);
        } else {
            // A whole group goes at once, which a process that keeps forking can't outrun.
            let members = descendants(std::process::id() as i32);
            let groups = members.iter().filter(|member| members.iter().any(|leader| leader.pid == member.group));
            groups.map(|member| -member.group).chain(members.iter().map(|member| member.pid)).for_each(|target| {
                let _ = signals::send(target, libc::SIGKILL);
            });
        }
        let _ = wait(WaitOptions::empty());
    }
}
