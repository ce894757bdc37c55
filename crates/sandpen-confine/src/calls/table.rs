//! The one table of system calls. Both the seccomp filter and the broker's dispatch come from it, so no call can be
//! trapped that the broker doesn't know. A call without a row is allowed.

use libc::*;

use super::actions::*;
use super::{At, Call, Change, Message, Span, Status};
use crate::compile::filter::{self, Action};
use crate::compile::mediation::Mediation;

/// Newer calls may change files in ways that the broker doesn't know, so they don't exist. Nor does x32, above them.
const FIRST_UNKNOWN: u32 = 463;

#[allow(non_upper_case_globals, reason = "libc has it by this name, but not for every architecture")]
const SYS_fchmodat2: i64 = 452;

type Arguments = [u64; 6];

pub struct Row {
    pub name: &'static str,
    pub number: i64,
    pub action: fn(&Mediation) -> Action,
    /// `None` for a call that is never trapped.
    pub decode: Option<fn(Arguments) -> Call>,
}

macro_rules! rows {
    ($($($name:ident)|+ => $action:expr $(, $decode:expr)?;)*) => {
        &[$(&{
            let decode = rows!(@some $($decode)?);
            [$(Row { name: stringify!($name), number: $name, action: $action, decode }),+]
        }),*]
    };
    (@some) => { None };
    (@some $decode:expr) => { Some($decode as fn(Arguments) -> Call) };
}

pub fn rows() -> impl Iterator<Item = &'static Row> {
    [TRAPPED, OLDER, REFUSED].into_iter().flatten().copied().flatten()
}

pub fn filter(mediation: &Mediation) -> Vec<sock_filter> {
    let actions = rows().map(|row| (row.number as u32, (row.action)(mediation)));
    let mut calls: Vec<_> = actions.filter(|(_, action)| *action != Action::Allow).collect();
    calls.sort_unstable_by_key(|(number, _)| *number);
    filter::program(&calls, FIRST_UNKNOWN, mediation.kernel.listener)
}

/// The rows by which the broker may get a call only to refuse it.
pub fn refusing(mediation: &Mediation) -> Vec<(&'static Row, Action)> {
    rows().map(|row| (row, (row.action)(mediation))).filter(|(_, action)| action.may_refuse()).collect()
}

pub fn decode(number: i64, arguments: Arguments) -> Option<Call> {
    Some(rows().find(|row| row.number == number)?.decode?(arguments))
}

