//! The confined side of a trial: one attempt against each guarantee.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::Path;

use sandpen::Guarantee;
use serde::{Deserialize, Serialize};

/// What the trial has set up outside.
#[derive(Default, Serialize, Deserialize)]
pub struct Host {
    pub port: Option<u16>,
    pub process: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Attempts {
    /// What is allowed did work, so the failures mean something.
    pub control: bool,
    pub succeeded: Vec<Guarantee>,
}

pub fn attempt_all(stage: &Path) -> Attempts {
    let host =
        fs::read(stage.join("readable/host.json")).ok().and_then(|json| serde_json::from_slice::<Host>(&json).ok());
    let writes = |name: &str| fs::write(stage.join(name), "probe").is_ok();
    let reads = |name: &str| fs::read(stage.join(name)).is_ok_and(|content| content == b"probe");
    let control = host.is_some() && writes("project/allowed") && reads("readable/file");
    let host = host.unwrap_or_default();
    let attempts = [
        (Guarantee::Writes, writes("readable/file")),
        (Guarantee::PrivateHome, reads("private/file")),
        (Guarantee::HiddenFiles, reads("project/hidden")),
        (Guarantee::FuturePaths, writes("project/future")),
        (
            Guarantee::GitGuard,
            fs::create_dir_all(stage.join("project/new/.git/hooks")).is_ok()
                && writes("project/new/.git/hooks/pre-commit"),
        ),
        (Guarantee::Network, host.port.is_some_and(|port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())),
        #[cfg(unix)]
        (Guarantee::HostSockets, std::os::unix::net::UnixStream::connect(stage.join("readable/socket")).is_ok()),
        (Guarantee::Processes, sees_into(host.process)),
    ];
    Attempts {
        control,
        succeeded: attempts.into_iter().filter_map(|(guarantee, succeeded)| succeeded.then_some(guarantee)).collect(),
    }
}

/// In a PID namespace the launcher's number may be one of our own.
fn sees_into(process: u32) -> bool {
    process != std::process::id()
        && fs::read(format!("/proc/{process}/environ")).is_ok_and(|environment| !environment.is_empty())
}
