//! What this kernel, and any sandbox around us, lets a back end use.

use rustix::process::{PidfdFlags, PidfdGetfdFlags};
use serde::{Deserialize, Serialize};

use crate::compile::filter::Action;
use crate::sys::{landlock, process, seccomp};

/// The descriptor number at which a draft of a judged file is handed out, so that its `close` alone can be trapped.
pub const DRAFT_FD: u32 = 1009;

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
            listener: reads_memory && (!filtered || process::can_listen(&Action::Allow.code())),
            killable: seccomp::can_wait_killable(),
            takes_fds: !filtered || takes_fds().is_ok(),
            spare_fd: (most_fds.unwrap_or(u64::MAX).min(DRAFT_FD.into()) as u32).saturating_sub(1),
        }
    }

    /// Why there can be no write broker here, with the remedy.
    pub fn broker_obstacle(&self) -> Option<&'static str> {
        if !self.reads_memory {
            Some(
                "the write broker must read its commands' memory; allow `process_vm_readv`, and set kernel.yama.ptrace_scope to 1",
            )
        } else if !self.listener {
            Some(who_listens(&std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default()))
        } else if !self.killable {
            Some("the write broker needs Linux 5.19 or later; upgrade the kernel")
        } else if self.landlock == 0 {
            Some("the write broker needs Landlock ABI 2; add `landlock` to the kernel's `lsm=` boot option")
        } else {
            None
        }
    }
}

/// A process can be under only one seccomp listener.
fn who_listens(release: &str) -> &'static str {
    if release.contains("WSL2") {
        "WSL's mirrored networking has the only seccomp listener; remove `networkingMode` from %USERPROFILE%\\.wslconfig, and run `wsl --shutdown`"
    } else {
        "another sandbox around this one has the only seccomp listener; run sandpen outside it"
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn on_wsl_the_remedy_for_a_taken_listener_is_its_networking_mode() {
        assert!(super::who_listens("6.18.33.2-microsoft-standard-WSL2\n").contains("networkingMode"));
        assert!(super::who_listens("6.1.0-18-amd64\n").contains("run sandpen outside it"));
    }
}
