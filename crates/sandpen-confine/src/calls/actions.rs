//! What the filter does with the calls in the table. A number that is passed here is an argument's position.

use libc::*;

use crate::compile::filter::Action::{self, Allow, Fail, Refuse, Trap};
use crate::compile::mediation::Mediation;
use crate::kernel::DRAFT_FD;

pub const IOPRIO_WHO_PROCESS: u32 = 1;

fn only_if(holds: bool, action: impl FnOnce() -> Action) -> Action {
    if holds { action() } else { Allow }
}

pub fn trap_if(holds: bool) -> Action {
    only_if(holds, || Trap)
}

pub fn fail_if(holds: bool, errno: i32) -> Action {
    only_if(holds, || Fail(errno))
}

/// Fails the call, and tells the launcher where there is a broker to do so.
pub fn refuse(mediation: &Mediation, errno: i32) -> Action {
    if mediation.kernel.listener { Refuse(errno) } else { Fail(errno) }
}

pub fn unless_own_ipc(mediation: &Mediation) -> Action {
    only_if(mediation.shared_host, || refuse(mediation, ENOSYS))
}

pub fn files(mediation: &Mediation) -> Action {
    trap_if(mediation.files)
}

pub fn metadata(mediation: &Mediation) -> Action {
    trap_if(mediation.metadata)
}

pub fn set_times(mediation: &Mediation) -> Action {
    if mediation.files && !mediation.times { Action::if_null(1, Allow, Trap) } else { metadata(mediation) }
}

/// A name in a shared temp folder is a link that must not show. Walks of a tree start from a descriptor, and go free.
pub fn from_no_descriptor() -> Action {
    Action::switch(0, [(AT_FDCWD as u32, Trap)], Allow)
}

pub fn open_file(mediation: &Mediation, flags: u32, at_a_link: Action) -> Action {
    let has = |bits, then, otherwise| Action::if_bits(flags, bits, then, otherwise);
    if !mediation.files {
        // An older Landlock would not see an open that truncates without writing.
        let truncating = || has(O_WRONLY, has(O_RDWR, Fail(EACCES), Allow), has(O_RDWR, Allow, Fail(EACCES)));
        return only_if(mediation.metadata && mediation.kernel.landlock < 3, || has(O_TRUNC, truncating(), Allow));
    }
    let stopping_at_a_link = |bits| only_if(mediation.shared_host, || has(bits, at_a_link.clone(), Allow));
    let reading = if mediation.reads { Trap } else { stopping_at_a_link(O_NOFOLLOW | O_DIRECTORY) };
    has(O_PATH, stopping_at_a_link(O_DIRECTORY), has(O_WRONLY | O_RDWR | O_CREAT | O_TRUNC, Trap, reading))
}

/// Its flags are out of the filter's sight.
pub fn open_how(mediation: &Mediation) -> Action {
    if mediation.files { Trap } else { fail_if(mediation.metadata && mediation.kernel.landlock < 3, ENOSYS) }
}

/// The room for an ACL is a multiple of four bytes. `ls -l` offers none, or for a label 255, and so goes free.
pub fn may_read_acl(mediation: &Mediation) -> Action {
    only_if(mediation.own_ids_only, || Action::if_bits(3, 0b11, Allow, Action::if_null(3, Allow, Trap)))
}

/// Their number is right as it is.
pub fn list_groups(mediation: &Mediation) -> Action {
    only_if(mediation.own_ids_only, || Action::switch(0, [(0, Allow)], Trap))
}

/// Another process may be the host's. And whoever asks for core dumps is to hear that there will be none.
pub fn limit_process(mediation: &Mediation) -> Action {
    #[allow(clippy::unnecessary_cast, reason = "its type depends on the C library")]
    let cores = [(RLIMIT_CORE as u32, Action::if_null(2, Allow, Trap))];
    let own = only_if(mediation.files, || Action::switch(1, cores, Allow));
    only_if(mediation.kernel.listener, || Action::switch(0, [(0, own)], Trap))
}

pub fn look(mediation: &Mediation, flags: Option<u32>) -> Action {
    match flags {
        Some(flags) if mediation.shared_host && !mediation.looks => {
            Action::if_bits(flags, AT_SYMLINK_NOFOLLOW, from_no_descriptor(), Allow)
        }
        _ => trap_if(mediation.looks),
    }
}

/// Tools ask this before they choose where to install.
pub fn may_write(mediation: &Mediation, rights: u32) -> Action {
    if mediation.access && !mediation.looks {
        Action::if_bits(rights, W_OK, Trap, Allow)
    } else {
        trap_if(mediation.looks)
    }
}

pub fn run(mediation: &Mediation) -> Action {
    trap_if(mediation.reads || mediation.shared_host)
}

pub fn watched_descriptors(mediation: &Mediation) -> Action {
    let watched = [DRAFT_FD].into_iter().chain(mediation.shared_host.then_some(mediation.kernel.spare_fd));
    only_if(mediation.files, || Action::switch(0, watched.map(|fd| (fd, Trap)), Allow))
}

pub fn new_socket(mediation: &Mediation) -> Action {
    let made = trap_if(mediation.makes_sockets());
    let only = |protocols: &[i32]| {
        Action::switch(2, protocols.iter().map(|&protocol| (protocol as u32, made.clone())), Fail(EPROTONOSUPPORT))
    };
    let inet = if mediation.guarded_network { only(&[0, IPPROTO_TCP, IPPROTO_UDP]) } else { made.clone() };
    // SOCK_RAW and SOCK_SEQPACKET would pick SCTP or raw IP by default.
    let inet = Action::if_bits(1, 0b1100, Fail(ESOCKTNOSUPPORT), inet);
    let netlink = only(&[NETLINK_ROUTE, NETLINK_SOCK_DIAG]);
    let families = [(AF_UNIX, made), (AF_INET, inet.clone()), (AF_INET6, inet), (AF_NETLINK, netlink)];
    Action::switch(0, families.map(|(family, action)| (family as u32, action)), refuse(mediation, EAFNOSUPPORT))
}

