//! Socket calls on addresses and control messages as raw bytes, exactly as a command gave them.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Errno;

use super::check;

pub fn connect(socket: impl AsFd, address: &[u8]) -> Result<i64, Errno> {
    // SAFETY: the kernel reads `address.len()` bytes, and checks them.
    check(unsafe { libc::connect(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), address.len() as u32) })
}

pub fn bind(socket: impl AsFd, address: &[u8]) -> Result<i64, Errno> {
    // SAFETY: as for `connect`.
    check(unsafe { libc::bind(socket.as_fd().as_raw_fd(), address.as_ptr().cast(), address.len() as u32) })
}

pub fn local_address(socket: impl AsFd) -> Result<Vec<u8>, Errno> {
    let (mut address, mut length) = ([0u8; 128], 128u32);
    // SAFETY: the kernel writes at most `length` bytes.
    check(unsafe { libc::getsockname(socket.as_fd().as_raw_fd(), address.as_mut_ptr().cast(), &mut length) })?;
    Ok(address[..address.len().min(length as usize)].to_vec())
}

pub fn send(socket: impl AsFd, address: &[u8], data: &[u8], control: &[u8], flags: i32) -> Result<i64, Errno> {
    let pointer = |bytes: &[u8]| if bytes.is_empty() { std::ptr::null_mut() } else { bytes.as_ptr().cast_mut().cast() };
    let mut piece = libc::iovec { iov_base: pointer(data), iov_len: data.len() };
    // SAFETY: a zeroed `msghdr` is valid, and each pointer put in it comes with its slice's length.
    check(unsafe {
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_name, message.msg_namelen) = (pointer(address), address.len() as u32);
        (message.msg_iov, message.msg_iovlen) = (&mut piece, 1);
        (message.msg_control, message.msg_controllen) = (pointer(control), control.len() as _);
        libc::sendmsg(socket.as_fd().as_raw_fd(), &message, flags) as i64
    })
}

pub fn raise_loopback(socket: impl AsFd) -> Result<(), Errno> {
    // SAFETY: a zeroed `ifreq` is valid, and SIOCSIFFLAGS takes one.
    check(unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = (libc::IFF_UP | libc::IFF_LOOPBACK | libc::IFF_RUNNING) as i16;
        libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)
    })
    .map(drop)
}

/// Once set, only a privileged process can take this back.
pub fn keep_on_loopback(socket: impl AsFd) -> Result<(), Errno> {
    let fd = socket.as_fd().as_raw_fd();
    let (mut name, mut length) = ([0u8; libc::IFNAMSIZ], libc::IFNAMSIZ as u32);
    // SAFETY: each buffer comes with its length.
    unsafe {
        let set = check(libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, c"lo".as_ptr().cast(), 3));
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_BINDTODEVICE, name.as_mut_ptr().cast(), &mut length);
        if name.starts_with(b"lo\0") { Ok(()) } else { set.and(Err(Errno::ACCESS)) }
    }
}

/// Gives the loopback a second address. With 127.0.0.1 alone, glibc takes the host to have no IPv4, and fails a lookup
/// that asks for `AI_ADDRCONFIG` before any resolver hears of it.
pub fn add_loopback_alias(socket: impl AsFd) -> Result<(), Errno> {
    // SAFETY: a zeroed `ifreq` is valid, and SIOCSIFADDR takes one.
    check(unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request.ifr_name[..4].copy_from_slice(&b"lo:1".map(|byte| byte as _));
        request.ifr_ifru.ifru_addr.sa_family = libc::AF_INET as _;
        request.ifr_ifru.ifru_addr.sa_data[2..6].copy_from_slice(&[127, 77, 0, 0]);
        libc::ioctl(socket.as_fd().as_raw_fd(), libc::SIOCSIFADDR as _, &request)
    })
    .map(drop)
}