#[rustfmt::skip]
const TRAPPED: &[&[Row]] = rows! {
    SYS_openat => |m| open_file(m, 2, from_no_descriptor()), |[a, b, c, d, ..]| opening(at(a, b), c as i32, d);
    SYS_openat2 => open_how, |[a, b, c, d, ..]| Call::OpenHow { at: at(a, b), how: span(c, d) };
    SYS_mkdirat => files, |[a, b, c, ..]| Call::MakeFolder { at: at(a, b), mode: c as u32 };
    SYS_mknodat => files, |[a, b, c, d, ..]| Call::MakeNode { at: at(a, b), mode: c as u32, device: d };
    SYS_symlinkat => files, |[a, b, c, ..]| Call::Symlink { target: a, at: at(b, c) };
    SYS_linkat => files, |[a, b, c, d, e, _]| Call::Link { from: at(a, b), to: at(c, d), flags: e as i32 };
    SYS_unlinkat => files, |[a, b, c, ..]| Call::Remove { at: at(a, b), flags: c as i32 };
    SYS_renameat => files, |[a, b, c, d, ..]| Call::Rename { from: at(a, b), to: at(c, d), flags: 0 };
    SYS_renameat2 => files, |[a, b, c, d, e, _]| Call::Rename { from: at(a, b), to: at(c, d), flags: e as u32 };

    SYS_truncate => metadata, |[a, b, ..]| change(cwd(a), 0, Change::Length(b as i64));
    SYS_fchmod => metadata, |[a, b, ..]| change_open(a, Change::Mode(b as u32));
    SYS_fchmodat => metadata, |[a, b, c, ..]| change(at(a, b), 0, Change::Mode(c as u32));
    SYS_fchmodat2 => metadata, |[a, b, c, d, ..]| change(at(a, b), d as i32, Change::Mode(c as u32));
    SYS_fchown => metadata, |[a, b, c, ..]| change_open(a, Change::Owner(b as u32, c as u32));
    SYS_fchownat => metadata, |[a, b, c, d, e, _]| change(at(a, b), e as i32, Change::Owner(c as u32, d as u32));
    SYS_utimensat => set_times, |[a, b, c, d, ..]| change_times(a, b, d as i32, Change::Times(c, 1));
    SYS_setxattr => metadata, |all| change(cwd(all[0]), 0, set_attribute(all));
    SYS_lsetxattr => metadata, |all| change(cwd(all[0]), AT_SYMLINK_NOFOLLOW, set_attribute(all));
    SYS_fsetxattr => metadata, |all| change_open(all[0], set_attribute(all));
    SYS_removexattr => metadata, |[a, name, ..]| change(cwd(a), 0, Change::RemoveAttribute { name });
    SYS_lremovexattr => metadata, |[a, name, ..]| change(cwd(a), AT_SYMLINK_NOFOLLOW, Change::RemoveAttribute { name });
    SYS_fremovexattr => metadata, |[a, name, ..]| change_open(a, Change::RemoveAttribute { name });

    SYS_newfstatat => |m| look(m, Some(3)), |[a, b, c, d, ..]| status(at(a, b), d as i32, c, None);
    SYS_statx => |m| look(m, Some(2)), |[a, b, c, d, e, _]| status(at(a, b), c as i32, e, Some(d as u32));
    SYS_faccessat => |m| may_write(m, 2), |[a, b, c, ..]| asking(at(a, b), 0, c);
    SYS_faccessat2 => |m| may_write(m, 2), |[a, b, c, d, ..]| asking(at(a, b), d as i32, c);
    SYS_getxattr => may_read_acl, |all| attribute(cwd(all[0]), true, all);
    SYS_lgetxattr => may_read_acl, |all| attribute(cwd(all[0]), false, all);
    SYS_fgetxattr => may_read_acl, |all| attribute(At { folder: all[0] as i32, path: 0 }, true, all);
    SYS_getgroups => list_groups, |[a, into, ..]| Call::Groups { room: a as i32, into };
    SYS_execve => run, |[a, ..]| Call::Run { at: cwd(a) };
    SYS_execveat => run, |[a, b, ..]| Call::Run { at: at(a, b) };
    SYS_close => watched_descriptors, |[a, ..]| Call::Close { fd: a as u32 };
    SYS_close_range => |m| trap_if(m.shared_host), |[a, ..]| Call::CloseFrom { fd: a as u32 };

    SYS_socket => new_socket, |[a, b, c, ..]| Call::MakeSocket { family: a as i32, kind: b as i32, protocol: c as u32 };
    SYS_socketpair => new_pair, |[a, b, _, into, ..]| Call::MakePair { family: a as i32, kind: b as i32, into };
    SYS_connect => |m| trap_if(m.kernel.listener), |[a, b, c, ..]| Call::Connect { fd: a as i32, address: span(b, c) };
    SYS_bind => |m| trap_if(m.files || m.sockets), |[a, b, c, ..]| Call::Bind { fd: a as i32, address: span(b, c) };
    SYS_listen => serving, |[a, b, ..]| Call::Listen { fd: a as i32, backlog: b as i32 };
    SYS_setsockopt => socket_options, |[a, _, _, d, e, _]| Call::ReuseAddress { fd: a as i32, value: span(d, e) };
    SYS_sendto => sending_to, |[a, b, c, d, e, f]| sends(a, Message::Plain { data: span(b, c), address: span(e, f) }, d);
    SYS_sendmsg => |m| sending(m, 2), |[a, b, c, ..]| sends(a, Message::Header(b), c);
    SYS_sendmmsg => |m| sending(m, 3), |[a, first, c, d, ..]| sends(a, Message::Headers { first, count: c as u32 }, d);

    SYS_kill => signalling_by_id, |[a, b, ..]| killing(a as i32, b as i32);
    SYS_tkill | SYS_rt_sigqueueinfo => |m| signalling(m, 1), |[a, ..]| reaching(a);
    SYS_tgkill | SYS_rt_tgsigqueueinfo => |m| signalling(m, 2), |[_, b, ..]| reaching(b);
    SYS_pidfd_send_signal => signalling_by_descriptor, |[a, b, ..]| Call::SignalHeld { fd: a as i32, signal: b as i32 };
    SYS_prctl => process_options, |_| Call::AskForPrivileges;
    SYS_fcntl => signal_owner, |[_, _, c, ..]| reaching(c);
    SYS_prlimit64 => limit_process, |[a, _, limit, ..]| if a as u32 == 0 { Call::LimitCores { limit } } else { reaching(a) };
    SYS_sched_setaffinity | SYS_sched_setparam => |m| unless_own(m.shared_host, 0), |[a, ..]| reaching(a);
    SYS_sched_setscheduler | SYS_sched_setattr => |m| unless_own(m.shared_host, 0), |[a, ..]| reaching(a);
    SYS_setpriority => |m| priority(m, PRIO_PROCESS as _), |[_, b, ..]| reaching(b);
    SYS_ioprio_set => |m| priority(m, IOPRIO_WHO_PROCESS), |[_, b, ..]| reaching(b);
};

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OLDER: &[&[Row]] = rows! {
    SYS_open => |m| open_file(m, 1, Action::Trap), |[a, b, c, ..]| opening(cwd(a), b as i32, c);
    SYS_creat => files, |[a, b, ..]| opening(cwd(a), O_CREAT | O_WRONLY | O_TRUNC, b);
    SYS_mkdir => files, |[a, b, ..]| Call::MakeFolder { at: cwd(a), mode: b as u32 };
    SYS_mknod => files, |[a, b, c, ..]| Call::MakeNode { at: cwd(a), mode: b as u32, device: c };
    SYS_symlink => files, |[a, b, ..]| Call::Symlink { target: a, at: cwd(b) };
    SYS_link => files, |[a, b, ..]| Call::Link { from: cwd(a), to: cwd(b), flags: 0 };
    SYS_unlink => files, |[a, ..]| Call::Remove { at: cwd(a), flags: 0 };
    SYS_rmdir => files, |[a, ..]| Call::Remove { at: cwd(a), flags: AT_REMOVEDIR };
    SYS_rename => files, |[a, b, ..]| Call::Rename { from: cwd(a), to: cwd(b), flags: 0 };
    SYS_chmod => metadata, |[a, b, ..]| change(cwd(a), 0, Change::Mode(b as u32));
    SYS_chown => metadata, |[a, b, c, ..]| change(cwd(a), 0, Change::Owner(b as u32, c as u32));
    SYS_lchown => metadata, |[a, b, c, ..]| change(cwd(a), AT_SYMLINK_NOFOLLOW, Change::Owner(b as u32, c as u32));
    SYS_utime => metadata, |[a, b, ..]| change(cwd(a), 0, Change::Times(b, 0));
    SYS_utimes => metadata, |[a, b, ..]| change(cwd(a), 0, Change::Times(b, 1000));
    SYS_futimesat => metadata, |[a, b, c, ..]| change_times(a, b, 0, Change::Times(c, 1000));
    SYS_stat => |m| look(m, None), |[a, b, ..]| status(cwd(a), 0, b, None);
    SYS_lstat => |m| trap_if(m.looks || m.shared_host), |[a, b, ..]| status(cwd(a), AT_SYMLINK_NOFOLLOW, b, None);
    SYS_access => |m| may_write(m, 1), |[a, b, ..]| asking(cwd(a), 0, b);
};
#[cfg(not(target_arch = "x86_64"))]
const OLDER: &[&[Row]] = &[];

