//! What this kernel, and any sandbox around us, lets a back end use.

use rustix::process::{PidfdFlags, PidfdGetfdFlags};
use serde::{Deserialize, Serialize};

use crate::compile::filter;
use crate::sys::{landlock, process, seccomp};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Kernel {
    /// Landlock's ABI version, or 0. Version 1 refuses every move between folders, so it counts as none.
    pub landlock: u32,
    /// A process may read its descendants' memory, where their calls' arguments are.
    pub reads_memory: bool,
    /// A seccomp listener can be installed, and used.
    pub listener: bool,
    /// A call that the listener has received is never restarted.
    pub killable: bool,
    /// `pidfd_getfd` works. Docker's default profile denies it.
    pub takes_fds: bool,
    /// A descriptor number that commands can have, and are unlikely to want.
    pub spare_fd: u32,
}

impl Kernel {
    pub fn probe() -> Self {
        // For testing what older kernels get. It can't hide a gap: all that follows goes by the lower number.
        let most = std::env::var("SANDPEN_LANDLOCK_ABI").ok().and_then(|abi| abi.parse().ok()).unwrap_or(u32::MAX);
        let filtered = seccomp::is_filtered();
        let takes_fds = || {
            let own = rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty())?;
            rustix::process::pidfd_getfd(&own, std::os::fd::AsRawFd::as_raw_fd(&own), PidfdGetfdFlags::empty())
        };
        let reads_own = || process::read_memory(std::process::id() as i32, (&raw const most) as u64, &mut [0]).is_ok();
        let yama = std::fs::read("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
        let reads_memory = !matches!(yama.first(), Some(b'2' | b'3')) && (!filtered || reads_own());
        let most_fds = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        Self {
            reads_memory,
            landlock: Some(landlock::abi().min(most)).filter(|&abi| abi >= 2).unwrap_or(0),
            listener: reads_memory && (!filtered || process::can_listen(&filter::allow_all())),
            killable: seccomp::can_wait_killable(),
            takes_fds: !filtered || takes_fds().is_ok(),
            spare_fd: (most_fds.unwrap_or(u64::MAX).min(filter::DRAFT_FD.into()) as u32).saturating_sub(1),
        }
    }

    /// Why there can be no write broker here, with the remedy.
    pub fn broker_obstacle(&self) -> Option<&'static str> {
        if !self.reads_memory {
            Some(
                "the write broker must read its commands' memory; allow `process_vm_readv`, and set kernel.yama.ptrace_scope to 1",
            )
        } else if !self.listener {
            Some("another sandbox around this one has the only seccomp listener; run sandpen outside it")
        } else if !self.killable {
            Some("the write broker needs Linux 5.19 or later; upgrade the kernel")
        } else if self.landlock == 0 {
            Some("the write broker needs Landlock ABI 2; add `landlock` to the kernel's `lsm=` boot option")
        } else {
            None
        }
    }
}
