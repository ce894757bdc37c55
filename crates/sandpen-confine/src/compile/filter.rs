//! The seccomp filter: which calls are refused, and which go to the broker.

use std::collections::BTreeMap;

use libc::sock_filter;

use crate::calls::{Call, decode};
use crate::compile::mediation::Mediation;

/// The descriptor number at which a draft of a git file is handed out, so that its `close` alone can be trapped.
pub const DRAFT_FD: u32 = 1009;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

/// Newer calls may change files in ways that the broker doesn't know, so they don't exist. Nor does x32, above them.
const FIRST_UNKNOWN: u32 = 463;

type Code = Vec<sock_filter>;

fn op(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

fn load(offset: u32) -> sock_filter {
    op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0)
}

fn verdict(action: u32) -> Code {
    vec![op(libc::BPF_RET, action, 0, 0)]
}

fn allow() -> Code {
    verdict(libc::SECCOMP_RET_ALLOW)
}

fn trap() -> Code {
    verdict(libc::SECCOMP_RET_USER_NOTIF)
}

fn fail(errno: i32) -> Code {
    verdict(libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// Tests what was last loaded. Both branches end in a verdict.
fn branch(test: u32, value: u32, then: Code, otherwise: Code) -> Code {
    let head = match u8::try_from(then.len()) {
        Ok(length) => vec![op(libc::BPF_JMP | test, value, 0, length)],
        Err(_) => {
            vec![op(libc::BPF_JMP | test, value, 1, 0), op(libc::BPF_JMP | libc::BPF_JA, then.len() as u32, 0, 0)]
        }
    };
    [head, then, otherwise].concat()
}

fn argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

fn if_bits(index: u32, bits: i32, then: Code, otherwise: Code) -> Code {
    [vec![argument(index)], branch(libc::BPF_JSET, bits as u32, then, otherwise)].concat()
}

/// Compares the low half only, as the kernel does for an `int`.
fn switch(index: u32, cases: Vec<(u32, Code)>, otherwise: Code) -> Code {
    let tests = cases.into_iter().rfold(otherwise, |rest, (value, then)| branch(libc::BPF_JEQ, value, then, rest));
    [vec![argument(index)], tests].concat()
}

fn if_null(index: u32, then: Code, otherwise: Code) -> Code {
    let high = [vec![load(20 + 8 * index)], branch(libc::BPF_JEQ, 0, then, otherwise.clone())].concat();
    switch(index, vec![(0, high)], otherwise)
}

/// A binary search: the kernel runs the filter for every call number when it is installed.
fn search(calls: &[(u32, Code)]) -> Code {
    if calls.len() <= 4 {
        return calls.iter().rfold(allow(), |rest, (number, then)| branch(libc::BPF_JEQ, *number, then.clone(), rest));
    }
    let (low, high) = calls.split_at(calls.len() / 2);
    branch(libc::BPF_JGE, high[0].0, search(high), search(low))
}

pub fn allow_all() -> Code {
    allow()
}

pub fn build(mediation: &Mediation) -> Code {
    let mut calls = BTreeMap::new();
    always(mediation, &mut calls);
    if mediation.files {
        files(mediation, &mut calls);
    } else if mediation.metadata {
        metadata(mediation, &mut calls);
    }
    sockets(mediation, &mut calls);
    if mediation.shared_host {
        shared_host(mediation, &mut calls);
    }
    let calls: Vec<_> = calls.into_iter().map(|(number, code)| (number as u32, code)).collect();
    let native = [vec![load(0)], branch(libc::BPF_JGE, FIRST_UNKNOWN, fail(libc::ENOSYS), search(&calls))].concat();
    [vec![load(4)], branch(libc::BPF_JEQ, ARCHITECTURE, native, verdict(libc::SECCOMP_RET_KILL_PROCESS))].concat()
}

fn always(mediation: &Mediation, calls: &mut BTreeMap<i64, Code>) {
    use libc::*;
    let refused = [
        SYS_add_key,
        SYS_request_key,
        SYS_keyctl,
        SYS_bpf,
        SYS_perf_event_open,
        SYS_userfaultfd,
        SYS_syslog,
        SYS_setns,
        SYS_open_by_handle_at,
        SYS_fanotify_init,
    ];
    calls.extend(refused.map(|number| (number, fail(EPERM))));
    // Their arguments are out of the filter's sight. Programs fall back to older calls.
    calls.extend([SYS_clone3, SYS_io_uring_setup].map(|number| (number, fail(ENOSYS))));
    calls.extend([SYS_clone, SYS_unshare].map(|number| (number, if_bits(0, CLONE_NEWUSER, fail(EPERM), allow()))));
    const FIOSETOWN: u32 = 0x8901;
    const SIOCSPGRP: u32 = 0x8902;
    // Attribute flags, verity, encryption, and the inode's version: all work through a read-only descriptor.
    const FILE_ATTRIBUTES: [u32; 5] = [0x4008_6602, 0x401c_5820, 0x4080_6685, 0x800c_6613, 0x4008_7602];
    let typing = [TIOCSTI, TIOCLINUX, TIOCSETD].map(|request| request as u32);
    let requests = typing.into_iter().chain([FIOSETOWN, SIOCSPGRP]).map(|request| (request, fail(EPERM)));
    let attributes = FILE_ATTRIBUTES.map(|request| (request, fail(EOPNOTSUPP)));
    calls.insert(SYS_ioctl, switch(1, requests.chain(attributes).collect(), allow()));
    if mediation.kernel.listener {
        // The broker must be able to read its callers' memory.
        calls.insert(SYS_prctl, switch(0, vec![(PR_SET_DUMPABLE as u32, fail(0))], allow()));
        // Nor may they change its limits.
        calls.insert(SYS_prlimit64, switch(0, vec![(0, allow())], trap()));
        calls.insert(SYS_seccomp, if_bits(1, SECCOMP_FILTER_FLAG_NEW_LISTENER as i32, fail(EBUSY), allow()));
    }
    if mediation.files || mediation.sockets {
        // The broker would act past a program's own Landlock rules, so it is told that it can't have any.
        calls.insert(SYS_landlock_create_ruleset, fail(EOPNOTSUPP));
    }
}

fn metadata(mediation: &Mediation, calls: &mut BTreeMap<i64, Code>) {
    use libc::*;
    let is_change = |number: &i64| matches!(decode(*number, [0; 6]), Some(Call::Change { .. }));
    calls.extend((0..FIRST_UNKNOWN.into()).filter(is_change).map(|number| (number, trap())));
    if mediation.kernel.landlock < 3 {
        // Landlock would not see an open that truncates without writing.
        let open = |flags| {
            let has = |bit, then, otherwise| if_bits(flags, bit, then, otherwise);
            has(O_TRUNC, has(O_WRONLY, has(O_RDWR, fail(EACCES), allow()), has(O_RDWR, allow(), fail(EACCES))), allow())
        };
        calls.extend([(SYS_openat, open(2)), (SYS_openat2, fail(ENOSYS))]);
        #[cfg(target_arch = "x86_64")]
        calls.insert(SYS_open, open(1));
    }
}

fn files(mediation: &Mediation, calls: &mut BTreeMap<i64, Code>) {
    use libc::*;
    let is_trapped = |number: &i64| match decode(*number, [0; 6]) {
        Some(Call::Look { runs, .. }) => mediation.looks || runs && (mediation.reads || mediation.shared_host),
        call => call.is_some(),
    };
    calls.extend((0..FIRST_UNKNOWN.into()).filter(is_trapped).map(|number| (number, trap())));
    // A name in a shared temp folder is a link that must not show. Walks of a tree start from a descriptor, and go free.
    let by_path = || switch(0, vec![(AT_FDCWD as u32, trap())], allow());
    let open = |flags, at_a_link: Code| {
        let by_name =
            if mediation.shared_host { if_bits(flags, O_DIRECTORY, at_a_link.clone(), allow()) } else { allow() };
        let reading = match mediation {
            Mediation { reads: true, .. } => trap(),
            Mediation { shared_host: true, .. } => if_bits(flags, O_NOFOLLOW | O_DIRECTORY, at_a_link, allow()),
            _ => allow(),
        };
        if_bits(flags, O_PATH, by_name, if_bits(flags, O_WRONLY | O_RDWR | O_CREAT | O_TRUNC, trap(), reading))
    };
    calls.insert(SYS_openat, open(2, by_path()));
    #[cfg(target_arch = "x86_64")]
    calls.insert(SYS_open, open(1, trap()));
    if mediation.shared_host && !mediation.looks {
        let status = |flags| if_bits(flags, AT_SYMLINK_NOFOLLOW, by_path(), allow());
        calls.extend([(SYS_newfstatat, status(3)), (SYS_statx, status(2))]);
        #[cfg(target_arch = "x86_64")]
        calls.insert(SYS_lstat, trap());
    }
    calls.insert(SYS_openat2, fail(ENOSYS));
    let watched = [DRAFT_FD].into_iter().chain(mediation.shared_host.then_some(mediation.kernel.spare_fd));
    calls.insert(SYS_close, switch(0, watched.map(|fd| (fd, trap())).collect(), allow()));
    calls.extend(mediation.shared_host.then(|| (SYS_close_range, trap())));
    if mediation.access && !mediation.looks {
        // Tools ask this before they choose where to install.
        #[cfg(target_arch = "x86_64")]
        calls.insert(SYS_access, if_bits(1, W_OK, trap(), allow()));
        calls.extend([SYS_faccessat, SYS_faccessat2].map(|number| (number, if_bits(2, W_OK, trap(), allow()))));
    }
    if !mediation.times {
        calls.insert(SYS_utimensat, if_null(1, allow(), trap()));
    }
}

fn sockets(mediation: &Mediation, calls: &mut BTreeMap<i64, Code>) {
    use libc::*;
    let made = || if mediation.makes_sockets() { trap() } else { allow() };
    let inet = || match mediation.guarded_network {
        true => switch(
            2,
            [0, IPPROTO_TCP, IPPROTO_UDP].map(|protocol| (protocol as u32, made())).into(),
            fail(EPROTONOSUPPORT),
        ),
        false => made(),
    };
    // SOCK_RAW and SOCK_SEQPACKET would pick SCTP or raw IP by default.
    let plain = |then| if_bits(1, 0b1100, fail(ESOCKTNOSUPPORT), then);
    let netlink =
        switch(2, vec![(NETLINK_ROUTE as u32, made()), (NETLINK_SOCK_DIAG as u32, made())], fail(EPROTONOSUPPORT));
    let families = [(AF_UNIX, made()), (AF_INET, plain(inet())), (AF_INET6, plain(inet())), (AF_NETLINK, netlink)];
    calls
        .insert(SYS_socket, switch(0, families.map(|(family, code)| (family as u32, code)).into(), fail(EAFNOSUPPORT)));
    if !mediation.kernel.listener {
        return;
    }
    calls.insert(SYS_connect, trap());
    if mediation.files || mediation.sockets {
        calls.insert(SYS_bind, trap());
    }
    if mediation.guarded_network || mediation.makes_sockets() {
        calls.insert(SYS_listen, trap());
    }
    if mediation.guarded_network {
        // Source routes would take a packet for the loopback elsewhere first.
        let refuse =
            |options: &[i32]| switch(2, options.iter().map(|&option| (option as u32, fail(EPERM))).collect(), allow());
        // With SO_REUSEPORT a server inside could share a port with one of the host's, and pass for its owner.
        // For datagrams, SO_REUSEADDR does the same.
        let reuse = if mediation.makes_sockets() { allow() } else { trap() };
        let no_sharing = switch(2, vec![(SO_REUSEPORT as u32, fail(0)), (SO_REUSEADDR as u32, reuse)], allow());
        let levels = vec![
            (SOL_SOCKET as u32, no_sharing),
            (SOL_IP as u32, refuse(&[IP_OPTIONS])),
            (SOL_IPV6 as u32, refuse(&[IPV6_RTHDR, IPV6_2292PKTOPTIONS])),
        ];
        calls.insert(SYS_setsockopt, switch(1, levels, allow()));
    }
    if mediation.sockets {
        // Where the broker makes the sockets, there are no datagram sockets, and only those heed a message's address.
        let send = || if mediation.makes_sockets() { allow() } else { trap() };
        let no_fast_open = |flags, then| if_bits(flags, MSG_FASTOPEN, fail(EOPNOTSUPP), then);
        calls.insert(SYS_sendto, if_null(4, allow(), no_fast_open(3, send())));
        calls.insert(SYS_sendmsg, no_fast_open(2, send()));
        calls.insert(SYS_sendmmsg, no_fast_open(3, send()));
        calls.insert(SYS_socketpair, if_bits(1, SOCK_DGRAM, made(), allow()));
    }
}

fn shared_host(mediation: &Mediation, calls: &mut BTreeMap<i64, Code>) {
    use libc::*;
    let shared_ipc = [
        SYS_shmget,
        SYS_shmat,
        SYS_shmctl,
        SYS_semget,
        SYS_semop,
        SYS_semtimedop,
        SYS_semctl,
        SYS_msgget,
        SYS_msgsnd,
        SYS_msgrcv,
        SYS_msgctl,
        SYS_mq_open,
        SYS_mq_unlink,
    ];
    calls.extend(shared_ipc.map(|number| (number, fail(ENOSYS))));
    let unless_own = |index| switch(index, vec![(0, allow())], trap());
    let by_pid = [SYS_sched_setaffinity, SYS_sched_setparam, SYS_sched_setscheduler, SYS_sched_setattr];
    calls.extend(by_pid.map(|number| (number, unless_own(0))));
    const IOPRIO_WHO_PROCESS: u32 = 1;
    calls.insert(SYS_setpriority, switch(0, vec![(0, unless_own(1))], fail(EPERM)));
    calls.insert(SYS_ioprio_set, switch(0, vec![(IOPRIO_WHO_PROCESS, unless_own(1))], fail(EPERM)));
    if mediation.kernel.landlock < 6 {
        const F_SETOWN_EX: u32 = 15;
        let signals = [SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo];
        calls.extend(signals.map(|number| (number, trap())));
        calls.insert(SYS_pidfd_send_signal, fail(ENOSYS));
        calls.insert(SYS_fcntl, switch(1, vec![(F_SETOWN as u32, unless_own(2)), (F_SETOWN_EX, fail(EPERM))], allow()));
    }
}