pub fn new_pair(mediation: &Mediation) -> Action {
    only_if(mediation.sockets && mediation.makes_sockets(), || Action::if_bits(1, SOCK_DGRAM, Trap, Allow))
}

pub fn serving(mediation: &Mediation) -> Action {
    let has_own_loopback = mediation.kernel.listener && !mediation.shared_network;
    trap_if(mediation.guarded_network || mediation.makes_sockets() || has_own_loopback)
}

pub fn socket_options(mediation: &Mediation) -> Action {
    only_if(mediation.guarded_network, || {
        // Source routes would take a packet for the loopback elsewhere first.
        let refuse = |names: &[i32]| Action::switch(2, names.iter().map(|&name| (name as u32, Fail(EPERM))), Allow);
        // With SO_REUSEPORT a server inside could share a port with one of the host's, and pass for its owner.
        // For datagrams, SO_REUSEADDR does the same.
        let sharing = [(SO_REUSEPORT as u32, Fail(0)), (SO_REUSEADDR as u32, trap_if(!mediation.makes_sockets()))];
        let levels = [
            (SOL_SOCKET as u32, Action::switch(2, sharing, Allow)),
            (SOL_IP as u32, refuse(&[IP_OPTIONS])),
            (SOL_IPV6 as u32, refuse(&[IPV6_RTHDR, IPV6_2292PKTOPTIONS])),
        ];
        Action::switch(1, levels, Allow)
    })
}

/// Where the broker makes the sockets, there are no datagram sockets, and only those heed a message's address.
pub fn sending(mediation: &Mediation, flags: u32) -> Action {
    let send = trap_if(!mediation.makes_sockets());
    only_if(mediation.sockets, || Action::if_bits(flags, MSG_FASTOPEN, Fail(EOPNOTSUPP), send))
}

pub fn sending_to(mediation: &Mediation) -> Action {
    only_if(mediation.sockets, || Action::if_null(4, Allow, sending(mediation, 3)))
}

/// The C library lets no program block the two that it keeps for itself.
fn if_unblockable(mediation: &Mediation, signal: u32, then: Action) -> Action {
    let cases = [SIGKILL, SIGSTOP, 32, 33].map(|signal| (signal as u32, then.clone()));
    only_if(mediation.signals, || Action::switch(signal, cases, Allow))
}

pub fn signalling(mediation: &Mediation, signal: u32) -> Action {
    if mediation.lacks_signal_scope() { Trap } else { if_unblockable(mediation, signal, Trap) }
}

pub fn signalling_by_id(mediation: &Mediation) -> Action {
    if mediation.shares_processes { Trap } else { signalling(mediation, 1) }
}

pub fn signalling_by_descriptor(mediation: &Mediation) -> Action {
    if mediation.lacks_signal_scope() { Fail(ENOSYS) } else { signalling_by_id(mediation) }
}

pub fn signal_owner(mediation: &Mediation) -> Action {
    const F_SETOWN_EX: u32 = 15;
    const F_SETSIG: u32 = 10;
    let owners = [(F_SETOWN as u32, unless_own(true, 2)), (F_SETOWN_EX, Fail(EPERM))];
    let owners = owners.into_iter().filter(|_| mediation.lacks_signal_scope());
    let signal = mediation.signals.then(|| (F_SETSIG, if_unblockable(mediation, 2, Fail(EINVAL))));
    only_if(mediation.lacks_signal_scope() || mediation.signals, || Action::switch(1, owners.chain(signal), Allow))
}

/// The id 0 means the caller itself.
pub fn unless_own(holds: bool, id: u32) -> Action {
    only_if(holds, || Action::switch(id, [(0, Allow)], Trap))
}

pub fn priority(mediation: &Mediation, of_one_process: u32) -> Action {
    only_if(mediation.shared_host, || Action::switch(0, [(of_one_process, unless_own(true, 1))], Fail(EPERM)))
}

pub fn device_requests(mediation: &Mediation) -> Action {
    const FIOSETOWN: u32 = 0x8901;
    const SIOCSPGRP: u32 = 0x8902;
    // Attribute flags, verity, encryption, and the inode's version: all work through a read-only descriptor.
    const FILE_ATTRIBUTES: [u32; 5] = [0x4008_6602, 0x401c_5820, 0x4080_6685, 0x800c_6613, 0x4008_7602];
    let typing = [TIOCSTI, TIOCLINUX, TIOCSETD].map(|request| request as u32);
    let requests = typing.into_iter().chain([FIOSETOWN, SIOCSPGRP]).map(|request| (request, refuse(mediation, EPERM)));
    Action::switch(1, requests.chain(FILE_ATTRIBUTES.map(|request| (request, Fail(EOPNOTSUPP)))), Allow)
}

/// The broker must be able to read its callers' memory. And it reports a program that misses its privileges.
pub fn process_options(mediation: &Mediation) -> Action {
    let options = [(PR_SET_DUMPABLE as u32, Fail(0)), (PR_GET_NO_NEW_PRIVS as u32, Trap)];
    only_if(mediation.kernel.listener, || Action::switch(0, options, Allow))
}

/// It would get the calls in the broker's place.
pub fn no_second_listener(mediation: &Mediation) -> Action {
    let flag = SECCOMP_FILTER_FLAG_NEW_LISTENER as i32;
    only_if(mediation.kernel.listener, || Action::if_bits(1, flag, Refuse(EBUSY), Allow))
}