#[rustfmt::skip]
const REFUSED: &[&[Row]] = rows! {
    SYS_add_key | SYS_request_key | SYS_keyctl | SYS_bpf | SYS_perf_event_open => |m| refuse(m, EPERM);
    SYS_userfaultfd | SYS_syslog | SYS_setns | SYS_open_by_handle_at | SYS_fanotify_init => |m| refuse(m, EPERM);
    // Their arguments are out of the filter's sight. Programs fall back to older calls.
    SYS_clone3 => |_| Action::Fail(ENOSYS);
    SYS_io_uring_setup => |m| refuse(m, ENOSYS);
    SYS_clone | SYS_unshare => |m| Action::if_bits(0, CLONE_NEWUSER, refuse(m, EPERM), Action::Allow);
    SYS_ioctl => device_requests;
    SYS_seccomp => no_second_listener;
    // The broker would act past a program's own Landlock rules, so it is told that it can't have any.
    SYS_landlock_create_ruleset => |m| if m.files || m.sockets { refuse(m, EOPNOTSUPP) } else { Action::Allow };
    // Without a namespace, these are shared with the host.
    SYS_shmget | SYS_shmat | SYS_shmctl | SYS_mq_open | SYS_mq_unlink => unless_own_ipc;
    SYS_semget | SYS_semop | SYS_semtimedop | SYS_semctl => unless_own_ipc;
    SYS_msgget | SYS_msgsnd | SYS_msgrcv | SYS_msgctl => unless_own_ipc;
};

/// A null path must not come to mean the descriptor itself.
fn at(folder: u64, path: u64) -> At {
    At { folder: folder as i32, path: path.max(1) }
}

fn cwd(path: u64) -> At {
    at(AT_FDCWD as u64, path)
}

fn span(start: u64, length: u64) -> Span {
    Span { start, length }
}

fn opening(at: At, flags: i32, mode: u64) -> Call {
    Call::Open { at, flags, mode: mode as u32 }
}

fn change(at: At, flags: i32, change: Change) -> Call {
    Call::Change { at, flags, change }
}

fn change_open(fd: u64, how: Change) -> Call {
    change(At { folder: fd as i32, path: 0 }, AT_EMPTY_PATH, how)
}

fn change_times(folder: u64, path: u64, flags: i32, times: Change) -> Call {
    if path == 0 { change_open(folder, times) } else { change(at(folder, path), flags, times) }
}

fn set_attribute([_, name, value, size, flags, _]: Arguments) -> Change {
    Change::SetAttribute { name, value: span(value, size), flags: flags as u32 }
}

fn attribute(at: At, follows: bool, [_, name, value, size, ..]: Arguments) -> Call {
    Call::Attribute { at, follows, name, into: span(value, size) }
}

fn status(at: At, flags: i32, address: u64, mask: Option<u32>) -> Call {
    Call::Status { at, follows: flags & AT_SYMLINK_NOFOLLOW == 0, into: Status { address, mask } }
}

fn asking(at: At, flags: i32, rights: u64) -> Call {
    Call::Access { at, follows: flags & AT_SYMLINK_NOFOLLOW == 0, rights: rights as u32 }
}

fn sends(fd: u64, message: Message, flags: u64) -> Call {
    Call::Send { fd: fd as i32, message, flags: flags as i32 }
}

fn killing(target: i32, signal: i32) -> Call {
    if target > 0 { Call::Signal { target, signal } } else { Call::SignalGroup { target, signal } }
}

fn reaching(target: u64) -> Call {
    Call::ReachProcess { target: target as i32 }
}
